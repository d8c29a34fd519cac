//! Where the page listens, and whom it answers.

use std::fs;
use std::io::Read;
use std::net::{TcpListener, TcpStream};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use e2e::{World, patience};

use super::site::{ANY_PORT, Site};

pub const TOKEN: &str = "only-an-example-for-tests";

pub fn token_file(world: &World, text: &str) -> String {
    let path = world.root().join("token");
    fs::write(&path, text).unwrap();
    path.display().to_string()
}

fn guarded(world: &World) -> Site {
    Site::start(world, &["--listen-token-file", &token_file(world, &format!("{TOKEN}\n"))])
}

#[test]
fn an_address_beyond_loopback_needs_a_token() {
    World::on_shell().once(&["--listen", "0.0.0.0:0"]).exits(2).stdout.says(&["0.0.0.0:0", "--listen-token-file"]);
}

#[test]
fn an_address_that_is_taken_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    World::on_shell().once(&["--listen", &address]).exits(2).stdout.says(&[&address, "--listen", "in use"]);
}

#[test]
fn an_unfit_token_stops_the_start_and_is_not_quoted() {
    let world = World::on_shell();
    let file = token_file(&world, "too-short");
    let outcome = world.once(&[&ANY_PORT[..], &["--listen-token-file", &file]].concat()).exits(2);
    outcome.stdout.says(&[&file, "--listen-token-file", "16"]).lacks("too-short");
}

#[test]
fn with_a_token_nothing_is_answered_without_it() {
    let world = World::on_shell();
    let site = guarded(&world);
    let paths = ["/", "/checks/ab", "/checks/ab/log", "/checks/ab/artifacts.tar.zst", "/metrics", "/healthz", "/other"];
    let paths = [&paths[..], &["/checks", "/checks/ab/log.txt", "/commits/ab", "/pulls", "/pulls/1"]].concat();

    for (method, path) in paths.into_iter().map(|path| ("GET", path)).chain([("POST", "/poke")]) {
        for headers in [&[][..], &["Authorization: Bearer another-example-for-tests"]] {
            site.send(method, path, headers, b"").head.says(&["HTTP/1.1 401", "www-authenticate: Basic"]);
        }
    }
}

#[test]
fn the_token_is_taken_as_a_bearer_or_as_a_password_under_any_host_name() {
    let world = World::on_shell();
    let site = guarded(&world);

    for credential in [format!("Bearer {TOKEN}"), format!("Basic {}", STANDARD.encode(format!("anyone:{TOKEN}")))] {
        let answer = site.send("GET", "/", &["Host: ci.example.org", &format!("Authorization: {credential}")], b"");
        answer.words().says(&["Nothing is running"]).lacks(TOKEN);
    }
    site.runner.stop().lacks(TOKEN);
}

#[test]
fn without_a_token_a_foreign_host_name_is_refused() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);

    assert_eq!(site.send("GET", "/", &["Host: ci.example.org"], b"").status, 403);
    assert_eq!(site.send("GET", "/", &["Host: localhost:9000"], b"").status, 200);
}

#[test]
fn a_visitor_who_says_nothing_is_hung_up_on_and_holds_nobody_up() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    let mut silent = TcpStream::connect(&site.address).unwrap();
    silent.set_read_timeout(Some(patience())).unwrap();

    assert_eq!(site.get("/").status, 200);
    silent.read_to_end(&mut Vec::new()).unwrap();
}
