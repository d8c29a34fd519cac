//! Workflow files, from their bytes to what a user is told.

/// Each case is a test: the file gets exactly one problem, an error on that line that holds those words.
macro_rules! refused {
    ($($name:ident: $file:expr => $line:literal, $words:literal;)*) => {$(
        #[test]
        fn $name() {
            let told = crate::refusal($file);
            assert!(told.starts_with(concat!("ci.yml:", $line, ": error: ")), "{told}");
            assert!(told.contains($words) && !told.contains('\n'), "{told}");
        }
    )*};
}

mod foreign;
mod keys;
mod limits;
mod matrix;
mod own_keys;
mod patterns;
mod problems;
mod siblings;
mod spelling;

use knotless_core::workflow::{self, Workflow};

const EVERY_KEY: &str = include_str!("every-key.yml");

#[test]
fn the_published_schema_is_fresh() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/workflow.schema.json");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, workflow::json_schema()).unwrap();
    }
    let is_fresh = std::fs::read_to_string(path).unwrap() == workflow::json_schema();
    assert!(is_fresh, "run: UPDATE_DOCS=1 cargo test -p knotless-core --test workflow");
}

#[test]
fn the_examples_in_the_reference_have_no_problems() {
    let page = include_str!("../../../../docs/reference/workflows.md");
    let examples: Vec<_> = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(!examples.is_empty());
    for example in examples {
        clean(example);
    }
}

#[test]
fn the_ready_workflows_have_no_problems() {
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples")).unwrap();
    let folders: Vec<_> = examples.map(|example| example.unwrap().path().join(workflow::DIR)).collect();
    assert_eq!(folders.len(), 5);
    for folder in folders {
        let read = |path: std::path::PathBuf| (path.display().to_string(), std::fs::read(path).unwrap());
        let files: Vec<_> = folder.read_dir().unwrap().map(|file| read(file.unwrap().path())).collect();
        let parsed = workflow::parse_all(&files);
        assert!(!parsed.is_empty());
        parsed.iter().for_each(|file| assert_eq!(printed(file), ""));
    }
}

/// A file that must have no problem at all.
#[track_caller]
fn clean(bytes: impl AsRef<[u8]>) -> Workflow {
    let parsed = workflow::parse("ci.yml", bytes.as_ref());
    assert_eq!(parsed.problems, []);
    parsed.workflow.unwrap()
}

/// What `lint` would print for a file that must be refused.
#[track_caller]
fn refusal(bytes: impl AsRef<[u8]>) -> String {
    let parsed = workflow::parse("ci.yml", bytes.as_ref());
    assert_eq!(parsed.workflow, None);
    printed(&parsed)
}

fn printed(parsed: &workflow::Parsed) -> String {
    parsed.problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

/// The smallest workflow, with these lines first.
fn with(lines: &str) -> String {
    format!("{lines}\non: push\nsteps: [{{ run: make }}]\n")
}

/// A workflow whose one step, on line 1, has these keys.
fn step(keys: &str) -> String {
    format!("steps: [{{ {keys} }}]\non: push\nsecrets: [A, B]\n")
}

/// A workflow with this `on`, on line 1.
fn on(value: &str) -> String {
    format!("on: {value}\nsteps: [{{ run: make }}]\n")
}

fn pairs(list: &[(String, String)]) -> Vec<(&str, &str)> {
    list.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
}
