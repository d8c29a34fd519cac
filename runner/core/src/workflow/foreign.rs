//! What people bring from GitHub Actions and GitLab CI, and what to write here in its place.

use std::collections::BTreeSet;

use super::keys::Key;
use super::reader::Reader;
use crate::yaml::{Entry, Value, quoted, unknown_key};

/// Words with the key that does the same job here, and takes the same value.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("on", &["true", "trigger", "triggers"]),
    ("pull", &["pull_request", "merge_request", "merge_requests", "merge_group", "pr"]),
    ("asked", &["workflow_dispatch", "manual"]),
    ("schedule", &["cron", "schedules"]),
    ("refs", &["branches", "branch", "base"]),
    ("base", &["branches", "branch", "refs"]),
    ("paths", &["changes"]),
    ("image", &["container"]),
    ("executor", &["size"]),
    ("env", &["variables"]),
    ("after", &["needs", "depends_on", "dependencies"]),
    ("run", &["script", "command", "commands"]),
    ("timeout", &["timeout-minutes"]),
];

const JOBS: &str = "each job is a file of its own here, with its steps at the top; after: orders them";
const CONDITIONS: &str = "there are no conditions; choose with refs and paths under on, or test in the step's shell";
const MAY_FAIL: &str = "there is no such thing; end a command that may fail with || true";
const TAGS: &str = "a tag is a ref under on.push, as in refs: [refs/tags/v*]";

