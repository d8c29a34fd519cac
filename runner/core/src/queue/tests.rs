//! The machine against a model world, in which a tree is a map from file to content.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::check::{CheckId, Target};
use crate::oid::numbered;

type Tree = BTreeMap<u8, u64>;

#[derive(Clone, Debug)]
struct Change {
    file: u8,
    flaw: Flaw,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    Preflight,
    Breaks,
    /// Breaks only beside another of its kind.
    Clashes,
    Refused,
}

struct ModelPull {
    change: Change,
    /// What the file held when the pull branched off.
    was: Option<u64>,
    moved: bool,
    outcome: Option<Outcome>,
}

#[derive(Clone)]
struct Commit {
    tree: Tree,
    /// Every squashed pull in its history, with its commit.
    landed: Vec<(u64, Oid)>,
}

struct World {
    queue: Queue,
    pulls: Vec<ModelPull>,
    commits: HashMap<Oid, Commit>,
    tip: Oid,
    judged: HashMap<Oid, Judgement>,
    /// Main's tree, worked out apart from the batches.
    expected: Tree,
    batches: usize,
}

#[derive(Clone, Debug)]
enum Happening {
    Queue(Change),
    PushToBase(u8),
    PushToPull(usize),
    ChecksEnd,
    Tick,
    /// The machine names a move, and the process dies before making it.
    Crash,
    /// Another runner takes over, with no memory.
    Takeover,
}

const OUTSIDER: u64 = 1000;

impl World {
    fn new() -> Self {
        let commits = [(numbered(0), Commit { tree: Tree::new(), landed: Vec::new() })].into();
        let (queue, judged, expected) = Default::default();
        Self { queue, pulls: Vec::new(), commits, tip: numbered(0), judged, expected, batches: 0 }
    }

    fn commit(&mut self, parent: &Oid, file: u8, content: u64) -> Oid {
        let (id, mut commit) = (numbered(self.commits.len() as u64), self.commits[parent].clone());
        commit.tree.insert(file, content);
        commit.landed.extend((content < OUTSIDER).then(|| (content, id.clone())));
        self.commits.insert(id.clone(), commit);
        id
    }

    fn merges(&self, number: u64, onto: &Oid) -> bool {
        let pull = &self.pulls[number as usize];
        self.commits[onto].tree.get(&pull.change.file) == pull.was.as_ref()
    }

    fn flaws(&self, commit: &Oid, flaw: Flaw) -> usize {
        self.commits[commit].landed.iter().filter(|(pull, _)| self.pulls[*pull as usize].change.flaw == flaw).count()
    }

    fn standing(&self, number: u64, pull: &ModelPull) -> Standing {
        match self.commits[&self.tip].landed.iter().find(|(landed, _)| *landed == number) {
            Some((_, commit)) => Standing::Landed(commit.clone()),
            None if pull.moved => Standing::Moved(Some(numbered(0))),
            None if !self.merges(number, &self.tip) => Standing::Conflicts(vec![pull.change.file.to_string()]),
            None if pull.change.flaw == Flaw::Preflight => Standing::Preflight(Judgement::Failed("lint".into())),
            None => Standing::Preflight(Judgement::Passed),
        }
    }

    fn next(&mut self) -> Move {
        let queued = (0..).zip(&self.pulls).filter(|(_, pull)| pull.outcome.is_none());
        let entry = |pull| Entry { pull, request: format!("r{pull}"), head: numbered(pull) };
        let candidates: Vec<_> = queued.map(|(number, pull)| (entry(number), self.standing(number, pull))).collect();
        let judged = self.queue.batch.as_ref().and_then(|batch| self.judged.get(&batch.commit));
        let checks = judged.cloned().unwrap_or(Judgement::Pending);
        self.queue.next(&Situation {
            git_ref: "main",
            tip: Some(&self.tip),
            candidates: &candidates,
            checks,
            batch_max: 8,
        })
    }

