//! Gathering what a run needs: its secrets, its caches, earlier artifacts and its checkout.

use std::path::PathBuf;
use std::sync::Arc;

use knotless_core::cause::Cause;
use knotless_core::check::{Check, Event};
use knotless_core::engine::RunOrder;
use knotless_core::oid::short_ref;

use super::repository::Repository;
use super::source::GitSource;
use crate::disk::{CacheKey, CacheOwner, Promotion};
use crate::mirror::checkout::{MirrorCheckout, Supply};
use crate::run::{CachePlan, Resumed, RunSpec, Standing};
use crate::secrets::Granted;

pub async fn make(
    repository: &Arc<Repository>,
    mut order: RunOrder,
    standing: Option<Standing>,
) -> Result<RunSpec, Cause> {
    let source = source(repository, &order);
    let granted = match order.secrets.take() {
        Some(scope) => repository.grant(scope).await,
        None => Ok(Granted::new()),
    };
    let (secrets, grant_failure) = match granted {
        Err(cause) if order.resumed.is_some() => (Granted::new(), Some(cause)),
        granted => (granted?, None),
    };

    let inputs = order.inputs.iter().map(|earlier| input(repository, earlier, order.resumed.is_some()));

    Ok(RunSpec {
        repository: repository.remotes().code.slug(),
        checkout: Arc::new(source),
        cache: cache_plan(repository, &order, &secrets),
        inputs: inputs.collect::<Result<_, _>>()?,
        artifacts: repository.run_dir(&order.check).artifacts(),
        secrets,
        check: order.check,
        sandbox: order.sandbox,
        resumed: order.resumed.map(|age| Resumed { age, standing, grant_failure }),
        workflow: order.workflow,
        source: order.source,
        alone: order.alone,
    })
}

fn source(repository: &Arc<Repository>, order: &RunOrder) -> GitSource {
    let mirror = repository.mirror();
    let checkout = MirrorCheckout {
        git: mirror.git.clone(),
        refs: mirror.code_refs(),
        default_branch: order.default_branch.as_ref().map(ToString::to_string),
        commit: order.source.commit.clone(),
        is_partial: false,
        supply: Supply::Remote(repository.remotes().code.clone(), repository.runner.side_mirrors.clone()),
        git_ref: order.check.target.pushed_ref().map(ToString::to_string),
    };
    let repository = repository.clone();
    GitSource::new(checkout, move || repository.mirror().is_ready().then(|| repository.mirror().code_refs()))
}

fn input(repository: &Repository, earlier: &Check, is_resumed: bool) -> Result<(String, PathBuf), Cause> {
    let name = &earlier.id.workflow;
    let archive = repository.run_dir(&earlier.id).artifacts();
    // A resumed run most likely has them already.
    if is_resumed || archive.exists() {
        return Ok((name.clone(), archive));
    }
    let runner = &earlier.runner;
    Err(Cause::Host(format!("the artifacts of {name} have expired, or are on the runner {runner}; rerun {name} first")))
}

fn cache_plan(repository: &Repository, order: &RunOrder, granted: &Granted) -> Option<CachePlan> {
    let context = &repository.runner.context;
    let workflow = &order.workflow;
    if workflow.cache.is_empty() || context.backend.runs_on_host() {
        return None;
    }

    let base = |git_ref: &str, secrets: &[&str]| {
        let key = CacheKey {
            repository: &repository.name,
            workflow: &workflow.name,
            git_ref,
            image: context.backend.image(workflow),
            paths: &workflow.cache,
            secrets,
        };
        (context.disk.caches.path(&key), short_ref(git_ref).to_owned())
    };
    if let Some(merge) = &order.source.merge {
        return Some(CachePlan { bases: vec![base(&merge.git_ref, &[])], promotion: None });
    }

    let target = &order.check.target;
    let own = base(&target.git_ref, &granted.keys().map(String::as_str).collect::<Vec<_>>());
    let owner = CacheOwner {
        repository: repository.name.clone(),
        workflow: workflow.name.clone(),
        git_ref: target.git_ref.to_string(),
    };
    let promotion = (target.event == Event::Push).then(|| Promotion { path: own.0.clone(), order: order.order, owner });
    let default = order.default_branch.as_ref().filter(|branch| **branch != target.git_ref);
    let default = default.map(|branch| base(branch, &[]));
    Some(CachePlan { bases: [own].into_iter().chain(default).collect(), promotion })
}
