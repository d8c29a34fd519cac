//! Answering the engine's questions.

use std::sync::Arc;

use anyhow::Result;
use knotless_core::engine::{Answer, Input, Query};
use knotless_core::trust::{self, Trust};

use super::effects::one_line;
use super::repository::Repository;

pub async fn answer(repository: Arc<Repository>, query: Query) -> Input {
    let answer = repository.mirror().read(find_out(&repository, &query)).await;
    Input::Answered(query, answer.map_err(one_line))
}

async fn find_out(repository: &Arc<Repository>, query: &Query) -> Result<Answer> {
    let mirror = repository.mirror();
    let records = &repository.own.records;
    Ok(match query {
        Query::TrustBlob(commit) => Answer::TrustBlob(mirror.trust_blob(commit).await?),
        Query::TrustHistory(commit) => Answer::TrustHistory(mirror.trust_history(commit).await?),
        Query::Trust(blob) => Answer::Trust(mirror.trust(blob).await?.and_then(|trust| pin(repository, trust))),
        Query::Workflows(commit) => Answer::Workflows(mirror.workflows(commit).await?),
        Query::Changed { from, to } => Answer::Changed(mirror.changed(from, to).await?.map(Arc::new)),
        Query::MergeBase(one, other) => Answer::MergeBase(mirror.merge_base(one, other).await?),
        Query::Merge { pull, base_ref, base, head, landed } => {
            Answer::Merge(mirror.merge_pull(*pull, base_ref, base, head, landed).await?)
        }
        Query::Stack { base_ref, base, pulls, time } => {
            Answer::Stack(mirror.stack(base_ref, base, pulls, *time).await?)
        }
        Query::LandedSince { tip, others, head } => {
            Answer::LandedSince(Arc::new(mirror.landed_since(tip, others, head).await?))
        }
        Query::Shared { head, others } => Answer::Shared(mirror.shared(head, others).await?),
        Query::Landings(tip) => Answer::Landings(Arc::new(mirror.landings(tip).await?)),
        Query::Checks { head, commit } => Answer::Checks(Arc::new(records.checks(head, commit).await?)),
        Query::Profile(head) => Answer::Profile(records.profile(head).await?.map(Arc::new)),
        Query::Requests { head, after } => Answer::Requests(repository.own.requests(head, after.as_ref()).await?),
        Query::Grants(scope) => {
            Answer::Grants(!repository.grant(scope.clone()).await.is_ok_and(|granted| granted.is_empty()))
        }
    })
}

/// Otherwise a repository could take another's id, and have this runner sign checks that count there.
fn pin(repository: &Repository, trust: Trust) -> Result<Trust, String> {
    let Trust::Listed(roster) = &trust else { return Ok(trust) };
    let owner = repository.runner.store.pin(&roster.id, &repository.name);
    if owner == repository.name {
        return Ok(trust);
    }
    Err(format!(
        "the id in {} is pinned to another repository, {owner}; give this one an id of its own, or, if it has only \
         moved, stop the runner and remove the id from `pins` in state.json",
        trust::FILE
    ))
}
