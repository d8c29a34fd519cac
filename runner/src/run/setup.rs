//! What a run's agent is told at the start, and what an older one cannot be told.

use knotless_agent::protocol::Setup;
use knotless_core::cause::Cause;

use super::{Run, RunSpec, origin};
use crate::util;

impl Run<'_> {
    pub(super) fn setup(&self) -> Setup {
        let RunSpec { workflow, check, source, repository, .. } = self.spec;
        let merge = source.merge.as_ref();
        let pulls = merge.map(|merge| merge.pulls.iter().map(u64::to_string).collect::<Vec<_>>().join(","));
        let variables = [
            ("CI", "true".to_owned()),
            ("KNOTLESS_RUN_SHA", source.commit.to_string()),
            ("KNOTLESS_RUN_REF", check.target.git_ref.to_string()),
            ("KNOTLESS_RUN_REPO", repository.clone()),
            ("KNOTLESS_RUN_PULL", pulls.unwrap_or_default()),
            ("KNOTLESS_RUN_BASE", merge.map(|merge| merge.base.to_string()).unwrap_or_default()),
        ];
        // A workflow may have used these names before the runner did, so its own come later and win.
        let yielding = [
            ("KNOTLESS_RUN_EVENT", check.target.event.to_string()),
            ("KNOTLESS_RUN_WORKFLOW", check.workflow.clone()),
            ("KNOTLESS_RUN_ATTEMPT", check.attempt.to_string()),
        ];
        let owned = |(name, value): (&str, String)| (name.to_owned(), value);

        // On the host an absolute path is this machine's own.
        let in_checkout = |path: &&String| !path.starts_with(['/', '~']) && !path.contains("..");
        let on_host = self.context.backend.runs_on_host();
        Setup {
            env: [&yielding.map(owned)[..], &workflow.env, &variables.map(owned)].concat(),
            cache: workflow.cache.iter().filter(|path| !on_host || in_checkout(path)).cloned().collect(),
            artifacts: workflow.artifacts.clone(),
            artifacts_token: (!workflow.after.is_empty()).then(util::nonce),
            may_be_resumed: self.reporter.first_needed().is_some(),
            origin_path: origin::path(self.spec),
            attach: workflow.attach.clone(),
        }
    }

    pub(super) fn has_origin_and_layers(&self) -> bool {
        self.agent_version >= 3
    }

    /// An older agent would leave out a step's `env` without a word.
    pub(super) fn unknown_to_agent(&self) -> Option<Cause> {
        let workflow = &self.spec.workflow;
        let needs_4 = !workflow.services.is_empty() || workflow.steps.iter().any(|step| !step.env.is_empty());
        let why = "it is too old for services and a step's env; rebuild the one given by --agent";
        (needs_4 && self.agent_version < 4).then(|| Cause::Agent(why.to_owned()))
    }
}
