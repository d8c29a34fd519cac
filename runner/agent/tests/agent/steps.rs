//! Which program runs a step, and how it is ended.

use knotless_agent::protocol::{Command, Ending, Event};

use crate::Agent;

/// Runs a step until it prints, and cancels it.
fn cancelled(agent: &mut Agent, script: &str) -> String {
    agent.step(1, script, 60);
    while !matches!(agent.next(), Event::Output(_)) {}
    agent.send(&Command::Cancel);
    let (ending, output) = agent.finish();
    assert_eq!(ending, Ending::Cancelled);
    String::from_utf8(output).unwrap()
}

#[test]
fn a_step_that_times_out_runs_its_trap_and_does_not_pass_by_it() {
    let mut agent = Agent::start("60");

    agent.step(0, "trap 'sleep 0.2; echo gave back; exit 0' TERM; sleep 600 & wait", 2);

    assert_eq!(agent.finish(), (Ending::TimedOut, b"gave back\n".to_vec()));
}

#[test]
fn term_reaches_a_stopped_grandchild_in_a_session_of_its_own() {
    let mut agent = Agent::start("60");
    std::fs::write(agent.path("inner"), "trap 'echo heard; exit' TERM; echo $$ >pid; kill -STOP $$; sleep 600 & wait")
        .unwrap();
    let script = "setsid sh inner & until grep -qs ') T' /proc/$(cat pid 2>/dev/null)/stat; do sleep 0.05; done; echo ready; wait";

    assert_eq!(cancelled(&mut agent, script), "heard\n");
}

#[test]
fn an_earlier_steps_server_is_there_for_the_trap_and_gets_term_after_it() {
    let mut agent = Agent::start("60");
    agent.run("(trap 'echo server ends; exit' TERM; touch up; sleep 600 & wait) & echo $! >server; until test -e up; do :; done");

    let output = cancelled(
        &mut agent,
        "trap 'sleep 0.2; kill -0 $(cat server); echo gave back; exit' TERM; sleep 600 & echo ready; wait",
    );

    assert_eq!(output, "gave back\nserver ends\n");
}

#[test]
fn what_ignores_term_is_killed() {
    let mut agent = Agent::start("60");

    cancelled(&mut agent, "trap '' TERM; echo $$ >pid; echo ready; exec sleep 600");

    let pid = std::fs::read_to_string(agent.path("pid")).unwrap();
    assert!(!std::path::Path::new("/proc").join(pid.trim()).exists());
}

#[test]
fn a_step_runs_under_the_shell_that_it_names_and_stops_at_a_failure() {
    let script = "#!/usr/bin/env bash\nif [[ -d . ]]; then echo bash; fi\nfalse\necho went on";

    assert_eq!(Agent::start("60").run(script), (Ending::Code(1), "bash\n".into()));
}

#[test]
fn a_step_may_name_a_program_that_is_no_shell() {
    assert_eq!(Agent::start("60").run("\n#!/usr/bin/env -S tail -n 1\ntext\n"), (Ending::Code(0), "text\n".into()));
}

#[test]
fn a_program_that_is_missing_fails_the_step_by_name() {
    let (ending, output) = Agent::start("60").run("#!/no/such/shell\ntrue");

    assert_eq!(ending, Ending::Code(127));
    assert!(output.starts_with("cannot start /no/such/shell, which the step's #! line names"), "{output}");
}
