//! One seed's history: it chooses the runners, the trust mode, the workflows, what people do, and the faults.

use std::time::Duration;

use knotless_core::cause::Cause;
use knotless_core::check::Target;
use knotless_core::engine::BoardCheck;
use knotless_core::oid::Oid;
use knotless_core::report::Channel;
use knotless_core::trust;

use crate::checker::Totals;
use crate::machine::Room;
use crate::people::{PullState, Signer};
use crate::remote::{Lane, PushFault};
use crate::world::{World, tell};

const RUNNERS: [&str; 3] = ["ci-1", "ci-2", "ci-3"];
const TOPICS: [&str; 4] = ["a", "b", "c", "d"];

pub struct Report {
    pub totals: Totals,
    pub violation: Option<String>,
    /// Empty unless it was asked for.
    pub story: String,
}

/// The same seed always gives the same history. A panic of the engine counts as a violation.
pub fn simulate(seed: u64, has_story: bool) -> Report {
    let mut world = World::from_seed(seed, has_story);
    let played = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| play(&mut world)));
    let violation = world.checker.violation.take().or(played.err().map(|_| "something panicked".to_owned()));
    Report { totals: world.totals(), violation, story: world.take_story() }
}

/// What a seed has chosen, and what its people remember.
struct Cast {
    runners: &'static [&'static str],
    trust: Option<String>,
    workflows: Vec<&'static str>,
    deleted: Vec<(String, Oid)>,
    files: u32,
}

fn play(world: &mut World) {
    let mut cast = set_up(world);
    let seen = (*world.remote.refs.tips).clone();
    // Some histories are calm, and others have one fault on top of another.
    let fault_share = [0, 15, 30, 50][world.rng.usize(..4)];
    let kinds: Vec<_> = (0..FAULTS).filter(|_| world.rng.bool()).collect();
    let pace = [2_000, 8_000, 30_000][world.rng.usize(..3)];
    for _ in 0..world.rng.usize(20..70) {
        match world.rng.choice(&kinds).filter(|_| world.rng.u8(..100) < fault_share) {
            Some(&kind) => inject_fault(world, &cast, kind),
            None if world.remote.backup.is_none() => act(world, &mut cast),
            None => {}
        }
        let pause = world.millis(0..pace);
        world.advance(pause);
        if !world.checker.is_content() {
            return;
        }
    }

    heal(world, &cast);
    // What a rerun revives shows only if no push follows it.
    if world.file(&world.tip("main"), "src/flaky").is_some() {
        world.advance(Duration::from_secs(60));
        world.rerun(Target::push("refs/heads/main", &world.tip("main")), "test");
    }
    let (is_scheduled, before) = (cast.workflows.contains(&"nightly"), world.checker.runs.len());
    let has_fired = |world: &World| world.checker.runs[before..].iter().any(|run| run.check.workflow == "nightly");
    if is_scheduled && !world.run_until(has_fired) {
        return world.checker.violated("the schedule no longer fires".to_owned());
    }
    if !world.run_to_rest(|world| world.unfinished().is_none()) {
        for runner in cast.runners.iter().filter(|runner| world.is_running(runner)).collect::<Vec<_>>() {
            for BoardCheck { check, stage, .. } in world.status(runner).checks {
                tell!(world, "{runner} has {} as {stage:?}: {}", check.id, check.reason);
            }
        }
        let what = world.unfinished().unwrap_or_else(|| "the runners never stop pushing".to_owned());
        return world.checker.violated(format!("the work does not end: {what}"));
    }
    world.check_rest(&seen);
}

fn set_up(world: &mut World) -> Cast {
    let runners = &RUNNERS[..world.rng.usize(1..=3)];
    let trust = match world.rng.u8(..6) {
        0 if runners.len() == 1 => None,
        0 | 1 => Some("maintainers: anyone\n".to_owned()),
        _ => Some(World::trust_file(&["ada"], runners)),
    };
    if let Some(text) = &trust {
        world.push("main", [(trust::FILE, text.as_str())]);
    }
    world.grant("KEY");
    world.push("main", [("flag", "off")]);
    let workflows = choose_workflows(world, runners);
    let old = world.tip("main");
    world.set_ref("refs/tags/v0", &old);
    world.checker.old_refs.insert(("refs/tags/v0".into(), old));

    let is_local = world.rng.u8(..4) == 0;
    let sweep = Duration::from_secs([5, 10, 30][world.rng.usize(..3)]);
    let claim_timeout = Duration::from_secs([30, 120][world.rng.usize(..2)]);
    let reports = world.rng.bool();
    for runner in runners {
        let (jobs, batch_max) = (world.rng.usize(1..=5), world.rng.usize(1..=8));
        let sandboxes_last = world.rng.u8(..4) > 0;
        let agent_timeout = Duration::from_secs([120, 600][world.rng.usize(..2)]);
        let flags = world.flags(runner);
        *flags = crate::Flags {
            sandboxes_last,
            reports,
            agent_timeout,
            jobs,
            batch_max,
            is_local,
            sweep,
            claim_timeout,
            ..flags.clone()
        };
        world.spawn(runner);
    }
    world.advance(Duration::from_secs(10));
    Cast { runners, trust, workflows, deleted: Vec::new(), files: 0 }
}