/// By a key that only the mapping in question has: the words that are met there, and what to say of them.
const ADVICE: &[(&str, &[&str], &str)] = &[
    ("steps", &["jobs", "stages", "stage"], JOBS),
    ("steps", &["name", "run-name"], "a workflow is named by its file; remove this"),
    ("steps", &["runs-on"], "steps run in a container: name it with image, and a machine size with executor"),
    ("steps", &["tags"], "runners: picks runners by name; for git's tags write on: { push: { refs: [refs/tags/v*] } }"),
    ("steps", &["strategy", "parallel"], "write matrix: at the top; its cells all run to their end"),
    (
        "steps",
        &["concurrency", "resource_group", "interruptible"],
        "a newer run cancels the older; superseded: finish makes them take turns",
    ),
    (
        "steps",
        &["permissions", "id_tokens"],
        "a run gets no token of the git host's; seal one as a secret, and list it in secrets",
    ),
    (
        "steps",
        &["environment"],
        "variables go in env; there are no environments, but a secret is granted to the refs that you choose",
    ),
    (
        "steps",
        &["defaults", "default"],
        "there are no defaults; use a YAML anchor, a #! line for another shell, and cd for a folder",
    ),
    (
        "steps",
        &["include", "extends", "uses"],
        "files cannot share parts; put what is common in a script, or use a YAML anchor",
    ),
    ("steps", &["script", "before_script", "run"], "write steps: [{ run: COMMAND }]"),
    ("steps", &["after_script"], "write stop:, which runs after the steps whatever their outcome"),
    ("steps", &["if", "when", "rules", "only", "except", "workflow"], CONDITIONS),
    ("steps", &["timeout", "timeout-minutes"], "each step has its own timeout, in minutes"),
    ("steps", &["allow_failure", "continue-on-error"], MAY_FAIL),
    (
        "steps",
        &["retry"],
        "only a run that was broken from outside is retried; loop in the shell, or use knotless-run rerun",
    ),
    (
        "steps",
        &["outputs"],
        "write files to $KNOTLESS_RUN_OUTPUTS; a workflow that comes after fetches them as artifacts",
    ),
    (
        "steps",
        &["coverage", "pages", "release"],
        "there is no such thing; do it in a step, and keep files with artifacts",
    ),
    ("steps", &["submodules", "lfs"], "it goes under checkout, as in checkout: { submodules: true, lfs: true }"),
    ("steps", &["schedule", "cron"], "write on: { schedule: \"17 3 * * *\" }"),
    ("push", &["tags", "tag", "release", "create"], "write push: { refs: [refs/tags/v*] }"),
    ("push", &["branches", "paths", "refs"], "it goes under an event, as in push: { refs: [main], paths: [src] }"),
    ("push", &["workflow_run"], "give it the same events as the other workflow, and after: NAME"),
    ("push", &["workflow_call"], "one workflow cannot call another; put what is common in a script"),
    ("push", &["pull_request_target"], "there is no such event: a pull never gets secrets; write pull"),
    ("push", &["repository_dispatch"], "write asked, and start it with knotless-run rerun"),
    (
        "push",
        &["issues", "issue_comment", "pull_request_review", "deployment", "delete", "label", "status"],
        "there is no such event; the runner sees only refs, pulls, requests and the clock",
    ),
    ("refs", &["tags", "tag"], TAGS),
    ("refs", &["tags-ignore"], "exclude in refs, as in refs: [\"refs/tags/*\", \"!refs/tags/*-rc*\"]"),
    ("refs", &["branches-ignore", "except"], "exclude in refs, as in refs: [\"*\", \"!wip/*\"]"),
    ("refs", &["inputs"], "a run takes no inputs; use one workflow for each choice, or a matrix"),
    ("base", &["branches-ignore"], "exclude in base, as in base: [\"*\", \"!wip/*\"]"),
    ("base", &["types"], "a pull is checked when it is opened and whenever its head moves; remove this"),
    ("paths", &["paths-ignore"], "exclude in paths, as in paths: [\"**\", \"!docs/**\"]"),
    (
        "run",
        &["if", "when", "rules", "only", "except"],
        "on: { refs: [main] } keeps a step to some refs, and stop: runs after a failure too; test anything else in its shell",
    ),
    ("run", &["shell"], "make #!/bin/bash, or another program, the first line of run"),
    ("run", &["working-directory"], "begin run with cd"),
    ("run", &["continue-on-error", "allow_failure"], MAY_FAIL),
    ("run", &["id", "outputs"], "steps have no outputs; pass values in files"),
    (
        "run",
        &["image", "container", "services"],
        "all steps run in one container; put this at the top, or in another workflow",
    ),
    ("port", &["ports"], "write port: 5432; nothing is mapped, and steps reach it at localhost or by its name"),
    ("port", &["options", "healthcheck"], "there are no options or health checks; the first step waits for port"),
    ("port", &["volumes"], "a service has no volumes; load its data in a step"),
    ("port", &["name"], "its image goes in image, and its name is the key above"),
    ("port", &["alias"], "it is reached by the key above, and at localhost"),
    ("port", &["entrypoint"], "the image's entrypoint stays; command gives it its arguments"),
    ("port", &["environment"], "write env: { NAME: value }"),
    (
        "port",
        &["credentials", "secrets"],
        "a service gets no secrets; the operator gives --image-pull-secret for a private image",
    ),
    (
        "history",
        &["fetch-depth", "depth"],
        "all commits and tags are always there; history: full also sends every old file",
    ),
    (
        "history",
        &["token", "ssh-key", "persist-credentials"],
        "the runner fetches with its own access, and no credential enters a run",
    ),
    ("history", &["ref", "repository", "path"], "the checkout is always the commit under test, in /work"),
];

/// By the start of an action's name.
const ACTIONS: &[(&str, &str)] = &[
    ("actions/checkout", "remove it: the commit is checked out already, and checkout: has its options"),
    ("actions/setup-", "choose an image that has the tool"),
    ("actions/cache", "list the folders in cache"),
    ("Swatinem/rust-cache", "list the folders in cache"),
    ("dtolnay/rust-toolchain", "choose an image that has the tool"),
    ("actions/upload-artifact", "list the paths in artifacts"),
    ("actions/download-artifact", "name the workflow in after, and fetch from $KNOTLESS_ARTIFACTS_URL"),
    ("docker/", "a step has no Docker engine; see docs/guide/migrating.md"),
];

