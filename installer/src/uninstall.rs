//! Plans the removal of the programs and units, and with `--purge` of everything else.

use anyhow::Result;

use crate::foreign;
use crate::host::Host;
use crate::layout::{self, DROP_INS, ETC, LIB, LOCAL_DROP_IN, STATE, SYSUSERS, USER};
use crate::plan::{Plan, Step};
use crate::settings::Settings;

pub fn plan(host: &Host, purge: bool) -> Result<Plan> {
    foreign::refuse(host, None)?;
    if !host.is_marked_ours(&SYSUSERS)? && !host.is_marked_ours(&layout::RELEASE)? {
        return Ok(Plan { outcome: "knotless-run is not installed.".into(), ..Plan::default() });
    }

    let mut plan = Plan::default();
    plan.steps.extend(host.is_live().then_some(Step::Stop));
    for link in [layout::RUNNER_ENABLED, layout::TIMER_ENABLED] {
        plan.remove(host, link.path);
    }
    for entry in layout::VERSIONED.iter().chain(&[layout::INSTALLER]) {
        plan.remove(host, &entry.path);
    }
    // That Docker is allowed is configuration, like the operator's own drop-ins: a reinstallation needs them.
    if host.is_marked_ours(&LOCAL_DROP_IN)? {
        plan.remove(host, &LOCAL_DROP_IN.path);
    }
    plan.steps.extend(host.is_live().then_some(Step::Reload));

    let doomed: &[&str] = if purge { &[&LIB.path, DROP_INS, &STATE.path, &ETC.path] } else { &[&LIB.path] };
    plan.steps.extend(doomed.iter().filter(|path| host.has(path)).map(|path| Step::Purge((*path).into())));
    if purge {
        plan.steps.extend((host.is_live() && host.runner_user().is_some()).then_some(Step::RemoveUser));
        plan.remove(host, &SYSUSERS.path);
        plan.outcome = "knotless-run is gone, with its configuration and state.".into();
    } else {
        plan.outcome = "knotless-run is uninstalled.".into();
        plan.notes.push(format!("{}, {} and the user {USER} are kept; --purge deletes them.", ETC.path, STATE.path));
    }

    if host.has(&layout::TENANT_KUBECONFIG.path) {
        let namespace = Settings::read(host).ok().and_then(|settings| settings.refresher_flag("--namespace"));
        let namespace = namespace.as_deref().unwrap_or(knotless_host::paths::DEFAULT_NAMESPACE);
        plan.to_do.push(format!("If no other runner uses it: kubectl delete namespace {namespace}"));
    }
    Ok(plan)
}
