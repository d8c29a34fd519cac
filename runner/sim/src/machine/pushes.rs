//! A runner's pushes, each of which is written in its mirror, travels, meets the remote's faults, and is answered.

use std::time::Duration;

use knotless_core::claims::Claims;
use knotless_core::engine::{ChecksUpdate, Input, LogPart, LogsUpdate, Pushed, Written};
use knotless_core::oid::Oid;
use knotless_core::queue::Batch;
use knotless_core::record::Checks;
use knotless_core::request::Action;

use super::log_ref;
use crate::records::{Signed, Stored};
use crate::remote::{Lane, PushFault, Slot};
use crate::world::{World, tell};

const PATIENCE: Duration = Duration::from_secs(180);

struct Push {
    slot: Slot,
    /// Without one it is forced, and still fails if the ref moves while it travels.
    lease: Option<Option<Oid>>,
    commit: Oid,
    bytes: u64,
    /// For the story.
    about: String,
    arrived: Box<dyn FnOnce(&mut World)>,
}

impl Push {
    fn new(slot: Slot, lease: Option<Option<Oid>>, commit: &Oid) -> Self {
        Self { slot, lease, commit: commit.clone(), bytes: 0, about: String::new(), arrived: Box::new(|_| {}) }
    }
}

impl World {
    fn send(&mut self, index: usize, push: Push, answer: impl FnOnce(&mut Self, Pushed) + 'static) {
        let (life, lane) = (self.machines[index].lives, push.slot.lane());
        *self.checker.pushes.entry(lane).or_default() += 1;
        self.last_stir = self.now;
        let (there, through, back) = (self.latency(index), self.latency(index), self.latency(index));
        let patience = if lane == Lane::Claims { self.machines[index].flags.claim_timeout / 2 } else { PATIENCE };
        let reply = move |world: &mut Self, delay, pushed| {
            world.in_life(index, life, delay, Box::new(move |world| answer(world, pushed)));
        };

        self.later(there, move |world| {
            if let Err(why) = world.reaches_remote(index) {
                return reply(world, back, Pushed::Failed(why));
            }
            let seen = world.remote.refs.get(&push.slot).cloned();
            if push.lease.as_ref().is_some_and(|lease| *lease != seen) {
                return reply(world, back, Pushed::Stale);
            }
            let delay = match world.remote.faults.get(&lane) {
                Some(PushFault::Slow(delay)) => *delay,
                _ => through,
            };
            if delay > patience {
                reply(world, patience, Pushed::Failed("git gave no answer".to_owned()));
                return world.later(delay, move |world| drop(world.receive(index, push, seen)));
            }
            world.later(delay, move |world| {
                let pushed = world.receive(index, push, seen);
                reply(world, back, pushed);
            });
        });
    }

    fn receive(&mut self, index: usize, push: Push, seen: Option<Oid>) -> Pushed {
        let lane = push.slot.lane();
        let fault = self.remote.faults.get(&lane).copied();
        let pushed = match fault {
            Some(PushFault::Cut) => Pushed::Failed("the connection broke".to_owned()),
            Some(PushFault::Refused | PushFault::RefusedOnce) => Pushed::Refused("a hook declined".to_owned()),
            _ if self.remote.size_limit.is_some_and(|limit| push.bytes > limit) => {
                Pushed::Refused("the pack is too large".to_owned())
            }
            _ if self.remote.refs.get(&push.slot) != seen.as_ref() => Pushed::Stale,
            _ => Pushed::Done,
        };
        tell!(self, "        {} pushes {lane:?} {}: {pushed:?}", self.machines[index].name, push.about);
        self.last_stir = self.now;
        if fault == Some(PushFault::RefusedOnce) {
            self.remote.faults.remove(&lane);
        }
        if lane == Lane::Landing && matches!(pushed, Pushed::Refused(_)) {
            self.checker.landing_refused(&push.commit, self.remote.faults.contains_key(&Lane::Checks));
        }
        if pushed != Pushed::Done {
            return pushed;
        }

        (push.arrived)(self);
        match push.slot {
            Slot::Branch(name) => self.move_ref(&name, Some(&push.commit)),
            slot => self.remote.refs.set(slot, push.commit),
        }
        self.poke_others(index);
        if fault == Some(PushFault::AnswerLost) { Pushed::Failed("the connection broke".to_owned()) } else { pushed }
    }

