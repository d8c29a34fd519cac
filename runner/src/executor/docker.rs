//! A container for each run, through the `docker` command.

mod services;

use std::ffi::OsStr;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::anyhow;
use knotless_core::cause::{Cause, MemoryKill};
use knotless_core::check::Phase;
use knotless_core::names::SandboxName;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tracing::{info, warn};

use super::bootstrap::{self, AGENT_DIR, WORK_DIR};
use super::resources::Size;
use super::{BackendConfig, Found, Pipe, SandboxSpec, Waiting};
use crate::awake::{Stopwatch, timeout};

const LABEL: &str = "knotless-run/instance";
/// On a service, with the name of its run's container.
const SERVES: &str = "knotless-run/run";
const CALL_WITHIN: Duration = Duration::from_secs(60);
const ATTACH_WITHIN: Duration = Duration::from_secs(30);

/// Proves that there is an engine, and removes what an earlier life of this runner left in it.
pub(super) async fn open(instance: &str, spared: &[SandboxName]) -> anyhow::Result<()> {
    let format = format!("--format={{{{.Names}}}} {{{{.Label \"{SERVES}\"}}}}");
    let listed = docker(["ps", "--all", &format, "--filter", &format!("label={LABEL}={instance}")]).await;
    let left = listed.map_err(|why| anyhow!("--executor docker cannot reach an engine: {why}"))?;
    let is_spared = |names: &&str| names.split(' ').any(|name| spared.iter().any(|spared| spared.as_str() == name));
    for container in left.lines().filter(|names| !is_spared(names)).filter_map(|names| names.split(' ').next()) {
        remove(container).await;
    }
    Ok(())
}

pub struct Container {
    config: Arc<BackendConfig>,
    spec: SandboxSpec,
    /// The engine finishes a creation even if we stop waiting for it, so a removal has to wait.
    creation: Mutex<Option<JoinHandle<Result<String, String>>>>,
    is_made: AtomicBool,
}

impl Container {
    pub(super) fn new(config: Arc<BackendConfig>, spec: SandboxSpec) -> Self {
        Self { config, is_made: AtomicBool::new(spec.age.is_some()), spec, creation: Mutex::default() }
    }

    pub(super) fn is_made(&self) -> bool {
        self.is_made.load(Ordering::SeqCst)
    }

    pub(super) async fn start(&self, waiting: &watch::Sender<Option<Waiting>>) -> Result<Pipe, Cause> {
        let SandboxSpec { name, image, .. } = &self.spec;
        let failed = |message: String| bootstrap::missing_tool(image, &message).unwrap_or(Cause::Sandbox(message));
        if !self.is_made() {
            self.pull(image, waiting).await?;
            self.pull_services(waiting).await?;
            self.create(self.arguments()).await.map_err(failed)?;
            self.is_made.store(true, Ordering::SeqCst);
        }
        self.create_services().await?;
        in_time(call(["cp", "-", &format!("{name}:/")], &folders(self.config.flags.run_as))).await.map_err(failed)?;
        docker(["start", name]).await.map_err(failed)?;
        self.start_services().await?;
        info!("container {name} started for {}", self.spec.check);
        self.reattach().await
    }

    async fn pull(&self, image: &str, waiting: &watch::Sender<Option<Waiting>>) -> Result<(), Cause> {
        if docker(["image", "inspect", "--format=.", "--", image]).await.is_ok() {
            return Ok(());
        }
        let reason = format!("pulling the image {image}");
        let limit = self.config.flags.start_timeout;
        waiting.send_replace(Some(Waiting { phase: Phase::Image, reason: reason.clone(), blocked: false }));
        let pulled = timeout(limit, call(["pull", "--quiet", "--", image], &[])).await;
        let pulled = pulled.map_err(|_| Cause::StartTimeout { limit, waiting: reason })?;
        pulled.map(drop).map_err(|message| Cause::Image { image: image.to_owned(), message })
    }

    pub(super) async fn find(&self) -> Result<Found, String> {
        let started = Stopwatch::start();
        loop {
            match docker(["container", "inspect", "--format={{.State.Status}}", &self.spec.name]).await.as_deref() {
                Ok("created") => return Ok(Found::Starting),
                Ok("running") if self.has_unstarted_service().await => return Ok(Found::Starting),
                Ok("running" | "paused") => return Ok(Found::Running),
                Ok(_) => return Err("its container has ended".to_owned()),
                Err(why) if is_missing(why) => return Err("its container is gone".to_owned()),
                Err(why) if started.elapsed() > ATTACH_WITHIN => return Err(why.clone()),
                Err(_) => sleep(Duration::from_millis(500)).await,
            }
        }
    }

    fn arguments(&self) -> Vec<String> {
        let SandboxSpec { name, image, size, services, .. } = &self.spec;
        let mut args = self.confined(name, size);
        args.extend(["--entrypoint=sh", "--workdir=/"].map(Into::into));
        args.extend(services.iter().map(|service| format!("--add-host={}:127.0.0.1", service.name)));
        // Without a size it may take half of the machine's memory, as the machine's own may.
        let shm_size = size.memory.as_ref().map(|memory| format!(",size={}", memory.bytes)).unwrap_or_default();
        args.push(format!("--tmpfs=/dev/shm:mode=1777{shm_size}"));
        args.extend([
            "--".into(),
            image.clone(),
            "-c".into(),
            bootstrap::container_script(self.config.flags.agent_timeout),
        ]);
        args
    }

