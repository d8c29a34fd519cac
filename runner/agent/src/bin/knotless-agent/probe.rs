//! Seeing that the pod's network policy binds: a connection that it closes must fail.
//!
//! The cluster's own API service is the only address that is ever tried. Every cluster has it, at a private address.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use knotless_agent::protocol::Event;

use crate::link::Link;

/// Most enforcers drop packets, so silence is the usual answer. It is many times a round trip inside a cluster.
const SILENCE: Duration = Duration::from_millis(500);
/// Once the service has answered, there is time for a second packet, which the kernel sends after a second.
const LONGER_SILENCE: Duration = Duration::from_millis(1200);
/// Beyond any wait of the runner's, so that it learns of a policy that binds after it has gone on.
const KEEP_TRYING: Duration = Duration::from_secs(60);

pub fn start(link: Arc<Link>) {
    let Some(service) = api_service() else { return };
    thread::spawn(move || {
        let (started, mut silence) = (Instant::now(), SILENCE);
        while started.elapsed() < KEEP_TRYING {
            if is_closed(service, silence) {
                return link.send(Event::Fenced);
            }
            silence = LONGER_SILENCE;
            thread::sleep((started.elapsed() / 8).max(Duration::from_millis(100)));
        }
    });
}

/// The kubelet sets these over whatever the image has, and a workflow's `env` never reaches the agent's own.
fn api_service() -> Option<SocketAddr> {
    let host = env::var("KUBERNETES_SERVICE_HOST").ok()?.parse().ok()?;
    Some(SocketAddr::new(host, env::var("KUBERNETES_SERVICE_PORT").ok()?.parse().ok()?))
}

/// Two at once, so that one lost packet proves nothing.
fn is_closed(service: SocketAddr, silence: Duration) -> bool {
    let fails = move || TcpStream::connect_timeout(&service, silence).is_err();
    let other = thread::spawn(fails);
    fails() & other.join().unwrap_or(false)
}
