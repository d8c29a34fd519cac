//! One request to a web server, over TLS where the address says so.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use axum::body::Body;
use hyper::header::{HeaderValue, USER_AGENT};
use hyper::{Request, Response, Uri};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio_rustls::rustls::ClientConfig;

pub const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// It follows no redirect, which could lead a token elsewhere.
pub async fn send(mut request: Request<String>) -> Result<Response<Body>> {
    request.headers_mut().insert(USER_AGENT, HeaderValue::from_static("knotless-run"));
    let client = Client::builder(TokioExecutor::new());
    let answer = if request.uri().scheme_str() == Some("https") {
        let tls = tokio::task::spawn_blocking(ClientConfig::with_platform_verifier).await??;
        client
            .build(HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().build())
            .request(request)
    } else {
        client.build_http().request(request)
    };

    let answer = crate::awake::timeout(ANSWER_WITHIN, answer).await.map_err(|_| anyhow!("no answer came"))?;
    Ok(answer.map_err(|error| anyhow!("{}", anyhow::Error::from(error).root_cause()))?.map(Body::new))
}

/// As one part of a path or a query.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// An address that paths can be added to. An error never quotes it.
pub fn base_url(text: &str) -> Result<String> {
    let uri: Uri = text.trim().parse().ok().context("it is no URL")?;
    ensure!(
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some(),
        "it must begin with https:// or http://"
    );
    ensure!(!text.contains(['@', '?', '#']), "it must have no user, password, query or fragment");
    Ok(text.trim().trim_end_matches('/').to_owned())
}
