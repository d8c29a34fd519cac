//! Each entry arrives usable, extracted and over HTTP, or the log says why not.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fastrand::Rng;
use knotless_agent::protocol::{Inbound, Outbound, Packed, Setup};

use crate::{Agent, trees};

/// An agent that has been given the artifacts of `build`.
struct Next {
    _agent: Agent,
    address: String,
}

impl Next {
    fn new(archive: &[u8]) -> Self {
        let mut agent = Agent::set_up(Setup { artifacts_token: Some("token".into()), ..Setup::default() });
        agent.unpack(Inbound::Artifacts { workflow: "build".into() }, archive).unwrap();
        let address = agent.run("echo $KNOTLESS_ARTIFACTS_URL").1.split('/').nth(2).unwrap().to_owned();
        Self { _agent: agent, address }
    }

    fn fetch(&self, name: &Path) -> Result<Vec<u8>, String> {
        let name: String = name.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        self.ask_for(&name)
    }

    fn ask_for(&self, name: &str) -> Result<Vec<u8>, String> {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), Vec::new());
        write!(stream, "GET /artifacts?workflow=build&name={name} HTTP/1.1\r\nAuthorization: Bearer token\r\n\r\n")
            .unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let body = answer.split_off(answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
        if answer.starts_with(b"HTTP/1.1 200") { Ok(body) } else { Err(String::from_utf8(body).unwrap()) }
    }
}

fn keeping(paths: &[&str]) -> Agent {
    Agent::set_up(Setup { artifacts: paths.iter().map(ToString::to_string).collect(), ..Setup::default() })
}

fn extract(archive: &[u8]) -> tempfile::TempDir {
    let out = tempfile::tempdir().unwrap();
    tar::Archive::new(zstd::Decoder::new(archive).unwrap()).unpack(out.path()).unwrap();
    out
}

#[test]
fn each_entry_of_a_generated_tree_arrives_both_ways_or_has_a_note() {
    let (mut links, mut noted) = (0, 0);
    for seed in 0..60 {
        let (mut rng, mut agent) = (Rng::with_seed(seed), keeping(&["dist", "deep/docs"]));
        let roots = ["dist", "deep/docs", "unkept"].map(|name| agent.path(name));
        roots.iter().for_each(|root| fs::create_dir_all(root).unwrap());
        (0..50).for_each(|_| trees::change(&mut rng, &roots, |_| true));

        let (packed, archive, notes) = agent.pack(Outbound::Artifacts);

        assert_eq!(packed, Packed::Whole);
        let (out, next) = (extract(&archive), Next::new(&archive));
        for path in trees::paths(&roots[..2]) {
            let name = path.strip_prefix(agent.path("")).unwrap();
            let (got, about) = (out.path().join(name), format!("seed {seed}: {name:?}"));
            if notes.iter().any(|note| note.contains(&format!("{} is left out", path.display()))) {
                assert!(!path.is_file() && (!path.is_dir() || path.is_symlink()) && !got.is_symlink(), "{about}");
                noted += 1;
                continue;
            }
            assert!(got.canonicalize().expect(&about).starts_with(out.path()), "{about}");
            links += usize::from(got.is_symlink());
            if path.is_dir() {
                assert!(got.is_dir() && next.fetch(name).unwrap_err().contains("directory"), "{about}");
            } else {
                let content = fs::read(&path).unwrap();
                assert!(fs::read(got).unwrap() == content && next.fetch(name) == Ok(content), "{about}");
            }
        }
    }
    assert!(links > 20 && noted > 20, "{links} links, {noted} notes");
}

#[test]
fn links_keep_their_words_where_they_can_and_lead_into_folders() {
    let mut agent = keeping(&["lib"]);
    agent.run("mkdir -p lib/v1; cd lib; echo code >v1/a.so.1.2; ln -s a.so.1.2 v1/a.so.1; ln -s a.so.1 v1/b.so; ln -s $PWD/v1 latest");

    let (_, archive, _) = agent.pack(Outbound::Artifacts);

    let out = extract(&archive);
    assert_eq!(
        ["v1/b.so", "latest"].map(|name| out.path().join("lib").join(name).read_link().unwrap()),
        ["a.so.1", "v1"].map(Path::new)
    );
    assert_eq!(Next::new(&archive).fetch(Path::new("lib/latest/b.so")).unwrap(), b"code\n");
}

#[test]
fn of_two_files_with_one_name_the_first_is_kept_and_one_file_named_twice_is_no_matter() {
    let mut agent = keeping(&["dist", "dist/app"]);
    agent
        .run("mkdir dist; echo 1 >dist/app; cd $KNOTLESS_RUN_OUTPUTS; mkdir dist; echo 2 >dist/app; echo 3 >dist/more");

    let (_, archive, notes) = agent.pack(Outbound::Artifacts);

    assert!(
        matches!(&notes[..], [note] if note.contains("outputs/dist/app is left out: its name is taken")),
        "{notes:?}"
    );
    let out = extract(&archive);
    assert_eq!(["dist/app", "dist/more"].map(|name| fs::read(out.path().join(name)).unwrap()), [b"1\n", b"3\n"]);
}

#[test]
fn the_notes_are_bounded() {
    let mut agent = keeping(&["dist"]);
    agent.run("mkdir dist; cd dist; mkfifo $(seq 100)");

    let (_, _, notes) = agent.pack(Outbound::Artifacts);

    assert_eq!((notes.len(), &*notes[20]), (21, "artifacts: 80 more are left out"));
}

#[test]
fn a_plus_in_a_name_may_be_typed_as_it_is_and_a_file_that_hides_its_size_has_a_note() {
    let mut agent = keeping(&["a+b", "/proc/version"]);
    agent.run("echo plus >a+b");

    let (_, archive, notes) = agent.pack(Outbound::Artifacts);

    assert_eq!(Next::new(&archive).ask_for("a+b").unwrap(), b"plus\n");
    assert!(notes[0].starts_with("artifacts: /proc/version is cut"), "{notes:?}");
}
