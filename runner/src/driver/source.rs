//! A mirror, as the source of a run's files.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use knotless_agent::protocol::GitRequest;
use knotless_core::cause::Cause;
use knotless_core::workflow::CheckoutOptions;
use tokio::sync::{Mutex, mpsc};

use crate::disk::Disk;
use crate::git::Listing;
use crate::mirror::checkout::{self, MirrorCheckout, Prepared};
use crate::mirror::origin::{self, Origin};
use crate::run::{Checkout, CheckoutSource};

/// While the mirror is being made anew.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

type Refs = dyn Fn() -> Option<Arc<Listing>> + Send + Sync;

pub struct GitSource {
    checkout: MirrorCheckout,
    /// The branches and tags as they are now, if the mirror can be read.
    refs: Box<Refs>,
    origin: Mutex<Option<Origin>>,
}

impl GitSource {
    pub fn new(checkout: MirrorCheckout, refs: impl Fn() -> Option<Arc<Listing>> + Send + Sync + 'static) -> Self {
        Self { checkout, refs: Box::new(refs), origin: Mutex::default() }
    }

    async fn serve(&self, dir: &Path, request: GitRequest, body: &[u8], answer: &mpsc::Sender<Vec<u8>>) -> Result<()> {
        let refs = loop {
            match (self.refs)() {
                Some(refs) => break refs,
                None => tokio::time::sleep(LOOK_AGAIN).await,
            }
        };
        let mut origin = self.origin.lock().await;
        let origin = match &mut *origin {
            Some(origin) => origin,
            none => none.insert(Origin::new(&self.checkout, dir)?),
        };
        origin.show(&refs, self.checkout.default_branch.as_deref())?;
        origin.answer(request, body, answer).await
    }
}

impl CheckoutSource for GitSource {
    fn key(&self) -> String {
        self.checkout.key()
    }

    fn prepare<'a>(
        &'a self,
        options: CheckoutOptions,
        disk: &'a Arc<Disk>,
        dir: &'a Path,
    ) -> BoxFuture<'a, Result<Checkout, Cause>> {
        Box::pin(async move {
            let Prepared { archive, notes, needs_origin } =
                checkout::prepare(&self.checkout, options, disk, dir).await?;
            Ok(Checkout { archive, notes, needs_origin })
        })
    }

    fn answer<'a>(
        &'a self,
        dir: &'a Path,
        request: GitRequest,
        body: &'a [u8],
        answer: mpsc::Sender<Vec<u8>>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if let Err(error) = self.serve(dir, request, body, &answer).await {
                let _ = answer.send(origin::refusal(&error)).await;
            }
        })
    }
}
