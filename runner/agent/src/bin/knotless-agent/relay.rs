//! Both ends of the socket that joins an exec's stream to process 1.

use std::fs::{self, File};
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use knotless_agent::wire::CHUNK;
use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::set_socket_passcred;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::Pid;

use crate::link::Link;
use crate::processes;

const SOCKET: &str = "socket";
/// The container's first command waits on this pipe until the agent has been uploaded.
const GATE: &str = "gate";
const CONNECT_WITHIN: Duration = Duration::from_secs(20);

pub fn listen(dir: &Path, link: Arc<Link>) -> io::Result<()> {
    let listener = UnixListener::bind(dir.join(SOCKET))?;
    let current = Arc::new(Mutex::new(None));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (link, current) = (link.clone(), current.clone());
            // Apart, so that a step which connects and says nothing keeps no relay waiting.
            let _ = thread::Builder::new().spawn(move || admit(stream, &link, &current));
        }
    });
    Ok(())
}

fn admit(stream: UnixStream, link: &Arc<Link>, current: &Mutex<Option<UnixStream>>) -> io::Result<()> {
    // Everything that a step starts descends from process 1. Only an exec has no parent in the container.
    if !first_sender(&stream)?.is_some_and(|sender| !sender.is_init() && processes::parent_of(sender) == Some(0)) {
        return Ok(());
    }
    let (input, output) = (stream.try_clone()?, stream.try_clone()?);
    let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
    // The old relay may be stalled for good, with our writer stuck behind it.
    if let Some(old) = current.replace(stream) {
        let _ = old.shutdown(Shutdown::Both);
    }
    link.attach(input, output, || {})
}

/// Has the kernel name this process to the other end.
fn knock(mut stream: &UnixStream) -> io::Result<()> {
    set_socket_passcred(stream, true)?;
    stream.write_all(&[0])?;
    Ok(set_socket_passcred(stream, false)?)
}

/// Who sent the [`knock`]. Not `SO_PEERCRED`, to which older releases of gVisor answer with the asker's own id.
fn first_sender(stream: &UnixStream) -> io::Result<Option<Pid>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    set_socket_passcred(stream, true)?;
    stream.set_read_timeout(Some(CONNECT_WITHIN))?;
    let received =
        retry_on_intr(|| recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty()))?;
    stream.set_read_timeout(None)?;
    set_socket_passcred(stream, false)?;

    Ok(control.drain().filter(|_| received.bytes > 0).find_map(|message| match message {
        RecvAncillaryMessage::ScmCredentials(sender) => Some(sender.pid),
        _ => None,
    }))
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
    knock(&socket)?;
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

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn the_sender_is_known_where_the_peers_credentials_are_our_own() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        set_socket_passcred(&theirs, true).unwrap();
        let mut child = process::Command::new("echo").stdout(OwnedFd::from(theirs)).spawn().unwrap();
        assert_eq!(rustix::net::sockopt::socket_peercred(&ours).unwrap().pid, rustix::process::getpid());

        assert_eq!(first_sender(&ours).unwrap(), Some(Pid::from_child(&child)));

        child.wait().unwrap();
    }
}
