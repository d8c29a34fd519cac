//! Which refs and paths a pattern picks.

use knotless_core::workflow::{PathPatterns, RefPatterns};

fn ref_matches(pattern: &str, name: &str) -> bool {
    RefPatterns::new(&[pattern.to_owned()]).unwrap().matches(name)
}

fn picked(pattern: &str) -> Vec<&'static str> {
    let patterns = PathPatterns::new(&[pattern.to_owned()]).unwrap();
    let paths = ["a.md", "src/a.rs", "src/b/c.md", "src2/d.rs", "app/[id]/e.ts"];
    paths.into_iter().filter(|path| patterns.matches(path.as_bytes())).collect()
}

#[test]
fn a_star_in_a_ref_crosses_slashes() {
    assert!(ref_matches("refs/heads/feature/*", "refs/heads/feature/a/b"));
    assert!(ref_matches("refs/heads/**", "refs/heads/a/b"));
    assert!(!ref_matches("refs/heads/feature/*", "refs/heads/feature"));
}

#[test]
fn a_bare_name_is_that_branch_and_nothing_else() {
    assert!(ref_matches("main", "refs/heads/main"));
    for other in ["refs/tags/main", "refs/heads/main2", "refs/heads/x/main", "refs/heads/x/refs/heads/main", "main"] {
        assert!(!ref_matches("main", other), "{other}");
    }
}

#[test]
fn a_bare_star_is_every_branch_and_no_tag() {
    assert!(ref_matches("*", "refs/heads/a/b") && !ref_matches("*", "refs/tags/v1"));
}

#[test]
fn a_ref_pattern_takes_character_classes() {
    assert!(ref_matches("refs/tags/v[0-9]*", "refs/tags/v1.2") && !ref_matches("refs/tags/v[0-9]*", "refs/tags/vx"));
}

#[test]
fn no_patterns_match_nothing() {
    assert!(!RefPatterns::new(&[]).unwrap().matches("refs/heads/main"));
}

#[test]
fn a_ref_pattern_that_could_match_nothing_is_refused() {
    for pattern in ["", "main, dev", "refs/heads/", "!main", "v[", "^main$", "a\nb"] {
        assert!(RefPatterns::new(&[pattern.to_owned()]).is_err(), "{pattern}");
    }
}

#[test]
fn a_star_in_a_path_stays_in_its_directory() {
    assert_eq!(picked("*.md"), ["a.md"]);
    assert_eq!(picked("src/*"), ["src/a.rs"]);
}

#[test]
fn two_stars_cross_directories() {
    assert_eq!(picked("**/*.md"), ["a.md", "src/b/c.md"]);
    assert_eq!(picked("**.md"), ["a.md", "src/b/c.md"]);
}

#[test]
fn a_directory_covers_its_files_however_it_is_spelt() {
    for pattern in ["src/**", "src", "src/", "./src", "/src/**"] {
        assert_eq!(picked(pattern), ["src/a.rs", "src/b/c.md"], "{pattern}");
    }
}

#[test]
fn brackets_in_a_path_also_stand_for_themselves() {
    assert_eq!(picked("app/[id]/**"), ["app/[id]/e.ts"]);
}

#[test]
fn any_file_name_can_match() {
    assert!(PathPatterns::new(&["src/**/*.rs".to_owned()]).unwrap().matches(b"src/\xff\n/\xfe.rs"));
}

#[test]
fn a_path_pattern_that_could_match_nothing_is_refused() {
    for pattern in ["", "../src", "src\\main.rs", "!!docs/**", "{a"] {
        assert!(PathPatterns::new(&[pattern.to_owned()]).is_err(), "{pattern}");
    }
}
