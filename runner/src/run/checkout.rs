//! A run's checkout, made beside whatever else the run is waiting for, and once for all the runs that need the same.

use std::collections::HashMap;
use std::fs::{self, File};
use std::future::pending as forever;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use knotless_core::cause::Cause;
use knotless_core::workflow::{CheckoutOptions, History};
use tokio::sync::{Notify, Semaphore, oneshot};

use super::{Checkout, Outcome, RunContext, RunSpec};
use crate::util::{host_failure, lock};

/// After its last run, for the commit's workflows that had to wait.
const LINGER: Duration = Duration::from_secs(30);

type Slot = tokio::sync::Mutex<Option<Shared>>;

pub(super) struct Checkouts {
    /// By key.
    slots: Mutex<HashMap<(String, CheckoutOptions), Weak<Slot>>>,
    /// Making one is all CPU and disk, so more at once would only take more memory.
    turns: Semaphore,
}

impl Default for Checkouts {
    fn default() -> Self {
        Self { slots: Mutex::default(), turns: Semaphore::new(2) }
    }
}

/// Its archive goes when it is dropped, or sooner if the disk runs short.
struct Shared(Checkout);

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0.archive);
    }
}

/// Keeps a checkout for others.
struct Hold(Arc<Slot>);

impl Drop for Hold {
    fn drop(&mut self) {
        let slot = self.0.clone();
        tokio::spawn(async move {
            tokio::time::sleep(LINGER).await;
            drop(slot);
        });
    }
}

pub(super) struct OpenCheckout {
    pub archive: File,
    pub notes: Vec<String>,
    pub needs_origin: bool,
}

impl Shared {
    fn open(&self) -> std::io::Result<OpenCheckout> {
        let Checkout { archive, notes, needs_origin } = &self.0;
        Ok(OpenCheckout { archive: File::open(archive)?, notes: notes.clone(), needs_origin: *needs_origin })
    }
}

impl Checkouts {
    fn hold(&self, key: (String, CheckoutOptions)) -> Hold {
        let mut slots = lock(&self.slots);
        slots.retain(|_, slot| slot.strong_count() > 0);
        let slot = slots.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        slots.insert(key, Arc::downgrade(&slot));
        Hold(slot)
    }
}

pub(super) struct PendingCheckout<'a> {
    context: &'a RunContext,
    spec: &'a RunSpec,
    dir: &'a Path,
    ordered: &'a Notify,
    made: oneshot::Receiver<OpenCheckout>,
}

impl PendingCheckout<'_> {
    /// A resumed run may need none, so none is made before this.
    pub fn order(&self) {
        self.ordered.notify_one();
    }

    /// A checkout that fails ends the run from outside.
    pub async fn made(&mut self) -> OpenCheckout {
        self.order();
        match (&mut self.made).await {
            Ok(checkout) => checkout,
            Err(_) => forever().await,
        }
    }

    /// Another, for an agent that turns out to have no `origin`.
    pub async fn with_all_history(&self) -> Result<OpenCheckout, Cause> {
        let options = CheckoutOptions { history: History::Full, ..self.spec.workflow.checkout };
        Ok(open(self.context, self.spec, self.dir, options).await?.0)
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
        match open(context, spec, dir, spec.workflow.checkout).await {
            Ok((checkout, _hold)) => {
                let _ = deliver.send(checkout);
                forever().await
            }
            Err(cause @ (Cause::Disk(_) | Cause::NotFetched { .. } | Cause::Unreachable { .. })) => {
                Outcome::Ended(cause.into())
            }
            Err(cause) => Outcome::NoCheckout(cause),
        }
    };
    (PendingCheckout { context, spec, dir, ordered, made }, making)
}

/// If the run that is making it fails or ends, the next in line makes it.
async fn open(
    context: &RunContext,
    spec: &RunSpec,
    dir: &Path,
    options: CheckoutOptions,
) -> Result<(OpenCheckout, Hold), Cause> {
    let hold = context.checkouts.hold((spec.checkout.key(), options));
    let mut slot = hold.0.lock().await;
    let opened = match slot.as_ref().and_then(|shared| shared.open().ok()) {
        Some(opened) => opened,
        None => {
            // One that may wait for a remote must not hold up the others.
            let _turn =
                if options.submodules || options.lfs { None } else { Some(context.checkouts.turns.acquire().await) };
            let mut shared = Shared(spec.checkout.prepare(options, &context.disk, dir).await?);
            let opened = shared.open().map_err(|error| host_failure("cannot read the checkout", &error))?;

            let place = context.disk.place_for_checkout();
            if fs::rename(&shared.0.archive, &place).is_ok() {
                shared.0.archive = place;
                *slot = Some(shared);
            }
            opened
        }
    };
    drop(slot);
    Ok((opened, hold))
}
