//! The API server's time, which is the one that decides whether a credential has expired.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

/// Less than this is a slow answer, or harms nothing.
const TOLERANCE: SignedDuration = SignedDuration::from_mins(2);

/// It learns from the `Date` of each answer that a [`client`](super::client) gets. Clones share what they learn.
#[derive(Clone, Default)]
pub struct ServerClock(Arc<Mutex<Option<(Timestamp, Instant)>>>);

impl ServerClock {
    /// This host's own, until the server has answered.
    pub fn now(&self) -> Timestamp {
        let told = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        told.and_then(|(time, when)| time.checked_add(when.elapsed()).ok()).unwrap_or_else(Timestamp::now)
    }

    /// A sentence, if this host's clock is far from it.
    pub fn complaint(&self) -> Option<String> {
        let lead = Timestamp::now().duration_since(self.now());
        let side = if lead.is_positive() { "ahead of" } else { "behind" };
        let minutes = (lead.abs().as_secs() + 30) / 60;
        (lead.abs() > TOLERANCE).then(|| {
            format!(
                "this host's clock is {}h{:02}m {side} the API server's, by which the token is judged; \
                 see that the host's time is kept in step",
                minutes / 60,
                minutes % 60
            )
        })
    }

    pub(super) fn hear(&self, date: &[u8]) {
        if let Ok(time) = DateTimeParser::new().parse_timestamp(date) {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((time, Instant::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(hours: i64) -> ServerClock {
        let (clock, time) = (ServerClock::default(), Timestamp::now() + SignedDuration::from_hours(hours));
        clock.hear(time.strftime("%a, %d %b %Y %T GMT").to_string().as_bytes());
        clock
    }

    #[test]
    fn a_clock_that_is_off_is_named_with_its_side() {
        assert!(told(-30).complaint().unwrap().contains("30h00m ahead of"));
        assert!(told(3).complaint().unwrap().contains("3h00m behind"));
        assert_eq!(told(0).complaint(), None);
    }

    #[test]
    fn a_date_that_is_none_changes_nothing() {
        let clock = told(3);

        clock.hear(b"soon");

        assert!(clock.complaint().is_some());
    }
}
