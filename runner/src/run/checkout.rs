//! A run's checkout, made beside whatever else the run is waiting for.

use std::future::pending as forever;
use std::path::Path;

use knotless_core::cause::Cause;
use tokio::sync::{Notify, oneshot};

use super::{Checkout, Outcome, RunContext, RunSpec};

pub(super) struct PendingCheckout<'a> {
    ordered: &'a Notify,
    made: oneshot::Receiver<Checkout>,
}

impl PendingCheckout<'_> {
    /// A resumed run may need none, so none is made before this.
    pub fn order(&self) {
        self.ordered.notify_one();
    }

    /// A checkout that fails ends the run from outside.
    pub async fn made(&mut self) -> Checkout {
        self.order();
        match (&mut self.made).await {
            Ok(checkout) => checkout,
            Err(_) => forever().await,
        }
    }
}

/// The future makes it, and returns only if that fails.
pub(super) fn pending<'a>(
    context: &'a RunContext,
    spec: &'a RunSpec,
    dir: &'a Path,
    ordered: &'a Notify,
) -> (PendingCheckout<'a>, impl Future<Output = Outcome>) {
    let (deliver, made) = oneshot::channel();
    let making = async move {
        ordered.notified().await;
        let turn = context.checkouts.acquire().await;
        let prepared = spec.checkout.prepare(&context.disk, dir).await;
        drop(turn);

        match prepared {
            Ok(checkout) => {
                let _ = deliver.send(checkout);
                forever().await
            }
            Err(cause @ Cause::Disk(_)) => Outcome::Ended(cause.into()),
            Err(cause) => Outcome::NoCheckout(cause),
        }
    };
    (PendingCheckout { ordered, made }, making)
}
