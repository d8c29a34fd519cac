//! `POST /poke`: a git host's webhook asks for a sweep.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{REQUEST_WITHIN, Site};
use crate::util::lock;

/// The least time between two sweeps that pokes cause.
pub const GAP: Duration = Duration::from_secs(1);

pub async fn answer(State(site): State<Arc<Site>>, body: Body) -> Response {
    let in_time = site.pokes.ask(Instant::now());
    // The payload is of no use, but closing on an unread one would reset the sender's connection.
    let mut payload = body.into_data_stream();
    let _ = timeout(REQUEST_WITHIN, async { while let Some(Ok(_)) = payload.next().await {} }).await;
    if in_time {
        return (StatusCode::ACCEPTED, "sweeping\n").into_response();
    }
    let retry = [(RETRY_AFTER, GAP.as_secs().to_string())];
    (StatusCode::TOO_MANY_REQUESTS, retry, "too many pokes: one more sweep follows for all of them\n").into_response()
}

pub struct Pokes {
    gap: Duration,
    /// It holds one permit, so the pokes within a gap become one sweep at its end.
    asked: Notify,
    accepted: Mutex<Option<Instant>>,
}

impl Pokes {
    pub fn new(gap: Duration) -> Self {
        Self { gap, asked: Notify::new(), accepted: Mutex::default() }
    }

    pub async fn relay(&self, sweep: impl Fn()) {
        loop {
            self.asked.notified().await;
            sweep();
            sleep(self.gap).await;
        }
    }

    /// Tells whether the poke is within the limit. A sweep follows either way: it may tell of the last push.
    fn ask(&self, now: Instant) -> bool {
        self.asked.notify_one();
        let mut accepted = lock(&self.accepted);
        let in_time = accepted.is_none_or(|last| now.duration_since(last) >= self.gap);
        if in_time {
            *accepted = Some(now);
        }
        in_time
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn refused_pokes_do_not_put_off_the_next_good_one() {
        let (pokes, start) = (Pokes::new(GAP), Instant::now());
        assert_eq!([0, 1, 2, 3, 4].map(|halves| pokes.ask(start + GAP * halves / 2)), [true, false, true, false, true]);
    }

    #[tokio::test]
    async fn refused_pokes_become_one_later_sweep() {
        let (pokes, now, sweeps) = (Pokes::new(Duration::from_millis(20)), Instant::now(), Cell::new(0));
        let swept = Notify::new();
        let mut relay = Box::pin(pokes.relay(|| {
            sweeps.set(sweeps.get() + 1);
            swept.notify_one();
        }));
        assert!(pokes.ask(now));
        assert!(relay.as_mut().now_or_never().is_none() && swept.notified().now_or_never().is_some());

        assert!((0..100).all(|_| !pokes.ask(now)));

        tokio::select! {
            () = relay => {}
            _ = timeout(Duration::from_secs(60), swept.notified()) => {}
        }
        assert_eq!(sweeps.get(), 2);
        assert!(pokes.asked.notified().now_or_never().is_none(), "a third sweep is owed");
    }
}
