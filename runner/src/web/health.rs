//! What keeps the runner from its work: `/healthz`, and the front page's warnings.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use knotless_core::cause::Cause;
use knotless_core::text;
use knotless_core::units::show_size;

use super::Site;
use crate::util::lock;
use crate::watch::Runner;

pub async fn answer(State(site): State<Arc<Site>>) -> Response {
    let report = |site: &Site| match troubles(&site.runner).as_slice() {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        troubles => (StatusCode::SERVICE_UNAVAILABLE, troubles.join("\n") + "\n"),
    };
    site.render(report).await
}

pub fn troubles(runner: &Runner) -> Vec<String> {
    let access = runner.shop.backend.cluster().map(|cluster| &cluster.access);
    let dead = access.filter(|access| access.is_rejected() || access.life().is_some_and(|(left, _)| left.is_zero()));
    let token = dead.map(|_| Cause::Token.to_string());
    let (free, floor) = (runner.shop.disk.free(), runner.shop.disk.floor());
    let disk = (free < floor)
        .then(|| format!("the disk has {} free, and --disk-floor keeps {}", show_size(free), show_size(floor)));
    let repositories = runner.repositories.iter().filter_map(|watched| lock(&watched.outlook).trouble.clone());
    token.into_iter().chain(disk).chain(repositories).map(|trouble| text::line(&trouble, 1000)).collect()
}
