//! The status page. It only reads, save that `/poke` asks for a sweep.

mod branch;
mod check;
mod commit;
mod downloads;
mod filter;
mod front;
mod guard;
mod health;
mod links;
mod log;
mod outcomes;
mod paging;
mod paint;
mod parts;
mod poke;
mod prometheus;
mod pulls;
mod queues;
mod rows;
mod search;
mod survey;
mod timeline;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::{JoinError, JoinSet};
use tracing::{debug, info};

pub use self::guard::Guard;
use self::parts::Refusal;
use self::poke::Pokes;
use crate::status::RunnerStatus;

/// Visitors must not use up the file descriptors that runs need.
const MAX_CONNECTIONS: usize = 128;
const REQUEST_WITHIN: Duration = Duration::from_secs(10);
/// Pages that are made at once, which bounds the memory that visitors can take.
const RENDERS: usize = 2;

/// Takes the address and returns the server, which stops when it is dropped. It calls `sweep` for pokes.
pub async fn bind<S: Fn()>(
    address: SocketAddr,
    guard: Guard,
    runner: RunnerStatus,
    sweep: S,
) -> Result<impl Future<Output = ()> + use<S>> {
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} (--listen)"))?;
    info!("the status page is at http://{}/", listener.local_addr()?);

    let site = Arc::new(Site { runner, pokes: Pokes::new(poke::GAP), renders: Arc::new(Semaphore::new(RENDERS)) });
    Ok(async move {
        // So that no visitor waits for every record to be read.
        let index = site.read(|site| drop(site.runner.ended()));
        tokio::join!(index, serve(listener, routes(site.clone(), guard)), site.pokes.relay(sweep));
    })
}

struct Site {
    runner: RunnerStatus,
    pokes: Pokes,
    renders: Arc<Semaphore>,
}

impl Site {
    /// Does work that reads files, away from the threads that carry the runs.
    async fn read<T: Send + 'static>(self: &Arc<Self>, work: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let (site, turn) = (self.clone(), self.renders.clone().acquire_owned().await);
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(&site)
        });
        match done.await.map_err(JoinError::try_into_panic) {
            Ok(result) => result,
            // It ends this visitor's connection, and nothing else.
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runner is exiting.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    async fn render<T: IntoResponse>(self: Arc<Self>, make: impl FnOnce(&Self) -> T + Send + 'static) -> Response {
        self.read(move |site| make(site).into_response()).await
    }
}

/// The query of an address, or why it cannot be read, for the page to say in its own frame.
struct Asked<T>(Result<T, Refusal>);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Asked<T> {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let query = Query::try_from_uri(&parts.uri).map_err(|error| Refusal::Malformed(error.body_text()));
        Ok(Self(query.map(|Query(asked)| asked)))
    }
}

#[derive(Deserialize)]
struct InRepository {
    #[serde(default)]
    repository: String,
}

fn routes(site: Arc<Site>, guard: Guard) -> Router {
    let asset = |kind: &'static str, text: &'static str| get(move || async move { ([(CONTENT_TYPE, kind)], text) });
    Router::new()
        .route("/", get(front::page))
        .route("/checks", get(search::page))
        .route("/checks/{name}", get(check::page))
        .route("/checks/{name}/log", get(downloads::log))
        .route("/checks/{name}/log.txt", get(downloads::plain_log))
        .route("/checks/{name}/artifacts.tar.zst", get(downloads::artifacts))
        .route("/commits/{id}", get(commit::page))
        .route("/pulls", get(pulls::list))
        .route("/pulls/{number}", get(pulls::page))
        .route("/artifacts.tar.zst", get(downloads::latest_artifacts))
        .route("/healthz", get(health::answer))
        .route("/metrics", get(prometheus::answer))
        .route("/poke", post(poke::answer))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("style.css")))
        .route("/live.js", asset("text/javascript; charset=utf-8", include_str!("live.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
        .fallback(|| async { (StatusCode::NOT_FOUND, "there is no such page\n") })
        .layer(middleware::from_fn_with_state(Arc::new(guard), guard::admit))
        .with_state(site)
}

/// `axum::serve` would take any number of connections, and wait for ever for each one's request.
async fn serve(listener: TcpListener, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(REQUEST_WITHIN).keep_alive(false);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    let service = TowerToHyperService::new(routes.clone());
                    connections.spawn(http.serve_connection(TokioIo::new(stream), service));
                }
                Err(error) => {
                    debug!("the status page cannot take a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            },
        }
    }
}
