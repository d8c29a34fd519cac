//! The status page with a long history.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use e2e::{PASSES, Process, World};

use crate::measure::{bounded, medians, peak_memory, ratio, timed};

/// For each round. One request is too short to time.
const REQUESTS: usize = 50;

struct Site {
    runner: Process,
    address: String,
    /// The front page, a filtered list, a commit's page and a check's.
    paths: [String; 4],
    _world: World,
}

pub fn long_history(rounds: usize) {
    let (large, small) = (Site::with_checks(10_000), Site::with_checks(1000));
    let works = ["The status page's front", "A filtered list of checks", "A commit's page", "A check's page"];
    for (index, work) in works.into_iter().enumerate() {
        let each = |site: &Site| timed(|| (0..REQUESTS).for_each(|_| site.get(&site.paths[index]))) / REQUESTS as f64;
        let [ours, baseline] = medians(rounds, |_| [each(&large), each(&small)]);
        ratio(&format!("{work} with 10,000 checks kept, beside a tenth of that"), ours, baseline, 2.0);
    }
    bounded("The runner's peak memory with those 10,000", peak_memory(&large.runner), "MiB", 50.0);
}

impl Site {
    /// One is real. The others are copies of its record, ten to a commit, on a hundred branches.
    fn with_checks(count: usize) -> Self {
        let world = World::on_shell();
        let commit = world.push_workflow("ci", PASSES);
        world.once(&[]).exits(0);
        let runs = world.state_dir("ci-1").join("runs");
        let real = runs.read_dir().unwrap().next().unwrap().unwrap();
        let record = fs::read_to_string(real.path().join("check.json")).unwrap();
        for number in 1..count {
            let copy = (record.replace("\"ci\"", &format!("\"w{}\"", number % 10)))
                .replace("refs/heads/main", &format!("refs/heads/b{}", number / 10 % 100))
                .replace(&commit, &format!("{:040x}", number / 10));
            let folder = runs.join(format!("{number:024x}"));
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("check.json"), copy).unwrap();
        }

        let runner = world.start(&["--listen", "127.0.0.1:0"]);
        let address = runner.log().split_once("is at http://").unwrap().1.split('/').next().unwrap().to_owned();
        let check = format!("/checks/{}", real.file_name().display());
        let paths = ["/".to_owned(), "/checks?workflow=w3&page=2".to_owned(), format!("/commits/{commit}"), check];
        let site = Self { runner, address, paths, _world: world };
        // The first request reads every record.
        site.get("/");
        site
    }

    fn get(&self, path: &str) {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{path}: {answer}");
    }
}
