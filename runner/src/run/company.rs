//! Keeping the runs of all repositories away from one that must be alone.

use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Company(watch::Sender<Present>);

#[derive(Default)]
struct Present {
    runs: usize,
    /// Those of them that must be alone, and may still be waiting to be.
    loners: usize,
}

/// Held from before a sandbox is made until it is removed.
pub struct Seat {
    company: Company,
    alone: bool,
}

impl Company {
    /// `tell` is given what the run waits for, if it has to. Nobody overtakes one that waits to be alone.
    pub async fn join(&self, alone: bool, tell: impl Fn(&str)) -> Seat {
        let mut changes = self.0.subscribe();
        while !self.0.send_if_modified(|present| present.loners == 0 && present.add(alone)) {
            tell("waiting for a run that is tried again alone, after a lack of memory");
            let _ = changes.wait_for(|present| present.loners == 0).await;
        }
        let seat = Seat { company: self.clone(), alone };
        if alone && self.0.borrow().runs > 1 {
            tell("waiting for this runner's other runs to end, to be tried again alone");
            let _ = changes.wait_for(|present| present.runs == 1).await;
        }
        seat
    }

    /// For a run whose sandbox is there already.
    pub fn rejoin(&self, alone: bool) -> Seat {
        self.0.send_if_modified(|present| present.add(alone));
        Seat { company: self.clone(), alone }
    }
}

impl Present {
    fn add(&mut self, alone: bool) -> bool {
        self.runs += 1;
        self.loners += usize::from(alone);
        true
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.company.0.send_modify(|present| {
            present.runs -= 1;
            present.loners -= usize::from(self.alone);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_loner_waits_for_those_before_it_and_those_after_it_wait_for_the_loner() {
        let company = Company::default();
        let before = [company.join(false, |_| {}).now_or_never().unwrap(), company.rejoin(false)];
        let (mut loner, mut after) = (pin!(company.join(true, |_| {})), pin!(company.join(false, |_| {})));
        assert!(loner.as_mut().now_or_never().is_none() && after.as_mut().now_or_never().is_none());

        drop(before);
        let seat = loner.now_or_never().unwrap();
        assert!(after.as_mut().now_or_never().is_none());

        drop(seat);
        assert!(after.now_or_never().is_some());
    }

    #[test]
    fn a_loner_that_is_cancelled_while_it_waits_holds_up_nobody() {
        let company = Company::default();
        let _other = company.rejoin(false);

        assert!(company.join(true, |_| {}).now_or_never().is_none());

        assert!(company.join(false, |_| {}).now_or_never().is_some());
    }
}
