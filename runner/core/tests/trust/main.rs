//! `trust.yml` and its keys. The files in `signatures/` come from `ssh-keygen -Y sign -n knotless` over `land it`.

use knotless_core::trust::{self, Key, Role, Trust};

const SIGNED: [(&str, &str); 3] = [
    (include_str!("signatures/ed25519.pub"), include_str!("signatures/ed25519.sig")),
    (include_str!("signatures/rsa.pub"), include_str!("signatures/rsa.sig")),
    (include_str!("signatures/ecdsa.pub"), include_str!("signatures/ecdsa.sig")),
];

fn key(index: usize) -> Key {
    SIGNED[index].0.parse().unwrap()
}

/// Writes out the keys that a test calls `OLD` and `NEW`.
fn file(text: &str) -> String {
    text.replace("OLD", "\u{1}").replace("NEW", &key(2).to_string()).replace('\u{1}', &key(0).to_string())
}

fn parse(text: &str) -> Result<Trust, String> {
    Trust::parse(file(text).as_bytes())
}

fn add(text: &str, role: Role, name: &str) -> Result<String, String> {
    let added = trust::add(Some(file(text).as_bytes()), role, name, &key(2), "f00d")?;
    Ok(added.replace(&key(0).to_string(), "OLD").replace(&key(2).to_string(), "NEW"))
}

fn private_key() -> String {
    ["BEGIN", "END"].map(|edge| format!("-----{edge} OPENSSH PRIVATE KEY-----")).join("\nhunter2\n")
}

#[test]
fn signatures_by_ssh_keygen_verify() {
    for (index, (_, signature)) in SIGNED.into_iter().enumerate() {
        assert!(key(index).verifies("knotless", b"land it", signature), "{}", key(index));
    }
}

#[test]
fn a_signature_holds_only_for_its_key_namespace_and_message() {
    let signature = SIGNED[0].1;
    assert!(!key(1).verifies("knotless", b"land it", signature));
    assert!(!key(0).verifies("git", b"land it", signature));
    assert!(!key(0).verifies("knotless", b"land it!", signature));
    assert!(!key(0).verifies("knotless", b"land it", &signature[..100]));
}

#[test]
fn a_key_is_shown_and_stored_without_its_comment() {
    let bare = SIGNED[0].0.strip_suffix(" ada@laptop\n").unwrap();
    assert_eq!(key(0).to_string(), bare);
    assert_eq!(serde_json::to_value(key(0)).unwrap(), bare);
    assert_eq!(serde_json::from_value::<Key>(bare.into()).unwrap(), key(0));
}

#[test]
fn white_space_in_a_key_line_does_not_matter() {
    assert_eq!(format!("\u{feff} {}\r\n", key(0)).replace(' ', " \t").parse(), Ok(key(0)));
}

