//! What keeps the runner from its work: `/healthz`, and the front page's warnings.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use knotless_core::cause::Cause;
use knotless_core::oid::short_ref;
use knotless_core::text;
use knotless_core::units::show_size;

use super::Site;
use crate::status::{DiskStatus, RunnerStatus};

/// No trouble: a probe that restarted the runner for it would end the very runs that it waits for.
pub const DRAINING: &str = "draining: started runs go on, and all else waits for the runner's next start";

pub async fn answer(State(site): State<Arc<Site>>) -> Response {
    let health = |site: &Site| match [troubles(&site.runner), pauses(&site.runner)].concat().as_slice() {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        troubles => (StatusCode::SERVICE_UNAVAILABLE, troubles.join("\n") + "\n"),
    };
    let report = move |site: &Site| {
        let (status, text) = health(site);
        (status, if site.runner.is_draining() { format!("{text}{DRAINING}\n") } else { text })
    };
    site.render(report).await
}

pub fn troubles(runner: &RunnerStatus) -> Vec<String> {
    let mut troubles = Vec::new();
    if let Some(cluster) = runner.cluster()
        && (cluster.is_token_rejected || cluster.token_life.is_some_and(|(left, _)| left.is_zero()))
    {
        troubles.push(Cause::Token.to_string());
    }

    let DiskStatus { free, floor } = runner.disk();
    if free < floor {
        troubles.push(format!("the disk has {} free, and --disk-floor keeps {}", show_size(free), show_size(floor)));
    }

    for repository in &runner.repositories {
        troubles.extend(repository.status().troubles.iter().cloned());
    }
    troubles.iter().map(|trouble| text::line(trouble, 1000)).collect()
}

/// The front page shows these at their queues.
fn pauses(runner: &RunnerStatus) -> Vec<String> {
    let mut pauses = Vec::new();
    for repository in &runner.repositories {
        for queue in &repository.status().queues {
            let Some(why) = &queue.pause else { continue };
            let line = format!("{}: the queue of {} is paused: {why}", repository.name, short_ref(&queue.base));
            pauses.push(text::line(&line, 1000));
        }
    }
    pauses
}