    /// Writes a commit on `base` in the mirror.
    fn write(&mut self, index: usize, base: Option<&Oid>, content: Stored) -> Result<Oid, String> {
        let commit = self.remote.store(content);
        let mirror = self.mirror(index)?;
        if base.is_some_and(|base| !mirror.objects.contains(base)) {
            return Err("its parent is not in the mirror".to_owned());
        }
        mirror.objects.insert(commit.clone());
        Ok(commit)
    }

    fn fail(&mut self, index: usize, input: Input) {
        self.in_process(index, Duration::from_millis(5), move |world| world.deliver(index, input));
    }

    pub(super) fn push_claims(&mut self, index: usize, old: Option<Oid>, claims: Claims, repository: Option<String>) {
        let mut files = match old.as_ref().and_then(|old| self.remote.stored(old)) {
            Some(Stored::Claims(files)) => files.clone(),
            _ => Default::default(),
        };
        let machine = &self.machines[index];
        files.insert(machine.name.clone(), Signed::new(&claims, repository.as_deref(), Some(&machine.key)));
        let commit = match self.write(index, old.as_ref(), Stored::Claims(files)) {
            Ok(commit) => commit,
            Err(why) => return self.fail(index, Input::ClaimsPushed(Err(why))),
        };

        let mut push = Push::new(Slot::Claims, Some(old), &commit);
        if self.story.is_some() {
            let deploys: Vec<_> = claims.deploys.iter().map(ToString::to_string).collect();
            push.about = format!("{:?} {deploys:?}", claims.held).replace(&"0".repeat(24), "");
        }
        self.send(index, push, move |world, pushed| {
            world.deliver(index, Input::ClaimsPushed(Ok(Written { commit, pushed })));
        });
    }

    pub(super) fn push_checks(&mut self, index: usize, update: ChecksUpdate) {
        let ChecksUpdate { base, repository, records, profile } = update;
        let machine = &self.machines[index];
        let (name, key, is_local) = (machine.name.clone(), Some(&machine.key), machine.flags.is_local);
        let before = self.remote.checks_tree(base.as_ref());
        let is_on_remote = base.as_ref() == self.remote.refs.checks.get(&name);
        let rationed = before.filter(|_| is_on_remote && !is_local);
        self.checker.publishing(index, self.now, rationed, &records, &profile, machine.flags.agent_timeout);

        let mut tree = before.cloned().unwrap_or_default();
        let mut about = String::new();
        tree.profile = Some(Signed::new(&profile, repository.as_deref(), key));
        for (commit, checks) in records {
            if self.story.is_some() {
                about += &format!(
                    "{:?}",
                    checks.iter().map(|check| format!("{} {}", check.id, check.status)).collect::<Vec<_>>()
                );
            }
            match checks.is_empty() {
                true => tree.commits.remove(&commit),
                false => tree.commits.insert(commit, Signed::new(&Checks(checks), repository.as_deref(), key)),
            };
        }
        let commit = match self.write(index, base.as_ref(), Stored::Checks(tree)) {
            Ok(commit) => commit,
            Err(why) => return self.fail(index, Input::ChecksPushed(Err(why))),
        };
        if let Ok(mirror) = self.mirror(index) {
            mirror.own_checks = Some(commit.clone());
        }

        let push = Push { about, ..Push::new(Slot::Checks(name), None, &commit) };
        self.send(index, push, move |world, pushed| {
            world.checker.published(index, pushed == Pushed::Done);
            world.deliver(index, Input::ChecksPushed(Ok(Written { commit, pushed })));
        });
    }