fn choose_workflows(world: &mut World, runners: &[&str]) -> Vec<&'static str> {
    let rng = &mut world.rng;
    let mut either = |one: &'static str| if rng.bool() { one } else { "" };
    let test = format!(
        "on: {{push: {{refs: [main, a]{}}}, pull: {{base: main}}}}\n{}\
         steps: [{{run: 'sleep {}; {}{}if src/bad exit 1; if src/flaky first exit 3; if src/broken break; if src/greedy hog; \
         if src/left if src/right exit 2'}}]",
        either(", paths: src/**"),
        either("queue: first\n"),
        ["1", "9"][either("1").len()],
        either("print 700000; "),
        either("artifact; "),
    );
    let ship = format!(
        "on: {{push: {{refs: [main, 'refs/tags/*']{}}}}}\n{}{}{}steps: [{}{{run: sleep 2, finish: true}}{}]",
        either(", paths: src/**"),
        either("after: test\n"),
        either("superseded: finish\n"),
        either("secrets: [KEY]\n"),
        either("{run: sleep 6, secrets: []}, "),
        either(", {run: sleep 1}"),
    );
    let notify = format!(
        "on: {{push: {{refs: main}}{}}}\nsecrets: [KEY]\nsuperseded: finish\nsteps: [{{run: sleep 1}}]",
        either(", schedule: '*/6 * * * *'"),
    );
    let lint = format!(
        "on: {{push: {{paths: src/**}}, pull: {{base: main, paths: src/**}}}}\n{}steps: [{{run: print 2000}}]",
        either("matrix: {V: [1, 2]}\n"),
    );
    let nightly = format!("on: {{schedule: '*/3 * * * *'}}\n{}steps: [{{run: sleep 9}}]", either("secrets: [KEY]\n"));
    let pinned = format!("on: {{push: , pull: }}\nrunners: [{}]\nsteps: [{{run: 'true'}}]", runners[runners.len() - 1]);
    let preview = "on: {pull: {base: main}}\nafter: test\nsteps: [{run: sleep 1, finish: true}]";

    let mut chosen = vec![("test", test.as_str()), ("ship", ship.as_str())];
    for (name, text, odds) in [
        ("notify", notify.as_str(), 2),
        ("lint", &lint, 2),
        ("nightly", &nightly, 3),
        ("pinned", &pinned, 4),
        ("preview", preview, 8),
    ] {
        if world.rng.u8(..odds) == 0 {
            chosen.push((name, text));
        }
    }
    tell!(world, "the workflows are {chosen:#?}");
    world.push_workflows(&chosen);
    chosen.into_iter().map(|(name, _)| name).collect()
}

