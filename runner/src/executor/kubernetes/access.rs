//! The kubeconfig, reloaded while the runner runs, and what the cluster thinks of its token.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use knotless_core::cause::Cause;
use knotless_core::units::show_duration;
use knotless_host::kubeconfig::{self, LoadError, Loaded, ServerClock};
use kube::Client;
use notify::RecursiveMode;
use tokio::sync::{Notify, watch};
use tracing::{error, info};

use crate::awake;
use crate::executor::flags::ClusterFlags;
use crate::util::{self, WarnOnce, lock};

const CALL_WITHIN: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_secs(5);
/// A token that has not expired may have met a server that was still starting, so it gets another try.
const SECOND_CHANCE: Duration = Duration::from_secs(30);

pub struct Access {
    pub files: Vec<PathBuf>,
    pub context: Option<String>,
    pub clock: ServerClock,
    current: watch::Sender<Credentials>,
    /// When the cluster last turned the present credentials down.
    rejected: Mutex<Option<Instant>>,
    ever_accepted: AtomicBool,
    /// A call has ended, so the server's time is known if it can be.
    has_asked: AtomicBool,
    broken: tokio::sync::Mutex<WarnOnce>,
}

#[derive(Clone)]
pub struct Credentials {
    pub client: Client,
    fingerprint: String,
    /// Where a plugin gives the credential: when it was last run again, after a refusal.
    rerun: Option<Instant>,
    /// How often they have been accepted again after a rejection.
    revivals: u32,
    issued: Option<Timestamp>,
    pub expires: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", Cause::Token)]
    Token,
    /// The server understood, and said no.
    #[error("{message}")]
    Status { code: u16, reason: String, message: String },
    #[error("the API server cannot be reached: no answer within {}", show_duration(CALL_WITHIN))]
    NoAnswer,
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
}

impl ApiError {
    /// A quota's admission answers with the same code when it has met a conflict of its own.
    pub fn is_already_there(&self) -> bool {
        matches!(self, Self::Status { reason, .. } if reason == "AlreadyExists")
    }
}

impl Access {
    /// Also returns the context's namespace.
    pub(super) async fn open(flags: &ClusterFlags) -> Result<(Arc<Self>, Option<String>)> {
        let files = flags.kubeconfigs();
        let context = flags.context.clone();
        let loaded = kubeconfig::load(&files, context.as_deref()).await.map_err(|error| match error {
            LoadError::Context { .. } => anyhow!("{error}\n  pass --context NAME"),
            _ => anyhow!("{error}\n  pass --kubeconfig PATH, or choose --executor docker or --executor shell"),
        })?;
        let namespace = loaded.namespace.clone();
        let clock = ServerClock::default();
        let first = Credentials::new(loaded, &clock).await.map_err(|error| error.context("--kubeconfig"))?;
        let access = Self {
            files,
            context,
            clock,
            current: watch::Sender::new(first),
            rejected: Mutex::default(),
            ever_accepted: AtomicBool::new(false),
            has_asked: AtomicBool::new(false),
            broken: Default::default(),
        };
        Ok((Arc::new(access), namespace))
    }

    pub fn subscribe(&self) -> watch::Receiver<Credentials> {
        self.current.subscribe()
    }

    pub fn generation(&self) -> String {
        let current = self.current.borrow();
        format!("{}.{}", current.fingerprint, current.revivals)
    }

    /// How long the token has left, and whether that is short enough for an alert.
    pub fn life(&self) -> Option<(Duration, bool)> {
        let Credentials { issued, expires, .. } = *self.current.borrow();
        let left = Duration::try_from(expires?.duration_since(self.clock.now())).unwrap_or_default();
        let is_ending = left < kubeconfig::alert_window(issued, expires?);
        // This host's clock alone raises no alarm while the server's is about to be known.
        (!is_ending || self.has_asked.load(Ordering::Relaxed)).then_some((left, is_ending))
    }

    /// While this holds, nothing is sent to the cluster.
    pub fn is_rejected(&self) -> bool {
        let expired = self.life().is_some_and(|(left, _)| left.is_zero());
        lock(&self.rejected).is_some_and(|when| expired || when.elapsed() < SECOND_CHANCE)
    }

    pub fn works(&self) -> bool {
        self.ever_accepted.load(Ordering::Relaxed) && !self.was_rejected()
    }

    pub(super) fn was_rejected(&self) -> bool {
        lock(&self.rejected).is_some()
    }

