//! The promises, judged by what really happened in the model. It shares no decision with the engine.

mod at_rest;
mod meant;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use knotless_core::cause::Kind;
use knotless_core::check::{Check, CheckId, Event, Status, Target};
use knotless_core::engine::RunOrder;
use knotless_core::names::{RefName, RunnerName};
use knotless_core::oid::Oid;
use knotless_core::queue::Batch;
use knotless_core::record::Profile;
use knotless_core::request::{Action, Outcome};
use serde_json::Value;

use crate::git::Commits;
use crate::people::People;
use crate::records::ChecksTree;
use crate::remote::{Lane, Remote};

#[derive(Default)]
pub struct Checker {
    /// The first.
    pub violation: Option<String>,
    pub totals: Totals,
    pub runs: Vec<Rc<RunOrder>>,
    pub deploys: Vec<Deploy>,
    pub reruns: Vec<CheckId>,
    /// Where one was asked for by somebody who was no maintainer then, so that no deploy need follow.
    pub pushers_reruns: Vec<Target>,
    pub pushes: BTreeMap<Lane, usize>,
    /// The commits that each ref has had, in order.
    tips: HashMap<RefName, Vec<Option<Oid>>>,
    /// The refs that every runner found at first sight.
    pub old_refs: HashSet<(RefName, Oid)>,
    /// Each run that passed, and each commit and workflow whose steps did.
    passed: HashSet<CheckId>,
    tested: HashSet<(Oid, String)>,
    failed: HashSet<CheckId>,
    /// The steps that each machine has begun, while its disk can know of them.
    steps: HashSet<(usize, CheckId, usize)>,
    /// The heads that had landed, and that a mirror lacked when it was asked about them.
    pub lost_heads: HashSet<Oid>,
    /// The pulls, at their heads, that have a fault of their own.
    guilty: HashSet<(u64, Oid)>,
    batches: HashMap<Oid, Batch>,
    /// The head that each squash commit was made from.
    squashes: HashMap<Oid, Oid>,
    refusals: HashMap<Oid, u32>,
    rations: HashMap<usize, Ration>,
    /// A runner's state could not be stored or has gone back in time, or the remote has lost logs.
    pub may_lose_logs: bool,
    /// The commits whose checks a remote had been given, and lost when it was restored.
    pub lost_checks: HashSet<Oid>,
    pub has_lost_mirror: bool,
    /// A runner has lost its state where no claims could tell it what it had fired.
    may_forget_firings: bool,
    pub has_clock_jumped: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub runs: u64,
    pub resumed: u64,
    pub faults: u64,
    pub deploys: u64,
    pub landings: u64,
}

#[derive(Clone, Debug)]
pub struct Deploy {
    pub id: CheckId,
    pub runner: RunnerName,
    machine: usize,
    /// Its runner's disk was the only place that knew of it, and was replaced.
    is_forgotten: bool,
    /// Its place among the runs. One run may pass several gates.
    run: usize,
}

#[derive(Default)]
struct Ration {
    pushes: VecDeque<Duration>,
    /// When it last pushed its checks, if that arrived.
    last_checks: Option<Duration>,
}

impl Checker {
    pub fn is_content(&self) -> bool {
        self.violation.is_none()
    }

    pub fn violated(&mut self, what: String) {
        self.violation.get_or_insert(what);
    }

    /// Once published, a result is kept only by the remote and by its runner's mirror.
    fn may_have_vanished(&self, commit: &Oid) -> bool {
        self.has_lost_mirror && self.lost_checks.contains(commit)
    }

    pub fn started(&mut self, machine: usize) {
        self.rations.remove(&machine);
    }

    pub fn ref_moved(&mut self, people: &People, name: &RefName, before: Option<&Oid>, now: Option<&Oid>) {
        self.tips.entry(name.clone()).or_default().push(now.cloned());
        for (number, pull) in (1..).zip(&people.pulls) {
            let is_base_gone = pull.proposal.base == *name && now.is_none();
            for head in pull.approvals.values() {
                if is_base_gone || pull.proposal.branch == *name && before == Some(head) {
                    self.blame(number, head);
                }
            }
        }
    }

    /// On request, which a queue does not overrule.
    pub fn cancelled(&mut self, id: &CheckId) {
        if let Some(pull) = id.target.pull {
            self.blame(pull, &id.target.commit);
        }
        self.blame_batch(&id.target.commit);
    }

