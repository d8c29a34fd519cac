//! `attach`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use knotless_core::check::Check;
use knotless_core::text;

use super::naming::Repository;
use super::refuse;
use super::subject::Subject;
use super::terminal::remark;
use crate::executor::{ClusterFlags, Executor, attach};

#[derive(Args)]
pub struct Attach {
    #[command(flatten)]
    repository: Repository,
    #[command(flatten)]
    subject: Subject,
    /// The workflow, if several are running or held
    #[arg(long, value_name = "W")]
    workflow: Option<String>,
    /// Where the runner's steps run
    #[arg(long, value_enum, default_value_t = Executor::Kubernetes)]
    executor: Executor,
    /// [default: $KUBECONFIG, then /etc/knotless/tenant.kubeconfig, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// [default: the kubeconfig's current context]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The runner's [default: the context's, then knotless-runs]
    #[arg(long, value_name = "NAME", value_parser = knotless_host::kubeconfig::namespace)]
    namespace: Option<String>,
}

impl Attach {
    pub async fn run(self) -> Result<bool> {
        let mut session = self.repository.open().await?;
        let mut report = self.subject.report(&mut session, true).await?;
        report.keep_workflow(self.workflow.as_deref());
        let mut open: Vec<&Check> = report.checks.iter().filter(|check| check.sandbox.is_some()).collect();
        // One workflow may run for the push and for the pull.
        open.dedup_by_key(|check| &check.id.workflow);
        let [Check { id, sandbox: Some(sandbox), .. }] = open[..] else {
            if open.is_empty() {
                report.print_remarks();
                refuse!(
                    "no check has a sandbox there\n  `knotless-run rerun --hold 30m` keeps that of a run that fails"
                );
            }
            let names: Vec<_> = open.iter().map(|check| check.id.workflow.clone()).collect();
            bail!("several checks have a sandbox; name one with --workflow: {}", text::some_of(&names));
        };

        remark!("attaching to {}", text::line(&id.to_string(), 500));
        let Self { kubeconfig, context, namespace, .. } = self;
        match self.executor {
            Executor::Kubernetes => {
                attach::to_pod(&ClusterFlags { kubeconfig, context, namespace, ..ClusterFlags::default() }, sandbox)
                    .await
            }
            Executor::Docker => attach::to_container(sandbox).await,
            Executor::Shell => {
                bail!("--executor shell has no sandbox; `knotless-run try --hold` gives a shell after a failure")
            }
        }
    }
}
