//! `checkout`, `services`, `on.schedule`, a step's `env` and excludes.

use knotless_core::time::Timestamp;
use knotless_core::workflow::{self, RefPatterns, Schedule};

use crate::{clean, on, pairs, printed, step, with};

fn db(keys: &str) -> String {
    with(&format!("services: {{ db: {{ image: redis, {keys} }} }}"))
}

fn at(times: &str) -> String {
    on(&format!("{{ schedule: {times} }}"))
}

refused! {
    lfs_is_true_or_false: with("checkout: { lfs: all }") => 1, "lfs: must be true or false";
    a_service_needs_an_image: with("services: { db: { port: 1 } }") => 1, "\"db\" has no image";
    a_services_name_is_a_hosts: with("services: { My_DB: { image: a } }") => 1, "cannot be a host's name";
    a_services_image_is_no_flag: with("services: { db: { image: --privileged } }") => 1, "does not begin with -";
    a_port_is_in_range: db("port: 65536") => 1, "from 1 to 65535";
    two_services_cannot_share_a_port: with("services:\n  a: { image: a, port: 1 }\n  b: { image: b, port: 1 }") => 3, "a has the port 1 too";
    nine_services_are_too_many: with(&format!("services: {{{}}}", "abcdefghi".chars().map(|name| format!("{name}: {{image: a}},")).collect::<String>())) => 1, "limit of 8";
    a_commands_open_quote_is_refused: db("command: sh -c 'a") => 1, "quote is not closed";
    a_services_variable_needs_a_name: db("env: { a b: c }") => 1, "not a variable's name";
    a_schedule_needs_a_time: on("schedule") => 1, "needs a time";
    a_schedule_has_no_seconds: at("'0 17 3 * * *'") => 1, "five fields";
    a_schedule_has_no_zone: at("'CRON_TZ=Europe/Paris 17 3 * * *'") => 1, "UTC";
    an_hour_is_in_range: at("'0 24 * * *'") => 1, "not a time of cron's";
    a_day_that_never_comes_is_refused: at("'0 0 30 2 *'") => 1, "never comes";
    a_steps_env_cannot_set_a_run_variable: step("run: a, env: { KNOTLESS_RUN_SHA: x }") => 1, "reserved";
    excludes_alone_would_match_nothing: on("{ push: { paths: ['!docs'] } }") => 1, "begin with \"**\"";
    an_exclude_of_refs_cannot_come_first: on("{ pull: { base: ['!wip', main] } }") => 1, "begin with \"*\"";
    an_empty_exclude_is_refused: on("{ push: { paths: ['**', '!'] } }") => 1, "a pattern is empty";
}

#[test]
fn a_service_keeps_what_was_typed() {
    let file = db(r#"port: "06379", env: { discovery.type: 010, CI: no }, command: serve --save "" -v -v 'a $B'"#);

    let service = clean(file).services.remove(0);

    assert_eq!((service.name.as_str(), service.port), ("db", Some(6379)));
    assert_eq!(pairs(&service.env), [("discovery.type", "010"), ("CI", "no")]);
    assert_eq!(service.command, ["serve", "--save", "", "-v", "-v", "a $B"]);
    assert_eq!(clean(db("command: [a b, -v, -v]")).services[0].command, ["a b", "-v", "-v"]);
}

#[test]
fn a_service_is_warned_that_it_has_no_shell_and_no_secrets() {
    let told = |file: String| printed(&workflow::parse("ci.yml", file.as_bytes()));
    assert!(told(db("command: a && b")).contains("warning: command is not run by a shell"));
    assert!(told(db("env: { A: $KEY }") + "secrets: KEY").contains("warning: env: a service gets no secrets"));
}

#[test]
fn the_last_pattern_that_matches_decides() {
    let file = on(
        r#"{ push: { refs: ["*", "!wip/*", wip/keep], paths: ["**", "!docs", docs/api.md, "!**.png", "!docs/api.md", docs/api.md] } }"#,
    );
    let push = clean(file).on.push.unwrap();

    let refs = ["main", "wip/a", "wip/keep"].map(|name| push.refs.matches(&format!("refs/heads/{name}")));
    assert_eq!(refs, [true, false, true]);
    let paths = ["a.rs", "docs/a.md", "docs/api.md", "a/b.png"]
        .map(|path| push.paths.as_ref().unwrap().matches(path.as_bytes()));
    assert_eq!(paths, [true, false, true, false]);
}

#[test]
fn a_pulls_base_and_a_steps_refs_exclude_too() {
    let base = clean(on(r#"{ pull: { base: ["*", "!old"] } }"#)).on.pull.unwrap().refs;
    assert!(base.matches("refs/heads/main") && !base.matches("refs/heads/old"));

    let step = clean(step(r#"run: a, on: { refs: ["refs/tags/*", "!refs/tags/*-rc"] }"#)).steps.remove(0);
    assert!(step.runs_on(Some("refs/tags/v1")) && !step.runs_on(Some("refs/tags/v1-rc")));
}

#[test]
fn an_unquoted_exclude_is_named() {
    assert!(crate::refusal(on("{ push: { paths: ['**', !docs/a ] } }")).contains("put the text in quotes"));
}

#[test]
fn a_secrets_grant_cannot_exclude() {
    assert!(RefPatterns::new(&["*".to_owned(), "!wip".to_owned()]).is_err());
}

fn schedule(times: &str) -> Schedule {
    clean(at(times)).on.schedule.unwrap()
}

/// In January 1970, whose first day was a Thursday.
fn time(day: u64, hour: u64, minute: u64) -> Timestamp {
    Timestamp::from_millis((((day - 1) * 24 + hour) * 60 + minute) * 60_000)
}

#[test]
fn a_schedules_times_are_those_of_any_of_its_lines() {
    let both = schedule("['17 3 * * *', '0 12 * * SUN']");

    assert_eq!(both.latest(time(2, 3, 17)), Some(time(2, 3, 17)));
    assert_eq!(both.next(time(2, 3, 17)), Some(time(3, 3, 17)));
    assert_eq!(both.latest(time(4, 13, 0)), Some(time(4, 12, 0)));
    assert_eq!(both, schedule("['0  12 * * SUN ', '17 3 * * *']"));
}

#[test]
fn crons_usual_forms_are_read() {
    for (times, next) in [
        ("'0 0 * * 0'", time(4, 0, 0)),
        ("'0 0 * * 7'", time(4, 0, 0)),
        ("'0 0 20 * mon'", time(5, 0, 0)),
        ("'5/15 * * * *'", time(1, 0, 5)),
        ("@daily", time(2, 0, 0)),
    ] {
        assert_eq!(schedule(times).next(time(1, 0, 0)), Some(next), "{times}");
    }
    assert_eq!(clean(on("\n  schedule: */5 * * * *")).on.schedule, Some(schedule("'*/5 * * * *'")));
    assert_eq!(clean(on("\n  schedule:\n  - 17 3 * * *")).on.schedule, Some(schedule("'17 3 * * *'")));
}

#[test]
fn a_scheduled_workflow_is_warned_that_after_waits_only_for_what_is_scheduled_with_it() {
    let told = |earlier: String| {
        let files =
            [("test.yml".to_owned(), earlier.into()), ("ship.yml".to_owned(), (at("@daily") + "after: test").into())];
        printed(&workflow::parse_all(&files)[0])
    };
    assert!(told(on("push")).contains("ship.yml:3: warning: after: a scheduled run may not wait for \"test\""));
    assert_eq!(told(at("@daily")), "");
}