    pub async fn call<T, F: Future<Output = kube::Result<T>>>(
        &self,
        request: impl Fn(Client) -> F,
    ) -> Result<T, ApiError> {
        loop {
            if self.is_rejected() {
                return Err(ApiError::Token);
            }
            // Taken anew for each call: a run may outlive the token that it began with.
            let used = self.current.borrow().clone();
            let answer = awake::timeout(CALL_WITHIN, request(used.client.clone())).await;
            self.has_asked.store(true, Ordering::Relaxed);
            match answer.map_err(|_| ApiError::NoAnswer)? {
                Ok(value) => {
                    self.accept(&used);
                    return Ok(value);
                }
                Err(error) if is_rejection(&error) => self.reject(&used).await,
                Err(kube::Error::Api(status)) if !matches!(status.code, 408 | 429 | 502..=504) => {
                    return Err(ApiError::Status { code: status.code, reason: status.reason, message: status.message });
                }
                Err(error) => return Err(ApiError::Unreachable(kubeconfig::describe(&error))),
            }
        }
    }

    fn accept(&self, used: &Credentials) {
        self.ever_accepted.store(true, Ordering::Relaxed);
        let is_current = self.current.borrow().fingerprint == used.fingerprint;
        if is_current && lock(&self.rejected).take_if(|when| when.elapsed() >= SECOND_CHANCE).is_some() {
            info!("the cluster accepts the token again");
            self.current.send_modify(|current| current.revivals += 1);
        }
    }

    pub(super) async fn reject(&self, used: &Credentials) {
        // The next token may be on disk already, or one call of the plugin away.
        self.reload(Some(used)).await;
        let is_current = self.current.borrow().is(used);
        if is_current && lock(&self.rejected).replace(Instant::now()).is_none() {
            error!("{}", Cause::Token);
        }
    }

    pub(super) async fn keep_fresh(&self) {
        let changed = Arc::new(Notify::new());
        let (mut ending, mut skewed) = (WarnOnce::default(), WarnOnce::default());

        // The folders, since a rename replaces the file; a link's target may be in another.
        let files =
            self.files.iter().flat_map(|file| [std::path::absolute(file).ok(), file.canonicalize().ok()]).flatten();
        let folders = files.filter_map(|file| Some((file.parent()?.to_owned(), RecursiveMode::NonRecursive)));
        let hint = changed.clone();
        let _watcher = util::watch_folders(folders, move |_| hint.notify_one());
        loop {
            match self.clock.complaint() {
                Some(complaint) => skewed.raise_as(String::new(), &complaint),
                None => skewed.clear(),
            }
            if let Some((left, true)) = self.life() {
                let when = if left.is_zero() {
                    "has expired".to_owned()
                } else {
                    format!("expires in {}", show_duration(left))
                };
                ending.raise_as(self.generation(), &format!("the cluster token {when}; run knotless-refresh"));
            }
            if tokio::time::timeout(POLL, changed.notified()).await.is_ok() {
                // A rewrite in place comes as several events, the first for an empty file.
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            self.reload(None).await;
        }
    }

    /// `refused` are those that the cluster has just turned down.
    async fn reload(&self, refused: Option<&Credentials>) {
        let mut broken = self.broken.lock().await;
        match self.replace_if_due(refused).await {
            Ok(()) => broken.clear(),
            Err(error) => broken.raise(format!("{error:#}; keeping the last good credentials")),
        }
    }

    async fn replace_if_due(&self, refused: Option<&Credentials>) -> Result<()> {
        let loaded = kubeconfig::load(&self.files, self.context.as_deref()).await?;
        let old = self.current.borrow().clone();
        // A client keeps a plugin's token until the end that the plugin named, whatever the server says of it.
        let is_plugin_due = loaded.config.auth_info.exec.is_some()
            && refused.is_some_and(|refused| old.is(refused))
            && old.rerun.is_none_or(|last| last.elapsed() >= SECOND_CHANCE);

        if loaded.fingerprint != old.fingerprint {
            let new = Credentials::new(loaded, &self.clock).await?;
            let until = new.expires.map(|end| format!("; its credential lasts until {end:.0}")).unwrap_or_default();
            *lock(&self.rejected) = None;
            self.current.send_replace(new);
            info!("reloaded the kubeconfig{until}");
        } else if is_plugin_due {
            let Credentials { client, .. } = Credentials::new(loaded, &self.clock).await?;
            self.current.send_modify(|current| (current.client, current.rerun) = (client, Some(Instant::now())));
            info!("ran the kubeconfig's credential plugin again, since the cluster refused its token");
        }
        Ok(())
    }
}

impl Credentials {
    async fn new(Loaded { config, fingerprint, issued, expires, .. }: Loaded, clock: &ServerClock) -> Result<Self> {
        let clock = clock.clone();
        // It waits for the plugin, if there is one.
        let client = tokio::task::spawn_blocking(move || kubeconfig::client(config, &clock)).await??;
        Ok(Self { client, fingerprint, rerun: None, revivals: 0, issued, expires })
    }

    fn is(&self, other: &Self) -> bool {
        (&self.fingerprint, self.rerun) == (&other.fingerprint, other.rerun)
    }
}

pub(super) fn is_rejection(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 401)
}
