//! A commit's workflows, judged together.

use knotless_core::workflow::{self, MAX_FILES};

use crate::{printed, with};

/// Each name, with what it is told. A workflow is there exactly when that is nothing.
fn judged(files: &[(&str, &str)]) -> Vec<String> {
    let files: Vec<_> = files.iter().map(|(file, lines)| (file.to_string(), with(lines).into_bytes())).collect();
    let told = |parsed: workflow::Parsed| {
        assert_eq!(parsed.workflow.is_some(), parsed.problems.is_empty());
        format!("{} {}", parsed.name, printed(&parsed)).trim_end().to_owned()
    };
    workflow::parse_all(&files).into_iter().map(told).collect()
}

#[test]
fn a_diamond_is_no_cycle() {
    let files = [("d.yml", "after: [b, c]"), ("b.yml", "after: a"), ("c.yaml", "after: a"), ("a.yml", "")];
    assert_eq!(judged(&files), ["a", "b", "c", "d"]);
}

#[test]
fn an_unknown_name_in_after_gets_the_nearest() {
    assert_eq!(
        judged(&[("build.yml", ""), ("docs.yml", ""), ("ship.yml", "\nafter: build.yml")])[2],
        "ship ship.yml:2: error: after: no workflow is named \"build.yml\"; the nearest is \"build\""
    );
}

#[test]
fn a_cycle_is_an_error_in_each_of_its_members_and_no_other() {
    assert_eq!(
        judged(&[("a.yml", "after: b"), ("b.yml", "after: c"), ("c.yml", "after: a"), ("d.yml", "after: a")]),
        [
            "a a.yml:1: error: after: these wait for each other in a cycle: a -> b -> c -> a",
            "b b.yml:1: error: after: these wait for each other in a cycle: b -> c -> a -> b",
            "c c.yml:1: error: after: these wait for each other in a cycle: c -> a -> b -> c",
            "d",
        ]
    );
}

#[test]
fn a_broken_file_leaves_the_others_whole() {
    assert_eq!(judged(&[("a.yml", "image: ["), ("b.yml", "after: a"), ("c.yml", "")])[1..], ["b", "c"]);
}

#[test]
fn both_endings_for_one_name_give_one_error() {
    assert_eq!(
        judged(&[("ci.yaml", ""), ("ci.yml", "")]),
        ["ci ci.yml:1: error: ci.yaml names the same workflow; remove or rename one of them"]
    );
}

#[test]
fn files_past_the_limit_are_refused_and_the_rest_are_read() {
    let names: Vec<_> = (0..=MAX_FILES).map(|n| format!("{n:03}.yml")).collect();
    let told = judged(&names.iter().map(|name| (name.as_str(), "")).collect::<Vec<_>>());
    assert_eq!(told[99..], ["099", "100 100.yml:1: error: there are more workflow files than the limit of 100"]);
}
