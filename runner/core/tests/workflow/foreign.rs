//! What people who come from GitHub Actions or GitLab CI are told.

use knotless_core::workflow;

use crate::{clean, on, printed, refusal, step, with};

refused! {
    jobs: with("jobs: { test: {} }") => 1, "each job is a file of its own";
    a_gitlab_job: with("build: { script: make }") => 1, "each job is a file of its own";
    a_name: with("name: CI") => 1, "named by its file";
    runs_on: with("runs-on: ubuntu-latest") => 1, "name it with image";
    strategy: with("strategy: { matrix: { a: [1] } }") => 1, "write matrix: at the top";
    concurrency: with("concurrency: a") => 1, "superseded: finish";
    permissions: with("permissions: read-all") => 1, "seal one as a secret";
    rules: with("rules: []") => 1, "there are no conditions";
    after_script: with("after_script: a") => 1, "write stop:";
    a_keyed_cache: with("cache: { key: a, paths: [b] }") => 1, "list the folders themselves";
    artifacts_with_paths: with("artifacts: { paths: [b] }") => 1, "list the paths themselves";
    a_list_of_services: with("services: [postgres]") => 1, "a mapping such as { db:";
    a_services_ports: with("services: { db: { image: a, ports: [1] } }") => 1, "write port: 5432";
    a_mapped_port: with("services: { db: { image: a, port: '1:1' } }") => 1, "ports are not mapped";
    recursive_submodules: with("checkout: { submodules: recursive }") => 1, "write true";
    fetch_depth: with("checkout: { fetch-depth: 0 }") => 1, "always there";
    a_matrixs_include: with("matrix: { A: [1], include: [{ A: 2 }] }") => 1, "list them all";
    an_expression_in_an_image: with("image: python:${{ matrix.python }}") => 1, "write ${python}";
    tags: on("{ push: { tags: [v*] } }") => 1, "refs: [refs/tags/v*]";
    paths_ignore: on("{ pull: { paths-ignore: [docs] } }") => 1, "\"!docs/**\"";
    branches_ignore: on("{ pull: { branches-ignore: [a] } }") => 1, "exclude in base";
    a_cron_key: on("{ schedule: [{ cron: '0 0 * * *' }] }") => 1, "with no cron key";
    pull_request_target: on("pull_request_target") => 1, "a pull never gets secrets";
    an_issues_event: on("issues") => 1, "there is no such event";
    a_steps_if: step("run: a, if: always()") => 1, "stop: runs after a failure";
    a_steps_shell: step("run: a, shell: bash") => 1, "#!/bin/bash";
    working_directory: step("run: a, working-directory: b") => 1, "begin run with cd";
    continue_on_error: step("run: a, continue-on-error: true") => 1, "|| true";
    timeout_minutes: step("run: a, timeout-minutes: 5") => 1, "did you mean \"timeout\"?";
}

/// Each is valid, and gets one warning with those words.
#[test]
fn habits_that_would_pass_in_silence_are_warnings() {
    for (file, words) in [
        (step("run: 'deploy ${{ secrets.TOKEN }}'"), "list TOKEN in secrets, and a step reads it as $TOKEN"),
        (with("env: { A: '${{secrets.TOKEN}}' }"), "list TOKEN in secrets"),
        (step("run: a, env: { C: '${{ github.sha }}' }"), "use $KNOTLESS_RUN_SHA, within run: env expands nothing"),
        (step("run: a, name: 'On ${{ matrix.os }}'"), "is not expanded here"),
        (with("stop: 'echo ${{ hashFiles(1) }}'"), "there are no expressions"),
        (step("run: 'echo A=b >>\"$GITHUB_ENV\"'"), "$GITHUB_ENV is not set here"),
        (step("run: 'tag ${CI_COMMIT_TAG}'"), "is never empty, so keep a step to tags"),
        (with("env: { PATH: 'bin:$PATH' }"), "$PATH is taken as written"),
        (with("env: { A: $KNOTLESS_RUN_SHA }"), "export the variable within run"),
        (on("{ schedule: '@daily' }") + "cache: a", "only a push saves one"),
        (step("run: 'echo ::add-mask::a'"), "is only printed here"),
        (with("env: { GIT_SUBMODULE_STRATEGY: recursive }"), "checkout: { submodules: true }"),
        (step("uses: actions/checkout@v4"), "checked out already"),
        (step("uses: actions/setup-node@v4"), "choose an image"),
        (on("{ push: { refs: tags/v* } }"), "for tags write refs/tags/v*"),
    ] {
        let parsed = workflow::parse("ci.yml", file.as_bytes());
        let told = printed(&parsed);
        assert!(parsed.workflow.is_some() && parsed.problems.len() == 1 && told.contains(words), "{file}\n{told}");
    }
}

#[test]
fn a_variable_that_the_file_sets_itself_is_no_habit() {
    clean(
        "on: push\nenv: { GITHUB_REF: a }\nsteps: [{ run: 'GITHUB_SHA=1; echo $GITHUB_REF $GITHUB_SHA $GITHUB_TOKEN' }]",
    );
}

#[test]
fn the_advice_for_tags_leads_to_a_pattern_that_matches_a_tag() {
    let told = refusal(on("{ push: { tags: [v*] } }"));
    let advice = told.rsplit_once("as in ").unwrap().1;

    assert!(clean(on(&format!("{{ push: {{ {advice} }} }}"))).on.push.unwrap().refs.matches("refs/tags/v1"));
}

#[test]
fn a_spelling_is_guessed_only_when_it_is_close() {
    for word in ["serve", "sections", "os", "end-to-end", "cash"] {
        let told = refusal(with(&format!("{word}: a")));
        assert!(told.contains("(known here: on,") && !told.contains("mean"), "{told}");
    }
    assert!(refusal(with("servcies: a")).contains("did you mean \"services\"?"));
}