#[test]
fn a_private_key_is_refused_without_being_quoted() {
    let in_file = parse(&format!("id: a\nmaintainers:\n  ada: {}", private_key())).unwrap_err();
    assert!(in_file.starts_with(".knotless/trust.yml:3: "), "{in_file}");
    for error in [private_key().parse::<Key>().unwrap_err(), in_file] {
        assert!(error.contains("private key") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_key_that_is_cut_short_is_refused() {
    assert!(SIGNED[0].0[..60].parse::<Key>().unwrap_err().contains("cut short"));
}

#[test]
fn two_keys_in_one_are_refused() {
    assert!([SIGNED[0].0, SIGNED[1].0].concat().parse::<Key>().unwrap_err().contains("more than one key"));
}

#[test]
fn a_kind_of_key_that_cannot_be_verified_is_refused() {
    assert!("ssh-dss AAAA".parse::<Key>().unwrap_err().contains("ssh-dss keys are not supported"));
}

#[test]
fn a_roster_is_read_and_an_all_digit_id_stays_text() {
    let Ok(Trust::Listed(roster)) = parse("id: 0012e3\nmaintainers: { ada: OLD ada@x }\nrunners:\n  ci-1: NEW") else {
        panic!("not a roster")
    };
    assert_eq!(roster.id, "0012e3");
    assert_eq!(roster.maintainers, [("ada".to_owned(), key(0))].into());
    assert_eq!(roster.runners, [("ci-1".to_owned(), key(2))].into());
}

#[test]
fn anyone_alone_trusts_everyone() {
    assert_eq!(parse("# just us\nmaintainers: anyone\n"), Ok(Trust::Anyone));
}

/// Each case is a test: the file is refused on that line with those words.
macro_rules! refused {
    ($($name:ident: $file:literal => $line:literal, $words:literal;)*) => {$(
        #[test]
        fn $name() {
            let error = parse($file).unwrap_err();
            assert!(error.starts_with(concat!(".knotless/trust.yml:", $line, ": ")) && error.contains($words), "{error}");
        }
    )*};
}

refused! {
    anyone_beside_another_key_is_refused: "id: a\nmaintainers: anyone" => 2, "must stand alone";
    another_word_than_anyone_is_refused: "maintainers: everyone" => 1, "must be anyone, or a mapping";
    an_empty_file_is_refused: "" => 1, "no id";
    a_roster_without_an_id_is_refused: "maintainers: { ada: OLD }" => 1, "no id";
    a_misspelt_section_gets_the_nearest: "id: a\nmaintainer: {}" => 2, "did you mean \"maintainers\"?";
    a_name_listed_twice_is_refused: "id: a\nrunners:\n  a: OLD\n  a: NEW" => 4, "duplicate key";
    a_bad_key_names_its_owner: "id: a\nrunners:\n  ci: ~/.ssh/id.pub" => 3, "runner \"ci\": this is not an OpenSSH";
    a_runner_with_an_unsafe_name_is_refused: "id: a\nrunners:\n  a/b: OLD" => 3, "cannot name a runner";
}

#[test]
fn host_names_can_name_runners() {
    for name in ["ci-1", "build.example.org", "A_b", "7"] {
        assert_eq!(trust::check_name(name), Ok(()));
    }
}

#[test]
fn a_name_that_is_unsafe_in_a_ref_is_refused() {
    for name in ["", "a/b", "a b", "..", "a..b", ".a", "-a", "a.", "a.lock", "@", "a@{1}", "a*", "é", &"a".repeat(101)]
    {
        assert!(trust::check_name(name).is_err(), "{name}");
    }
}

#[test]
fn the_first_entry_makes_the_file() {
    let made = trust::add(None, Role::Maintainer, "ada", &key(2), "0123");
    assert_eq!(made, Ok(file("id: 0123\nmaintainers:\n  ada: NEW\n")));
}

/// Each case is a test: adding the runner `ci` with the key `NEW` turns one text into the other.
macro_rules! edited {
    ($($name:ident: $before:literal => $after:literal;)*) => {$(
        #[test]
        fn $name() {
            assert_eq!(add($before, Role::Runner, "ci").as_deref(), Ok($after));
        }
    )*};
}

edited! {
    an_entry_joins_a_block_and_comments_stay:
        "# é *\nrunners:\n    a: OLD # mine\n\n# why\nid: a\n" => "# é *\nrunners:\n    a: OLD # mine\n    ci: NEW\n\n# why\nid: a\n";
    an_entry_joins_a_flow_mapping: "id: a\nrunners: { a: 'OLD', } # x\n" => "id: a\nrunners: { a: 'OLD', ci: NEW, } # x\n";
    an_entry_fills_an_empty_flow_mapping: "id: a\nrunners: {}\n" => "id: a\nrunners: { ci: NEW }\n";
    an_entry_fills_a_section_without_a_value: "runners: # none\nid: a\n" => "runners: # none\n  ci: NEW\nid: a\n";
    an_entry_replaces_a_null: "id: a\nrunners: ~\n" => "id: a\nrunners: { ci: NEW }\n";
    an_entry_follows_a_folded_key: "runners:\n  a: >-\n    OLD\nid: a\n" => "runners:\n  a: >-\n    OLD\n  ci: NEW\nid: a\n";
    a_missing_section_is_added:
        "id: a\nmaintainers:\n  ci: OLD\n# end" => "id: a\nmaintainers:\n  ci: OLD\nrunners:\n  ci: NEW\n# end";
    a_section_follows_a_flow_mapping:
        "id: a\nmaintainers: {\n  a: OLD\n}" => "id: a\nmaintainers: {\n  a: OLD\n}\nrunners:\n  ci: NEW";
    a_section_joins_a_file_written_as_json: "{\"id\": \"a\"}" => "{\"id\": \"a\", runners: { ci: NEW }}";
    a_file_of_comments_gets_an_id: "# soon" => "# soon\nid: f00d\nrunners:\n  ci: NEW\n";
    crlf_stays: "id: a\r\n" => "id: a\r\nrunners:\r\n  ci: NEW\r\n";
    the_same_entry_again_changes_nothing:
        "\u{feff}id: a\nrunners: {ci: \"NEW x@y\"}" => "\u{feff}id: a\nrunners: {ci: \"NEW x@y\"}";
    a_new_key_replaces_the_names_old_one:
        "id: a\nrunners:\n  ci: OLD x@y # rack 2\n  b: OLD\n" => "id: a\nrunners:\n  ci: NEW # rack 2\n  b: OLD\n";
}

#[test]
fn a_maintainers_name_stays_text() {
    let added = add("id: a\n", Role::Maintainer, "Ada: \"L\" #1");
    assert_eq!(added.as_deref(), Ok("id: a\nmaintainers:\n  \"Ada: \\\"L\\\" #1\": NEW\n"));
}

#[test]
fn an_edit_that_would_change_another_entry_is_refused() {
    let error = add("id: a\nmaintainers: &all\n  a: OLD\nrunners: *all\n", Role::Maintainer, "b").unwrap_err();
    assert!(error.contains("put this under maintainers"), "{error}");
}

#[test]
fn adding_to_anyone_is_refused() {
    assert!(add("maintainers: anyone", Role::Runner, "ci").unwrap_err().contains("remove that line"));
}

#[test]
fn a_broken_file_is_not_overwritten() {
    assert!(add("id: a\nrunners: {", Role::Runner, "ci").unwrap_err().starts_with(".knotless/trust.yml:2: "));
}
