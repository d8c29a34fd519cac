//! A run's files, streamed as they are and never as a type that a browser would run.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::fs::File;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use super::Site;
use crate::disk::History;
use crate::wanted_artifacts::WantedArtifacts;

const ARCHIVE: &str = "application/octet-stream";
const AS_FILE: &str = "attachment; filename=\"artifacts.tar.zst\"";

pub async fn log(State(site): State<Arc<Site>>, Path(name): Path<String>) -> Response {
    let path = site.runner.files_named(&name).map(|dir| dir.log());
    send(path, "text/plain; charset=utf-8", "inline").await
}

pub async fn artifacts(State(site): State<Arc<Site>>, Path(name): Path<String>) -> Response {
    let path = site.runner.files_named(&name).map(|dir| dir.artifacts());
    send(path, ARCHIVE, AS_FILE).await
}

/// For `artifacts --from`, which does not know a check's name here.
pub async fn latest_artifacts(State(site): State<Arc<Site>>, Query(wanted): Query<WantedArtifacts>) -> Response {
    let _turn = site.renders.acquire().await;
    let history = History::new(&site.runner.settings.state_dir);
    match tokio::task::spawn_blocking(move || wanted.find(&history)).await {
        Ok(Ok(path)) => send(Some(path), ARCHIVE, AS_FILE).await,
        Ok(Err(why)) => (StatusCode::NOT_FOUND, format!("{why}\n")).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn send(path: Option<PathBuf>, kind: &str, disposition: &str) -> Response {
    let opened = async {
        let file = File::open(path.ok_or(io::ErrorKind::NotFound)?).await?;
        io::Result::Ok((file.metadata().await?.len(), file))
    };
    match opened.await {
        Ok((length, file)) => {
            let headers = [
                (header::CONTENT_TYPE, kind),
                (header::CONTENT_DISPOSITION, disposition),
                (header::CONTENT_LENGTH, &length.to_string()),
            ];
            // A live log grows past the length that has been promised.
            (headers, Body::from_stream(ReaderStream::with_capacity(file.take(length), 64 << 10))).into_response()
        }
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidFilename) => {
            (StatusCode::NOT_FOUND, "this runner keeps no such file\n").into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot read the file: {error}\n")).into_response(),
    }
}
