//! `KNOTLESS_ARTIFACTS_URL`: one kind of request, on the sandbox's loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::thread;

use crate::artifacts;

const MAX_REQUEST: u64 = 16 << 10;

/// Starts the server and returns its URL.
pub fn serve(dir: PathBuf, token: &str) -> io::Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let url = format!("http://{}/artifacts", listener.local_addr()?);
    let credential = format!("Bearer {token}");
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (dir, credential) = (dir.clone(), credential.clone());
            let _ = thread::Builder::new().spawn(move || answer(stream, &dir, &credential));
        }
    });
    Ok(url)
}

fn answer(mut stream: TcpStream, dir: &Path, credential: &str) -> io::Result<()> {
    let lines = BufReader::new((&stream).take(MAX_REQUEST)).lines();
    let head: Vec<_> = lines.map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut fields = head.iter().filter_map(|line| line.split_once(':'));
    if !fields.any(|(name, value)| name.eq_ignore_ascii_case("authorization") && value.trim() == credential) {
        return refuse(stream, "401 Unauthorized", "send Authorization: Bearer $KNOTLESS_ARTIFACTS_TOKEN");
    }
    let target = head.first().and_then(|line| line.strip_prefix("GET ")?.split(' ').next());
    let query = target.and_then(|target| target.split_once('?')).unwrap_or_default().1;
    let parameter = |wanted| form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted);
    let (Some((_, workflow)), Some((_, name))) = (parameter("workflow"), parameter("name")) else {
        return refuse(stream, "400 Bad Request", "ask with GET ?workflow=W&name=PATH");
    };
    if !artifacts::open(dir, &workflow, &name, |size, content| respond(&mut stream, "200 OK", size, content))? {
        return refuse(stream, "404 Not Found", "no workflow of that name in `after` kept such a file");
    }
    Ok(())
}

fn refuse(mut stream: TcpStream, status: &str, reason: &str) -> io::Result<()> {
    let body = format!("{reason}\n");
    respond(&mut stream, status, body.len() as u64, &mut body.as_bytes())
}

fn respond(stream: &mut TcpStream, status: &str, size: u64, body: &mut dyn Read) -> io::Result<()> {
    stream.write_all(format!("HTTP/1.1 {status}\r\nContent-Length: {size}\r\nConnection: close\r\n\r\n").as_bytes())?;
    io::copy(body, stream).map(drop)
}