    pub fn blame(&mut self, pull: u64, head: &Oid) {
        self.guilty.insert((pull, head.clone()));
    }

    fn blame_batch(&mut self, commit: &Oid) {
        if let Some([only]) = self.batches.get(commit).map(|batch| &batch.members[..]) {
            self.guilty.insert((only.pull, only.head.clone()));
        }
    }

    pub fn built(&mut self, batch: &Batch, commits: &Commits) {
        self.batches.insert(batch.commit.clone(), batch.clone());
        let squashes = commits.history(&batch.commit).zip(batch.members.iter().rev());
        self.squashes.extend(squashes.map(|((squash, _), entry)| (squash.clone(), entry.head.clone())));
        let files = commits.workflows(&batch.commit);
        let on_pull: Vec<_> =
            files.iter().filter_map(|file| file.workflow.as_ref()).filter(|one| one.on.pull.is_some()).collect();
        // A `finish` step that a fault may have cut in half is never repeated, so its pull has to be queued again.
        let may_deploy = on_pull.iter().flat_map(|one| &one.steps).any(|step| step.finish && step.refs.is_none());
        if may_deploy || on_pull.is_empty() || files.iter().any(|file| file.workflow.is_none()) {
            self.blame_batch(&batch.commit);
        }
    }

    pub fn run_started(&mut self, order: &Rc<RunOrder>, commits: &Commits, is_crowded: bool) {
        let id = &order.check;
        self.totals.runs += 1;
        if is_crowded {
            self.violated(format!("{id} is started beside itself, or beyond --jobs"));
        }
        if order.secrets.is_some() && matches!(id.target.event, Event::Pull | Event::Batch) {
            self.violated(format!("{id} could be granted secrets"));
        }
        let is_asked = self.reruns.iter().any(|asked| asked.target == id.target);
        if self.old_refs.contains(&(id.target.git_ref.clone(), id.target.commit.clone())) && !is_asked {
            self.violated(format!("{id} is run, though it is from before first sight"));
        }
        if let Some(pull) = id.target.pull.filter(|_| order.workflow.steps.iter().any(|step| step.finish)) {
            self.blame(pull, &id.target.commit);
        }
        if let Some(name) = self.unpassed_before(order, commits) {
            self.violated(format!("{id} is started on code that has not passed {name}"));
        }
        let is_fired_twice = |run: &&Rc<RunOrder>| {
            let other = &run.check;
            (other.target.event, &other.workflow) == (id.target.event, &id.workflow)
                && other.target.commit != id.target.commit
        };
        if id.target.event.is_scheduled()
            && !self.may_forget_firings
            && let Some(other) = self.runs.iter().find(is_fired_twice)
        {
            self.violated(format!("{id} is for the same time as {}", other.check));
        }
        self.runs.push(order.clone());
    }

    pub fn step_began(&mut self, machine: usize, order: &RunOrder, step: usize) {
        let id = &order.check;
        if !self.steps.insert((machine, id.clone(), step)) && !self.may_have_vanished(&id.target.commit) {
            self.violated(format!("step {step} of {id} begins twice"));
        }
    }

    pub fn run_passed(&mut self, id: &CheckId, commit: &Oid) {
        self.passed.insert(id.clone());
        self.tested.insert((commit.clone(), id.workflow.clone()));
    }

    /// By its commit's own doing.
    pub fn run_failed(&mut self, id: &CheckId) {
        self.failed.insert(id.clone());
        match id.target.pull {
            Some(pull) => self.blame(pull, &id.target.commit),
            None if id.target.event == Event::Batch => self.blame_batch(&id.target.commit),
            None => {}
        }
    }

