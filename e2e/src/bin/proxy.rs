//! The tests' proxy as a program, for benchmarks.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use e2e::{Kubeconfig, Proxy};

/// Serves a cluster's API on loopback until SIGTERM or SIGINT, then prints each request that it saw.
#[derive(Parser)]
struct Flags {
    /// The cluster. It must hold a token: a client certificate cannot pass a proxy that ends TLS
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// Where to write a kubeconfig that leads through the proxy; it appears once the proxy listens
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// A path prefix, such as /clusters/a:b
    #[arg(long, default_value = "")]
    prefix: String,
    /// The round trip to add
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 0)]
    round_trip: u64,
    /// Reads the kubeconfig
    #[arg(long, value_name = "PATH", default_value = "kubectl")]
    kubectl: PathBuf,
}

fn main() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let flags = Flags::parse();
    let upstream = Kubeconfig::read_with(&flags.kubectl, &flags.kubeconfig);
    let proxy = Proxy::start(&upstream, &flags.prefix, Duration::from_millis(flags.round_trip));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        proxy.kubeconfig.write(&flags.out);
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        std::io::Result::Ok(())
    })?;
    proxy.requests().iter().for_each(|request| println!("{request}"));
    Ok(())
}
