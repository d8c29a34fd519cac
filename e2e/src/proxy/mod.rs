//! A TLS-terminating proxy in front of the API server, as a tenant cluster has, that can be told to misbehave.
//!
//! It listens on loopback, and passes bearer tokens on. It has no credential of its own.

mod connection;
mod latency;

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::broadcast;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use xshell::{Shell, cmd};

use crate::kubeconfig::Kubeconfig;
use crate::wait::wait_until;

pub struct Proxy {
    /// The kubeconfig that it was started with, led through the proxy.
    pub kubeconfig: Kubeconfig,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

/// What can be done to the exec streams that are open. Later ones are left alone.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Drops the connection.
    Cut,
    /// Keeps it open, and passes nothing more.
    Stall,
    /// Tells the client that the command succeeded, and closes. For WebSocket streams only.
    FalseSuccess,
}

#[derive(Clone, Copy)]
struct Refusal {
    status: &'static str,
    body: &'static str,
}

impl Refusal {
    fn plain(status: &'static str) -> Self {
        Self { status, body: status }
    }
}

struct Shared {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    /// The server's host and port, and any prefix of its own.
    authority: String,
    upstream_prefix: String,
    prefix: String,
    round_trip: Duration,
    requests: Mutex<Vec<String>>,
    faults: broadcast::Sender<Fault>,
    refuse_websockets: AtomicBool,
    hold_execs: AtomicBool,
    mute_servers: AtomicBool,
    /// How many more bytes exec streams may carry, either way.
    allowance: AtomicU64,
    refused: Mutex<Option<(String, Refusal)>>,
    /// Towards the server, and back.
    thin_link: OnceLock<[latency::Lane; 2]>,
}

impl Proxy {
    /// Serves the cluster of `upstream` under `prefix`, which is empty or starts with a slash.
    pub fn start(upstream: &Kubeconfig, prefix: &str, round_trip: Duration) -> Self {
        let (certificate, acceptor) = identity();
        let server = upstream.server();
        let address = server.strip_prefix("https://").expect("the server speaks TLS").trim_end_matches('/');
        let (authority, upstream_prefix) = address.split_at(address.find('/').unwrap_or(address.len()));
        let shared = Arc::new(Shared {
            acceptor,
            connector: trusting(&upstream.authority()),
            authority: authority.to_owned(),
            upstream_prefix: upstream_prefix.to_owned(),
            prefix: prefix.to_owned(),
            round_trip,
            requests: Mutex::default(),
            faults: broadcast::channel(8).0,
            refuse_websockets: false.into(),
            hold_execs: false.into(),
            mute_servers: false.into(),
            allowance: u64::MAX.into(),
            refused: Mutex::default(),
            thin_link: OnceLock::new(),
        });

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("https://{}{prefix}", listener.local_addr().unwrap());
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        runtime.spawn(connection::accept(listener, shared.clone()));
        Self { kubeconfig: upstream.with_server(&url, &certificate), shared, _runtime: runtime }
    }

    /// Waits until an exec stream is open, and breaks all that are.
    #[track_caller]
    pub fn inflict(&self, fault: Fault) {
        wait_until("an exec stream to break", || self.shared.faults.send(fault).is_ok());
    }

    /// Exec streams stall once they have carried this much more between them.
    pub fn stall_after(&self, bytes: u64) {
        self.shared.allowance.store(bytes, Ordering::SeqCst);
    }

    /// By exec streams, either way, unless [`Self::stall_after`] has been called.
    pub fn bytes_carried(&self) -> u64 {
        u64::MAX - self.shared.allowance.load(Ordering::SeqCst)
    }

    #[track_caller]
    pub fn wait_for_stall(&self) {
        wait_until("the exec streams to stall", || self.shared.allowance.load(Ordering::SeqCst) == 0);
    }

    /// While it is on, exec streams drop all that the server sends.
    pub fn mute_servers(&self, is_on: bool) {
        self.shared.mute_servers.store(is_on, Ordering::SeqCst);
    }

    /// From now on passes SPDY alone.
    pub fn refuse_websockets(&self) {
        self.shared.refuse_websockets.store(true, Ordering::SeqCst);
    }

    /// From now on leaves each new exec unanswered.
    pub fn hold_execs(&self) {
        self.shared.hold_execs.store(true, Ordering::SeqCst);
    }

    /// Answers 503 to each new request whose path holds `part`; to all of them, for `/`.
    pub fn refuse(&self, part: &str) {
        *self.shared.refused.lock().unwrap() = Some((part.to_owned(), Refusal::plain("503 Service Unavailable")));
    }

    /// Answers 401 to each new request, as a server may that is still starting.
    pub fn refuse_tokens(&self) {
        *self.shared.refused.lock().unwrap() = Some(("/".to_owned(), Refusal::plain("401 Unauthorized")));
    }

    /// As [`Self::refuse`], with what a quota's admission answers when its own update has lost a race.
    pub fn refuse_with_conflict(&self, part: &str) {
        let body =
            r#"{"kind":"Status","status":"Failure","code":409,"reason":"Conflict","message":"the quota has changed"}"#;
        *self.shared.refused.lock().unwrap() = Some((part.to_owned(), Refusal { status: "409 Conflict", body }));
    }

    /// All later connections share one link of this speed each way.
    pub fn limit_rate(&self, bits_a_second: u32) {
        self.shared.thin_link.get_or_init(|| [(); 2].map(|()| latency::Lane::new(bits_a_second)));
    }

    pub fn stop_refusing(&self) {
        *self.shared.refused.lock().unwrap() = None;
    }

    /// Each request so far, as `METHOD PATH` with its query.
    pub fn requests(&self) -> Vec<String> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// How many requests so far held all of `words`.
    pub fn count(&self, words: &[&str]) -> usize {
        self.requests().iter().filter(|request| words.iter().all(|word| request.contains(word))).count()
    }
}

/// A new self-signed certificate for loopback, as PEM, and a server that presents it.
fn identity() -> (Vec<u8>, TlsAcceptor) {
    let sh = Shell::new().unwrap();
    let folder = tempfile::tempdir().unwrap();
    sh.change_dir(folder.path());
    cmd!(
        sh,
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=proxy
         -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate"
    )
    .output()
    .unwrap();
    let certificate = sh.read_binary_file("certificate").unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.path().join("key")).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(&certificate).unwrap()];
    let builder = ServerConfig::builder_with_provider(provider());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    (certificate, Arc::new(config).into())
}

fn trusting(authority: &[u8]) -> TlsConnector {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authority).flatten());
    let builder = ClientConfig::builder_with_provider(provider());
    Arc::new(builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth())
        .into()
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum algorithms, but it is the one provider that the workspace builds"
)]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}