    /// What the run's container and its services are all made with.
    fn confined(&self, name: &str, size: &Size) -> Vec<String> {
        let flags = &self.config.flags;
        let mut args: Vec<String> = ["create", "--no-healthcheck"].map(Into::into).into();
        args.extend([format!("--name={name}"), format!("--label={LABEL}={}", self.config.instance)]);
        args.push("--label=app.kubernetes.io/managed-by=knotless-run".to_owned());
        args.push(format!("--cpu-shares={}", (size.cpu.millis * 1024 / 1000).clamp(2, 262_144)));
        args.extend(flags.cpu_limit_of(size).map(|millis| format!("--cpu-quota={}", millis * 100)));
        if let Some(memory) = &size.memory {
            args.extend([format!("--memory={}", memory.bytes), format!("--memory-swap={}", memory.bytes)]);
        }
        if let Some(uid) = flags.run_as {
            args.extend([
                format!("--user={uid}:{uid}"),
                "--cap-drop=ALL".into(),
                "--security-opt=no-new-privileges".into(),
            ]);
        }
        args
    }

    async fn create(&self, args: Vec<String>) -> Result<String, String> {
        let mut creation = self.creation.lock().await;
        let created = creation.insert(tokio::spawn(docker(args))).await;
        *creation = None;
        created.map_err(|error| error.to_string())?
    }

    pub(super) async fn reattach(&self) -> Result<Pipe, Cause> {
        let agent = &self.config.agent;
        let started = Stopwatch::start();
        loop {
            let mut exec = Command::new("docker");
            exec.args(["exec", "--interactive", &self.spec.name, "sh", "-c", &agent.relay_script()]);
            let pipe =
                Pipe::through(&mut exec).map_err(|error| Cause::Sandbox(format!("cannot run docker: {error}")))?;
            let why = match agent.connect(pipe).await {
                Ok(pipe) => return Ok(pipe),
                Err(why) => why,
            };

            if let Some(cause) = self.exit_cause().await {
                return Err(cause);
            }
            if started.elapsed() > ATTACH_WITHIN {
                return Err(Cause::Sandbox(format!("cannot attach to the container: {why}")));
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    async fn exit_cause(&self) -> Option<Cause> {
        let SandboxSpec { name, image, size, .. } = &self.spec;
        let state =
            docker(["inspect", "--format={{.State.Status}} {{.State.OOMKilled}} {{.State.ExitCode}}", name]).await;
        let state = match state {
            Err(why) => return is_missing(&why).then_some(Cause::Deleted("container")),
            Ok(state) => state,
        };

        match state.split_whitespace().collect::<Vec<_>>()[..] {
            ["removing", ..] => Some(Cause::Deleted("container")),
            ["exited" | "dead", "true", _] => {
                let limit = size.memory.as_ref().map(|memory| memory.shown.clone());
                Some(Cause::OutOfMemory(MemoryKill { limit, is_certain: true }))
            }
            // The engine's own stop ends so too, and the kernel's kill is not always told.
            ["exited" | "dead", _, "137"] => {
                Some(Cause::Sandbox("the container was killed with code 137, by hand or for lack of memory".to_owned()))
            }
            ["exited" | "dead", _, code] => {
                let logs = Command::new("docker").args(["logs", "--tail=5", name]).kill_on_drop(true).output();
                let logs = timeout(CALL_WITHIN, logs).await.ok()?.ok()?;
                let said = String::from_utf8_lossy(&logs.stderr);
                let ended = || Cause::Sandbox(format!("the container ended with code {code} {}", said.trim()));
                Some(bootstrap::missing_tool(image, &said).unwrap_or_else(ended))
            }
            _ => None,
        }
    }

    pub(super) async fn remove(&self) {
        if let Some(creation) = self.creation.lock().await.take() {
            let _ = creation.await;
        }
        let services = self.spec.services.iter().map(|service| self.container_of(&service.name));
        let all: Vec<_> = services.chain([self.spec.name.clone()]).collect();
        futures::future::join_all(all.iter().map(|container| remove(container))).await;
    }
}

/// With its services, of which only the engine knows.
pub(super) async fn discard(container: &str) {
    let services =
        docker(["ps", "--all", "--format={{.Names}}", "--filter", &format!("label={SERVES}={container}")]).await;
    for container in services.unwrap_or_default().lines().chain([container]) {
        remove(container).await;
    }
}

async fn remove(container: &str) {
    match docker(["rm", "--force", "--volumes", container]).await {
        Err(why) if !is_missing(&why) => {
            warn!("cannot remove the container {container}, which the next start will: {why}");
        }
        _ => info!("container {container} removed"),
    }
}

fn is_missing(why: &str) -> bool {
    why.to_lowercase().contains("no such")
}

/// Copied in, since the folders that Docker makes are root's alone.
fn folders(owner: Option<u32>) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for folder in [AGENT_DIR, WORK_DIR] {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Directory);
        header.set_mode(0o777);
        header.set_uid(owner.unwrap_or(0).into());
        header.set_gid(owner.unwrap_or(0).into());
        header.set_size(0);
        archive.append_data(&mut header, &folder[1..], std::io::empty()).expect("writing to memory");
    }
    archive.into_inner().expect("writing to memory")
}

async fn docker(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String, String> {
    in_time(call(args, &[])).await
}

async fn in_time(call: impl Future<Output = Result<String, String>>) -> Result<String, String> {
    timeout(CALL_WITHIN, call).await.map_err(|_| "the engine did not answer".to_owned())?
}

async fn call(args: impl IntoIterator<Item = impl AsRef<OsStr>>, input: &[u8]) -> Result<String, String> {
    let mut command = Command::new("docker");
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let spawned = command.kill_on_drop(true).process_group(0).spawn();
    let mut child = spawned.map_err(|error| format!("cannot run docker: {error}"))?;

    if let Some(mut stdin) = child.stdin.take() {
        // A docker that stops reading says why in its status.
        let _ = stdin.write_all(input).await;
    }

    let output = child.wait_with_output().await.map_err(|error| error.to_string())?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
