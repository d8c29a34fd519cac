//! The many ways in which people write and save the same workflow.

use knotless_core::workflow::Action;

use crate::{EVERY_KEY, clean, on, pairs, with};

fn push_paths(file: &str) -> Vec<String> {
    clean(file).on.push.unwrap().paths.unwrap().patterns().to_vec()
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    assert_eq!(clean(format!("\u{feff}{}", EVERY_KEY.replace('\n', "\r\n"))), clean(EVERY_KEY));
}

#[test]
fn utf16_is_read_in_either_order_with_or_without_a_mark() {
    for text in [EVERY_KEY.to_owned(), format!("\u{feff}{EVERY_KEY}")] {
        for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_eq!(clean(text.encode_utf16().flat_map(bytes).collect::<Vec<_>>()), clean(EVERY_KEY));
        }
    }
}

#[test]
fn document_markers_change_nothing() {
    assert_eq!(clean(format!("---\n{EVERY_KEY}...\n---\n")), clean(EVERY_KEY));
}

#[test]
fn scalars_stay_as_typed() {
    let env = clean(with("env: { A: 1.10, B: yes, C: 010, D: null, E: ~, F: , G: 1e3, H: !!str 0x1F }")).env;
    let values: Vec<_> = env.iter().map(|(_, value)| value).collect();
    assert_eq!(values, ["1.10", "yes", "010", "null", "~", "", "1e3", "0x1F"]);
}

#[test]
fn patterns_may_begin_with_a_star_or_an_at_sign_unquoted() {
    let file = on("{ push: { paths: [**/*.rs, *.md,*, **, *file, *-x, @scope/**, *a*/b] } }");
    assert_eq!(push_paths(&file), ["**/*.rs", "*.md", "*", "**", "*file", "*-x", "@scope/**", "*a*/b"]);
}

#[test]
fn starred_patterns_work_in_block_lists_and_alone() {
    assert_eq!(push_paths(&on("\n  push:\n    paths:\n      - **/*.{c,h}\n      - *.md")), ["**/*.{c,h}", "*.md"]);
    assert_eq!(push_paths(&on("\n  push:\n    paths: *.md")), ["*.md"]);
}

#[test]
fn stars_in_shell_text_are_left_alone() {
    let script = "case $1 in\n*) ls *.rs ~ \"$@\" &a *a 2>&1;;\nesac\n";
    let file = format!("on: push\nsteps:\n- run: |\n    {}", script.trim_end().replace('\n', "\n    "));
    assert_eq!(clean(file).steps[0].action, Action::Run(script.into()));
}

#[test]
fn flow_collections_may_span_lines_with_comments_and_trailing_commas() {
    let file =
        "on: {\n  push: { paths: [ # why\n    a:b, # first\n\n    **/c@1,\n  ], },\n}\nsteps: [\n{ run: make },\n]";
    assert_eq!(push_paths(file), ["a:b", "**/c@1"]);
}

#[test]
fn aliases_work_beside_starred_patterns() {
    let file = on("\n  pull: { paths: &rust.src [**/*.rs] }\n  push: { paths: [*rust.src, *.md] }");
    assert_eq!(push_paths(&file), ["**/*.rs", "*.md"]);
}

#[test]
fn a_mappings_own_keys_win_over_merged_ones() {
    let file = "on: push\nsteps:\n- &a { run: a, timeout: 1 }\n- &b { run: b, timeout: 2, finish: true }\n\
                - run: c\n  <<: [*a, *b]";
    let merged = clean(file).steps.remove(2);
    assert_eq!((merged.name.as_str(), merged.timeout.as_secs(), merged.finish), ("c", 60, true));
}

#[test]
fn one_text_stands_for_a_list() {
    let workflow = clean(with("cache: target\nsecrets: TOKEN\nafter: lint\nrunners: ci-1\nartifacts: dist"));
    let lists = [workflow.cache, workflow.secrets, workflow.after, workflow.runners.unwrap(), workflow.artifacts];
    assert_eq!(lists, [["target"], ["TOKEN"], ["lint"], ["ci-1"], ["dist"]]);
}

#[test]
fn a_key_whose_items_are_commented_out_is_as_if_absent() {
    assert_eq!(clean(with("env:\n  # A: b\ncache:\n  # - target\nsecrets:")), clean(with("")));
}

#[test]
fn json_is_read() {
    let workflow = clean(r#"{"on":{"push":null},"env":{"A":"\u00e9"},"steps":[{"run":"make"}]}"#);
    assert_eq!(pairs(&workflow.env), [("A", "é")]);
}
