//! Both ends of the socket that joins an exec's stream to process 1.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, process, thread};

use knotless_agent::wire::CHUNK;
use rustix::fs::{Mode, OFlags};

use crate::link::Link;
use crate::processes;

const SOCKET: &str = "socket";
/// The container's first command waits on this pipe until the agent has been uploaded.
const GATE: &str = "gate";
const CONNECT_WITHIN: Duration = Duration::from_secs(20);

pub fn listen(dir: &Path, link: Arc<Link>) -> io::Result<()> {
    let listener = UnixListener::bind(dir.join(SOCKET))?;
    thread::spawn(move || {
        let mut current: Option<UnixStream> = None;
        for stream in listener.incoming().flatten().filter(came_from_outside) {
            let (Ok(input), Ok(output)) = (stream.try_clone(), stream.try_clone()) else { continue };
            // The old relay may be stalled for good, with our writer stuck behind it.
            if let Some(old) = current.replace(stream) {
                let _ = old.shutdown(Shutdown::Both);
            }
            let _ = link.attach(input, output, || {});
        }
    });
    Ok(())
}

/// Everything that a step starts descends from process 1. Only an exec has no parent in the container.
fn came_from_outside(stream: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(stream).is_ok_and(|peer| processes::parent_of(peer.pid) == Some(0))
}

pub fn install(dir: &Path, size: u64) -> io::Result<()> {
    let upload = env::args_os().next().unwrap_or_default();
    if fs::metadata(&upload)?.len() != size {
        return Err(io::Error::other("the upload was cut short"));
    }
    fs::rename(upload, dir.join("agent"))?;
    relay(dir)
}

pub fn relay(dir: &Path) -> io::Result<()> {
    let socket = connect(dir)?;
    let to_agent = socket.try_clone()?;
    thread::spawn(move || {
        let _ = copy(io::stdin(), to_agent);
        process::exit(0);
    });
    copy(socket, File::from(io::stdout().as_fd().try_clone_to_owned()?))
}

fn connect(dir: &Path) -> io::Result<UnixStream> {
    let started = Instant::now();
    loop {
        match UnixStream::connect(dir.join(SOCKET)) {
            Ok(socket) => return Ok(socket),
            Err(error) if started.elapsed() > CONNECT_WITHIN => return Err(error),
            Err(_) => {}
        }
        if let Ok(gate) = rustix::fs::open(dir.join(GATE), OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty()) {
            let _ = rustix::io::write(gate, b"\n");
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// Not `io::copy`: its `splice` holds a pipe's lock while it waits, which stalls the pipe's other end.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length])?,
        }
    }
}
