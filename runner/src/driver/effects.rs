//! The effects that have one answer each.

use std::sync::Arc;
use std::time::Duration;

use knotless_core::check::{Check, LogRef, Relations};
use knotless_core::claims::Claims;
use knotless_core::engine::{ChecksUpdate, Delivery, Input, LogsUpdate, Permit, Pushed};
use knotless_core::oid::Oid;
use knotless_core::queue::Batch;
use knotless_core::report::{Channel, Report};
use knotless_core::request::Action;
use knotless_core::state::RepoState;
use knotless_core::text;
use tracing::warn;

use super::metrics;
use super::repository::Repository;
use crate::disk::{CommitSummary, EndedCheck};
use crate::git::{PUSH_WITHIN, Patience};
use crate::records::OwnRecords;
use crate::run::log;
use crate::status::CommitSource;

pub async fn look(repository: Arc<Repository>) -> Input {
    Input::Looked(repository.look().await.map_err(one_line))
}

pub async fn save(repository: Arc<Repository>, state: Box<RepoState>) -> Input {
    Input::Saved(repository.runner.store.save(&repository.name, state).await.map_err(one_line))
}

pub async fn read_claims(repository: Arc<Repository>) -> Input {
    Input::ClaimsRead(repository.own.read_claims(claims_patience(&repository)).await.map_err(one_line))
}

pub async fn push_claims(repository: Arc<Repository>, old: Option<Oid>, claims: Claims, id: Option<String>) -> Input {
    let pushed = repository.own.push_claims(old.as_ref(), &claims, id.as_deref(), claims_patience(&repository));
    Input::ClaimsPushed(pushed.await.map_err(one_line))
}

/// A call that hangs must leave time for another before the claims expire.
fn claims_patience(repository: &Repository) -> Patience {
    Patience::Total((repository.runner.flags.claim_timeout / 2).max(Duration::from_secs(10)))
}

pub async fn push_checks(repository: Arc<Repository>, update: Box<ChecksUpdate>) -> Input {
    Input::ChecksPushed(repository.own.push_checks(*update).await.map_err(one_line))
}

pub async fn push_logs(repository: Arc<Repository>, update: LogsUpdate) -> Input {
    Input::LogsPushed(repository.own.push_logs(update, |id| repository.run_dir(id).log()).await.map_err(one_line))
}

pub async fn append(
    repository: Arc<Repository>,
    parent: Option<Oid>,
    actions: Vec<Action>,
    id: Option<String>,
) -> Input {
    Input::Appended(repository.own.append(parent, actions, id.as_deref()).await)
}

pub async fn land(repository: Arc<Repository>, batch: Batch, _: Permit) -> Input {
    let mirror = repository.mirror();
    let code = &repository.remotes().code;
    let push = mirror.git.swap(code, &batch.git_ref, Some(&batch.base), &batch.commit, PUSH_WITHIN);
    Input::Landed(mirror.pushing(&batch.commit, push).await)
}

pub async fn report(repository: Arc<Repository>, channel: Channel, report: Box<Report>) -> Input {
    let code = &repository.remotes().code;
    let delivery = match &*report {
        Report::DeleteBranch { branch, head } => match repository.mirror().git.delete_at(code, branch, head).await {
            Pushed::Done => Delivery::Done,
            Pushed::Stale => Delivery::Refused("it has moved, or is gone already".to_owned()),
            Pushed::Refused(why) => Delivery::Refused(why),
            Pushed::Failed(why) => Delivery::Failed(why),
        },
        report => Box::pin(repository.runner.reporter.deliver(channel, code, report)).await,
    };
    Input::Reported(channel, delivery)
}

pub async fn close(repository: Arc<Repository>, check: Box<Check>, relations: Relations) -> Input {
    let id = check.id.clone();
    let has_page = repository.runner.flags.listen.is_some();
    let commit = if has_page { repository.describe(&id.target.commit).await } else { None };
    let closed = tokio::task::spawn_blocking(move || close_now(&repository, *check, relations, commit));
    Input::Closed(id, closed.await.ok().flatten())
}

fn close_now(
    repository: &Repository,
    check: Check,
    relations: Relations,
    commit: Option<CommitSummary>,
) -> Option<LogRef> {
    let name = &repository.name;
    let dir = repository.run_dir(&check.id);
    let ended = Some(dir.end_time(&check));
    if let Err(error) = dir.create().and_then(|()| log::sign_off(&dir.log(), &check)) {
        warn!("{name}: cannot end the log of {}: {error}", check.id);
    }
    let log = OwnRecords::describe_log(&check, &dir.log()).ok().filter(|log| log.bytes > 0);

    let ended = EndedCheck { repository: name.clone(), check, ended, relations, commit };
    if let Err(error) = repository.runner.context.disk.history.keep(&ended) {
        warn!("{name}: cannot keep {} for the status page: {error}", ended.check.id);
    }
    repository.runner.metrics.send_modify(|metrics| metrics::count_ended(metrics, &ended.check));
    log
}

pub fn one_line(error: anyhow::Error) -> String {
    text::line(&format!("{error:#}"), 1000)
}
