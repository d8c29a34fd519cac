//! Sends our own events to the journal under systemd, and to standard error elsewhere.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// `identifier` is the journal's name for this program. `$KNOTLESS_LOG` sets the level, such as `debug`.
pub fn init(identifier: &str) {
    init_at(identifier, LevelFilter::INFO);
}

/// For a command whose own output says how it is going.
pub fn init_for_warnings(identifier: &str) {
    init_at(identifier, LevelFilter::WARN);
}

fn init_at(identifier: &str, usual: LevelFilter) {
    let asked = std::env::var("KNOTLESS_LOG").ok().filter(|level| !level.is_empty());
    let level = asked.as_deref().map_or(Ok(usual), str::parse);
    // A prefix of all our crates' names. kube and tower log errors that we handle and report in our own words.
    let ours = Targets::new().with_target("knotless", *level.as_ref().unwrap_or(&usual));

    let journal = stderr_is_the_journal().then(tracing_journald::layer).and_then(Result::ok);
    let journal =
        journal.map(|layer| layer.with_syslog_identifier(identifier.to_owned()).with_priority_mappings(priorities()));
    let plain = journal.is_none().then(|| {
        let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        // Reporting a failed write would panic on a closed standard error.
        tracing_subscriber::fmt::layer()
            .with_writer(stderr)
            .with_target(false)
            .with_ansi(colour)
            .log_internal_errors(false)
    });
    // It fails only when called a second time, and then the first call stands.
    let _ = tracing_subscriber::registry().with(ours).with(journal).with(plain).try_init();

    if level.is_err() {
        tracing::warn!("KNOTLESS_LOG is not one of error, warn, info, debug or trace; using {usual}");
    }
}

/// The library's default shifts info up to notice, and debug up to info.
fn priorities() -> tracing_journald::PriorityMappings {
    use tracing_journald::{Priority, PriorityMappings};
    PriorityMappings { info: Priority::Informational, debug: Priority::Debug, ..PriorityMappings::new() }
}

/// The variable alone is not enough: a child inherits it even when its standard error was redirected.
fn stderr_is_the_journal() -> bool {
    let (Ok(stream), Ok(stat)) = (std::env::var("JOURNAL_STREAM"), rustix::fs::fstat(stderr())) else { return false };
    stream == format!("{}:{}", stat.st_dev, stat.st_ino)
}
