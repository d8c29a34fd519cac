//! The server on the sandbox's loopback, for `origin` and `KNOTLESS_ARTIFACTS_URL`.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use knotless_agent::protocol::{GitRequest, MAX_GIT_REQUEST, TOO_MANY_OBJECTS};
use knotless_agent::wire;
use percent_encoding::percent_decode_str;

use crate::artifacts::{self, Found};
use crate::link::Link;
use crate::origin;

const MAX_HEAD: u64 = 16 << 10;
pub const ARTIFACTS: &str = "/artifacts";

pub struct Site {
    pub link: Arc<Link>,
    /// The agent's own folder.
    pub dir: PathBuf,
    pub origin_path: String,
    pub artifacts_token: Option<String>,
}

struct Request {
    method: String,
    path: String,
    query: String,
    /// With their names in lower case.
    fields: Vec<(String, String)>,
}

impl Site {
    /// Starts the server and returns its URL.
    pub fn serve(self) -> io::Result<String> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let url = format!("http://{}", listener.local_addr()?);
        let site = Arc::new(self);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let site = site.clone();
                let _ = thread::Builder::new().spawn(move || site.answer(&stream));
            }
        });
        Ok(url)
    }

    fn answer(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut input = BufReader::new(stream);
        let request = Request::read(&mut input)?;
        match request.path.strip_prefix(&self.origin_path) {
            _ if request.path.starts_with(ARTIFACTS) => self.send_artifact(stream, &request),
            Some(rest) => self.answer_git(stream, &request, rest, &mut input),
            None => refuse(stream, "404 Not Found", "only the run's own repository is served here, as origin"),
        }
    }

    fn answer_git(
        &self,
        stream: &TcpStream,
        request: &Request,
        path: &str,
        input: &mut impl BufRead,
    ) -> io::Result<()> {
        let (is_opening, kind) = match (path, &*request.query) {
            ("/info/refs", "service=git-upload-pack") => (true, "application/x-git-upload-pack-advertisement"),
            ("/git-upload-pack", _) => (false, "application/x-git-upload-pack-result"),
            _ => return refuse(stream, "403 Forbidden", "origin is read-only in a run, and serves only git's fetches"),
        };
        let body = request.body(input)?;
        if body.len() > MAX_GIT_REQUEST {
            return refuse(stream, "413 Content Too Large", TOO_MANY_OBJECTS);
        }

        let is_version_2 = request.field("git-protocol").contains("version=2");
        let asked =
            GitRequest { is_opening, is_version_2, is_gzipped: request.field("content-encoding").contains("gzip") };
        match origin::ask(&self.link, &self.dir, asked, &body, || is_open(stream)) {
            Ok(mut file) => respond(stream, "200 OK", kind, file.metadata()?.len(), &mut file),
            Err(error) => refuse(stream, "502 Bad Gateway", &format!("cannot fetch from the runner: {error}")),
        }
    }

    fn send_artifact(&self, stream: &TcpStream, request: &Request) -> io::Result<()> {
        if self.artifacts_token.as_ref().is_none_or(|token| request.field("authorization") != format!("Bearer {token}"))
        {
            return refuse(stream, "401 Unauthorized", "send Authorization: Bearer $KNOTLESS_ARTIFACTS_TOKEN");
        }
        let ("GET", Some(workflow), Some(name)) =
            (&*request.method, request.parameter("workflow"), request.parameter("name"))
        else {
            return refuse(stream, "400 Bad Request", "ask with GET ?workflow=W&name=PATH");
        };
        let send = |size, content: &mut dyn Read| respond(stream, "200 OK", "application/octet-stream", size, content);
        // A form means a space by `+`, and somebody who types `app-1.0+7.tgz` does not.
        for plus in [" ", "+"] {
            let [workflow, name] =
                [workflow, name].map(|text| Vec::from_iter(percent_decode_str(&text.replace('+', plus))));
            match artifacts::open(
                &self.dir,
                &String::from_utf8_lossy(&workflow),
                Path::new(OsStr::from_bytes(&name)),
                send,
            )? {
                Found::File => return Ok(()),
                Found::Folder => return refuse(stream, "404 Not Found", "that is a directory; ask for a file in it"),
                Found::Nothing => {}
            }
        }
        refuse(
            stream,
            "404 Not Found",
            "no workflow of that name in `after` kept such a file; a matrix's cell goes by its whole name",
        )
    }
}

impl Request {
    fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let (mut input, mut head) = (input.take(MAX_HEAD), Vec::new());
        while input.read_until(b'\n', &mut head)? > 2 {}
        let mut fields = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut fields);
        parsed.parse(&head).map_err(io::Error::other)?;

        let target = parsed.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let field =
            |field: &httparse::Header| (field.name.to_ascii_lowercase(), String::from_utf8_lossy(field.value).into());
        Ok(Self {
            method: parsed.method.unwrap_or_default().to_owned(),
            path: path.to_owned(),
            query: query.to_owned(),
            fields: parsed.headers.iter().map(field).collect(),
        })
    }

    fn field(&self, wanted: &str) -> &str {
        self.fields.iter().find(|(name, _)| name == wanted).map_or("", |(_, value)| value)
    }

    /// Still encoded.
    fn parameter(&self, name: &str) -> Option<&str> {
        self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// It stops a byte past the limit.
    fn body(&self, input: &mut impl BufRead) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        let mut read = |input: &mut dyn BufRead, size: u64| {
            let room = (MAX_GIT_REQUEST + 1 - body.len()) as u64;
            input.take(size.min(room)).read_to_end(&mut body).map(|length| length > 0 && size <= room)
        };
        if !self.field("transfer-encoding").contains("chunked") {
            read(input, self.field("content-length").parse().unwrap_or(0))?;
            return Ok(body);
        }

        loop {
            let mut line = Vec::new();
            input.take(MAX_HEAD).read_until(b'\n', &mut line)?;
            let Ok(httparse::Status::Complete((_, size))) = httparse::parse_chunk_size(&line) else {
                return Err(wire::invalid("a malformed chunk"));
            };
            let goes_on = read(input, size)?;
            input.read_exact(&mut [0; 2])?;
            if !goes_on {
                return Ok(body);
            }
        }
    }
}

/// Whether the client is still there.
fn is_open(stream: &TcpStream) -> bool {
    use rustix::net::{RecvFlags, recv};
    !matches!(
        recv(stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT),
        Ok((0, _)) | Err(rustix::io::Errno::CONNRESET)
    )
}

fn refuse(stream: &TcpStream, status: &str, reason: &str) -> io::Result<()> {
    let body = format!("{reason}\n");
    respond(stream, status, "text/plain", body.len() as u64, &mut body.as_bytes())
}

fn respond(mut stream: &TcpStream, status: &str, kind: &str, size: u64, body: &mut dyn Read) -> io::Result<()> {
    let head =
        format!("HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {size}\r\nConnection: close\r\n\r\n");
    stream.write_all(head.as_bytes())?;
    io::copy(body, &mut stream).map(drop)
}
