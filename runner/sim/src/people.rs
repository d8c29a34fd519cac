//! What people do to the repository.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use knotless_core::check::{CheckId, Target};
use knotless_core::ledger::Ledger;
use knotless_core::names::RefName;
use knotless_core::oid::{Oid, full_ref};
use knotless_core::record::Profile;
use knotless_core::record::{Authority, Checks};
use knotless_core::request::{Action, Author, Outcome, Proposal, Request, Sealed};
use knotless_core::time::Timestamp;
use knotless_core::trust::{self, Trust};
use knotless_core::workflow;

use crate::git::Tree;
use crate::machine::EPOCH;
use crate::records::{Signed, Stored, key_of};
use crate::remote::Slot;
use crate::world::{World, tell};

/// The `id` in the trust file.
pub const REPOSITORY: &str = "app";

#[derive(Default)]
pub struct People {
    /// By number, from 1.
    pub pulls: Vec<Pull>,
    commits: u64,
    requests: u64,
}

pub struct Pull {
    pub proposal: Proposal,
    pub state: PullState,
    /// Each request to queue it, with the head that it approves.
    pub approvals: BTreeMap<String, Oid>,
}

/// By what has been asked and answered, whoever signed it.
#[derive(Clone, Debug, PartialEq)]
pub enum PullState {
    Open,
    /// With the request's nonce.
    Queued(String),
    Closed,
    Merged(Oid),
    Ejected(String),
}

/// Who signs a request, and for which repository.
#[derive(Clone, Copy)]
pub struct Signer<'a> {
    pub name: Option<&'a str>,
    pub repository: &'a str,
}

impl<'a> Signer<'a> {
    pub const MAINTAINER: Self = Self::named("ada");
    pub const NOBODY: Self = Self { name: None, repository: REPOSITORY };

    pub const fn named(name: &'a str) -> Self {
        Self { name: Some(name), repository: REPOSITORY }
    }
}

impl World {
    /// Pushes a workflow to `main`.
    pub fn with_workflow(mut self, name: &str, text: &str) -> Self {
        self.push_workflows(&[(name, text)]);
        self
    }

    /// Pushes a trust file that lists the maintainer and these runners.
    pub fn with_trust(mut self, runners: &[&str]) -> Self {
        self.push("main", [(trust::FILE, &*Self::trust_file(&["ada"], runners))]);
        self
    }

    pub fn trust_file(maintainers: &[&str], runners: &[&str]) -> String {
        let list =
            |names: &[&str]| names.iter().map(|name| format!("\n  {name}: {}", key_of(name))).collect::<String>();
        format!("id: {REPOSITORY}\nmaintainers:{}\nrunners:{}\n", list(maintainers), list(runners))
    }

    /// To `main`, in one commit.
    pub fn push_workflows(&mut self, workflows: &[(&str, &str)]) -> Oid {
        let paths: Vec<_> = workflows.iter().map(|(name, _)| format!("{}/{name}.yml", workflow::DIR)).collect();
        self.push("main", paths.iter().zip(workflows).map(|(path, (_, text))| (path.as_str(), *text)))
    }

