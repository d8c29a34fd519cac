//! A runner with a status page, and a client that sends just what it is told to.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use e2e::{Process, Text, World, patience, wait_for, wait_within};

pub const ANY_PORT: [&str; 2] = ["--listen", "127.0.0.1:0"];

pub struct Site {
    pub runner: Process,
    pub address: String,
}

pub struct Answer {
    pub status: u16,
    pub head: Text,
    pub body: Text,
    pub bytes: Vec<u8>,
}

impl Site {
    #[track_caller]
    pub fn start(world: &World, flags: &[&str]) -> Self {
        Self::of(world.start(&[&ANY_PORT, flags].concat()))
    }

    #[track_caller]
    pub fn of(mut runner: Process) -> Self {
        runner.wait_for_log(&["the status page is at"]);
        let address = between(&runner.log(), "is at http://", "/").unwrap().to_owned();
        Self { runner, address }
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, &[], b"")
    }

    pub fn send(&self, method: &str, path: &str, headers: &[&str], body: &[u8]) -> Answer {
        let mut request = format!("{method} {path} HTTP/1.1\r\nContent-Length: {}\r\n", body.len());
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            request += &format!("Host: {}\r\n", self.address);
        }
        headers.iter().chain(&[""]).for_each(|header| request += &format!("{header}\r\n"));
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), Vec::new());
        stream.set_read_timeout(Some(patience())).unwrap();
        stream.write_all(&[request.as_bytes(), body].concat()).unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let bytes = answer.split_off(answer.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4);
        let [head, body] = [&answer, &bytes].map(|part| Text(String::from_utf8_lossy(part).into_owned()));
        Answer { status: head[9..12].parse().unwrap(), head, body, bytes }
    }

    /// Waits until the part of a page with this id says each of `words`, and gives all that it says.
    #[track_caller]
    pub fn wait_for_section(&self, path: &str, id: &str, words: &[&str]) -> Text {
        wait_within(patience(), &format!("#{id} of {path} to say {words:?}"), || {
            let page = self.get(path);
            let section = words_of(between(&page.body, &format!(" id=\"{id}\">"), "</section>").unwrap_or_default());
            if section.has(words) { Ok(section) } else { Err(page.words().0) }
        })
    }

    /// The path of the first check that the front page leads to.
    #[track_caller]
    pub fn newest_check(&self) -> String {
        wait_for("a check", || Some(format!("/checks/{}", between(&self.get("/").body, "href=\"checks/", "\"")?)))
    }

    pub fn folder(&self, world: &World, check: &str) -> PathBuf {
        world.state_dir("ci-1").join(check.replace("/checks", "runs"))
    }
}

impl Answer {
    pub fn words(&self) -> Text {
        words_of(&self.body)
    }
}

/// What a reader sees, with one space between any two things.
fn words_of(html: &str) -> Text {
    let text: Vec<_> = html.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text)).collect();
    let text = text.join(" ").split_whitespace().collect::<Vec<_>>().join(" ");
    Text(text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&"))
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
