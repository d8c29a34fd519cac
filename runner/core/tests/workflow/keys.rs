//! What each key becomes.

use std::time::Duration;

use knotless_core::workflow::{self, Action, Superseded, Triggers};

use crate::{EVERY_KEY, clean, on, pairs, printed, step, with};

#[test]
fn every_key_becomes_a_typed_value() {
    let workflow = clean(EVERY_KEY);

    let push = workflow.on.push.unwrap();
    assert_eq!(push.refs.patterns(), ["refs/heads/main", "refs/heads/feature/*", "refs/tags/v*"]);
    assert_eq!(push.paths.unwrap().patterns(), ["Cargo.toml", "src/**"]);
    assert_eq!(workflow.on.pull.unwrap().refs.patterns(), ["refs/heads/main"]);
    assert_eq!(workflow.on.asked.unwrap().refs.patterns(), ["refs/heads/*"]);
    assert_eq!((workflow.image.as_deref(), workflow.size.as_deref()), (Some("rust:1.95"), Some("small")));
    assert_eq!(workflow.runners.unwrap(), ["ci-1", "ci-2"]);
    assert_eq!((workflow.queue_first, workflow.superseded), (true, Superseded::Finish));
    assert_eq!(workflow.after, ["lint"]);
    assert_eq!(workflow.cache, ["target", "/usr/local/cargo/registry"]);
    assert_eq!(workflow.artifacts, ["dist"]);
    assert_eq!(pairs(&workflow.env), [("PROFILE", "ci"), ("RETRIES", "2")]);
    assert_eq!((workflow.stop.as_deref(), workflow.attach.as_deref()), (Some("./stop.sh"), Some("bash")));
    let [test, ship] = &workflow.steps[..] else { panic!("{:?}", workflow.steps) };
    assert_eq!((test.name.as_str(), test.timeout.as_secs(), test.finish), ("unit tests", 45 * 60, false));
    assert_eq!(test.action, Action::Run("cargo build\ncargo test\n".into()));
    assert_eq!((ship.timeout.as_secs(), ship.finish), (30 * 60, true));
    assert_eq!(ship.refs.as_ref().unwrap().patterns(), ["refs/tags/v*"]);
}

#[test]
fn the_name_is_the_files_stem() {
    assert_eq!(workflow::parse(".knotless/workflows/site.v2.yaml", with("").as_bytes()).name, "site.v2");
}

#[test]
fn only_visible_yaml_files_are_workflows() {
    let names = ["ci.yml", "ci.yaml", "CI.YML", ".yml", "._ci.yml", ".#ci.yml", "ci.yml~", "README.md", "yml"];
    let taken: Vec<_> = names.into_iter().filter(|name| workflow::is_workflow_file(name)).collect();
    assert_eq!(taken, ["ci.yml", "ci.yaml", "CI.YML"]);
}

#[test]
fn an_empty_on_turns_the_workflow_off() {
    assert_eq!(clean(on("{}")).on, Triggers::default());
    assert_eq!(clean("on: {}").steps, []);
}

#[test]
fn an_event_without_refs_means_every_branch_and_no_tag() {
    for value in ["\n  push:", "{ push: {} }", "{ push }", "push", "[push, pull]", "{ push: { paths: src } }"] {
        let refs = clean(on(value)).on.push.unwrap().refs;
        assert!(refs.matches("refs/heads/a/b") && !refs.matches("refs/tags/v1"), "{value}");
    }
}

#[test]
fn empty_paths_do_not_skip_every_pull() {
    let parsed = workflow::parse("ci.yml", on("{ pull: { paths: [] } }").as_bytes());
    assert_eq!(printed(&parsed), "ci.yml:1: warning: paths is empty, so it is ignored and any change counts");
    assert_eq!(parsed.workflow.unwrap().on.pull.unwrap().paths, None);
}

#[test]
fn a_step_gets_all_the_secrets_unless_it_names_some() {
    let secrets = |keys| clean(step(keys)).steps.remove(0).secrets;
    assert_eq!(secrets("run: make"), ["A", "B"]);
    assert_eq!(secrets("run: make, secrets: B"), ["B"]);
    assert_eq!(secrets("run: make, secrets: []"), [""; 0]);
}

#[test]
fn a_timeout_is_minutes_or_a_duration() {
    for (text, seconds) in [("5", 300), ("0.5", 30), ("010", 600), ("'5'", 300), ("5s", 5), ("1h30m", 5400)] {
        assert_eq!(clean(step(&format!("run: make, timeout: {text}"))).steps[0].timeout, Duration::from_secs(seconds));
    }
}

#[test]
fn an_unnamed_step_is_named_by_its_first_line() {
    assert_eq!(clean(step(r#"run: "\n  make   all\nmake check""#)).steps[0].name, "make all");
    assert_eq!(clean(step(&format!("run: {}", "é".repeat(99)))).steps[0].name, "é".repeat(60) + "...");
}

#[test]
fn a_steps_name_is_one_line_without_control_characters() {
    assert_eq!(clean(step(r#"run: make, name: "a\nb\e[2J\tc""#)).steps[0].name, "a b [2J c");
}

#[test]
fn a_shared_step_parses_with_a_warning() {
    let parsed = workflow::parse("ci.yml", step("uses: ada/steps/rust@1, with: { version: 1.10 }").as_bytes());
    assert!(printed(&parsed).starts_with("ci.yml:1: warning: uses \"ada/steps/rust@1\": this runner cannot run"));
    let action = Action::Uses { step: "ada/steps/rust@1".into(), with: vec![("version".into(), "1.10".into())] };
    assert_eq!(parsed.workflow.unwrap().steps[0].action, action);
}

#[test]
fn only_the_run_variables_are_reserved() {
    assert_eq!(pairs(&clean(with("env: { KNOTLESS_APPVIEW: x, CI: true }")).env), [("KNOTLESS_APPVIEW", "x")]);
}

#[test]
fn one_cached_directory_has_one_spelling() {
    assert_eq!(clean(with("cache: [./target/, target, /root//.cargo/]")).cache, ["target", "/root/.cargo"]);
}

#[test]
fn what_will_not_do_what_it_seems_to_gets_a_warning() {
    let parsed = workflow::parse("ci.yml", with("cache: $HOME/.cargo\nexecutor: docker\nqueue: first").as_bytes());
    assert!(parsed.workflow.is_some());
    assert_eq!(
        printed(&parsed),
        "ci.yml:1: warning: cache: \"$HOME/.cargo\" is taken as written; $ and * are not expanded\n\
         ci.yml:2: warning: executor names a machine size (--size); it does not choose docker\n\
         ci.yml:3: warning: queue: first does nothing in a workflow without on.pull"
    );
}
