//! Running one step and forwarding its output.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, PipeReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use knotless_agent::protocol::{Ending, Event, Exit, GRACE, Step};
use knotless_agent::wire::CHUNK;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::Pid;

use crate::cache::Cache;
use crate::link::Link;
use crate::processes::{self, Children, Process};
use crate::script::{self, Prepared};
use crate::workspace::Workspace;

/// How much of a step's last output is searched for the cause of its failure.
const TAIL: usize = 8 << 10;
/// As a shell has it, for a program that it cannot find.
const NOT_FOUND: Ending = Ending::Code(127);
const LOOK_FOR_SURVIVORS: Duration = Duration::from_millis(20);

pub struct Steps<'a> {
    link: &'a Link,
    children: Children,
    /// The running step's output, and that of earlier steps whose background processes live on.
    pipes: Vec<PipeReader>,
    buffer: Vec<u8>,
    tail: Vec<u8>,
}

impl<'a> Steps<'a> {
    pub fn new(link: &'a Link, children: Children) -> Self {
        Self { link, children, pipes: Vec::new(), buffer: vec![0; CHUNK], tail: Vec::new() }
    }

    pub fn run(&mut self, step: &Step, workspace: &Workspace, cache: &Cache) -> io::Result<Ending> {
        let guarded = !step.secrets.is_empty();
        if guarded {
            self.end_leftovers()?;
        }
        self.link.send(Event::Started(step.index));
        let (started, kills) = (Instant::now(), processes::memory_kills());
        let earlier = self.children.present()?;
        let ending = match self.spawn(step, workspace)? {
            Some(pid) => {
                let ending = self.follow(pid, step, started);
                if !matches!(ending, Ok(Ending::Code(_) | Ending::Signal(_))) {
                    self.terminate(pid, &earlier)?;
                }
                ending?
            }
            None => NOT_FOUND,
        };
        if guarded || matches!(ending, Ending::TimedOut | Ending::Cancelled) {
            self.end_leftovers()?;
        } else {
            self.drain()?;
        }
        let out_of_memory = ending != Ending::Code(0) && processes::memory_kills() > kills;
        self.link.send(Event::Exited(Exit { index: step.index, ending, took: started.elapsed(), out_of_memory }));

        let tail = std::mem::take(&mut self.tail);
        if matches!(ending, Ending::Code(1..)) {
            for note in cache.dirs.tripped_on(&tail) {
                self.link.send(Event::Note(note));
            }
        }
        Ok(ending)
    }

    pub fn end_leftovers(&mut self) -> io::Result<()> {
        self.children.kill_all()?;
        self.drain()?;
        self.pipes.clear();
        Ok(())
    }

    /// `None` if the program of its `#!` line cannot be started, which is the step's own failure.
    fn spawn(&mut self, step: &Step, workspace: &Workspace) -> io::Result<Option<Pid>> {
        let failed = |error: io::Error| io::Error::other(format!("cannot start sh: {error}"));
        let file = workspace.dir.join(format!("step-{}", step.index + 1));
        let Prepared { mut command, named } = script::prepare(&step.script, &workspace.shell, &file).map_err(failed)?;
        // An earlier step may have removed it.
        fs::create_dir_all(&workspace.checkout).map_err(failed)?;
        let (output, input) = io::pipe()?;
        let spawned = command
            .current_dir(&workspace.checkout)
            .envs(workspace.env.iter().map(|(name, value)| (name, value)))
            .envs(step.env.iter().map(|(name, value)| (name, value)))
            .envs(step.secrets.iter().map(|(name, value)| (name, OsStr::from_bytes(value))))
            .stdin(Stdio::null())
            .stdout(input.try_clone()?)
            .stderr(input)
            // So that a step's `kill 0` spares the agent.
            .process_group(0)
            .spawn();

        match (spawned, named) {
            (Ok(child), _) => {
                self.pipes.push(output);
                Ok(Some(Pid::from_child(&child)))
            }
            (Err(error), Some(program)) => {
                let line = format!("cannot start {program}, which the step's #! line names: {error}\n");
                self.link.send(Event::Output(line.into_bytes()));
                Ok(None)
            }
            (Err(error), None) => Err(failed(error)),
        }
    }

    /// Asks the step's processes to end, and then those of earlier steps, which its traps may have needed.
    fn terminate(&mut self, leader: Pid, earlier: &[Process]) -> io::Result<()> {
        let deadline = Instant::now() + GRACE;
        for (spared, group) in [(earlier, Some(leader)), (&[], None)] {
            self.children.terminate(spared, group)?;
            while let Some(left) = deadline.checked_duration_since(Instant::now())
                && self.children.any_but(spared)?
            {
                self.forward_output(left.min(LOOK_FOR_SURVIVORS))?;
                self.children.reap(leader);
                self.link.answer_resume();
            }
        }
        Ok(())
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
            self.tail.extend(&self.buffer[length.saturating_sub(TAIL)..length]);
            self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        }
        Ok(length)
    }
}
