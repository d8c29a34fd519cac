//! One repository's share of `--jobs`. Repositories that lack a slot get one in the order in which they asked.

use std::future::pending;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Slots {
    all: Arc<Semaphore>,
    held: Vec<OwnedSemaphorePermit>,
    /// Its place in the line, kept from one wake-up to the next.
    request: Option<BoxFuture<'static, OwnedSemaphorePermit>>,
    /// What waiting in the line has brought.
    granted: Option<OwnedSemaphorePermit>,
}

impl Slots {
    pub fn new(all: Arc<Semaphore>) -> Self {
        Self { all, held: Vec::new(), request: None, granted: None }
    }

    /// Before a poll. Returns how many the engine may have in use.
    pub fn top_up(&mut self, in_use: usize, wanted: usize) -> usize {
        // A slot that has come free goes to whoever has waited longest, who may be another.
        self.held.truncate(in_use);

        if let Some(slot) = self.request.as_mut().and_then(FutureExt::now_or_never) {
            self.request = None;
            self.granted = Some(slot);
        }
        self.held.extend(self.granted.take());

        while self.held.len() < in_use + wanted
            && let Ok(slot) = self.all.clone().try_acquire_owned()
        {
            self.held.push(slot);
        }
        self.held.len()
    }

    /// After a poll. Gives back the unused ones, and joins or leaves the line.
    pub fn settle(&mut self, in_use: usize, lacks_one: bool) {
        // One that is kept for a claim under way would come straight back, again and again.
        let has_spare = self.held.len() > in_use;
        self.held.truncate(in_use);

        if !lacks_one || has_spare {
            self.request = None;
        } else if self.request.is_none() {
            let slot = self.all.clone().acquire_owned().map(|slot| slot.expect("the semaphore is never closed"));
            self.request = Some(slot.boxed());
        }
    }

    /// Returns when its turn has come. It may be dropped without losing the place.
    pub async fn wait_in_line(&mut self) {
        let Some(request) = &mut self.request else { return pending().await };
        self.granted = Some(request.await);
        self.request = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_slot_goes_to_the_repository_that_has_waited() {
        let all = Arc::new(Semaphore::new(1));
        let mut busy = Slots::new(all.clone());
        let mut other = Slots::new(all);
        assert_eq!(busy.top_up(0, 5), 1);
        busy.settle(1, false);
        assert_eq!(other.top_up(0, 1), 0);
        other.settle(0, true);
        assert!(other.wait_in_line().now_or_never().is_none());

        assert_eq!(busy.top_up(0, 4), 0);

        assert_eq!(other.top_up(0, 1), 1);
    }

    #[test]
    fn a_repository_that_waits_for_a_claim_is_not_woken_by_its_own_slot() {
        let mut slots = Slots::new(Arc::new(Semaphore::new(1)));
        assert_eq!(slots.top_up(0, 2), 1);

        slots.settle(0, true);

        assert!(slots.wait_in_line().now_or_never().is_none());
    }

    #[test]
    fn unused_slots_are_given_back() {
        let all = Arc::new(Semaphore::new(3));
        let mut slots = Slots::new(all.clone());
        assert_eq!(slots.top_up(0, 3), 3);

        slots.settle(1, false);

        assert_eq!(all.available_permits(), 2);
    }
}
