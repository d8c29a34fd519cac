//! Deciding whether a token is due, and replacing it. Nothing touches the file until the new token has worked.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use knotless_core::backoff::Backoff;
use knotless_core::units::show_duration;
use knotless_host::kubeconfig::{self, Loaded, ServerClock};
use knotless_host::{atomic, paths};
use kube::config::Kubeconfig;
use tracing::{info, warn};

use crate::cli::Renew;
use crate::cluster::{Cluster, Token};
use crate::life::Life;
use crate::scoped::{self, Destination};
use crate::{Alert, commands};

/// How long a new Role may take to reach the server's authoriser.
const SETTLE: Duration = Duration::from_secs(10);

pub async fn run(flags: &Renew) -> Result<(), Alert> {
    let clock = ServerClock::default();
    let result = renew_if_due(flags, &clock).await;
    clock.complaint().into_iter().for_each(|complaint| warn!("{complaint}"));
    result
}

async fn renew_if_due(flags: &Renew, clock: &ServerClock) -> Result<(), Alert> {
    let destination = Destination::new(flags).map_err(Alert::unstarted)?;
    let old = kubeconfig::load(std::slice::from_ref(&flags.out), None).await;
    let old_namespace = old.as_ref().ok().and_then(|old| old.namespace.as_deref());
    let namespace = flags.namespace.as_deref().or(old_namespace).unwrap_or(paths::DEFAULT_NAMESPACE);

    let reason = match &old {
        _ if flags.force => "--force was given".to_owned(),
        Err(error) if error.is_missing() => "there is none yet".to_owned(),
        Err(error) => error.to_string(),
        Ok(old) => match still_good(flags, old, namespace, clock).await {
            Ok(life) => {
                destination.correct_access().map_err(Alert::failed)?;
                info!("no renewal is due");
                return life.report(&flags.out, clock.now());
            }
            Err(reason) => reason,
        },
    };
    info!("getting a token for {}: {reason}", flags.out.display());

    let life = renew(flags, namespace, &destination, clock).await.map_err(|Alert { cause, status }| {
        let old_life = old.as_ref().ok().and_then(Life::of);
        let kept = old_life.map(|life| format!("; the old token is kept, and {}", life.describe(clock.now())));
        Alert { cause: anyhow!("cannot renew {}: {cause:#}{}", flags.out.display(), kept.unwrap_or_default()), status }
    })?;
    info!("renewed {} for the namespace {namespace}", flags.out.display());
    life.report(&flags.out, clock.now())
}

/// The old token's life, or why it must go. Needs no admin credential, which may have expired since the last renewal.
async fn still_good(flags: &Renew, old: &Loaded, namespace: &str, clock: &ServerClock) -> Result<Life, String> {
    let life = Life::of(old).ok_or("the old one does not say when it expires")?;
    if old.namespace.as_deref() != Some(namespace) {
        return Err("the old one is for another namespace".into());
    }
    if load_admin(flags).await.is_ok_and(|admin| admin.config.cluster_url != old.config.cluster_url) {
        return Err("the old one is for another server".into());
    }
    // First, since the answer tells the server's time.
    let proof = async { Cluster::new(old, namespace, clock)?.prove_access().await }.await;
    if life.is_half_gone(clock.now()) {
        return Err("half of the old one's life has gone".into());
    }
    proof.map(|()| life).map_err(|cause| format!("the old one no longer works: {cause:#}"))
}

async fn renew(flags: &Renew, namespace: &str, destination: &Destination, clock: &ServerClock) -> Result<Life, Alert> {
    let Some(command) = &flags.admin_command else {
        let admin = load_admin(flags).await.map_err(Alert::unstarted)?;
        let life = issue(flags, &admin, namespace, destination, clock).await.map_err(Alert::failed)?;
        if let Some(admin) = Life::of(&admin).filter(|admin| !life.is_half_gone(admin.expires)) {
            let ending = admin.describe(clock.now());
            warn!("the admin credential {ending}, before the next renewal; pass --admin-command to fetch fresh ones");
        }
        return Ok(life);
    };
    let with_fresh_admin = async {
        let text = commands::fetch_admin(command).await?;
        let admin = kubeconfig::parse(&text, "printed by --admin-command", flags.context.as_deref()).await?;
        let life = issue(flags, &admin, namespace, destination, clock).await?;
        // Only now, so that output which does not work never replaces a file that does.
        if let Err(cause) = keep_admin(&flags.admin_kubeconfig, &text) {
            warn!("cannot keep the fresh admin kubeconfig in {}: {cause}", flags.admin_kubeconfig.display());
        }
        anyhow::Ok(life)
    };
    with_fresh_admin.await.map_err(Alert::failed)
}

/// A file of several clusters or users is somebody's own, such as `~/.kube/config`, and must lose none of them.
fn keep_admin(path: &Path, text: &str) -> anyhow::Result<()> {
    let names = |config: Kubeconfig| -> [BTreeSet<String>; 2] {
        let clusters = config.clusters.into_iter().map(|named| named.name);
        [clusters.collect(), config.auth_infos.into_iter().map(|named| named.name).collect()]
    };
    let [old, new] =
        [Kubeconfig::read_from(path), Kubeconfig::from_yaml(text)].map(|read| names(read.unwrap_or_default()));
    let loses = old.iter().zip(&new).any(|(old, new)| old.len() > 1 && !old.is_subset(new));
    anyhow::ensure!(!loses, "it holds other clusters or users; give --admin-kubeconfig a file of its own");
    Ok(atomic::write(path, text.as_bytes(), 0o600)?)
}

async fn load_admin(flags: &Renew) -> Result<Loaded, kubeconfig::LoadError> {
    kubeconfig::load(std::slice::from_ref(&flags.admin_kubeconfig), flags.context.as_deref()).await
}

async fn issue(
    flags: &Renew,
    admin: &Loaded,
    namespace: &str,
    destination: &Destination,
    clock: &ServerClock,
) -> anyhow::Result<Life> {
    let as_admin = async {
        let cluster = Cluster::new(admin, namespace, clock)?;
        cluster.ensure_account().await?;
        cluster.request_token(flags.ttl).await
    };
    let answer = as_admin.await;
    let asked = clock.now();
    let Token { secret, expires } = answer.map_err(|cause| match Life::of(admin) {
        Some(life) if life.expires <= asked => {
            anyhow!(
                "{cause:#}; the admin credential {}, so get a fresh one (see --admin-command)",
                life.describe(asked)
            )
        }
        _ => cause,
    })?;

    let text = scoped::render(admin, namespace, &secret)?;
    let new = kubeconfig::parse(&text, "that was about to be written", None).await?;
    prove_once_settled(&Cluster::new(&new, namespace, clock)?).await.context("the new token does not work")?;
    destination.write(text.as_bytes())?;

    // A server shortens a long request without a word.
    let issued = new.issued.unwrap_or(asked);
    let granted = expires.duration_since(issued).unsigned_abs();
    if granted + Duration::from_secs(60) < flags.ttl {
        warn!("the cluster granted {}, not the {} of --ttl", show_duration(granted), show_duration(flags.ttl));
    }
    Ok(Life { issued: Some(issued), expires })
}

async fn prove_once_settled(cluster: &Cluster) -> anyhow::Result<()> {
    let start = tokio::time::Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
    loop {
        match cluster.prove_access().await {
            Err(_) if start.elapsed() < SETTLE => tokio::time::sleep(backoff.next_pause()).await,
            result => return result,
        }
    }
}
