//! The helper that runs beside a workflow's steps.
//!
//! ```text
//! agent serve DIR WORK SECS    as process 1 of a container, on a socket in DIR
//! agent stdio DIR WORK SECS    as the runner's child, on standard input and output
//! agent install DIR BYTES      put this fresh upload in place, then relay
//! agent relay DIR              join standard input and output to the socket in DIR
//! agent attach DIR             run a shell, or the workflow's `attach`, where a step would run
//! ```
//!
//! After SECS without a word from the runner it ends every process of the run, and exits.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

mod archive;
mod artifacts;
mod attach;
mod cache;
mod checkout;
mod files;
mod http;
mod link;
mod origin;
mod overflow;
mod ports;
mod probe;
mod processes;
mod relay;
mod script;
mod session;
mod steps;
mod workspace;

fn main() -> ExitCode {
    let args: Vec<_> = env::args_os().skip(1).collect();
    match run(&args.iter().map(Path::new).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("knotless-agent: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &[&Path]) -> io::Result<()> {
    processes::hide_from_steps()?;
    let mode = args.first().and_then(|mode| mode.to_str());
    match (mode, args.get(1..).unwrap_or_default()) {
        (Some(mode @ ("serve" | "stdio")), [dir, work, patience]) => {
            let children = processes::Children::adopt()?;
            let link = link::Link::new(Duration::from_secs(number(patience)?), children.waker()?);
            if mode == "serve" {
                relay::listen(dir, link.clone())?;
            } else {
                link.attach_stdio()?;
            }
            session::serve(&link, children, dir, work)
        }
        (Some("install"), [dir, size]) => relay::install(dir, number(size)?),
        (Some("attach"), [dir]) => attach::run(dir),
        (Some("relay"), [dir]) => relay::relay(dir),
        _ => Err(io::Error::other("this program is started by knotless-run, not by hand")),
    }
}

fn number(text: &Path) -> io::Result<u64> {
    text.to_string_lossy().parse().map_err(io::Error::other)
}
