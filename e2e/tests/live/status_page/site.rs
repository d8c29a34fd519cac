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
    path: String,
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

    /// For a body of unknown length, which HTTP/1.1 would send in chunks.
    pub fn stream(&self, path: &str) -> Answer {
        self.exchange(path, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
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
        self.exchange(path, &[request.as_bytes(), body].concat())
    }

    fn exchange(&self, path: &str, request: &[u8]) -> Answer {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), Vec::new());
        stream.set_read_timeout(Some(patience())).unwrap();
        stream.write_all(request).unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let bytes = answer.split_off(answer.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4);
        let [head, body] = [&answer, &bytes].map(|part| Text(String::from_utf8_lossy(part).into_owned()));
        Answer { path: path.to_owned(), status: head[9..12].parse().unwrap(), head, body, bytes }
    }

    /// Waits until the part of a page with this id says each of `words`, and gives all that it says.
    #[track_caller]
    pub fn wait_for_section(&self, path: &str, id: &str, words: &[&str]) -> Text {
        wait_within(patience(), &format!("#{id} of {path} to say {words:?}"), || {
            let page = self.get(path);
            let section = page.section(id);
            if section.has(words) { Ok(section) } else { Err(page.words().0) }
        })
    }

    /// The path of the first check in the front page's lists.
    #[track_caller]
    pub fn newest_check(&self) -> String {
        wait_for("a check", || self.get("/").rows().into_iter().next())
    }

    pub fn folder(&self, world: &World, check: &str) -> PathBuf {
        world.state_dir("ci-1").join(check.replace("/checks", "runs"))
    }
}

impl Answer {
    pub fn words(&self) -> Text {
        words_of(&self.body)
    }

    /// From the element with this id to the end of its section.
    pub fn section(&self, id: &str) -> Text {
        words_of(between(&self.body, &format!(" id=\"{id}\">"), "</section>").unwrap_or_default())
    }

    #[track_caller]
    pub fn fold(&self, id: &str) -> Text {
        words_of(between(&self.body, &format!(" id=\"{id}\" "), "</details>").unwrap().split_once('>').unwrap().1)
    }

    /// The path of each check that has a row.
    pub fn rows(&self) -> Vec<String> {
        let rows = self.body.split("<li class=\"row check\"").skip(1);
        rows.map(|row| self.resolve(between(row, "href=\"", "\"").unwrap())).collect()
    }

    /// Where the first link with these words leads.
    #[track_caller]
    pub fn link(&self, words: &str) -> String {
        let mut links = self.body.split("<a ").skip(1).filter_map(|link| link.split_once("</a>")?.0.split_once('>'));
        let Some((tag, _)) = links.find(|(_, text)| words_of(text).contains(words)) else {
            panic!("{} has no link {words:?}: {}", self.path, self.words())
        };
        self.resolve(between(tag, "href=\"", "\"").unwrap())
    }

    fn resolve(&self, relative: &str) -> String {
        let page = self.path.split('?').next().unwrap();
        let address = relative.split('#').next().unwrap().replace("&amp;", "&");
        match address.strip_prefix("../") {
            Some(from_the_top) => format!("/{from_the_top}"),
            None if address.starts_with('?') => format!("{page}{address}"),
            None => format!("{}/{address}", page.rsplit_once('/').unwrap().0),
        }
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
