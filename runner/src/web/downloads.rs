//! A run's files, streamed, and never as a type that a browser would run.

use std::io::{self, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use tokio::fs::File;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use super::log::{Lines, WhichLine};
use super::{Asked, Site};
use crate::ansi::Filter;
use crate::wanted_artifacts::WantedArtifacts;

const PIECE: usize = 64 << 10;
const TEXT: &str = "text/plain; charset=utf-8";
const ARCHIVE: &str = "application/octet-stream";
const AS_FILE: &str = "attachment; filename=\"artifacts.tar.zst\"";

pub async fn log(State(site): State<Arc<Site>>, Path(name): Path<String>) -> Response {
    let path = site.runner.files_named(&name).map(|dir| dir.log());
    send(path, TEXT, "inline").await
}

/// The log, or one line of it, without escape codes.
pub async fn plain_log(State(site): State<Arc<Site>>, Path(name): Path<String>, asked: Asked<WhichLine>) -> Response {
    let line = match asked.0.and_then(|asked| asked.number()) {
        Ok(line) => line,
        Err(refusal) => return (refusal.status(), format!("{}\n", refusal.why())).into_response(),
    };
    let opened = site.read(move |site| {
        let mut file = std::fs::File::open(site.runner.files_named(&name).ok_or(io::ErrorKind::NotFound)?.log())?;
        let place = match line {
            Some(line) => Lines::count(&file)?.places(line..line.saturating_add(1))?.pop().map(|(_, place)| place),
            None => Some(0..file.metadata()?.len()),
        };
        let Some(place) = place else { return Ok(None) };
        file.seek(io::SeekFrom::Start(place.start))?;
        io::Result::Ok(Some(File::from_std(file).take(place.end - place.start)))
    });

    match opened.await {
        Ok(Some(part)) => {
            let mut filter = Filter::default();
            let text = ReaderStream::with_capacity(part, PIECE).map_ok(move |bytes| filter.for_terminal(&bytes, false));
            ([(header::CONTENT_TYPE, TEXT)], Body::from_stream(text)).into_response()
        }
        Ok(None) => (StatusCode::NOT_FOUND, "the log has no such line\n").into_response(),
        Err(error) => unreadable(&error),
    }
}

pub async fn artifacts(State(site): State<Arc<Site>>, Path(name): Path<String>) -> Response {
    let path = site.runner.files_named(&name).map(|dir| dir.artifacts());
    send(path, ARCHIVE, AS_FILE).await
}

/// For `artifacts --from`, which does not know a check's name here.
pub async fn latest_artifacts(State(site): State<Arc<Site>>, Query(wanted): Query<WantedArtifacts>) -> Response {
    let find = move |site: &Site| {
        let kept = site.runner.ended();
        wanted.find(&kept).map(|check| site.runner.files_named(&check.name).map(|dir| dir.artifacts()))
    };
    match site.read(find).await {
        Ok(path) => send(path, ARCHIVE, AS_FILE).await,
        Err(why) => (StatusCode::NOT_FOUND, format!("{why}\n")).into_response(),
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
            (headers, Body::from_stream(ReaderStream::with_capacity(file.take(length), PIECE))).into_response()
        }
        Err(error) => unreadable(&error),
    }
}

fn unreadable(error: &io::Error) -> Response {
    if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidFilename) {
        return (StatusCode::NOT_FOUND, "this runner keeps no such file\n").into_response();
    }
    (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot read the file: {error}\n")).into_response()
}