    /// Commits `files` on `branch`. A new branch starts at `main`.
    pub fn push<'a>(&mut self, branch: &str, files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Oid {
        let files: Vec<_> = files.into_iter().collect();
        let paths: Vec<_> = files.iter().map(|(path, _)| *path).collect();
        self.commit(branch, paths.join(" "), |tree| {
            tree.extend(files.iter().map(|&(path, text)| (path.into(), text.into())))
        })
    }

    pub fn push_removal(&mut self, branch: &str, path: &str) -> Oid {
        self.commit(branch, format!("remove {path}"), |tree| drop(tree.remove(path)))
    }

    /// With its message, as `git cherry-pick` does.
    pub fn cherry_pick(&mut self, branch: &str, commit: &Oid) -> Oid {
        let picked = self.commits.get(commit).clone();
        let changed = self.commits.changed(&picked.parents[0], commit);
        self.commit(branch, picked.message.clone(), |tree| {
            tree.extend(changed.into_iter().map(|path| (path.clone(), picked.tree[&path].clone())));
        })
    }

    fn commit(&mut self, branch: &str, message: String, change: impl FnOnce(&mut Tree)) -> Oid {
        let parent = self.find_tip(branch).or_else(|| self.find_tip("main"));
        let mut tree = parent.as_ref().map(|parent| self.commits.get(parent).tree.clone()).unwrap_or_default();
        change(&mut tree);
        self.people.commits += 1;
        let commit = self.commits.make(&Vec::from_iter(&parent), tree, message, self.people.commits);
        self.set_ref(branch, &commit);
        commit
    }

    /// A force push, or a tag by its full name.
    pub fn set_ref(&mut self, name: &str, commit: &Oid) {
        tell!(self, "somebody pushes {name} to {} ({})", commit.short(), self.commits.get(commit).message);
        self.move_ref(&full_ref(name), Some(commit));
    }

    pub fn delete_ref(&mut self, name: &str) {
        tell!(self, "somebody deletes {name}");
        self.move_ref(&full_ref(name), None);
    }

    pub(crate) fn move_ref(&mut self, name: &RefName, commit: Option<&Oid>) {
        let tips = Arc::make_mut(&mut self.remote.refs.tips);
        let before = match commit {
            Some(commit) => tips.insert(name.clone(), commit.clone()),
            None => tips.remove(name),
        };
        self.checker.ref_moved(&self.people, name, before.as_ref(), commit);
        self.poke_all();
    }

    /// It need not exist.
    pub fn set_head(&mut self, branch: &str) {
        self.remote.refs.head = Some(full_ref(branch));
    }

    pub fn find_tip(&self, name: &str) -> Option<Oid> {
        self.remote.refs.tips.get(&full_ref(name)).cloned()
    }

    #[track_caller]
    pub fn tip(&self, name: &str) -> Oid {
        self.find_tip(name).unwrap_or_else(|| panic!("there is no ref {name}"))
    }

    pub fn parent(&self, commit: &Oid) -> Oid {
        self.commits.get(commit).parents[0].clone()
    }

    pub fn file(&self, commit: &Oid, path: &str) -> Option<Rc<str>> {
        self.commits.get(commit).tree.get(path).cloned()
    }

    /// The subjects of what `main` has gained since `base`, oldest first.
    pub fn landed(&self, base: &Oid) -> Vec<String> {
        let tip = self.tip("main");
        let gained = self.commits.history(&tip).take_while(|(oid, _)| *oid != base);
        let mut subjects: Vec<_> = gained.filter_map(|(_, commit)| commit.message.lines().next()).collect();
        subjects.reverse();
        subjects.into_iter().map(str::to_owned).collect()
    }

    /// Pushes `files` to `branch`, and proposes it for `main` as `Add BRANCH`.
    pub fn open_pull(&mut self, branch: &str, files: &[(&str, &str)]) -> u64 {
        self.push(branch, files.iter().copied());
        self.propose("main", branch)
    }

    pub fn propose(&mut self, base: &str, branch: &str) -> u64 {
        let proposal = Proposal {
            base: full_ref(base),
            branch: full_ref(branch),
            title: format!("Add {branch}"),
            body: String::new(),
            author: Author { name: "Ada".to_owned(), email: "ada@example.org".to_owned() },
        };
        let pull = self.people.pulls.len() as u64 + 1;
        self.people.pulls.push(Pull { proposal: proposal.clone(), state: PullState::Open, approvals: BTreeMap::new() });
        self.request(Action::Open { pull, head: self.tip(branch), proposal }, Signer::NOBODY);
        pull
    }

    /// Opens and queues a pull that adds a file of its branch's name.
    pub fn queue_new(&mut self, branch: &str) -> u64 {
        let pull = self.open_pull(branch, &[(branch, "new")]);
        self.queue(pull);
        pull
    }

    pub fn queue(&mut self, pull: u64) {
        self.request(self.queue_action(pull), Signer::MAINTAINER);
    }

    /// At its branch's tip.
    pub fn queue_action(&self, pull: u64) -> Action {
        let proposal = self.people.pulls[pull as usize - 1].proposal.clone();
        Action::Queue { pull, head: self.tip(&proposal.branch), proposal, delete_branch: false }
    }

    pub fn queue_and_delete(&mut self, pull: u64) {
        let Action::Queue { head, proposal, .. } = self.queue_action(pull) else { unreachable!() };
        self.request(Action::Queue { pull, head, proposal, delete_branch: true }, Signer::MAINTAINER);
    }

    pub fn dequeue(&mut self, pull: u64) {
        self.request(Action::Dequeue { pull }, Signer::NOBODY);
    }

    pub fn close(&mut self, pull: u64) {
        self.request(Action::Close { pull }, Signer::NOBODY);
    }

    pub fn pull(&self, pull: u64) -> &PullState {
        &self.people.pulls[pull as usize - 1].state
    }

    /// What a command such as `show` reads from the requests, under the trust file of `main`.
    pub fn ledger(&self) -> Ledger {
        let parse = |text: Rc<str>| Trust::parse(text.as_bytes()).expect("the trust file is sound");
        let authority =
            Authority { trust: self.file(&self.tip("main"), trust::FILE).map_or(Trust::Absent, parse), own: None };
        let mut ledger = Ledger::default();
        for (commit, text) in self.request_texts().into_iter().rev() {
            ledger.apply(commit, Signed::from_text(text).open(), &authority);
        }
        ledger
    }

    /// Waits for it, and gives its squash commit.
    #[track_caller]
    pub fn wait_for_merge(&mut self, pull: u64) -> Oid {
        match self.wait_for_outcome(pull) {
            PullState::Merged(commit) => commit,
            other => panic!("pull #{pull} is {other:?}"),
        }
    }

    /// Waits for it, and gives its reason.
    #[track_caller]
    pub fn wait_for_ejection(&mut self, pull: u64) -> String {
        match self.wait_for_outcome(pull) {
            PullState::Ejected(reason) => reason,
            other => panic!("pull #{pull} is {other:?}"),
        }
    }

    #[track_caller]
    fn wait_for_outcome(&mut self, pull: u64) -> PullState {
        let has_outcome = |world: &Self| matches!(world.pull(pull), PullState::Merged(_) | PullState::Ejected(_));
        self.wait_until(&format!("the outcome of pull #{pull}"), has_outcome);
        self.pull(pull).clone()
    }

    /// The commit of the latest batch that a runner has published.
    #[track_caller]
    pub fn batch(&self) -> Oid {
        let batches = self.remote.profiles().flat_map(|profile| &profile.batches);
        batches.max_by_key(|batch| batch.time).expect("there has been no batch").commit.clone()
    }

    /// What a runner has published about itself.
    #[track_caller]
    pub fn profile(&self, runner: &str) -> &Profile {
        self.remote.profiles().find(|profile| *profile.runner == *runner).expect("it has not published")
    }

    /// Why a runner says that the queue of `main` is paused.
    pub fn queue_pause(&self) -> Option<&str> {
        self.remote.profiles().find_map(|profile| profile.pauses.get("refs/heads/main")).map(String::as_str)
    }

    /// Asks for the attempt after the last that the remote shows.
    pub fn rerun(&mut self, target: Target, workflow: &str) {
        self.rerun_as(Signer::MAINTAINER, target, workflow, None);
    }

    /// `hold` is in seconds.
    pub fn rerun_as(&mut self, signer: Signer, target: Target, workflow: &str, hold: Option<u64>) {
        let made = self.remote.checks_of(&target.commit);
        let made = made.filter(|check| check.id.target == target && check.id.workflow == workflow);
        let attempt = made.map(|check| check.id.attempt).max().unwrap_or(0) + 1;
        let check = CheckId { target, workflow: workflow.to_owned(), attempt };
        self.request(Action::Rerun { check, hold }, signer);
    }

    pub fn cancel(&mut self, check: &CheckId, signer: Signer) {
        self.request(Action::Cancel { check: check.clone() }, signer);
    }

    /// For every ref. Without `is_set`, this removes it.
    pub fn seal(&mut self, name: &str, is_set: bool) {
        let sealed = is_set.then(|| Sealed { refs: vec!["refs/*".to_owned()], boxes: BTreeMap::new() });
        let sequence = self.request_texts().len() as u64 + 1;
        self.request(Action::Secret { name: name.to_owned(), sequence, sealed }, Signer::MAINTAINER);
    }

    pub fn request(&mut self, action: Action, signer: Signer) {
        tell!(self, "somebody makes {}", action.describe());
        let request = self.next_request(self.remote.refs.requests.clone(), action);
        let key = signer.name.map(key_of);
        self.append_text(&Signed::new(&request, Some(signer.repository), key.as_ref()).text);
        if let Action::Rerun { check, .. } = &request.action {
            let trust = self.file(&self.tip("main"), trust::FILE).unwrap_or_default();
            let is_pushers = signer.name.is_none() && !trust.contains("anyone");
            if is_pushers || !trust.contains("maintainers") {
                self.checker.pushers_reruns.push(check.target.clone());
            }
            // A pusher's word is no leave to deploy again.
            if is_pushers {
                return;
            }
        }
        self.requested(&request);
    }

    /// A record that may be altered, replayed or no record at all. [`Self::pull`] takes no notice of it.
    pub fn append_text(&mut self, text: &str) {
        let (parent, record) = (self.remote.refs.requests.clone(), Signed::from_text(text.to_owned()));
        self.remote.refs.requests = Some(self.remote.store(Stored::Request { parent, record }));
        self.poke_all();
    }

    /// Newest first, each with its commit.
    pub fn request_texts(&self) -> Vec<(Oid, String)> {
        let mut texts = Vec::new();
        let mut next = self.remote.refs.requests.as_ref();
        while let Some((oid, Stored::Request { parent, record })) =
            next.and_then(|oid| Some((oid, self.remote.stored(oid)?)))
        {
            texts.push((oid.clone(), record.text.clone()));
            next = parent.as_ref();
        }
        texts
    }

    /// Rewinds or restores the ref.
    pub fn set_requests(&mut self, head: Option<Oid>) {
        self.remote.refs.requests = head;
        self.poke_all();
    }

    pub fn claims_head(&self) -> Option<Oid> {
        self.remote.refs.claims.clone()
    }

    pub fn set_claims(&mut self, head: Option<Oid>) {
        self.remote.refs.claims = head;
        self.poke_all();
    }

    pub fn delete_checks(&mut self, runner: &str) {
        self.remote.refs.checks.remove(runner);
        self.poke_all();
    }

    /// The text of a runner's record of a commit.
    pub fn checks_text(&self, runner: &str, commit: &Oid) -> Option<String> {
        Some(self.remote.checks_tree(self.remote.refs.checks.get(runner))?.commits.get(commit)?.text.clone())
    }

    pub fn sign_checks(checks: &Checks, signer: Signer) -> String {
        Signed::new(checks, Some(signer.repository), signer.name.map(key_of).as_ref()).text.clone()
    }

    /// A pusher writes in a runner's ref.
    pub fn forge_checks(&mut self, runner: &str, commit: &Oid, text: &str) {
        let mut tree = self.remote.checks_tree(self.remote.refs.checks.get(runner)).cloned().unwrap_or_default();
        tree.commits.insert(commit.clone(), Signed::from_text(text.to_owned()));
        let head = self.remote.store(Stored::Checks(tree));
        self.remote.refs.set(Slot::Checks(runner.into()), head);
        self.poke_all();
    }

    pub(crate) fn next_request(&mut self, parent: Option<Oid>, action: Action) -> Request {
        self.people.requests += 1;
        let time = Timestamp::from_millis(EPOCH) + self.now;
        Request { parent, nonce: format!("n{}", self.people.requests), time, action }
    }

    /// It has reached the remote.
    pub(crate) fn requested(&mut self, Request { nonce, action, .. }: &Request) {
        let number = match action {
            Action::Close { pull } | Action::Queue { pull, .. } => *pull,
            Action::Dequeue { pull } | Action::Conclude { pull, .. } => *pull,
            Action::Rerun { check, .. } => return self.checker.reruns.push(check.clone()),
            Action::Cancel { check } => return self.checker.cancelled(check),
            Action::Open { .. } | Action::Secret { .. } => return,
        };
        let pull = &mut self.people.pulls[number as usize - 1];
        pull.state = match (action, &pull.state) {
            (_, PullState::Merged(_)) => return,
            (Action::Conclude { outcome: Outcome::Merged(commit), .. }, _) => PullState::Merged(commit.clone()),
            (_, PullState::Closed) => return,
            (Action::Close { .. }, _) => PullState::Closed,
            (Action::Queue { head, .. }, _) => {
                pull.approvals.insert(nonce.clone(), head.clone());
                PullState::Queued(nonce.clone())
            }
            (Action::Dequeue { .. }, PullState::Queued(_)) => PullState::Open,
            (Action::Conclude { request, .. }, PullState::Queued(present)) if present != request => return,
            (Action::Conclude { outcome: Outcome::Ejected(why), .. }, _) => PullState::Ejected(why.clone()),
            _ => return,
        };
    }
}