    pub(super) fn push_logs(&mut self, index: usize, LogsUpdate { base, parts, .. }: LogsUpdate) {
        let name = self.machines[index].name.clone();
        if !self.machines[index].flags.is_local {
            self.checker.spend_ration(index, self.now);
        }
        let listed = self.remote.refs.logs.get(&name).filter(|_| self.reaches_remote(index).is_ok()).cloned();
        if let Ok(mirror) = self.mirror(index) {
            mirror.objects.extend(listed);
        }
        let mut logs = match base.as_ref().and_then(|base| self.remote.stored(base)) {
            Some(Stored::Logs(logs)) => logs.clone(),
            _ => Default::default(),
        };

        let mut arrived = Vec::new();
        for LogPart { check, start, end } in &parts {
            let is_there = self.machines[index].disk.logs.get(&check.id).is_some_and(|length| length >= end);
            let log = is_there.then(|| log_ref(check, *end));
            if let Some(log) = &log
                && logs.insert(log.path.as_str().into(), *end).unwrap_or(0) < *start
            {
                self.checker.violated(format!("{name} leaves a hole in the log of {}", check.id));
            }
            arrived.push(log);
        }
        let commit = match self.write(index, base.as_ref(), Stored::Logs(logs)) {
            Ok(commit) => commit,
            Err(why) => return self.fail(index, Input::LogsPushed(Err(why))),
        };

        let bytes = parts.iter().map(|part| part.end - part.start).sum();
        let mut push = Push { bytes, ..Push::new(Slot::Logs(name), None, &commit) };
        if self.story.is_some() {
            push.about = format!(
                "{:?}",
                parts.iter().map(|part| format!("{} to {}", part.check.id, part.end)).collect::<Vec<_>>()
            );
        }
        self.send(index, push, move |world, pushed| {
            if let (Pushed::Done, Ok(mirror)) = (&pushed, world.mirror(index)) {
                mirror.own_logs = Some(commit.clone()).filter(|commit| mirror.objects.contains(commit));
            }
            world.deliver(index, Input::LogsPushed(Ok((Written { commit, pushed }, arrived))));
        });
    }

    pub(super) fn append(
        &mut self,
        index: usize,
        parent: Option<Oid>,
        actions: Vec<Action>,
        repository: Option<String>,
    ) {
        let mut head = parent.clone();
        let mut requests = Vec::new();
        for action in actions {
            self.checker.concluding(&action, &self.people);
            let request = self.next_request(head.clone(), action);
            let record = Signed::new(&request, repository.as_deref(), Some(&self.machines[index].key));
            match self.write(index, head.as_ref(), Stored::Request { parent: head.clone(), record }) {
                Ok(commit) => head = Some(commit),
                Err(why) => return self.fail(index, Input::Appended(Pushed::Failed(why))),
            }
            requests.push(request);
        }

        let mut push = Push::new(Slot::Requests, Some(parent), &head.expect("there is an action"));
        push.arrived = Box::new(move |world| {
            for request in &requests {
                world.requested(request);
            }
        });
        self.send(index, push, move |world, pushed| world.deliver(index, Input::Appended(pushed)));
    }

    pub(super) fn land(&mut self, index: usize, batch: Batch) {
        let machine = &self.machines[index];
        self.checker.landing(&batch, &self.commits, &self.remote, &self.people, &machine.stored_state());
        if !machine.disk.mirror.as_ref().is_some_and(|mirror| mirror.objects.contains(&batch.commit)) {
            return self.fail(index, Input::Landed(Pushed::Failed("the commit is not in the mirror".to_owned())));
        }
        let push = Push::new(Slot::Branch(batch.git_ref), Some(Some(batch.base)), &batch.commit);
        self.send(index, push, move |world, pushed| world.deliver(index, Input::Landed(pushed)));
    }
}
