//! The programs under test.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The path of `knotless-run`, `knotless-refresh` or `knotless-install`. The first call builds them.
pub fn binary(name: &str) -> PathBuf {
    static BUILT: LazyLock<Result<HashMap<String, PathBuf>, String>> = LazyLock::new(build);
    if let Some(folder) = std::env::var_os("KNOTLESS_E2E_BIN") {
        let path = workspace().join(folder).join(name);
        assert!(path.is_file(), "KNOTLESS_E2E_BIN is set, but there is no {}", path.display());
        return path;
    }
    BUILT.as_ref().unwrap_or_else(|errors| panic!("cannot build the binaries:\n{errors}"))[name].clone()
}

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("e2e is inside the workspace")
}

fn build() -> Result<HashMap<String, PathBuf>, String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--bins", "--message-format=json-render-diagnostics"]).current_dir(workspace());
    // cargo sets these for a test. Build scripts that watch them would rebuild now, and again at the next plain build.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().map_err(|error| error.to_string())?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>().flatten();
    Ok(messages
        .filter_map(|message| {
            Some((message["target"]["name"].as_str()?.into(), message["executable"].as_str()?.into()))
        })
        .collect())
}
