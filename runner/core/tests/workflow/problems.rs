//! What a broken file is told.

use knotless_core::workflow::{self, Severity};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{EVERY_KEY, on, printed, refusal, step, with};

refused! {
    an_empty_file_is_refused: "# nothing\n" => 1, "the file is empty";
    a_file_that_is_no_mapping_is_refused: "- run: make" => 1, "must be a mapping";
    a_missing_on_is_refused: "steps: [{ run: make }]" => 1, "\"on\" is missing";
    an_on_without_a_value_is_refused: on("") => 1, "{} to turn it off";
    missing_steps_are_refused: "on: push" => 1, "\"steps\" is missing";
    empty_steps_are_refused: "on: push\nsteps: []" => 2, "at least one";
    a_misspelt_key_gets_the_nearest: "on: push\nstpes: []" => 2, "unknown key \"stpes\"; did you mean \"steps\"?";
    a_foreign_key_gets_the_known_ones: step("run: a, colour: red") => 1, "(known here: name, run, timeout";
    another_systems_key_gets_ours: on("{ pull: { branches: main } }") => 1, "did you mean \"base\"?";
    a_misspelt_event_in_a_list_gets_the_nearest: on("[push, pul]") => 1, "did you mean \"pull\"?";
    a_missing_space_after_a_colon_is_named: step("run:make") => 1, "space must follow the colon";
    a_duplicate_key_names_both_lines: with("image: a\nimage: b") => 2, "duplicate key \"image\"; the first is on line 1";
    a_second_document_is_refused: with("") + "---\non: pull" => 5, "second YAML document";
    a_tab_for_indentation_is_named: "on:\n\tpush:\nsteps: []" => 2, "tab";
    an_unclosed_bracket_is_named: "on: push\ncache: [a, b\n" => 2, "unclosed bracket";
    a_colon_in_unquoted_text_gets_a_hint: "on: push\nsteps:\n- run: echo a: b" => 3, "in quotes";
    a_markdown_fence_is_named: "```yaml\non: push\n```" => 1, "Markdown code fence";
    a_no_break_space_after_a_key_is_named: with("image:\u{a0}rust") => 1, "no-break space";
    a_conflict_marker_is_named: "on: push\n<<<<<<< HEAD\nimage: a\n=======\n" => 2, "merge conflict";
    a_negated_command_is_not_run_without_its_negation: "on: push\nsteps:\n- run: ! grep x" => 3, "leading \"!\"";
    a_test_command_read_as_a_list_gets_a_hint: step("run: [ -f x ]") => 1, "begins with [";
    a_misspelt_alias_is_not_run_as_a_command: step("run: *scirpt") => 1, "alias \"*scirpt\"";
    a_misspelt_alias_is_not_taken_for_a_pattern: on("{ push: { paths: *sorces } }") => 1, "alias \"*sorces\"";
    an_alias_of_itself_is_refused: with("cache: &a [*a]") => 1, "inside the value that it names";
    a_nul_byte_is_refused: with("image: a\n\0") => 2, "NUL";
    an_escaped_nul_is_refused: step(r#"run: "a\0b""#) => 1, "NUL";
    latin1_is_named_with_its_line: b"on: push\n# caf\xe9\n" => 2, "not valid UTF-8";
    damaged_utf16_is_named: b"\xff\xfeo\0n" => 1, "UTF-16";
    utf32_is_named: b"\xff\xfe\0\0o\0\0\0" => 1, "UTF-32";
    an_invalid_variable_name_is_refused: with("env: { 1A-B: c }") => 1, "\"1A-B\" is not a variable's name";
    a_run_variable_cannot_be_set: with("env: { KNOTLESS_RUN_SHA: x }") => 1, "KNOTLESS_RUN_SHA is reserved";
    a_secret_cannot_be_a_run_variable: with("secrets: CI") => 1, "CI is reserved";
    a_value_typed_after_a_secrets_name_is_not_quoted: with("secrets: A=hunter2") => 1, "\"A=...\" is not";
    a_step_cannot_take_a_secret_that_the_workflow_lacks: step("run: a, secrets: C") => 1, "C is not in the workflow's";
    a_steps_secrets_without_a_value_are_not_all_of_them: step("run: a, secrets: ") => 1, "secrets has no value";
    a_steps_on_without_refs_is_not_every_ref: step("run: a, on: {}") => 1, "needs refs";
    the_root_cannot_be_cached: with("cache: /") => 1, "whole filesystem";
    the_root_cannot_be_cached_by_another_spelling: with("cache: a/../..") => 1, "whole filesystem";
    the_checkout_cannot_be_cached: with("cache: .") => 1, "would replace the commit under test";
    an_empty_cache_path_is_refused: with("cache: ['']") => 1, "a path is empty";
    an_image_that_looks_like_a_flag_is_refused: with("image: --privileged") => 1, "does not begin with -";
    an_empty_list_of_runners_is_refused: with("runners: []") => 1, "none could take it";
    an_unknown_superseded_is_refused: with("superseded: keep") => 1, "cancel or finish";
    an_unknown_queue_is_refused: with("queue: last") => 1, "only value is first";
    a_workflow_cannot_wait_for_itself: with("after: ci") => 1, "cycle";
    a_zero_timeout_is_refused: step("run: a, timeout: 0") => 1, "more than 0";
    a_negative_timeout_is_refused: step("run: a, timeout: -5") => 1, "not a duration";
    an_endless_timeout_is_refused: step("run: a, timeout: 99999999999999999999") => 1, "too long";
    a_finish_that_is_no_boolean_is_refused: step("run: a, finish: maybe") => 1, "true or false";
    a_step_without_run_is_refused: step("name: a") => 1, "no run";
    a_step_with_run_and_uses_is_refused: step("run: a, uses: b/c/d@1") => 1, "not both";
    inputs_without_uses_are_refused: step("run: a, with: { b: c }") => 1, "with belongs to uses";
}

#[test]
fn all_problems_are_reported_at_once_in_order_of_line() {
    let file = "on:\n  push:\n    refs:\n      - main\n      - a b\nimgae: x\nsteps:\n  - run:\n\n    timeout: soon\n";
    assert_eq!(
        refusal(file),
        "ci.yml:5: error: refs: \"a b\" can match nothing, since no ref holds ' '; write several as [a, b]\n\
         ci.yml:6: error: unknown key \"imgae\"; did you mean \"image\"?\n\
         ci.yml:8: error: run has no value; it must be text\n\
         ci.yml:10: error: timeout: \"soon\" is not a duration; write one such as 30s, 10m, 1h30m or 2d"
    );
}

#[test]
fn a_problem_is_one_line_whatever_the_file_is_called() {
    let told = printed(&workflow::parse("a\n\x1b[2J.yml", with("").as_bytes()));
    assert!(told.starts_with(r"a\n\u{1b}[2J.yml:1: error: ") && !told.contains(char::is_control), "{told}");
}

#[test]
fn bash_without_its_first_line_is_a_warning_in_a_step_and_in_stop() {
    let text = "on: push\nstop: source x\nsteps:\n- run: if [[ -f a ]]; then exit 1; fi\n- run: \"#!/bin/bash\\n[[ -f a ]]\"\n";

    let parsed = workflow::parse("ci.yml", text.as_bytes());

    let advice = "is bash's, and this is run by sh; make #!/bin/bash its first line";
    assert_eq!(
        printed(&parsed),
        format!("ci.yml:2: warning: stop: source {advice}\nci.yml:4: warning: run: [[ {advice}")
    );
    assert_eq!(parsed.workflow.unwrap().steps[1].name, "[[ -f a ]]");
}

#[test]
fn a_checkouts_history_is_auto_or_full() {
    assert_eq!(crate::clean(with("checkout: {history: full}")).checkout.history, workflow::History::Full);
    assert!(refusal(with("checkout: {history: 0}")).ends_with("history: must be auto or full, not \"0\""));
    assert!(refusal(with("checkout: full")).contains("a mapping such as { history: ... }"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_file_gives_a_workflow_or_an_error_on_one_of_its_lines(
        edits in prop::collection::vec((0..EVERY_KEY.len() - 40, 0..8usize, r#"[-*&!:,\[\]{}#'"|>?<~@ \n\taé]{0,3}"#), 1..5),
    ) {
        let mut bytes = EVERY_KEY.as_bytes().to_vec();
        for (at, removed, inserted) in edits {
            bytes.splice(at..at + removed, inserted.bytes());
        }
        let parsed = workflow::parse("ci.yml", &bytes);
        prop_assert_eq!(parsed.workflow.is_none(), parsed.problems.iter().any(|p| p.severity == Severity::Error));
        let lines = 1..=bytes.split(|&byte| byte == b'\n').count();
        prop_assert!(parsed.problems.iter().all(|problem| lines.contains(&problem.line)));
    }
}