    /// A run is let through to a secret or a `finish` step.
    pub fn deploying(&mut self, machine: usize, runner: &RunnerName, id: &CheckId, stored: &Value) {
        let is_stored = |work: &Value| {
            serde_json::from_value(work["check"].clone()).is_ok_and(|check: Check| check.id == *id && check.exposed)
        };
        if !stored["board"].as_array().is_some_and(|board| board.iter().any(is_stored)) {
            self.violated(format!("{id} deploys before that is on its runner's disk"));
        }

        let run = self.runs.iter().rposition(|order| order.check == *id).unwrap_or(0);
        let is_same_run = |earlier: &Deploy| earlier.run == run && earlier.machine == machine;
        let is_in_line = |earlier: &&Deploy| {
            let (theirs, ours) = (&earlier.id.target, &id.target);
            earlier.id.workflow == id.workflow && (&theirs.git_ref, theirs.pull) == (&ours.git_ref, ours.pull)
        };
        let complaint =
            self.deploys.iter().filter(is_in_line).filter(|earlier| !earlier.is_forgotten).find_map(|earlier| {
                let was_asked = |asked: &CheckId| {
                    (&asked.target, &asked.workflow) == (&id.target, &id.workflow)
                        && (earlier.id.attempt + 1..=id.attempt).contains(&asked.attempt)
                };
                if earlier.id.target == id.target && !is_same_run(earlier) && !self.reruns.iter().any(was_asked) {
                    Some(format!("{runner} deploys {id}, and {} has deployed {}", earlier.runner, earlier.id))
                } else if matches!(id.target.event, Event::Push | Event::Schedule(_)) && self.is_older(id, &earlier.id)
                {
                    Some(format!(
                        "{runner} deploys {id} after {} has deployed the newer {}",
                        earlier.runner, earlier.id
                    ))
                } else {
                    None
                }
            });
        if let Some(complaint) = complaint {
            self.violated(complaint);
        }
        if !self.deploys.iter().any(is_same_run) {
            self.totals.deploys += 1;
            self.deploys.push(Deploy { id: id.clone(), runner: runner.clone(), machine, is_forgotten: false, run });
        }
    }

    /// Its ref had left its commit for good before it first had the other's.
    fn is_older(&self, id: &CheckId, other: &CheckId) -> bool {
        let tips = &self.tips[&id.target.git_ref];
        let last = tips.iter().rposition(|tip| tip.as_ref() == Some(&id.target.commit));
        last < tips.iter().position(|tip| tip.as_ref() == Some(&other.target.commit))
    }

    /// Nothing can remember a deploy that neither the remote nor the disk knows of.
    pub fn state_lost(&mut self, machine: usize, remote: &Remote) {
        self.may_lose_logs = true;
        self.has_lost_mirror = true;
        self.steps.retain(|(on, ..)| *on != machine);
        // What a remote that has been emptied is given, it loses when it is restored.
        let lasting = remote.backup.as_ref().unwrap_or(&remote.refs);
        let has_claims = lasting.claims.is_some();
        self.may_forget_firings |= !has_claims;
        for deploy in self.deploys.iter_mut().filter(|deploy| deploy.machine == machine && !has_claims) {
            deploy.is_forgotten |= !remote
                .checks_in(lasting, &deploy.id.target.commit)
                .any(|check| check.id == deploy.id && check.exposed);
        }
    }

    /// `before` is what a remote that is not local has, if the update builds on that.
    pub fn publishing(
        &mut self,
        machine: usize,
        now: Duration,
        before: Option<&ChecksTree>,
        records: &[(Oid, Vec<Check>)],
        profile: &Profile,
        agent_timeout: Duration,
    ) {
        let checks = records.iter().flat_map(|(_, checks)| checks);
        let mut passes = checks.filter(|check| check.status == Status::Success && check.cause != Some(Kind::Skipped));
        if let Some(check) = passes.find(|check| !self.passed.contains(&check.id)) {
            self.violated(format!("{} is published as a pass, and its steps have not passed", check.id));
        }

        let last = self.rations.entry(machine).or_default().last_checks.replace(now);
        let Some((before, old)) = before.and_then(|before| Some((before, before.profile.as_ref()?.body()?))) else {
            return;
        };
        let is_progress = |(commit, checks): &(Oid, Vec<Check>)| {
            let old = before.commits.get(commit).and_then(|record| record.body()).map_or(&[][..], |old| &old.0);
            let is_minor = |check: &Check| !check.status.has_ended() && !check.exposed;
            old.iter().all(|old| checks.iter().any(|check| check.id == old.id))
                && checks.iter().any(|check| !old.contains(check))
                && checks.iter().all(|check| old.contains(check) || is_minor(check))
        };
        let says_it_lives = profile.alive_until.distance(old.alive_until) + Duration::from_secs(5) >= agent_timeout / 5;
        let has_news = (&old.batches, &old.pauses, old.draining)
            != (&profile.batches, &profile.pauses, profile.draining)
            || (&old.no_queues, &old.unheeded) != (&profile.no_queues, &profile.unheeded)
            || says_it_lives;
        if last.is_some() && !has_news && !records.is_empty() && records.iter().all(is_progress) {
            self.spend_ration(machine, now);
        }
    }

