//! `POST /poke`: a git host's webhook asks for a sweep.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{REQUEST_WITHIN, Site};

/// The least time between two sweeps that pokes cause.
pub const GAP: Duration = Duration::from_secs(1);

/// Always a success, since GitLab turns a hook off after a few refusals.
pub async fn answer(State(site): State<Arc<Site>>, body: Body) -> Response {
    site.pokes.asked.notify_one();
    // The payload is of no use, but closing on an unread one would reset the sender's connection.
    let mut payload = body.into_data_stream();
    let _ = timeout(REQUEST_WITHIN, async { while let Some(Ok(_)) = payload.next().await {} }).await;
    (StatusCode::ACCEPTED, "sweeping\n").into_response()
}

pub struct Pokes {
    gap: Duration,
    /// It holds one permit, so the pokes within a gap become one sweep at its end.
    asked: Notify,
}

impl Pokes {
    pub fn new(gap: Duration) -> Self {
        Self { gap, asked: Notify::new() }
    }

    pub async fn relay(&self, sweep: impl Fn()) {
        loop {
            self.asked.notified().await;
            sweep();
            sleep(self.gap).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn pokes_within_a_gap_become_one_later_sweep() {
        let (pokes, sweeps) = (Pokes::new(Duration::from_millis(20)), Cell::new(0));
        let swept = Notify::new();
        let mut relay = Box::pin(pokes.relay(|| {
            sweeps.set(sweeps.get() + 1);
            swept.notify_one();
        }));
        pokes.asked.notify_one();
        assert!(relay.as_mut().now_or_never().is_none() && swept.notified().now_or_never().is_some());

        (0..100).for_each(|_| pokes.asked.notify_one());

        tokio::select! {
            () = relay => {}
            _ = timeout(Duration::from_secs(60), swept.notified()) => {}
        }
        assert_eq!(sweeps.get(), 2);
        assert!(pokes.asked.notified().now_or_never().is_none(), "a third sweep is owed");
    }
}
