//! The stated limits.

use knotless_core::workflow::{MAX_ALIASES, MAX_FILE_BYTES, MAX_ITEMS, MAX_PATTERN_BYTES, MAX_STEPS, MAX_VALUE_BYTES};

use crate::{clean, on, refusal, with};

#[test]
fn a_file_may_reach_the_size_limit_but_not_pass_it() {
    let padded = |size: usize| with(&"#".repeat(size - with("").len()));
    clean(padded(MAX_FILE_BYTES));
    assert_eq!(refusal(padded(MAX_FILE_BYTES + 1)), "ci.yml:1: error: the file is larger than the limit of 256 KiB");
}

#[test]
fn deep_nesting_is_refused() {
    for file in ["[".repeat(40) + &"]".repeat(40), "[".repeat(100_000), "- ".repeat(100_000)] {
        assert_eq!(refusal(file), "ci.yml:1: error: the nesting is deeper than the limit of 32 levels");
    }
}

#[test]
fn nesting_through_aliases_counts() {
    let levels: String = (1..99).map(|n| format!("- &a{n} [*a{}]\n", n - 1)).collect();
    assert!(refusal(format!("- &a0 x\n{levels}")).contains("limit of 32 levels"));
}

#[test]
fn aliases_that_multiply_are_refused() {
    let levels: String = (1..12).map(|n| format!("- &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    assert!(refusal(format!("- &a0 x\n{levels}")).contains("aliases expand the file past the limit of 1 MiB"));
}

#[test]
fn too_many_aliases_are_refused() {
    assert!(refusal(format!("[&a x, {}]", "*a, ".repeat(MAX_ALIASES + 1))).contains("limit of 1000 aliases"));
}

#[test]
fn steps_may_reach_their_limit_but_not_pass_it() {
    let steps = |count| format!("on: push\nsteps:\n{}", "- run: make\n".repeat(count));
    assert_eq!(clean(steps(MAX_STEPS)).steps.len(), MAX_STEPS);
    assert_eq!(refusal(steps(MAX_STEPS + 1)), "ci.yml:2: error: steps has 257 items, more than the limit of 256");
}

#[test]
fn too_long_a_list_is_refused() {
    assert!(refusal(with(&format!("cache: [{}]", "a,".repeat(MAX_ITEMS + 1)))).contains("limit of 256"));
}

#[test]
fn too_long_a_pattern_is_refused() {
    let file = on(&format!("{{ push: {{ paths: {} }} }}", "a".repeat(MAX_PATTERN_BYTES + 1)));
    assert!(refusal(file).contains("limit of 512 bytes"));
}

#[test]
fn a_deeply_nested_pattern_is_refused() {
    let file = on(&format!("{{ push: {{ paths: '{}{}' }} }}", "{a".repeat(170), "}".repeat(170)));
    assert!(refusal(file).contains("nested too deeply"));
}

#[test]
fn too_long_a_variable_is_refused() {
    assert!(refusal(with(&format!("env:\n  A: {}", "a".repeat(MAX_VALUE_BYTES + 1)))).contains("limit of 64 KiB"));
}

#[test]
fn problems_past_a_hundred_are_counted() {
    let told = refusal((0..150).map(|n| format!("k{n}: x\n")).collect::<String>());
    assert_eq!(told.lines().skip(100).collect::<Vec<_>>(), ["ci.yml:101: error: and 50 more problems"]);
}
