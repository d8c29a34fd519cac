//! A web server on loopback that answers as a test says, and keeps what it was asked.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

pub struct StandIn {
    pub address: SocketAddr,
    calls: Arc<Mutex<Vec<Call>>>,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// The method and the path, with its query.
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    /// What it was answered.
    pub status: u16,
}

pub struct Reply {
    status: u16,
    headers: String,
    body: Value,
}

impl Reply {
    pub fn new(status: u16, body: Value) -> Self {
        Self { status, headers: String::new(), body }
    }

    pub fn with(self, header: &str) -> Self {
        Self { headers: format!("{}{header}\r\n", self.headers), ..self }
    }
}

impl StandIn {
    pub fn start(mut answer: impl FnMut(&Call) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self { address: listener.local_addr().unwrap(), calls: Arc::default() };
        let calls = this.calls.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(call) = read(&stream) else { continue };
                let Reply { status, headers, body } = answer(&call);
                calls.lock().unwrap().push(Call { status, ..call });
                let _ = write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\n{headers}\r\n{body}");
            }
        });
        this
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    /// The bodies of those that began so, and were accepted.
    pub fn taken(&self, start: &str) -> Vec<Value> {
        let is_taken = |call: &Call| call.line.starts_with(start) && call.status < 300;
        self.calls().into_iter().filter(is_taken).map(|call| call.body).collect()
    }
}

fn read(stream: &TcpStream) -> Option<Call> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let headers = head.iter().skip(1).filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(Some(0), |length| length.parse().ok())?];
    reader.read_exact(&mut body).ok()?;
    let line = head.first()?.rsplit_once(' ')?.0.to_owned();
    Some(Call { line, headers, body: serde_json::from_slice(&body).unwrap_or_default(), status: 0 })
}