fn act(world: &mut World, cast: &mut Cast) {
    cast.files += 1;
    let file = format!("{}/{}", ["src", "docs"][world.rng.usize(..2)], cast.files);
    let topic = TOPICS[world.rng.usize(..TOPICS.len())];
    let main = world.tip("main");
    let open: Vec<_> = (1..=world.people.pulls.len() as u64)
        .filter(|pull| !matches!(world.pull(*pull), PullState::Closed | PullState::Merged(_)))
        .collect();
    let pull = world.rng.choice(open.iter().copied());
    let branch_of = |world: &World, pull: u64| world.people.pulls[pull as usize - 1].proposal.branch.clone();

    match (world.rng.u8(..100), pull) {
        (0..3, _) => {
            let pending = world.remote.checks().filter(|check| !check.status.has_ended()).map(|check| check.id.clone());
            if let Some(id) = world.rng.choice(pending.collect::<Vec<_>>()) {
                let signer = if world.rng.bool() { Signer::MAINTAINER } else { Signer::NOBODY };
                world.cancel(&id, signer);
            }
        }
        (3..18, _) => drop(world.push("main", [(file.as_str(), "text")])),
        (18..22, _) => match ["src/bad", "src/flaky"].into_iter().find(|flaw| world.file(&main, flaw).is_some()) {
            Some(flaw) => drop(world.push_removal("main", flaw)),
            None => {
                let flaw = ["src/bad", "src/flaky"][world.rng.usize(..2)];
                world.push("main", [(flaw, file.as_str())]);
            }
        },
        (22..30, _) => drop(world.push(topic, [(file.as_str(), "text")])),
        (30..33, _) => {
            // Back by one or two, but never to before the workflows.
            let back = world.rng.usize(1..3);
            let earlier = world.commits.history(&main).nth(back);
            let earlier = earlier.filter(|(_, commit)| commit.tree.keys().any(|path| path.ends_with("test.yml")));
            if let Some(commit) = earlier.map(|(oid, _)| oid.clone()) {
                world.set_ref("main", &commit);
            }
        }
        (33..38, _) => world.set_ref(&format!("refs/tags/v{}", cast.files), &main),
        (38..42, _) => {
            let refs: Vec<_> = world.remote.refs.tips.iter().filter(|(name, _)| !name.ends_with("/main")).collect();
            if let Some((name, commit)) =
                world.rng.choice(refs).map(|(name, commit)| (name.to_string(), commit.clone()))
            {
                world.delete_ref(&name);
                cast.deleted.push((name, commit));
            }
        }
        (42..47, _) => {
            if let Some((name, commit)) = cast.deleted.pop() {
                world.set_ref(&name, &commit);
            }
        }
        (47..52, _) => {
            let workflow = cast.workflows[world.rng.usize(..cast.workflows.len())];
            let signer = if world.rng.u8(..3) > 0 { Signer::MAINTAINER } else { Signer::NOBODY };
            let hold = world.rng.bool().then_some(60);
            world.rerun_as(signer, Target::push("refs/heads/main", &main), workflow, hold);
        }
        (52..57, _) => {
            if let Some(good) = &cast.trust {
                let is_good = world.file(&main, trust::FILE).as_deref() == Some(good);
                let text =
                    if is_good && world.rng.bool() { good.replace("maintainers", "maintaners") } else { good.clone() };
                world.push("main", [(trust::FILE, text.as_str())]);
            }
        }
        _ if cast.trust.is_none() => drop(world.push(topic, [(file.as_str(), "text")])),
        (57..61, Some(pull)) => world.close(pull),
        (61..64, Some(pull)) => world.dequeue(pull),
        (64..72, Some(pull)) if world.find_tip(&branch_of(world, pull)).is_some() => world.queue(pull),
        (72..75, Some(pull)) => drop(world.push(&branch_of(world, pull), [(file.as_str(), "text")])),
        _ => {
            // A topic's name is used again and again, with or without its old commits.
            let is_free = open.iter().all(|pull| !branch_of(world, *pull).ends_with(&format!("/{topic}")));
            let branch = if is_free && world.rng.bool() { topic.to_owned() } else { format!("pull-{}", cast.files) };
            // Or it is stacked on any earlier pull, whether or not that has landed.
            let below = world.rng.choice(0..world.people.pulls.len()).filter(|_| world.rng.u8(..4) == 0);
            if let Some(head) = below.and_then(|index| world.find_tip(&branch_of(world, index as u64 + 1))) {
                world.set_ref(&branch, &head);
            }
            if world.rng.u8(..3) == 0 {
                let tip = world.find_tip(&branch).unwrap_or(main);
                let is_on = world.file(&tip, "flag").as_deref() == Some("on");
                world.push(&branch, [("flag", if is_on { "off" } else { "on" })]);
            }
            let flaws = ["src/bad", "src/broken", "src/greedy", "src/left", "src/right", "README.md"];
            let path = flaws.get(world.rng.usize(..25)).copied().unwrap_or(&file);
            let pull = world.open_pull(&branch, &[(path, &file)]);
            match world.rng.u8(..8) {
                0..2 => {}
                2 => world.queue_and_delete(pull),
                _ => world.queue(pull),
            }
        }
    }
}

const FAULTS: u8 = 19;