    pub fn published(&mut self, machine: usize, has_arrived: bool) {
        if !has_arrived {
            self.rations.entry(machine).or_default().last_checks = None;
        }
    }

    pub fn spend_ration(&mut self, machine: usize, now: Duration) {
        let pushes = &mut self.rations.entry(machine).or_default().pushes;
        pushes.retain(|time| *time + Duration::from_secs(60) > now);
        pushes.push_back(now);
        if pushes.len() > 6 {
            self.violated("more than six pushes in a minute bring only progress and logs".to_owned());
        }
    }

    pub fn landing(&mut self, batch: &Batch, commits: &Commits, remote: &Remote, people: &People, stored: &Value) {
        self.totals.landings += 1;
        let commit = &batch.commit;
        let name = commit.short();
        if stored["queues"][batch.git_ref.as_str()]["batch"]["commit"] != commit.as_str() {
            self.violated(format!("{name} lands before its batch is on its runner's disk"));
        }

        let mut is_tested = false;
        let changed = commits.changed(&batch.base, commit);
        for workflow in commits.workflows(commit).iter().filter_map(|file| file.workflow.as_ref()) {
            let Some(trigger) = workflow.on.pull.as_ref().filter(|trigger| trigger.refs.matches(&batch.git_ref)) else {
                continue;
            };
            let has_passed = self.tested.contains(&(commit.clone(), workflow.name.clone()));
            let applies =
                trigger.paths.as_ref().is_none_or(|paths| changed.iter().any(|path| paths.matches(path.as_bytes())));
            let is_pass = |check: &Check| check.id.workflow == workflow.name && check.status == Status::Success;
            is_tested |= has_passed;
            if applies && !has_passed {
                self.violated(format!("{name} lands, and has not passed {}", workflow.name));
            } else if remote.backup.is_none() && !remote.checks_of(commit).any(is_pass) {
                self.violated(format!("{name} lands before its check {} is published", workflow.name));
            }
        }
        if !is_tested {
            self.violated(format!("{name} lands, and nothing has tested it"));
        }

        if let Some(what) = self.unmeant_change(batch, commits) {
            self.violated(what);
        }
        for entry in &batch.members {
            if people.pulls[entry.pull as usize - 1].approvals.get(&entry.request) != Some(&entry.head) {
                self.violated(format!("pull #{} lands at a head that nobody approved", entry.pull));
            }
            if commits.history(&batch.base).any(|(_, commit)| commit.message.trim_end().ends_with(&entry.trailer())) {
                self.violated(format!("pull #{} lands twice", entry.pull));
            }
        }
    }

    /// `is_outage`: the remote takes no checks either.
    pub fn landing_refused(&mut self, commit: &Oid, is_outage: bool) {
        let refusals = self.refusals.entry(commit.clone()).or_default();
        *refusals += u32::from(!is_outage);
        if *refusals >= 3 {
            self.blame_batch(commit);
        }
    }

    pub fn concluding(&mut self, action: &Action, people: &People) {
        let Action::Conclude { pull, request, outcome, .. } = action else { return };
        let Some(head) = people.pulls[*pull as usize - 1].approvals.get(request) else { return };
        match outcome {
            Outcome::Ejected(why) if !self.guilty.contains(&(*pull, head.clone())) => {
                self.violated(format!("pull #{pull} is ejected for a fault that is not its own: {why}"));
            }
            Outcome::Merged(commit) => {
                let has_it = |batch: &Batch| batch.members.iter().any(|entry| entry.request == *request);
                let has_landed = |batch: &Batch| self.tips[&batch.git_ref].contains(&Some(batch.commit.clone()));
                if !self.batches.values().any(|batch| has_it(batch) && has_landed(batch)) {
                    self.violated(format!("pull #{pull} is called merged as {}, and has not landed", commit.short()));
                }
            }
            Outcome::Ejected(_) => {}
        }
    }
}
