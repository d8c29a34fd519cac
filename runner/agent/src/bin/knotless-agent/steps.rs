//! Running one step and forwarding its output.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, PipeReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use knotless_agent::protocol::{Ending, Event, Exit, Step};
use knotless_agent::wire::CHUNK;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::Pid;

use crate::link::Link;
use crate::processes::{self, Children};
use crate::workspace::Workspace;

pub struct Steps<'a> {
    link: &'a Link,
    children: Children,
    /// The running step's output, and that of earlier steps whose background processes live on.
    pipes: Vec<PipeReader>,
    buffer: Vec<u8>,
}

impl<'a> Steps<'a> {
    pub fn new(link: &'a Link, children: Children) -> Self {
        Self { link, children, pipes: Vec::new(), buffer: vec![0; CHUNK] }
    }

    pub fn run(&mut self, step: &Step, workspace: &Workspace) -> io::Result<Ending> {
        let guarded = !step.secrets.is_empty();
        if guarded {
            self.end_leftovers()?;
        }
        self.link.send(Event::Started(step.index));
        let (started, kills) = (Instant::now(), processes::memory_kills());
        let pid = self.spawn(step, workspace).map_err(|error| io::Error::other(format!("cannot start sh: {error}")))?;
        let ending = self.follow(pid, step, started)?;
        if guarded || matches!(ending, Ending::TimedOut | Ending::Cancelled) {
            self.end_leftovers()?;
        } else {
            self.drain()?;
        }
        let out_of_memory = ending != Ending::Code(0) && processes::memory_kills() > kills;
        self.link.send(Event::Exited(Exit { index: step.index, ending, took: started.elapsed(), out_of_memory }));
        Ok(ending)
    }

    pub fn end_leftovers(&mut self) -> io::Result<()> {
        self.children.kill_all()?;
        self.drain()?;
        self.pipes.clear();
        Ok(())
    }

    fn spawn(&mut self, step: &Step, workspace: &Workspace) -> io::Result<Pid> {
        // A file, since an argument holds at most 128 KiB.
        let script = workspace.dir.join(format!("step-{}.sh", step.index + 1));
        fs::write(&script, &step.script)?;
        // An earlier step may have removed it.
        fs::create_dir_all(&workspace.checkout)?;
        let (output, input) = io::pipe()?;
        let child = Command::new(&workspace.shell)
            .arg("-e")
            .arg(script)
            .current_dir(&workspace.checkout)
            .envs(workspace.env.iter().map(|(name, value)| (name, value)))
            .envs(step.secrets.iter().map(|(name, value)| (name, OsStr::from_bytes(value))))
            .stdin(Stdio::null())
            .stdout(input.try_clone()?)
            .stderr(input)
            // So that a step's `kill 0` spares the agent.
            .process_group(0)
            .spawn()?;
        self.pipes.push(output);
        Ok(Pid::from_child(&child))
    }

    fn follow(&mut self, pid: Pid, step: &Step, started: Instant) -> io::Result<Ending> {
        let mut alarmed = true;
        loop {
            if alarmed {
                if let Some(status) = self.children.reap(pid) {
                    let signal = || Ending::Signal(status.terminating_signal().unwrap_or(0));
                    return Ok(status.exit_status().map_or_else(signal, Ending::Code));
                }
                self.link.ensure_wanted()?;
                self.link.answer_resume();
                if !step.always && self.link.is_cancelled() {
                    return Ok(Ending::Cancelled);
                }
            }
            let Some(left) = step.timeout.checked_sub(started.elapsed()) else { return Ok(Ending::TimedOut) };
            alarmed = self.forward_output(left)?;
        }
    }

    /// Waits for output or the alarm, and tells whether the alarm rang.
    fn forward_output(&mut self, within: Duration) -> io::Result<bool> {
        // Without room the pipes fill up and the step blocks, while its timeout still runs.
        let (listened, within) = match self.link.hold_up() {
            Some(longest) => (&[][..], within.min(longest)),
            None => (&self.pipes[..], within),
        };
        let mut fds: Vec<_> = listened.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        fds.push(PollFd::from_borrowed_fd(self.children.alarm(), PollFlags::IN));
        match poll(&mut fds, Timespec::try_from(within).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        let alarmed = ready.pop().unwrap_or(true);
        for index in (0..ready.len()).rev().filter(|&index| ready[index]) {
            if self.forward(index)? == 0 {
                self.pipes.remove(index);
            }
        }
        Ok(alarmed)
    }

    /// Forwards what is in the pipes now. It cannot wait for their ends, which a background process may hold.
    fn drain(&mut self) -> io::Result<()> {
        for index in 0..self.pipes.len() {
            let mut left = rustix::io::ioctl_fionread(&self.pipes[index])?;
            while left > 0 {
                left = left.saturating_sub(self.forward(index)?.max(1) as u64);
            }
        }
        Ok(())
    }

    fn forward(&mut self, index: usize) -> io::Result<usize> {
        let length = self.pipes[index].read(&mut self.buffer)?;
        if length > 0 {
            self.link.send(Event::Output(self.buffer[..length].to_vec()));
        }
        Ok(length)
    }
}
