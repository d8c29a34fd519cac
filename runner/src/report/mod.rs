//! Telling others. The engine says what and when; this knows how.

mod api;
mod command;
mod forge;
mod hosts;

use knotless_core::check::CheckId;
use knotless_core::engine::Delivery;
use knotless_core::report::{Channel, Report};

pub use self::forge::Forge;
pub use self::hosts::HostsFile;
use crate::disk::History;
use crate::git::Remote;
use crate::util;

/// What a runner has been set up with.
pub struct Reporter {
    pub command: Option<String>,
    pub hosts: HostsFile,
    pub public_url: Option<String>,
}

/// A report, with what the engine does not know of it.
struct Letter<'a> {
    report: &'a Report,
    repository: &'a Remote,
    /// The same whichever runner sends it, and however often.
    id: String,
    url: Option<String>,
}

impl Reporter {
    /// A file that has become unreadable is told of with each report.
    pub fn channels(&self, repository: &Remote) -> Vec<Channel> {
        let has_host = !matches!(self.hosts.of(repository), Ok(None));
        [self.command.as_ref().map(|_| Channel::Command), has_host.then_some(Channel::Host)]
            .into_iter()
            .flatten()
            .collect()
    }

    pub async fn deliver(&self, channel: Channel, repository: &Remote, report: &Report) -> Delivery {
        let id = util::digest(&format!("{} {}", repository.slug(), report.key()));
        let check = if let Report::Check(check) = report { Some(&check.id) } else { None };
        let letter = Letter { report, repository, id, url: self.url(repository, check) };

        let delivered = match (channel, &self.command) {
            (Channel::Command, Some(command)) => command::run(command, &letter).await,
            (Channel::Command, None) => Ok(()),
            (Channel::Host, _) => match self.hosts.of(repository) {
                Ok(Some(host)) => Forge::new(host, repository).tell(&letter).await,
                Ok(None) => Err(Delivery::Refused("the hosts file no longer has it".to_owned())),
                Err(error) => Err(Delivery::Failed(error.to_string())),
            },
        };
        delivered.err().unwrap_or(Delivery::Done)
    }

    fn url(&self, repository: &Remote, check: Option<&CheckId>) -> Option<String> {
        let base = self.public_url.as_ref()?;
        Some(check.map_or_else(|| format!("{base}/"), |id| History::address(base, &repository.to_string(), id)))
    }
}
