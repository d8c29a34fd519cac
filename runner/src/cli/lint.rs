//! `lint`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use knotless_core::trust::{self, Trust};
use knotless_core::workflow::{self, Parsed, Severity};

use super::terminal::{remark, say};
use crate::util;

#[derive(Args)]
pub struct Lint {
    /// A working tree, a folder of workflows, or a file, which is judged without its siblings
    #[arg(value_name = "FILE|DIR", default_value = ".")]
    paths: Vec<PathBuf>,
}

impl Lint {
    pub fn run(self) -> Result<bool> {
        let (mut parsed, mut errors) = (Vec::<Parsed>::new(), 0);
        for path in &self.paths {
            let trust_file = if path.is_dir() { path.join(trust::FILE) } else { path.clone() };
            if trust_file.ends_with(trust::FILE) && trust_file.exists() {
                if let Err(why) = Trust::parse(&read(&trust_file)?) {
                    say!("{why}");
                    errors += 1;
                }
                if !path.is_dir() {
                    continue;
                }
            }
            if path.is_dir() {
                parsed.extend(workflow::parse_all(&files_in(path)?));
            } else {
                parsed.push(workflow::parse(&path.to_string_lossy(), &read(path)?));
            }
        }
        let problems: Vec<_> = parsed.iter().flat_map(|file| &file.problems).collect();
        problems.iter().for_each(|problem| say!("{problem}"));
        let warnings = problems.iter().filter(|problem| problem.severity == Severity::Warning).count();
        errors += problems.len() - warnings;
        let count = |number: usize, what: &str| format!("{number} {what}{}", if number == 1 { "" } else { "s" });
        remark!(
            "{}: {}, {}",
            count(parsed.chunk_by(|one, next| one.file == next.file).count(), "workflow"),
            count(errors, "error"),
            count(warnings, "warning")
        );
        Ok(errors == 0)
    }
}

fn files_in(dir: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    let nested = [workflow::DIR, "workflows"].into_iter().map(|inner| dir.join(inner)).find(|inner| inner.is_dir());
    let is_workflow = |path: &PathBuf| {
        path.file_name().is_some_and(|name| workflow::is_workflow_file(&name.to_string_lossy())) && !path.is_dir()
    };
    let mut paths: Vec<_> = util::entries(nested.as_deref().unwrap_or(dir)).filter(is_workflow).collect();
    let foreign =
        [".github/workflows", ".gitlab-ci.yml"].map(|name| dir.join(name)).into_iter().find(|path| path.exists());
    let advice = foreign
        .map(|path| format!("\n  `knotless-run lint {}` says what to change in those that it has", path.display()));
    ensure!(
        !paths.is_empty(),
        "{} holds no workflows; they go in {}/NAME.yml{}",
        dir.display(),
        workflow::DIR,
        advice.unwrap_or_default()
    );
    paths.sort();
    paths
        .iter()
        .map(|path| Ok((path.strip_prefix(".").unwrap_or(path).to_string_lossy().into_owned(), read(path)?)))
        .collect()
}

/// One byte past the limit, so that the parser can say that it was passed.
fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(workflow::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).with_context(|| format!("cannot read {}", path.display()))
}
