//! The HTTP stack under a kube client, and its errors in one line.

use std::error::Error as _;
use std::time::Duration;

use anyhow::anyhow;
use hyper::Response;
use hyper::header::DATE;
use hyper_util::client::legacy::Client as Http;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{AuthError, Body, ClientBuilder, ConfigExt};
use tower::util::MapResponseLayer;
use tower::{BoxError, ServiceBuilder};

use super::ServerClock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DESCRIPTION: usize = 600;

/// Needs a tokio runtime. The client never retries and has no read timeout: give each call a deadline.
pub fn client(mut config: kube::Config, clock: &ServerClock) -> anyhow::Result<kube::Client> {
    // kube would retry for minutes, POST included.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    let client = if config.proxy_url.is_some() {
        ClientBuilder::try_from(config)
            .map(|builder| builder.with_layer(&MapResponseLayer::new(telling(clock))).build())
    } else {
        direct(config, clock)
    };
    // Not chained: a source may quote a credential.
    client.map_err(|error| anyhow!("{}", describe(&error)))
}

/// kube's own stack leaves Nagle's algorithm on, which stalls two small writes in a row for 40 ms.
fn direct(config: kube::Config, clock: &ServerClock) -> kube::Result<kube::Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // So that a watch whose peer vanished ends.
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let http: Http<_, Body> = Http::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_response(telling(clock))
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace))
}

fn telling<B>(clock: &ServerClock) -> impl Fn(Response<B>) -> Response<B> + Clone + use<B> {
    let clock = clock.clone();
    move |response| {
        response.headers().get(DATE).into_iter().for_each(|date| clock.hear(date.as_bytes()));
        response
    }
}

/// One short line with the root cause, safe to log.
pub fn describe(error: &kube::Error) -> String {
    let text = match error {
        kube::Error::Api(status) if status.message.is_empty() => format!("{} (HTTP {})", status.reason, status.code),
        kube::Error::Api(status) => format!("{} (HTTP {})", status.message.trim(), status.code),
        kube::Error::Auth(error) => describe_auth(error),
        kube::Error::InferKubeconfig(error) => super::error::cause(error),
        // Their own messages show the proxy's URL, password included.
        kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. } => {
            "only an http:// or https:// proxy can be used".into()
        }
        kube::Error::SerdeError(_) => "the answer is not what a Kubernetes API server would send".into(),
        kube::Error::RustlsTls(_) => "the certificate or key in the kubeconfig is not valid".into(),
        _ => {
            let causes: Vec<_> = std::iter::successors(error.source(), |&cause| cause.source()).collect();
            match causes.iter().find_map(|cause| cause.downcast_ref::<AuthError>()) {
                Some(error) => describe_auth(error),
                None => causes.last().map_or_else(|| error.to_string(), ToString::to_string),
            }
        }
    };
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    let mut line = words.join(" ");
    if line.len() > MAX_DESCRIPTION {
        line.truncate(line.floor_char_boundary(MAX_DESCRIPTION));
        line.push_str("...");
    }
    line
}

/// kube's messages quote what a plugin printed, which is the credential.
fn describe_auth(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecStart(cause) => format!("cannot start the kubeconfig's credential plugin: {cause}"),
        AuthError::AuthExecRun { cmd, out } => format!("the credential plugin {cmd} failed ({})", out.status),
        AuthError::AuthExecParse(_) => "the kubeconfig's credential plugin printed no ExecCredential".into(),
        _ => "the credential in the kubeconfig cannot be used".into(),
    }
}
