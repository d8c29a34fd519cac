//! `doctor`: all that a runner needs, each with how to put it right.

use std::path::Path;

use anstyle::AnsiColor;
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use knotless_core::check::Status;
use knotless_core::engine::Pushed;
use knotless_core::units::{show_duration, show_size};
use knotless_core::{text, workflow};
use knotless_host::permissions::{FOR_SERVICES, NEEDED};
use kube::Api;

use super::terminal::{paint, remark, say};
use super::try_out::{ScratchRunner, Snapshot, TerminalReporter};
use crate::disk::free_space;
use crate::executor::kubernetes::{ApiError, Cluster, Enforcement, NOT_ENFORCED};
use crate::git::{Draft, Git, Remote, Start};
use crate::options::WatchFlags;
use crate::records::PROBE;
use crate::report::{Forge, HostsFile};
use crate::secrets::SecretsFile;

const RENEW: &str = "run knotless-refresh, and check that its timer is running";
const BINDS: &str = "it binds: the smoke Job could not reach the cluster's API service";
const REQUIRE_POLICY: &str = "--require-policy lets no step start without it";
const NO_MEMORY_LIMIT: &str = "runs have no limit, so one can starve the others and their node\n  \
    pass --memory, such as a node's memory divided by the runs that should share it";

/// It takes the runner's own flags, so that it can be given the same line.
#[derive(Args)]
#[command(mut_arg("repositories", |arg| arg.required(false)))]
pub struct Doctor {
    #[command(flatten)]
    flags: WatchFlags,
}

#[derive(Default)]
struct Findings {
    faults: usize,
}

impl Findings {
    fn add(&mut self, subject: &str, finding: Result<String>) -> bool {
        match &finding {
            Ok(fine) => say!("{}    {subject}: {}", paint(AnsiColor::Green.on_default(), "ok"), text::block(fine)),
            Err(fault) => say!(
                "{}  {subject}: {}",
                paint(AnsiColor::Red.on_default(), "FAIL"),
                text::block(&format!("{fault:#}"))
            ),
        }
        self.faults += usize::from(finding.is_err());
        finding.is_ok()
    }

    /// For what the runner works without, so the exit status is not changed.
    fn advise(&self, subject: &str, advice: &str) {
        say!("{}  {subject}: {}", paint(AnsiColor::Yellow.on_default(), "warn"), text::block(advice));
    }
}

impl Doctor {
    pub async fn run(self) -> Result<bool> {
        let (flags, mut findings) = (self.flags, Findings::default());
        let remotes = flags.repositories.iter().map(|url| Remote::new(url)).collect::<Result<Vec<_>>>()?;
        let records = flags.records.as_deref().map(Remote::new).transpose()?;
        for remote in &remotes {
            findings.add(&format!("repository {remote}"), repository(remote, records.as_ref().unwrap_or(remote)).await);
        }
        findings.add("disk", flags.state.path().and_then(|dir| disk(&dir, flags.disk_floor)));
        let inspected = SecretsFile::new(flags.secrets.clone()).inspect(&remotes);
        findings.add("secrets", inspected.map(|warnings| warnings.first().cloned().unwrap_or("no faults".to_owned())));
        hosts(&HostsFile::new(flags.hosts.clone()), &remotes, &mut findings).await;
        match ScratchRunner::open(&flags.sandbox).await {
            Err(error) => drop(findings.add(
                if flags.sandbox.executor == crate::Executor::Kubernetes { "kubeconfig" } else { "executor" },
                Err(error),
            )),
            Ok(runner) => {
                let mut usable = true;
                if let Some(cluster) = runner.context.backend.cluster() {
                    let files: Vec<_> = cluster.access.files.iter().map(|file| file.display().to_string()).collect();
                    findings.add("kubeconfig", Ok(format!("{}, namespace {}", files.join(":"), cluster.namespace)));
                    // Any answer tells the server's time. A failure is told with the permissions.
                    let _ = cluster.access.call(|client| async move { client.apiserver_version().await }).await;
                    cluster.access.clock.complaint().into_iter().for_each(|skew| findings.advise("clock", &skew));
                    findings.add("token", token(cluster));
                    usable = permissions(cluster, &mut findings).await;
                }
                let smoke = if usable {
                    Box::pin(smoke(&runner)).await
                } else {
                    Err(anyhow!("not tried; put the above right first"))
                };
                findings.add("smoke Job", smoke);
                match runner.context.backend.enforcement().and_then(Enforcement::binds) {
                    Some(true) => drop(findings.add("network policy", Ok(BINDS.to_owned()))),
                    Some(false) => findings.advise("network policy", &format!("{NOT_ENFORCED}\n  {REQUIRE_POLICY}")),
                    None => {}
                }
                runner.close().await;
            }
        }
        if flags.sandbox.memory.is_none() && flags.sandbox.executor != crate::Executor::Shell {
            findings.advise("memory", NO_MEMORY_LIMIT);
        }
        Ok(findings.faults == 0)
    }
}

