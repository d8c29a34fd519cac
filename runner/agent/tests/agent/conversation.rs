//! Commands and events: their order, their repeats and their silence.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;

use knotless_agent::protocol::{Command, Ending, Event, Setup};
use knotless_agent::wire::{CHUNK, WINDOW};

use crate::Agent;

#[test]
fn a_step_that_is_sent_twice_starts_once() {
    let mut agent = Agent::start("60");
    agent.step(0, "echo ran >>count", 60);

    agent.outbox.rewind();
    agent.flush();
    agent.step(1, "cat count", 60);

    agent.finish();
    assert_eq!(agent.finish(), (Ending::Code(0), b"ran\n".to_vec()));
}

#[test]
fn output_that_is_not_acknowledged_holds_the_step_back_while_its_timeout_runs() {
    let mut agent = Agent::start("60");
    agent.step(0, "echo $$ >pid; exec yes", 1);

    let pid = || std::fs::read_to_string(agent.dir.path().join("pid")).ok().filter(|pid| pid.ends_with('\n'));
    while pid().is_none_or(|pid| Path::new("/proc").join(pid.trim()).exists()) {
        std::thread::sleep(Duration::from_millis(20));
    }
    let (ending, output) = agent.finish();

    assert_eq!(ending, Ending::TimedOut);
    assert!(output.len() < WINDOW + 16 * CHUNK, "{} bytes were sent", output.len());
}

#[test]
fn steps_that_were_sent_ahead_are_dropped_after_a_failure() {
    let mut agent = Agent::start("60");
    agent.step(0, "exit 3", 60);
    agent.step(1, "echo never", 60);

    assert_eq!(agent.finish().0, Ending::Code(3));
    agent.send(&Command::Cancel);

    assert_eq!(agent.next(), Event::Halted);
}

#[test]
fn an_agent_that_hears_nothing_ends_its_step_and_exits() {
    let mut agent = Agent::start("2");
    agent.step(0, "echo $$ >pid; exec sleep 600", 600);

    // Held, so that it is the silence that ends the agent and not the end of its input.
    let _stdin = agent.child.stdin.take();
    assert!(!agent.child.wait().unwrap().success());

    let pid = std::fs::read_to_string(agent.dir.path().join("pid")).unwrap();
    assert!(!std::path::Path::new("/proc").join(pid.trim()).exists());
}

#[test]
fn a_resume_leaves_the_running_step_alone_and_drops_those_sent_ahead() {
    let mut agent = Agent::start("60");
    agent.step(0, "until test -e go; do sleep 0.05; done; echo went on", 60);
    agent.step(1, "echo sent ahead", 60);
    assert_eq!(agent.next(), Event::Started(0));

    agent.send(&Command::Resume(7));

    assert_eq!(agent.next(), Event::Resumed { number: 7, is_cancelled: false });
    agent.send(&Command::Prepare(Setup::default()));
    agent.step(1, "echo sent again", 60);
    std::fs::write(agent.dir.path().join("go"), "").unwrap();
    assert_eq!(agent.finish(), (Ending::Code(0), b"went on\n".to_vec()));
    assert_eq!(agent.finish(), (Ending::Code(0), b"sent again\n".to_vec()));
}

#[test]
fn a_resume_is_told_of_a_cancel() {
    let mut agent = Agent::start("60");
    agent.send(&Command::Cancel);
    assert_eq!(agent.next(), Event::Halted);

    agent.send(&Command::Resume(2));

    assert_eq!(agent.next(), Event::Resumed { number: 2, is_cancelled: true });
}

#[test]
fn a_home_that_the_runtime_set_to_the_checkout_is_replaced() {
    let mut agent = Agent::start_with("60", |process, checkout| _ = process.env("HOME", checkout));

    agent.step(0, r#"touch "$HOME/.gitconfig"; test ! -e .gitconfig"#, 60);

    assert_eq!(agent.finish().0, Ending::Code(0));
}

#[test]
fn the_probe_speaks_only_once_the_api_service_cannot_be_reached() {
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = service.local_addr().unwrap().port().to_string();
    let mut agent = Agent::start_with("60", |process, _| {
        process.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", port);
    });
    agent.send(&Command::Probe);
    service.incoming().take(6).for_each(drop);
    agent.step(0, "true", 60);
    assert_eq!(agent.next(), Event::Started(0));
    agent.finish();

    drop(service);

    assert_eq!(agent.next(), Event::Fenced);
}

#[test]
fn a_question_to_origin_is_asked_again_after_a_resume_and_withdrawn_when_its_asker_goes() {
    let mut agent = Agent::set_up(Setup { artifacts_token: Some(String::new()), ..Setup::default() });
    let url = agent.run("echo $KNOTLESS_ARTIFACTS_URL").1;
    let mut git = TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
    git.write_all(b"GET /info/refs?service=git-upload-pack HTTP/1.1\r\n\r\n").unwrap();
    assert!(matches!(agent.next(), Event::Asked { id: 1, .. }));

    agent.send(&Command::Resume(1));
    assert!([agent.next(), agent.next()].iter().any(|event| matches!(event, Event::Asked { id: 2, .. })));

    drop(git);
    assert_eq!(agent.next(), Event::Withdrawn);
}
