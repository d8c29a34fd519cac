//! What is left to do once a run's outcome is known. It is apart so that nobody waits for it.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use knotless_agent::protocol::{Command, Event};

use super::CheckoutSource;
use super::company::Seat;
use super::link::{Link, Transport};
use super::origin::{self, Questions};
use crate::awake::timeout;
use crate::executor::Sandbox;
use crate::util;

const BYE_WITHIN: Duration = Duration::from_secs(2);

#[must_use]
pub struct Cleanup {
    pub(super) sandbox: Sandbox,
    pub(super) link: Link,
    pub(super) transport: Transport,
    pub(super) source: Arc<dyn CheckoutSource>,
    pub(super) dir: WorkFolder,
    pub(super) seat: Option<Seat>,
}

/// It goes when it is dropped, so after a panic too.
pub(super) struct WorkFolder(pub PathBuf);

impl Drop for WorkFolder {
    fn drop(&mut self) {
        util::remove_tree(&self.0);
    }
}

impl Cleanup {
    /// Keeps the sandbox alive, and its `origin` answering, for whoever attaches.
    pub async fn hold(&mut self) -> Infallible {
        let Self { sandbox, link, transport, source, dir, .. } = self;
        let mut questions = Questions::default();
        let serve = origin::serve(&**source, &dir.0, questions.latest.subscribe(), link.sender());
        link.let_go();
        let listen = async { while questions.take(link.receive().await).is_ok() {} };
        tokio::select! {
            never = serve => match never {},
            () = listen => {}
            _ = transport.maintain(sandbox) => {}
            _ = sandbox.monitor() => {}
        }
        std::future::pending().await
    }

    /// Where steps ran, on this machine, under the shell executor.
    pub fn folder(&self) -> &Path {
        &self.dir.0
    }

    pub async fn run(self) {
        let Self { sandbox, link, transport, dir, seat, .. } = self;

        // A container that has ended by itself is gone sooner than one that its node has to kill.
        dismiss_agent(link, transport).await;
        sandbox.remove().await;
        drop(seat);
        let _ = tokio::task::spawn_blocking(move || drop(dir)).await;
    }
}

/// Returns at once if the transport has no stream.
async fn dismiss_agent(mut link: Link, mut transport: Transport) {
    link.let_go();
    link.send(Command::Exit);
    let bye = async {
        while link.receive().await != Event::Bye {}
        // It exits on hearing that, and its stream ends.
        link.acknowledge();
        std::future::pending::<()>().await;
    };
    tokio::select! {
        _ = timeout(BYE_WITHIN, bye) => {}
        _ = transport.carry() => {}
    }
}
