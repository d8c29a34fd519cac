use super::*;
use crate::check::Check;
use crate::oid::numbered;
use crate::plan::Rules;

const NOW: Timestamp = Timestamp::from_millis(0);
const AROUND: Circumstances = Circumstances { now: NOW, address: "/srv/app.git", credentials: "old" };

fn id(workflow: &str, commit: u64) -> CheckId {
    CheckId { target: Target::push("refs/heads/main", &numbered(commit)), workflow: workflow.into(), attempt: 1 }
}

fn work(workflow: &str, commit: u64, rules: Rules) -> Work {
    let source = Source { commit: numbered(commit), merge: None };
    Work::new(Check::queued(id(workflow, commit), &"ci".into(), NOW), source, rules, commit)
}

fn started(rules: Rules) -> Board {
    let mut work = work("ci", 1, rules);
    work.start(NOW, None);
    Board(vec![work])
}

fn in_order() -> Rules {
    Rules { superseded: Superseded::Finish, ..Rules::default() }
}

fn attempts(board: &Board) -> Vec<(u32, Status)> {
    board.iter().map(|work| (work.id().attempt, work.check.status)).collect()
}

fn readiness(board: &Board, id: &CheckId) -> Readiness {
    board.readiness(board.find(id).unwrap(), &[], &board.pending_by_ref())
}

#[test]
fn a_newer_commit_cancels_a_waiting_run() {
    let mut board = Board(vec![work("ci", 1, Rules::default())]);
    board.add(work("ci", 2, Rules::default()));
    assert_eq!(attempts(&board), [(1, Status::Cancelled), (1, Status::Queued)]);
}

#[test]
fn a_newer_commit_waits_for_a_finish_step() {
    let mut board = started(Rules::default());
    board.0[0].finishing = true;
    board.add(work("ci", 2, Rules::default()));
    assert_eq!(board.0[0].cancel, None);
    assert!(matches!(readiness(&board, &id("ci", 2)), Readiness::Wait(_)));
}

#[test]
fn a_retry_keeps_its_place_among_runs_that_go_in_order() {
    let mut board = started(in_order());
    board.add(work("ci", 2, in_order()));
    board.finish(&id("ci", 1), Cause::RunnerKilled.into(), &AROUND);
    assert_eq!(readiness(&board, &id("ci", 1).next()), Readiness::Ready);
    assert!(matches!(readiness(&board, &id("ci", 2)), Readiness::Wait(_)));
}

#[test]
fn an_accident_is_retried_once() {
    let mut board = started(Rules::default());
    board.finish(&id("ci", 1), Cause::NodeLost("n".into()).into(), &AROUND);
    board.finish(&id("ci", 1).next(), Cause::Evicted("full".into()).into(), &AROUND);
    assert_eq!(attempts(&board), [(1, Status::Error), (2, Status::Error)]);
}

#[test]
fn a_failed_step_is_never_retried() {
    let mut board = started(Rules::default());
    board.finish(&id("ci", 1), Cause::StepFailed { step: "x".into(), code: 1 }.into(), &AROUND);
    assert_eq!(attempts(&board), [(1, Status::Failure)]);
}

#[test]
fn a_superseded_run_is_not_retried() {
    let mut board = started(Rules::default());
    board.add(work("ci", 2, Rules::default()));
    board.finish(&id("ci", 1), Cause::RunnerKilled.into(), &AROUND);
    assert_eq!(attempts(&board), [(1, Status::Error), (1, Status::Queued)]);
}

#[test]
fn what_may_have_deployed_is_not_retried_and_names_the_command() {
    let mut board = started(Rules::default());
    board.0[0].check.exposed = true;
    board.finish(&id("ci", 1), Cause::RunnerKilled.into(), &AROUND);
    assert_eq!(attempts(&board), [(1, Status::Error)]);
    assert!(board.0[0].check.reason.ends_with("knotless-run rerun /srv/app.git --ref main --workflow ci"));
}

#[test]
fn a_batch_that_may_have_deployed_does_not_name_a_rerun_of_its_base() {
    let mut board = started(Rules::default());
    board.0[0].check.id.target = Target::batch("refs/heads/main", &numbered(1));
    board.0[0].check.exposed = true;
    board.finish(&board.0[0].id().clone(), Cause::RunnerKilled.into(), &AROUND);
    assert!(board.0[0].check.reason.ends_with("not retried: queue its pulls again"));
}

#[test]
fn a_dead_tokens_runs_are_retried_under_the_next_if_still_current() {
    let mut board = Board(vec![work("ci", 1, in_order()), work("ci", 2, in_order())]);
    board.finish(&id("ci", 1), Cause::Token.into(), &AROUND);
    board.finish(&id("ci", 2), Cause::Token.into(), &AROUND);
    board.unpark(NOW, |_, dead| dead != "old", |_| true);
    assert_eq!(board.0.len(), 2);
    board.unpark(NOW, |_, dead| dead != "new", |target| target.commit == numbered(2));
    assert_eq!(board.iter().skip(2).map(Work::id).collect::<Vec<_>>(), [&id("ci", 2).next()]);
}

#[test]
fn after_waits_through_a_retry_and_ends_on_a_failure() {
    let mut board = started(Rules::default());
    board.add(work("ship", 1, Rules { after: vec!["ci".into()], ..Rules::default() }));
    board.finish(&id("ci", 1), Cause::RunnerKilled.into(), &AROUND);
    assert!(matches!(readiness(&board, &id("ship", 1)), Readiness::Wait(_)));
    board.finish(&id("ci", 1).next(), Cause::StepFailed { step: "x".into(), code: 1 }.into(), &AROUND);
    assert_eq!(readiness(&board, &id("ship", 1)), Readiness::End(Cause::After("ci".into())));
}

#[test]
fn a_missing_record_is_not_a_pass() {
    let board = Board(vec![work("ship", 1, Rules { after: vec!["ci".into()], ..Rules::default() })]);
    assert_eq!(readiness(&board, &id("ship", 1)), Readiness::End(Cause::After("ci".into())));
}

#[test]
fn a_check_that_has_ended_keeps_its_result() {
    let mut board = started(Rules::default());
    board.finish(&id("ci", 1), Cause::Skipped.into(), &AROUND);
    board.finish(&id("ci", 1), Cause::RunnerKilled.into(), &AROUND);
    assert_eq!(attempts(&board), [(1, Status::Success)]);
}

#[test]
fn closing_a_pull_cancels_even_its_finish_step() {
    let mut board = started(Rules::default());
    board.0[0].check.id.target = Target::pull(1, "refs/heads/topic", &numbered(1));
    board.0[0].finishing = true;
    board.cancel_where("closed", |_| true);
    assert!(board.0[0].cancel.is_some());
}
