//! How long a git command is waited for.

use std::fs;
use std::time::Duration;

use crate::awake::{Stopwatch, sleep};

/// More than the keepalives of a remote that hangs add up to.
const HEADWAY: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub enum Patience {
    Total(Duration),
    /// For a transfer, which may take any time while it moves.
    Silence(Duration),
}

impl Patience {
    /// Returns once it has run out for this process, and gives how long it was.
    pub(super) async fn runs_out(self, process: Option<u32>) -> Duration {
        let (Self::Total(limit) | Self::Silence(limit)) = self;
        let (Self::Silence(_), Some(process)) = (self, process) else {
            sleep(limit).await;
            return limit;
        };
        let (mut mark, mut since) = (0, Stopwatch::start());
        while since.elapsed() < limit {
            sleep(limit / 8).await;
            // The sum falls while a helper has ended and its parent has not yet taken over its count.
            let written = written_by(process);
            if written.abs_diff(mark) >= HEADWAY {
                (mark, since) = (written, Stopwatch::start());
            }
        }
        limit
    }
}

/// With its descendants. Git tells its progress only to a terminal, and not for every transport.
fn written_by(process: u32) -> u64 {
    let counters = fs::read_to_string(format!("/proc/{process}/io")).unwrap_or_default();
    let own = counters.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse().ok()).unwrap_or(0);
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    own + children.split_whitespace().flat_map(str::parse).map(written_by).sum::<u64>()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::git::Call;

    const LIMIT: Duration = Duration::from_secs(2);

    /// For twice the limit, a grandchild of git's writes so much five times a second.
    async fn drips(bytes: u64, patience: Patience) -> anyhow::Result<Vec<u8>> {
        let alias = format!("alias.drip=!for n in $(seq 20); do head -c {bytes} /dev/zero; sleep 0.2; done | cat");
        Call::within(Path::new("/"), ["-c", &alias, "drip"]).patience(patience).bytes().await
    }

    #[tokio::test]
    async fn a_transfer_goes_on_past_its_limit_only_while_it_moves() {
        let (moving, idle, timed) = tokio::join!(
            drips(HEADWAY, Patience::Silence(LIMIT)),
            drips(5, Patience::Silence(LIMIT)),
            drips(HEADWAY, Patience::Total(LIMIT)),
        );

        assert_eq!([moving.is_ok(), idle.is_ok(), timed.is_ok()], [true, false, false]);
    }
}
