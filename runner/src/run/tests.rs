//! A run's side of its interface, with the real agent under the shell executor.

use std::fs;
use std::path::Path;

use clap::{Args, FromArgMatches};
use futures::FutureExt;
use futures::future::BoxFuture;
use knotless_agent::protocol::GitRequest;
use knotless_core::board::Source;
use knotless_core::check::{Check, CheckId, Target};
use knotless_core::oid::Oid;
use knotless_core::workflow::{self, CheckoutOptions};
use tokio::sync::mpsc;

use super::*;
use crate::executor::SandboxFlags;

const DEPLOYS: &str = "on: push\nstop: echo stopped\nsteps: [{run: echo built}, {run: echo deployed, finish: true}]";

/// An empty checkout, or a failure.
struct Files(Result<(), Cause>);

impl CheckoutSource for Files {
    fn key(&self) -> String {
        String::new()
    }

    fn answer<'a>(&'a self, _: &'a Path, _: GitRequest, _: &'a [u8], _: mpsc::Sender<Vec<u8>>) -> BoxFuture<'a, ()> {
        panic!("no step fetches")
    }

    fn prepare<'a>(
        &'a self,
        _: CheckoutOptions,
        _: &'a Arc<Disk>,
        dir: &'a Path,
    ) -> BoxFuture<'a, Result<Checkout, Cause>> {
        Box::pin(async move {
            self.0.clone()?;

            let mut tar = tar::Builder::new(Vec::new());
            let mut header = tar::Header::new_gnu();
            header.set_size(0);
            tar.append_data(&mut header, "listing", std::io::empty()).unwrap();
            let index = [&b"DIRC\0\0\0\x02"[..], &[0; 24]].concat();
            for (name, content) in [(".git/", &[][..]), (".git/config", &[]), (".git/index", &index)] {
                header.set_entry_type(if name.ends_with('/') {
                    tar::EntryType::Directory
                } else {
                    tar::EntryType::Regular
                });
                header.set_mode(0o777);
                header.set_size(content.len() as u64);
                tar.append_data(&mut header, name, content).unwrap();
            }

            let archive = dir.join("checkout");
            fs::write(&archive, zstd::encode_all(&tar.into_inner().unwrap()[..], 1).unwrap()).unwrap();
            Ok(Checkout { archive, notes: Vec::new(), needs_origin: false })
        })
    }
}

enum OnExpose {
    Allow,
    Refuse,
    /// It never answers, and the run is cancelled meanwhile.
    Hang,
    Panic,
}

struct Recorder {
    check: Check,
    output: String,
    is_full: bool,
    on_expose: OnExpose,
    signal: watch::Sender<Signal>,
    state_dir: tempfile::TempDir,
}

impl RunReporter for Recorder {
    fn update(&mut self, change: &mut dyn FnMut(&mut Check)) {
        change(&mut self.check);
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        if self.is_full {
            return Err(Cause::Disk("no room".to_owned()));
        }
        self.output += str::from_utf8(bytes).unwrap();
        Ok(())
    }

    fn note(&mut self, _: &str) -> u64 {
        0
    }

    fn expose(&mut self, _: bool) -> BoxFuture<'_, Result<(), Verdict>> {
        Box::pin(async {
            match self.on_expose {
                OnExpose::Allow => Ok(()),
                OnExpose::Refuse => Err(Cause::Withdrawn("the claim is lost").into()),
                OnExpose::Panic => panic!("a bug"),
                OnExpose::Hang => {
                    self.signal.send_modify(|signal| signal.cancel = Some(Cause::Interrupted.into()));
                    pending().await
                }
            }
        })
    }
}

impl Recorder {
    fn new(on_expose: OnExpose) -> Self {
        let commit: Oid = "1".repeat(40).parse().unwrap();
        let id = CheckId { target: Target::push("refs/heads/main", &commit), workflow: "ci".into(), attempt: 1 };
        let check = Check::queued(id, &"ci-1".into(), util::now());
        let state_dir = tempfile::tempdir().unwrap();
        Self { check, output: String::new(), is_full: false, on_expose, signal: watch::Sender::default(), state_dir }
    }

