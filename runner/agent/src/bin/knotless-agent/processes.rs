//! The processes that steps start: noticing their ends, and ending them.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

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
            for child in direct_children()? {
                let _ = process::kill_process(child, Signal::KILL);
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn direct_children() -> io::Result<impl Iterator<Item = Pid>> {
    let me = process::getpid().as_raw_pid();
    let all = fs::read_dir("/proc")?.flatten();
    let ids = all.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    Ok(ids.filter(move |&pid| parent_of(pid) == Some(me)))
}

pub fn parent_of(pid: Pid) -> Option<i32> {
    parent_in(&fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?)
}

/// A process chooses its own name, which may imitate the fields that follow it.
fn parent_in(stat: &[u8]) -> Option<i32> {
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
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
    #[test]
    fn a_process_cannot_claim_another_parent_through_its_name() {
        assert_eq!(super::parent_in(b"42 (x) S 0 \xff) S 7 42 42 0"), Some(7));
    }
}