    fn make(&mut self, next: Move) {
        match next {
            Move::Wait => {}
            Move::Conclude(outcomes) => {
                for (entry, outcome) in outcomes {
                    self.pulls[entry.pull as usize].outcome = Some(outcome);
                }
            }
            Move::Build(mut members) => {
                let mut commit = self.tip.clone();
                members.retain(|entry| {
                    let merges = self.merges(entry.pull, &commit);
                    if merges {
                        commit = self.commit(&commit, self.pulls[entry.pull as usize].change.file, entry.pull);
                    }
                    merges
                });
                self.batches += 1;
                self.queue.built(Batch { members, commit, ..Batch::on(&"main".into(), &self.tip, 0) });
            }
            Move::Land(batch) if self.flaws(&batch.commit, Flaw::Refused) > 0 => self.queue.refused("a hook".into()),
            Move::Land(batch) => {
                assert_eq!(self.judged.get(&batch.commit), Some(&Judgement::Passed), "an untested commit lands");
                assert_eq!(batch.base, self.tip, "a landing is no fast-forward");
                for entry in &batch.members {
                    let pull = &self.pulls[entry.pull as usize];
                    assert!(!pull.moved && pull.outcome.is_none(), "a pull lands that is not queued as approved");
                    assert_eq!(self.expected.insert(pull.change.file, entry.pull), pull.was, "a change is overwritten");
                }
                self.tip = batch.commit;
                assert_eq!(self.commits[&self.tip].tree, self.expected);
            }
        }
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Queue(change) => {
                let was = self.expected.get(&change.file).copied();
                self.pulls.push(ModelPull { change, was, moved: false, outcome: None });
            }
            Happening::PushToBase(file) => {
                let content = OUTSIDER + self.commits.len() as u64;
                self.tip = self.commit(&self.tip.clone(), file, content);
                self.expected.insert(file, content);
            }
            Happening::PushToPull(index) => {
                self.pulls.iter_mut().skip(index).take(1).for_each(|pull| pull.moved = true)
            }
            Happening::ChecksEnd => {
                let Some(Batch { commit, .. }) = self.queue.batch.clone() else { return };
                let fails = self.flaws(&commit, Flaw::Breaks) > 0 || self.flaws(&commit, Flaw::Clashes) > 1;
                self.judged.insert(commit, if fails { Judgement::Failed("ci".into()) } else { Judgement::Passed });
            }
            Happening::Tick => {
                let next = self.next();
                self.make(next);
            }
            Happening::Crash => {
                let stored = self.queue.clone();
                self.next();
                self.queue = stored;
            }
            Happening::Takeover => self.queue = Queue::default(),
        }
    }

    fn settle(&mut self) {
        for _ in 0..20 * self.pulls.len() {
            self.happen(Happening::Tick);
            self.happen(Happening::ChecksEnd);
        }
    }

    fn of(flaws: &[Flaw]) -> Self {
        let mut world = Self::new();
        (0..).zip(flaws).for_each(|(file, &flaw)| world.happen(Happening::Queue(Change { file, flaw })));
        world.settle();
        world
    }

    fn ejections(&self) -> Vec<(usize, &str)> {
        let reasons = self.pulls.iter().enumerate().filter_map(|(number, pull)| match &pull.outcome {
            Some(Outcome::Ejected(reason)) => Some((number, reason.as_str())),
            _ => None,
        });
        reasons.collect()
    }
}