    async fn run(&mut self, workflow: &str, files: Files) -> Outcome {
        let dir = self.state_dir.path();
        let matches = SandboxFlags::augment_args(clap::Command::new("")).get_matches_from(["", "--executor=shell"]);
        let backend = Backend::open(&SandboxFlags::from_arg_matches(&matches).unwrap(), "test", &[]).await.unwrap();
        let context = RunContext::new(backend, Disk::open(dir, 0, 1 << 20, &[]).unwrap());
        let spec = RunSpec {
            check: self.check.id.clone(),
            sandbox: "knotless-ci".into(),
            resumed: None,
            workflow: workflow::parse("ci.yml", workflow.as_bytes()).workflow.unwrap(),
            repository: "ada/app".to_owned(),
            checkout: Arc::new(files),
            source: Source { commit: self.check.id.target.commit.clone(), merge: None },
            secrets: Default::default(),
            cache: None,
            inputs: Vec::new(),
            artifacts: dir.join("artifacts"),
            alone: false,
        };

        let signal = self.signal.subscribe();
        let (outcome, cleanup) = run(&context, &spec, self, signal).await;
        cleanup.unwrap().run().await;
        outcome
    }

    async fn verdict(&mut self, workflow: &str) -> Verdict {
        let Outcome::Ended(verdict) = self.run(workflow, Files(Ok(()))).await else { panic!("it has no verdict") };
        verdict
    }
}

#[tokio::test]
async fn a_refusal_to_expose_skips_the_step_and_still_runs_stop() {
    let mut recorder = Recorder::new(OnExpose::Refuse);

    assert_eq!(recorder.verdict(DEPLOYS).await.reason, "the claim is lost");

    assert_eq!(recorder.output, "built\nstopped\n");
}

#[tokio::test]
async fn a_cancel_ends_the_wait_to_expose() {
    let mut recorder = Recorder::new(OnExpose::Hang);

    assert_eq!(recorder.verdict(DEPLOYS).await, Cause::Interrupted.into());

    assert_eq!(recorder.output, "built\nstopped\n");
}

#[tokio::test]
async fn a_failed_checkout_does_not_wait_for_the_sandbox() {
    let mut recorder = Recorder::new(OnExpose::Allow);

    let outcome = recorder.run(DEPLOYS, Files(Err(Cause::Host("the mirror is gone".to_owned())))).await;

    assert!(matches!(outcome, Outcome::NoCheckout(Cause::Host(_))));
    assert_eq!(recorder.check.status, Status::Queued);
}

#[tokio::test]
async fn a_checkout_that_does_not_fit_is_the_runs_verdict() {
    let cause = Cause::Disk("no room".to_owned());

    let outcome = Recorder::new(OnExpose::Allow).run(DEPLOYS, Files(Err(cause.clone()))).await;

    assert!(matches!(outcome, Outcome::Ended(verdict) if verdict == cause.into()));
}

#[tokio::test]
async fn the_verdict_tells_of_a_cut_that_the_log_had_no_room_for() {
    let mut recorder = Recorder { is_full: true, ..Recorder::new(OnExpose::Allow) };

    let verdict = recorder.verdict("on: push\nstop: echo stopped\nsteps: [{run: echo deployed, finish: true}]").await;

    assert_eq!(verdict.status, Status::Success);
    assert!(verdict.reason.contains("its log is cut short"), "{}", verdict.reason);
}

#[tokio::test]
async fn a_panic_leaves_no_work_folder() {
    let mut recorder = Recorder::new(OnExpose::Panic);

    assert!(std::panic::AssertUnwindSafe(recorder.verdict(DEPLOYS)).catch_unwind().await.is_err());

    assert_eq!(util::entries(&recorder.state_dir.path().join("work")).filter(|path| path.is_dir()).count(), 0);
}
