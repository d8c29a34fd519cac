//! The processes that steps start: noticing their ends, and ending them.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus};

const KILL_WITHIN: Duration = Duration::from_secs(20);

/// All that descends from the agent. An orphan is handed to us, so `setsid` and double forks do not escape.
pub struct Children {
    woken: UnixStream,
    wake: UnixStream,
}

/// Interrupts a wait on [`Children::alarm`].
pub struct Waker(UnixStream);

impl Waker {
    pub fn wake(&self) {
        // A full socket means that a wake-up is pending already.
        let _ = (&self.0).write(&[0]);
    }
}

impl Children {
    pub fn adopt() -> io::Result<Self> {
        // Leaves the runner's terminal, whose Ctrl-C is not for steps. Process 1 leads a session already.
        let _ = process::setsid();
        #[cfg(target_os = "linux")]
        process::set_child_subreaper(Some(process::getpid()))?;
        let (woken, wake) = UnixStream::pair()?;
        woken.set_nonblocking(true)?;
        wake.set_nonblocking(true)?;
        signal_hook::low_level::pipe::register(signal_hook::consts::SIGCHLD, wake.try_clone()?)?;
        Ok(Self { woken, wake })
    }

    pub fn waker(&self) -> io::Result<Waker> {
        self.wake.try_clone().map(Waker)
    }

    /// Readable when a child has ended or a [`Waker`] was called.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.woken.as_fd()
    }

    /// Collects every child that has ended, and gives the status of `wanted` if it is one of them.
    pub fn reap(&self, wanted: Pid) -> Option<WaitStatus> {
        while (&self.woken).read(&mut [0; 256]).is_ok_and(|length| length > 0) {}
        let mut found = None;
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == wanted {
                found = Some(status);
            }
        }
        found
    }

    /// All that descend from us now.
    pub fn present(&self) -> io::Result<Vec<Process>> {
        // Most steps leave nothing, and listing every process of a host takes longer than a step's start.
        match process::waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT) {
            Err(Errno::CHILD) => Ok(Vec::new()),
            _ => descendants(&[]),
        }
    }

    /// Sends TERM to all but the `spared` and what descends from them, once each.
    ///
    /// `leader` must not have been reaped. Its group is signalled at one stroke, which no fork can slip past.
    pub fn terminate(&self, spared: &[Process], leader: Option<Pid>) -> io::Result<()> {
        let family = descendants(spared)?;
        // One that is stopped would not hear it.
        for signal in [Signal::TERM, Signal::CONT] {
            if let Some(leader) = leader {
                let _ = process::kill_process_group(leader, signal);
            }
            for one in family.iter().filter(|one| Some(one.group) != leader.map(Pid::as_raw_pid)) {
                one.signal(signal);
            }
        }
        Ok(())
    }

    pub fn any_but(&self, spared: &[Process]) -> io::Result<bool> {
        Ok(!descendants(spared)?.is_empty())
    }

    /// Returns only once the kernel says that we have no child left.
    ///
    /// It signals direct children alone, a generation at a time. Such an id cannot be reused until we reap it,
    /// so no signal can reach a stranger, even on the runner's own machine.
    pub fn kill_all(&self) -> io::Result<()> {
        let started = Instant::now();
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Err(Errno::CHILD) => return Ok(()),
                Ok(Some(_)) => continue,
                _ if started.elapsed() > KILL_WITHIN => {
                    return Err(io::Error::other("a step left a process that cannot be killed"));
                }
                _ => {}
            }
            for child in all_processes()?.iter().filter(|one| one.is_our_child()) {
                let _ = process::kill_process(child.pid, Signal::KILL);
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process {
    pid: Pid,
    parent: i32,
    group: i32,
    /// In ticks since the machine started. With the id, it names one process for good.
    birth: u64,
}

impl Process {
    fn read(pid: Pid) -> Option<Self> {
        Self::parse(pid, &fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?)
    }

    /// A process chooses its own name, which may imitate the fields that follow it.
    fn parse(pid: Pid, stat: &[u8]) -> Option<Self> {
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
        let (parent, group) = (fields.nth(1)?.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Self { pid, parent, group, birth: fields.nth(16)?.parse().ok()? })
    }

    fn is(&self, other: &Self) -> bool {
        (self.pid, self.birth) == (other.pid, other.birth)
    }

    fn is_our_child(&self) -> bool {
        self.parent == process::getpid().as_raw_pid()
    }

    /// Its id may have gone to a stranger since it was listed, unless it is our child or we have the container to
    /// ourselves. A descriptor holds on to one process, which can then be checked.
    fn signal(&self, signal: Signal) {
        if self.is_our_child() || process::getpid().is_init() {
            let _ = process::kill_process(self.pid, signal);
            return;
        }
        #[cfg(target_os = "linux")]
        if let Ok(held) = process::pidfd_open(self.pid, process::PidfdFlags::empty())
            && Self::read(self.pid).is_some_and(|now| now.is(self))
        {
            let _ = process::pidfd_send_signal(held, signal);
        }
    }
}

fn all_processes() -> io::Result<Vec<Process>> {
    let all = fs::read_dir("/proc")?.flatten();
    Ok(all.filter_map(|entry| Process::read(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?)).collect())
}

pub fn parent_of(pid: Pid) -> Option<i32> {
    Process::read(pid).map(|found| found.parent)
}

fn descendants(spared: &[Process]) -> io::Result<Vec<Process>> {
    let all = all_processes()?;
    let is_head = |one: &&Process| one.is_our_child() && !spared.iter().any(|other| one.is(other));
    let mut family: Vec<_> = all.iter().filter(is_head).copied().collect();
    let mut next = 0;
    // Bounded, since a listing that is not of one moment could hold a cycle.
    while let Some(parent) = family.get(next).filter(|_| next < all.len()).map(|one| one.pid.as_raw_pid()) {
        family.extend(all.iter().filter(|one| one.parent == parent));
        next += 1;
    }
    Ok(family)
}

/// Closes our memory, environment and pipes to steps, even to those that run as root in the container.
pub fn hide_from_steps() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
    Ok(())
}

/// How many processes of this container the kernel has killed for memory, on cgroup v2 or v1.
pub fn memory_kills() -> u64 {
    // Outside a container these files describe the whole machine.
    if !process::getpid().is_init() {
        return 0;
    }
    let files = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
    let text = files.iter().find_map(|file| fs::read_to_string(file).ok()).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_claim_another_parent_through_its_name() {
        let stat = b"42 (x) S 0 \xff) S 7 41 42 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 1234 0";

        assert_eq!(
            Process::parse(Pid::INIT, stat),
            Some(Process { pid: Pid::INIT, parent: 7, group: 41, birth: 1234 })
        );
    }
}