fn happening() -> impl Strategy<Value = Happening> {
    let flaws = [Flaw::Preflight, Flaw::Breaks, Flaw::Clashes, Flaw::Refused];
    let flaw = prop_oneof![2 => Just(Flaw::None), 1 => prop::sample::select(flaws.to_vec())];
    prop_oneof![
        5 => (0..24u8, flaw).prop_map(|(file, flaw)| Happening::Queue(Change { file, flaw })),
        1 => (0..24u8).prop_map(Happening::PushToBase),
        1 => (0..20usize).prop_map(Happening::PushToPull),
        4 => Just(Happening::ChecksEnd),
        8 => Just(Happening::Tick),
        1 => Just(Happening::Crash),
        1 => Just(Happening::Takeover),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn only_tested_merges_land_and_every_pull_ends(happenings in prop::collection::vec(happening(), 0..120)) {
        let mut world = World::new();
        happenings.into_iter().for_each(|happening| world.happen(happening));
        world.settle();

        let landed = &world.commits[&world.tip].landed;
        prop_assert_eq!(landed.iter().map(|(pull, _)| pull).collect::<BTreeSet<_>>().len(), landed.len());
        for (number, pull) in (0..).zip(&world.pulls) {
            let commit = landed.iter().find(|(landed, _)| *landed == number).map(|(_, commit)| commit);
            match &pull.outcome {
                None => prop_assert!(false, "pull {number} is still queued"),
                Some(Outcome::Merged(merged)) => prop_assert_eq!(Some(merged), commit),
                Some(Outcome::Ejected(reason)) => {
                    prop_assert_eq!(commit, None);
                    let guilty = pull.change.flaw != Flaw::None || pull.moved || !world.merges(number, &world.tip);
                    prop_assert!(guilty, "the innocent pull {number} was ejected: {reason}");
                }
            }
        }
    }
}

#[test]
fn eight_sound_pulls_land_in_one_batch() {
    let world = World::of(&[Flaw::None; 8]);
    assert_eq!((world.batches, world.ejections()), (1, vec![]));
}

#[test]
fn a_failing_batch_is_halved_until_the_culprit_stands_alone() {
    let mut flaws = [Flaw::None; 8];
    flaws[0] = Flaw::Breaks;
    let world = World::of(&flaws);
    assert_eq!((world.batches, world.ejections()), (5, vec![(0, "fails when squashed onto main: ci")]));
}

#[test]
fn of_two_pulls_that_clash_the_later_is_ejected_naming_the_earlier() {
    let world = World::of(&[Flaw::Clashes, Flaw::Clashes]);
    assert_eq!(world.ejections(), [(1, "fails when squashed onto main together with #0, which landed first: ci")]);
}

/// One check, whose attempts ended so.
fn attempts(causes: &[Cause]) -> Vec<Check> {
    let ended = |(attempt, cause): (u32, &Cause)| {
        let id = CheckId { target: Target::batch("main", &numbered(1)), workflow: "ci".into(), attempt };
        let mut check = Check::queued(id, &"ci".into(), Default::default());
        check.end(cause.clone().into());
        check
    };
    (1..).zip(causes).map(ended).collect()
}

fn judge(checks: &[Check]) -> (Judgement, Vec<&Check>) {
    Judgement::of(&[Attempts::of(checks.iter())])
}

#[test]
fn an_error_is_retried_until_it_has_persisted() {
    let checks = attempts(&vec![Cause::Evicted("full".into()); ATTEMPTS]);
    assert_eq!(judge(&checks[..1]), (Judgement::Pending, vec![&checks[0]]));
    assert!(matches!(judge(&checks).0, Judgement::Broken(why) if why.contains("persisted through 3")));
}

#[test]
fn a_missing_check_is_no_pass() {
    let skipped = attempts(&[Cause::Skipped]);
    assert_eq!(Judgement::of(&[Attempts::of(skipped.iter()), Attempts::default()]).0, Judgement::Pending);
}

#[test]
fn faults_of_the_cluster_or_the_runner_eject_nobody() {
    let lost = Cause::NodeLost("n".into());
    let checks = attempts(&[Cause::Token, lost, Cause::RunnerKilled, Cause::Deleted("Job"), Cause::Agent("x".into())]);
    assert_eq!(judge(&checks), (Judgement::Pending, vec![&checks[4]]));
}

#[test]
fn a_check_that_may_have_deployed_is_not_waited_for() {
    let mut checks = attempts(&[Cause::Token]);
    checks[0].exposed = true;
    assert!(matches!(judge(&checks).0, Judgement::Broken(why) if why.contains("token")));
}
