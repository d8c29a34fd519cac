//! Masking, in every form and however the stream is split.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use knotless_core::mask::Masker;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const AWKWARD: &str = "p@ss \"wörd\"/<it's>&~";
const KEY_FILE: &str = "{\n  \"user\": \"deploy\",\n  \"key\": \"first-half\\nsecond-half\"\n}\n";

fn masker(secrets: &[impl AsRef<[u8]>]) -> Masker {
    Masker::new(secrets.iter().map(AsRef::as_ref))
}

fn in_chunks<'a>(masker: &mut Masker, chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    chunks.into_iter().for_each(|chunk| masker.push(chunk, &mut out));
    masker.flush(&mut out);
    out
}

/// The masked text, which must be the same when it arrives byte by byte.
#[track_caller]
fn masked(secrets: &[&str], text: &str) -> String {
    let mut masker = masker(secrets);
    let whole = in_chunks(&mut masker, [text.as_bytes()]);
    assert_eq!(in_chunks(&mut masker, text.as_bytes().chunks(1)), whole);
    String::from_utf8(whole).unwrap()
}

/// What a reader of the live log sees before anything more is written.
fn shown_at_once(secrets: &[&str], text: &str) -> String {
    let mut out = Vec::new();
    masker(secrets).push(text.as_bytes(), &mut out);
    String::from_utf8(out).unwrap()
}

/// Letters and digits that do not repeat.
fn noise(length: usize) -> String {
    let states = std::iter::successors(Some(1u64), |n| Some(n.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1)));
    states.skip(1).take(length).map(|n| char::from_digit((n >> 33) as u32 % 36, 36).unwrap()).collect()
}

fn wrapped(text: &str, width: usize, ending: &str) -> String {
    text.as_bytes().chunks(width).map(|line| format!("{}{ending}", str::from_utf8(line).unwrap())).collect()
}

#[test]
fn each_appearance_is_masked() {
    assert_eq!(masked(&["hunter2"], "a hunter2 b hunter2hunter2 hunter"), "a *** b ****** hunter");
}

#[test]
fn a_very_short_secret_is_masked() {
    assert_eq!(masked(&["42", "z"], "4 42 z"), "4 *** ***");
}

#[test]
fn a_secret_that_begins_another_does_not_reveal_the_rest() {
    assert_eq!(masked(&["token", "token-and-more"], "token-and-more token-and"), "*** ***-and");
}

#[test]
fn overlapping_secrets_share_one_mask() {
    assert_eq!(masked(&["abcdef", "defghi", "cde"], "<abcdefghi>"), "<***>");
}

#[test]
fn empty_and_blank_secrets_change_nothing() {
    assert_eq!(masked(&["", " ", "\n"], "a b\nCg== %20\n"), "a b\nCg== %20\n");
}

#[test]
fn a_secret_stored_with_a_newline_is_masked_without_it() {
    assert_eq!(masked(&["hunter2\n"], "hunter2 hunter2\nnext"), "*** ***\nnext");
}

#[test]
fn a_multi_line_secret_is_one_mask() {
    assert_eq!(masked(&[KEY_FILE], KEY_FILE), "***\n");
}

#[test]
fn a_multi_line_secret_echoed_unquoted_is_masked() {
    assert_eq!(masked(&["ab\n  cd\tef"], "<ab cd ef>"), "<***>");
}

#[test]
fn each_line_of_a_secret_is_masked_alone() {
    assert_eq!(masked(&["line one\nline two"], "2: line two\r\n1: line one\r\n"), "2: ***\r\n1: ***\r\n");
}

#[test]
fn the_trivial_lines_of_a_secret_are_left_in_other_output() {
    assert_eq!(masked(&[KEY_FILE], "fn main() {\n}\n"), "fn main() {\n}\n");
}

#[test]
fn a_secret_whose_escapes_echo_expanded_is_masked() {
    assert_eq!(masked(&[KEY_FILE], &KEY_FILE.replace("\\n", "\n")), "***\n");
}

#[test]
fn a_secret_quoted_by_a_shell_trace_is_masked() {
    assert_eq!(masked(&["it's mine"], r"+ login 'it'\''s mine'"), "+ login '***'");
}

#[test]
fn json_escaped_secrets_are_masked() {
    let forms = [
        r#"p@ss \"wörd\"/<it's>&~"#,
        r#"p@ss \"w\u00f6rd\"/<it's>&~"#,
        r#"p@ss \"wörd\"/\u003cit's\u003e\u0026~"#,
        r#"p@ss \"w\u00f6rd\"\/<it's>&~"#,
    ];
    assert_eq!(masked(&[AWKWARD], &forms.join(" ")), "*** *** *** ***");
}

#[test]
fn url_encoded_secrets_are_masked() {
    let forms = [
        "p%40ss%20%22w%C3%B6rd%22%2F%3Cit%27s%3E%26~",
        "p%40ss+%22w%C3%B6rd%22%2F%3Cit%27s%3E%26~",
        "p%40ss%20%22w%c3%b6rd%22%2f%3cit%27s%3e%26~",
        "p%40ss%20%22w%C3%B6rd%22/%3Cit%27s%3E%26~",
        "p%40ss%20%22w%C3%B6rd%22%2F%3Cit's%3E%26~",
    ];
    assert_eq!(masked(&[AWKWARD], &forms.join(" ")), "*** *** *** *** ***");
}

