//! What the executors say alike of a run's services.

use knotless_core::cause::Cause;

/// Of a service's output, for the log.
pub const TAIL_LINES: u32 = 40;
pub const TAIL_BYTES: u32 = 256 << 10;

pub fn ended(service: &str, code: i32) -> Cause {
    // A runtime may drop the kernel's reason, and leave only the code of a SIGKILL.
    let hint = if code == 137 { ", most likely for lack of memory (--service-memory)" } else { "" };
    Cause::Service { service: service.to_owned(), what: format!("ended with code {code}{hint}") }
}

pub fn not_started(service: &str, why: &str) -> Cause {
    Cause::Service { service: service.to_owned(), what: format!("could not be started: {why}") }
}

/// A line that the limit has cut may end in half a secret, which the masker would not know.
pub fn whole_lines(mut output: Vec<u8>) -> Vec<u8> {
    if output.len() >= TAIL_BYTES as usize {
        output.truncate(output.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    }
    output
}
