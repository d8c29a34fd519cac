//! What a test needs of the machine, and telling of those that could not run.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use crate::cluster::on_path;

/// Returns from the test, which is then reported as not run, unless each [`Need`] is met.
#[macro_export]
macro_rules! needs {
    ($($need:expr),+) => {{
        use $crate::Need::*;
        if !($($need.is_met())&&+) {
            return;
        }
    }};
}

#[derive(Clone, Copy)]
pub enum Need {
    Root,
    /// An engine of the test's own.
    Docker,
    /// A container that boots.
    Systemd,
    Browser,
    Program(&'static str),
}

impl Need {
    /// If it is not, the calling test is reported as not run.
    pub fn is_met(self) -> bool {
        let is_root = rustix::process::geteuid().is_root();
        let has =
            |program: &str| on_path(program).is_some() || std::path::Path::new("/usr/sbin").join(program).exists();
        let (is_met, what) = match self {
            Self::Root => (is_root, "root"),
            Self::Docker => (is_root && has("dockerd") && has("mmdebstrap"), "root, Docker's engine and mmdebstrap"),
            Self::Systemd => {
                (is_root && has("systemd-nspawn") && has("mmdebstrap"), "root, systemd-nspawn and mmdebstrap")
            }
            Self::Browser => (has(&browser()), "chromium, or KNOTLESS_E2E_CHROMIUM"),
            Self::Program(program) => (has(program), program),
        };
        if !is_met {
            lacks(what);
        }
        is_met
    }
}

pub fn browser() -> String {
    variable("KNOTLESS_E2E_CHROMIUM").unwrap_or("chromium".to_owned())
}

/// For a test that runs only when `name` is set. Otherwise it is reported as not run, which never fails it.
pub fn is_opted_into(name: &str, what: &str) -> bool {
    let is_set = variable(name).is_some();
    if !is_set {
        report(&format!("{what}, and {name}=1"));
    }
    is_set
}

pub(crate) fn lacks(what: &str) {
    assert!(variable("KNOTLESS_E2E_ALL").is_none(), "it needs {what}, and KNOTLESS_E2E_ALL lets no test be left out");
    report(what);
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn report(what: &str) {
    // The test harness has no hook for its end, so another process counts until this one's end closes its input.
    static COUNTER: LazyLock<Mutex<Child>> = LazyLock::new(|| {
        let script = r#"echo "NOT RUN: $(wc -l) of the tests counted as passed; each is named above" >&2"#;
        Mutex::new(Command::new("sh").args(["-c", script]).process_group(0).stdin(Stdio::piped()).spawn().unwrap())
    });
    let line = format!("NOT RUN: {} needs {what}\n", std::thread::current().name().unwrap_or("a test"));
    // Not `eprintln!`, which the test harness hides for a test that passes.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    COUNTER.lock().unwrap().stdin.as_mut().expect("it is piped").write_all(line.as_bytes()).unwrap();
}
