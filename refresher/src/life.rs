//! Where a credential stands in its life.

use std::path::Path;

use anyhow::anyhow;
use jiff::Timestamp;
use knotless_core::units::show_duration;
use knotless_host::kubeconfig::{Loaded, alert_window};

use crate::Alert;

#[derive(Clone, Copy)]
pub struct Life {
    pub issued: Option<Timestamp>,
    pub expires: Timestamp,
}

impl Life {
    pub fn of(loaded: &Loaded) -> Option<Self> {
        Some(Self { issued: loaded.issued, expires: loaded.expires? })
    }

    /// One with no known start is always due.
    pub fn is_half_gone(self, now: Timestamp) -> bool {
        self.issued.is_none_or(|issued| now.duration_since(issued) >= self.expires.duration_since(now))
    }

    pub fn is_ending(self, now: Timestamp) -> bool {
        now >= self.expires || self.expires.duration_since(now).unsigned_abs() < alert_window(self.issued, self.expires)
    }

    /// Such as `expires in 3h12m, at 2031-05-06T07:08:09Z`.
    pub fn describe(self, now: Timestamp) -> String {
        let gap = show_duration(self.expires.duration_since(now).unsigned_abs());
        let when = if now < self.expires { format!("expires in {gap}") } else { format!("expired {gap} ago") };
        format!("{when}, at {}", self.expires)
    }

    /// Logs what is left, or alerts if that is too little.
    pub fn report(self, file: &Path, now: Timestamp) -> Result<(), Alert> {
        let sentence = format!("the token in {} {}", file.display(), self.describe(now));
        if self.is_ending(now) {
            return Err(Alert::failed(anyhow!(
                "{sentence}; see that knotless-refresh runs, and that the clock is right"
            )));
        }
        tracing::info!("{sentence}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    fn lasting(minutes: i64) -> Life {
        Life { issued: Some(at(0)), expires: at(minutes) }
    }

    #[test]
    fn renewal_is_due_from_half_the_life_on() {
        assert_eq!([719, 720, 2000].map(|now| lasting(1440).is_half_gone(at(now))), [false, true, true]);
    }

    #[test]
    fn a_days_token_is_ending_in_its_last_hour_and_ever_after() {
        assert_eq!([1379, 1381, 9000].map(|now| lasting(1440).is_ending(at(now))), [false, true, true]);
    }

    #[test]
    fn a_short_token_is_due_before_it_is_ending() {
        assert!(lasting(10).is_half_gone(at(5)) && !lasting(10).is_ending(at(5)));
    }
}