/// Each heals by itself, after a while.
fn inject_fault(world: &mut World, cast: &Cast, kind: u8) {
    world.checker.totals.faults += 1;
    let runner = cast.runners[world.rng.usize(..cast.runners.len())];
    let longest = [3_000, 30_000, 300_000][world.rng.usize(..3)];
    let lasts = world.millis(0..longest);
    let lane = Lane::ALL[world.rng.usize(..Lane::ALL.len())];
    let restart = move |world: &mut World| world.later(lasts, move |world| bring_up(world, runner));
    match kind {
        0 => {
            let effects = world.rng.usize(..30);
            world.kill_after(runner, effects);
            restart(world);
        }
        1 if world.rng.bool() => world.back_up(runner),
        1 => {
            world.restore_backup(runner);
            restart(world);
        }
        2 => {
            match world.rng.u8(..7) {
                0 => world.cancel_runs(runner, Cause::Interrupted),
                1 => world.cancel_runs(runner, Cause::DrainTimeout),
                2 | 3 => world.drain(runner),
                _ => world.hand_over(runner),
            }
            restart(world);
        }
        3 => world.lose_mirror(runner),
        4 => {
            let is_suspended = world.rng.bool();
            world.pause(runner, lasts, is_suspended);
        }
        5 => {
            let seconds = world.rng.i64(-7200..7200);
            world.skew_clock(runner, seconds);
        }
        6..=9 => {
            let slow = PushFault::Slow(world.millis(1_000..240_000));
            let faults = [PushFault::Refused, slow, PushFault::AnswerLost, PushFault::Cut];
            world.break_pushes(lane, faults[kind as usize - 6]);
            world.later(lasts, move |world| world.heal(lane));
        }
        10 if world.rng.bool() => world.break_pushes(Lane::Landing, PushFault::RefusedOnce),
        10 => {
            for lane in Lane::ALL {
                world.break_pushes(lane, PushFault::Refused);
                world.later(lasts, move |world| world.heal(lane));
            }
        }
        11 if world.rng.bool() => {
            world.set_remote_down(true);
            world.later(lasts, |world| world.set_remote_down(false));
        }
        11 => {
            world.cut_off(runner, true);
            world.later(lasts, move |world| world.cut_off(runner, false));
        }
        12 => {
            let room = if world.rng.u8(..3) == 0 { Room::None } else { Room::UnderFloor };
            world.set_room(runner, room);
            world.later(lasts, move |world| world.set_room(runner, Room::Plenty));
        }
        13 => {
            world.kill_token(runner);
            world.later(lasts, move |world| world.revive_token(runner, true));
        }
        14 => {
            let running = world.running();
            match world.rng.choice(running) {
                Some((_, id)) if world.rng.bool() => world.break_run(&id, Cause::NodeLost("node".to_owned())),
                Some((_, id)) => world.crowd_out(&id),
                None => {}
            }
        }
        15 => {
            world.empty_remote();
            world.later(lasts, World::restore_remote);
        }
        16 => {
            let names = world.remote.refs.tips.keys().map(ToString::to_string);
            let names: Vec<_> = names.filter(|_| world.rng.bool()).collect();
            world.set_oversized(runner, &Vec::from_iter(names.iter().map(String::as_str)));
            world.later(lasts, move |world| world.set_oversized(runner, &[]));
        }
        17 => {
            let channel = if world.rng.bool() { Channel::Command } else { Channel::Host };
            world.listeners.down.insert(channel);
            world.later(lasts, |world| world.listeners.down.clear());
        }
        // It stays for good.
        _ => {
            let limit = [100_000, 400_000][world.rng.usize(..2)];
            world.limit_pushes(Some(limit));
        }
    }
}

/// As systemd would, whenever the runner has gone.
fn bring_up(world: &mut World, runner: &'static str) {
    if world.is_going_down(runner) {
        world.later(Duration::from_secs(5), move |world| bring_up(world, runner));
    } else {
        world.spawn(runner);
    }
}

fn heal(world: &mut World, cast: &Cast) {
    tell!(world, "EVERYTHING HEALS");
    world.restore_remote();
    world.remote.faults.clear();
    world.set_remote_down(false);
    for runner in cast.runners {
        world.cut_off(runner, false);
        world.set_room(runner, Room::Plenty);
        world.set_oversized(runner, &[]);
        world.revive_token(runner, true);
        world.skew_clock(runner, 0);
        bring_up(world, runner);
    }
    mend_trust(world, cast.trust.clone());
}

/// Again and again, since a pull that lands may bring a broken file with it.
fn mend_trust(world: &mut World, good: Option<String>) {
    let Some(text) = &good else { return };
    if world.file(&world.tip("main"), trust::FILE).as_deref() != Some(text) {
        world.push("main", [(trust::FILE, text.as_str())]);
    }
    world.later(Duration::from_secs(30), move |world| mend_trust(world, good));
}