#[test]
fn a_secret_piped_to_base64_is_masked_with_its_padding() {
    assert_eq!(masked(&["hunter2"], "aHVudGVyMg== aHVudGVyMgo=\n"), "*** ***\n");
}

#[test]
fn base64_is_masked_at_each_alignment_in_both_alphabets() {
    let secret = "??>>~~??>>~~??>>~~";
    for (before, left) in [("abc", "YWJj***IHRhaWw"), ("a", "YT***iB0YWls"), ("ab", "YWI***4gdGFpbA")] {
        for engine in [&STANDARD, &URL_SAFE_NO_PAD] {
            let text = engine.encode(format!("{before}{secret} tail"));
            assert_eq!(masked(&[secret], text.trim_end_matches('=')), left);
        }
    }
}

#[test]
fn base64_is_masked_wherever_its_lines_are_broken() {
    let secret = noise(150);
    for (before, (width, ending)) in (0..60).flat_map(|n| [(n, (76, "\n")), (n, (64, "\r\n"))]) {
        let text = wrapped(&STANDARD.encode(" ".repeat(before) + &secret), width, ending);
        let left = masked(&[&secret], &text).replace(['\r', '\n', '*'], "");
        // Up to three characters before a break, and the four that end the value.
        assert!(left.len() <= (before * 4).div_ceil(3) + 3 + 4, "{before}: {left}");
    }
}

#[test]
fn a_secret_of_64_kib_is_masked_plain_and_in_base64() {
    let secret = noise(64 * 1024);
    let text = format!("<{secret}> <{}>", STANDARD.encode(&secret));
    assert_eq!(in_chunks(&mut masker(&[secret]), text.as_bytes().chunks(1000)), b"<***> <***>");
}

#[test]
fn a_long_secret_that_repeats_itself_is_masked() {
    let secret = "x".repeat(64 * 1024);
    assert_eq!(in_chunks(&mut masker(&[&secret]), format!("<{secret}>").as_bytes().chunks(1000)), b"<***>");
}

#[test]
fn bytes_that_are_not_text_pass_and_can_be_secret() {
    assert_eq!(in_chunks(&mut masker(&[b"\xff\0\xfe\x01"]), [&b"\0\xff\xff\0\xfe\x01\x80"[..]]), b"\0\xff***\x80");
}

#[test]
fn output_that_cannot_begin_a_secret_is_not_held_back() {
    assert_eq!(shown_at_once(&["hunter2"], "on the hunt\n"), "on the hunt\n");
    assert_eq!(shown_at_once(&["hunter2"], "working..."), "working...");
    assert_eq!(shown_at_once(&["hunter2"], "a\n"), "a\n");
    assert_eq!(shown_at_once(&["hunter2"], "hunter2\n"), "***\n");
}

#[test]
fn only_the_tail_that_could_begin_a_secret_is_held_back() {
    assert_eq!(shown_at_once(&["hunter2"], "on the hunt"), "on the ");
}

#[test]
fn a_flush_forgets_the_stream_before_it() {
    let mut masker = masker(&["hunter2"]);
    assert_eq!(in_chunks(&mut masker, [&b"hunt"[..]]), b"hunt");
    assert_eq!(in_chunks(&mut masker, [&b"er2 hunter2"[..]]), b"er2 ***");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    // A small alphabet makes secrets overlap, repeat and begin one another.
    #[test]
    fn the_output_holds_no_secret_and_does_not_depend_on_the_split(
        secrets in prop::collection::vec("[ab][ab\n \"]{0,12}[ab]", 1..4),
        parts in prop::collection::vec((0..5usize, any::<prop::sample::Index>(), "[ab\n \"YW]{0,6}"), 0..20),
        sizes in prop::collection::vec(0..9usize, 1..20),
    ) {
        let part = |(form, which, filler): (usize, prop::sample::Index, String)| {
            let secret = which.get(&secrets);
            match form {
                0 => filler + secret,
                1 => filler + &secret[..secret.len() / 2],
                2 => wrapped(&STANDARD.encode(filler + secret), 7, "\r\n"),
                3 => serde_json::to_string(secret).unwrap(),
                _ => filler,
            }
        };
        let text: String = parts.into_iter().map(part).collect();
        let mut rest = text.as_bytes();
        let chunks = sizes.iter().chain(&[1]).cycle().map_while(|&size| {
            (!rest.is_empty()).then(|| rest.split_off(..size.min(rest.len())).unwrap())
        });

        let mut masker = masker(&secrets);
        let whole = String::from_utf8(in_chunks(&mut masker, [text.as_bytes()])).unwrap();
        prop_assert_eq!(&String::from_utf8(in_chunks(&mut masker, chunks)).unwrap(), &whole);
        prop_assert!(secrets.iter().all(|secret| !whole.contains(secret)), "{whole:?}");
    }
}