/// Other systems' variables and the contexts of GitHub's expressions, with what stands for them here.
const VARIABLES: &[(&[&str], &str)] = &[
    (&["GITHUB_SHA", "CI_COMMIT_SHA", "CI_COMMIT_SHORT_SHA", "github.sha"], "use $KNOTLESS_RUN_SHA"),
    (&["GITHUB_REF", "github.ref"], "use $KNOTLESS_RUN_REF"),
    (&["GITHUB_REF_NAME", "CI_COMMIT_REF_NAME", "github.ref_name"], "use ${KNOTLESS_RUN_REF#refs/*/}"),
    (
        &["CI_COMMIT_TAG", "CI_COMMIT_BRANCH", "GITHUB_HEAD_REF"],
        "$KNOTLESS_RUN_REF is the full ref and is never empty, so keep a step to tags or branches with on: { refs: [...] }",
    ),
    (&["GITHUB_EVENT_NAME", "CI_PIPELINE_SOURCE", "github.event_name"], "use $KNOTLESS_RUN_EVENT"),
    (&["GITHUB_REPOSITORY", "CI_PROJECT_PATH", "github.repository"], "use $KNOTLESS_RUN_REPO"),
    (&["GITHUB_WORKFLOW", "GITHUB_JOB", "CI_JOB_NAME", "github.workflow"], "use $KNOTLESS_RUN_WORKFLOW"),
    (&["GITHUB_RUN_ATTEMPT", "github.run_attempt"], "use $KNOTLESS_RUN_ATTEMPT"),
    (&["CI_MERGE_REQUEST_IID", "github.event.number", "github.event.pull_request.number"], "use $KNOTLESS_RUN_PULL"),
    (&["GITHUB_WORKSPACE", "CI_PROJECT_DIR", "github.workspace"], "each step starts in the checkout, so use $PWD"),
    (&["GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH"], "pass values to later steps in a file of your own"),
    (&["GITHUB_STEP_SUMMARY"], "write a file to $KNOTLESS_RUN_OUTPUTS"),
    (&["CI_JOB_TOKEN", "github.token"], "seal a token as a secret, and list it in secrets"),
];

pub(super) fn unknown(entry: &Entry, keys: &[Key]) -> String {
    let (word, known): (&str, Vec<_>) = (&entry.key, keys.iter().map(|key| key.name).collect());
    let synonym = SYNONYMS.iter().find(|(key, words)| known.contains(key) && words.contains(&word));
    let advice = ADVICE.iter().find(|(key, words, _)| known.contains(key) && words.contains(&word));
    // GitLab's jobs have names of their own.
    let is_job = matches!(&entry.node.value, Value::Map(keys) if keys.iter().any(|inner| matches!(&*inner.key, "script" | "extends")));
    match (synonym, advice) {
        _ if is_job && known.contains(&"steps") => format!("unknown key {}; {JOBS}", quoted(word)),
        (_, Some((_, _, advice))) => format!("unknown key {}; {advice}", quoted(word)),
        (Some((key, _)), _) => format!("unknown key {}; did you mean {key:?}?", quoted(word)),
        _ => unknown_key(word, &known),
    }
}

/// For a key of ours that the others fill with a mapping.
pub(super) fn mapping_advice(key: &str) -> Option<&'static str> {
    match key {
        "cache" => Some("list the folders themselves; a cache needs no key, and is saved after each push that passes"),
        "artifacts" => Some("list the paths themselves; they are kept for 14 days, whatever the outcome"),
        "secrets" => Some("list the names alone; each becomes a variable"),
        _ => None,
    }
}