async fn repository(code: &Remote, records: &Remote) -> Result<String> {
    let scratch = tempfile::tempdir()?;
    let git = Git { dir: scratch.path().to_owned(), interactive: false };
    git.init(false)?;
    let listing = git
        .list(code)
        .await
        .map_err(|error| anyhow!("{error}\n  check the address, and this user's SSH key or credentials"))?;
    git.init(listing.refs.values().any(|oid| oid.is_sha256()))?;
    let advice = "give this user write access, or keep the records in another repository with --records URL";
    // A real push, since a dry run asks no hook.
    let commit = git.import(Draft { name: PROBE, start: Start::Empty, message: "doctor", changes: &[] }).await?;
    if let Pushed::Refused(why) | Pushed::Failed(why) = git.overwrite(records, PROBE, &commit).await {
        bail!("cannot push to {records}: {why}\n  {advice}");
    }
    let left =
        git.delete(records, PROBE).await.map_or(format!("; it kept {PROBE}, which nothing reads"), |()| String::new());
    Ok(format!("it can be read, and takes pushes from this user{left}"))
}

async fn hosts(file: &HostsFile, remotes: &[Remote], findings: &mut Findings) {
    let unused = match file.unused(remotes) {
        Ok(unused) => unused,
        Err(fault) => {
            findings.add("hosts", Err(fault));
            return;
        }
    };
    let judged = |tried: Result<(), String>| match tried {
        Ok(()) => Ok("it takes the token".to_owned()),
        Err(why) => Err(anyhow!("{why}\n  check `api` and `token` in the hosts file")),
    };
    for remote in remotes {
        if let Ok(Some(host)) = file.of(remote) {
            findings.add(&format!("API for {remote}"), judged(Forge::new(host, remote).try_token().await));
        }
    }
    for (host, warning) in unused {
        findings.add(&format!("API {}", host.api), judged(Forge::try_token_of(&host).await));
        if !remotes.is_empty() {
            findings.advise("hosts", &warning);
        }
    }
}

fn disk(dir: &Path, floor: u64) -> Result<String> {
    let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(dir);
    tempfile::tempfile_in(existing).map_err(|error| {
        anyhow!("cannot write in {}: {error}\n  run this as the runner's user, or pass --state-dir", existing.display())
    })?;
    let free = free_space(existing)?;
    let summary = format!("{} is free in {}, and --disk-floor is {}", show_size(free), dir.display(), show_size(floor));
    ensure!(free > floor, "{summary}\n  free some space, or lower --disk-floor");
    Ok(summary)
}

fn token(cluster: &Cluster) -> Result<String> {
    match cluster.access.life() {
        None => Ok("it does not say when it expires".to_owned()),
        Some((left, _)) if left.is_zero() => bail!("it has expired\n  {RENEW}"),
        Some((left, true)) => bail!("it expires in {}\n  {RENEW}", show_duration(left)),
        Some((left, false)) => Ok(format!("it expires in {}", show_duration(left))),
    }
}

async fn permissions(cluster: &Cluster, findings: &mut Findings) -> bool {
    let mut all = true;
    for permission in NEEDED.iter().chain([&FOR_SERVICES]) {
        let mut denied = Vec::new();
        for verb in permission.verbs {
            let (resource, subresource) = permission.parts();
            let attributes = ResourceAttributes {
                namespace: Some(cluster.namespace.clone()),
                group: Some(permission.group.to_owned()),
                resource: Some(resource.to_owned()),
                subresource: subresource.map(str::to_owned),
                verb: Some((*verb).to_owned()),
                ..Default::default()
            };
            let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
            let review = &SelfSubjectAccessReview { spec, ..Default::default() };
            match cluster
                .access
                .call(|client| async move { Api::all(client).create(&Default::default(), review).await })
                .await
            {
                Ok(answer) => denied.extend(answer.status.is_none_or(|status| !status.allowed).then_some(*verb)),
                Err(failure @ ApiError::Token) => return findings.add("cluster", Err(failure.into())),
                Err(failure) => {
                    return findings.add(
                        "cluster",
                        Err(anyhow!("{failure}\n  check the server's address in the kubeconfig, and the network")),
                    );
                }
            }
        }
        let finding = match denied.is_empty() {
            true => Ok(permission.verbs.join(", ")),
            false => Err(anyhow!(
                "may not {}\n  run knotless-refresh with --force, which puts the Role right",
                denied.join(", ")
            )),
        };
        let subject = format!("permission on {}", permission.resource);
        match finding {
            Err(why) if *permission == FOR_SERVICES => {
                findings.advise(&subject, &format!("logs will lack services' output: it {why}"))
            }
            finding => all &= findings.add(&subject, finding),
        }
    }
    all
}

async fn smoke(runner: &ScratchRunner) -> Result<String> {
    let tree = runner.scratch.path().join("smoke");
    std::fs::create_dir_all(tree.join(workflow::DIR))?;
    std::fs::write(
        tree.join(workflow::DIR).join("doctor.yml"),
        "on: {}\nsteps: [{ name: smoke, run: test -f .git/HEAD }]\n",
    )?;
    let snapshot = Snapshot::take(&tree, runner.scratch.path()).await?;
    let files = snapshot.workflows().await?;
    let workflow =
        files.first().and_then(|file| file.workflow.as_ref()).context("git's global ignore rules hide .knotless")?;
    remark!("running a smoke Job, which may wait for a node until --start-timeout");
    let mut reporter = TerminalReporter { printer: None, check: snapshot.check("doctor") };
    runner.run(&snapshot, workflow, &mut reporter, false).await;
    let advice = "check --default-image and the pod's flags; docs/reference/failures.md says what to do for each cause";
    ensure!(reporter.check.status == Status::Success, "{}\n  {advice}", reporter.check.reason);
    Ok(reporter.check.reason)
}
