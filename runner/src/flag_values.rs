//! Parsers for the values of flags.

use std::net::SocketAddr;
use std::time::Duration;

use knotless_core::units::{parse_duration, parse_size};

pub fn seconds(text: &str) -> Result<Duration, String> {
    let bare = text.parse().ok().filter(|seconds| *seconds <= 1e9).map(Duration::try_from_secs_f64);
    match bare {
        Some(Ok(duration)) => Ok(duration),
        _ => parse_duration(text).map_err(|_| "expected a number of seconds, such as 10 or 0.5".to_owned()),
    }
}

pub fn positive_seconds(text: &str) -> Result<Duration, String> {
    at_least(seconds(text)?, Duration::from_millis(1), "1ms")
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    at_least(parse_duration(text)?, Duration::from_secs(1), "1s")
}

pub fn agent_timeout(text: &str) -> Result<Duration, String> {
    at_least(parse_duration(text)?, Duration::from_secs(5), "5s, to outlast two heartbeats")
}

pub fn log_size(text: &str) -> Result<u64, String> {
    at_least(parse_size(text)?, 4 << 10, "4KiB")
}

fn at_least<T: PartialOrd>(value: T, least: T, shown: &str) -> Result<T, String> {
    if value < least { Err(format!("must be at least {shown}")) } else { Ok(value) }
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.strip_prefix("localhost:").map_or(text.to_owned(), |port| format!("127.0.0.1:{port}"));
    text.parse().map_err(|_| "expected an address and a port, such as 127.0.0.1:8080".to_owned())
}