pub(super) fn matrix_advice(axis: &Entry) -> Option<String> {
    let holds_mappings =
        matches!(&axis.node.value, Value::List(items) if items.iter().any(|item| matches!(item.value, Value::Map(_))));
    let advice = match &*axis.key {
        "fail-fast" => "cells all run to their end; remove this",
        "max-parallel" => "the runner's --jobs says how many run at once; remove this",
        _ if holds_mappings => "to choose cells, list them all: matrix: [{ A: 1, B: x }, { A: 2, B: y }]",
        _ => return None,
    };
    Some(format!("matrix: {}: {advice}", quoted(&axis.key)))
}

pub(super) fn action_advice(action: &str) -> &'static str {
    ACTIONS.iter().find(|(start, _)| action.starts_with(start)).map_or("write it as a run step", |(_, advice)| advice)
}

/// For a variable in `env` that is a setting of GitLab's runner.
pub(super) fn setting_advice(name: &str) -> Option<&'static str> {
    match name {
        "GIT_SUBMODULE_STRATEGY" => Some("write checkout: { submodules: true }"),
        "GIT_DEPTH" | "GIT_STRATEGY" => Some("each run has a fresh clone, with all commits and tags"),
        _ => None,
    }
}

/// Of the first `${{ }}` in the text.
pub(super) fn expression_advice(text: &str) -> Option<String> {
    let inside = text.split_once("${{")?.1.split_once("}}")?.0.trim();
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let advice = match inside.split_once('.').filter(|(_, name)| is_name(name) && name.len() <= 60) {
        Some(("secrets", name)) => format!("list {name} in secrets, and a step reads it as ${name}"),
        Some(("matrix", name)) => format!("a cell's values are variables, so write ${{{}}}", name.replace('-', "_")),
        Some(("env" | "vars", name)) => format!("set {name} in env, and a step reads it as ${name}"),
        _ => stand_in(inside).unwrap_or("there are no expressions, so do it in a step's shell").to_owned(),
    };
    Some(format!("{} is not expanded here; {advice}", quoted(&format!("${{{{ {inside} }}}}"))))
}

/// Only warnings, since such text was always valid.
pub(super) fn warn_of_habits(reader: &mut Reader, line: usize, key: &str, text: &str) {
    let used: BTreeSet<_> = variables(text).collect();
    let is_own = |name: &str| reader.own_variables.iter().any(|own| own == name);
    let is_set = |name: &str| is_own(name) || text.contains(&format!("{name}="));
    let foreign = used.iter().find_map(|name| Some(name).zip(stand_in(name)).filter(|_| !is_set(name)));
    let advice = expression_advice(text).or(foreign.map(|(name, advice)| format!("${name} is not set here; {advice}")));
    let known =
        used.iter().find(|name| is_own(name) || name.starts_with("KNOTLESS_") || matches!(**name, "PATH" | "HOME"));
    match (advice, known) {
        (Some(advice), _) if key == "env" => {
            reader.warn(line, format!("env: {advice}, within run: env expands nothing"))
        }
        (Some(advice), _) => reader.warn(line, format!("{key}: {advice}")),
        (None, Some(name)) if key == "env" => {
            reader
                .warn(line, format!("env: ${name} is taken as written; to expand it, export the variable within run"));
        }
        _ => {}
    }
    if let Some(command) =
        ["::set-output ", "::add-mask::", "::set-env "].iter().find(|command| text.contains(**command))
    {
        reader.warn(
            line,
            format!(
                "{key}: {} is only printed here; pass values in files, and keep secrets in secrets",
                command.trim()
            ),
        );
    }
}

/// The names that follow a `$` or a `${`.
pub(super) fn variables(text: &str) -> impl Iterator<Item = &str> {
    let names = text.split('$').skip(1).map(|rest| rest.strip_prefix('{').unwrap_or(rest));
    names.filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next())
}

fn stand_in(name: &str) -> Option<&'static str> {
    VARIABLES.iter().find(|(names, _)| names.contains(&name)).map(|(_, advice)| *advice)
}
