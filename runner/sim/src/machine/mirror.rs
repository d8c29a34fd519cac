//! A runner's mirror: looks, and the answers to the engine's questions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use knotless_core::engine::{Answer, ClaimsFound, Input, Look, Merge, MirrorState, Query, Requests, Workflows};
use knotless_core::names::RefName;
use knotless_core::oid::Oid;
use knotless_core::queue::{Batch, Candidate};
use knotless_core::squash;
use knotless_core::trust::{self, Trust};

use super::Room;
use crate::git::{Commit, oid_of};
use crate::records::Stored;
use crate::remote::Refs;
use crate::world::World;

#[derive(Clone, Default)]
pub struct Mirror {
    pub objects: HashSet<Oid>,
    trust_files: HashMap<Oid, Rc<str>>,
    pub own_checks: Option<Oid>,
    pub own_logs: Option<Oid>,
}

const LOST: &str = "the mirror is damaged";
const NO_ROOM: &str = "it does not fit";

impl World {
    pub(super) fn reaches_remote(&self, index: usize) -> Result<(), String> {
        if self.remote.is_down || self.machines[index].is_cut_off { Err("no route".to_owned()) } else { Ok(()) }
    }

    /// One way, to the remote or from it.
    pub(super) fn latency(&mut self, index: usize) -> Duration {
        if self.machines[index].flags.is_local { self.millis(2..20) } else { self.millis(50..600) }
    }

    /// For writing.
    pub(super) fn mirror(&mut self, index: usize) -> Result<&mut Mirror, String> {
        let disk = &mut self.machines[index].disk;
        if disk.room == Room::None {
            return Err("No space left on device".to_owned());
        }
        disk.mirror.as_mut().ok_or_else(|| LOST.to_owned())
    }

    pub(super) fn look(&mut self, index: usize) {
        let (there, back) = (self.latency(index), self.latency(index));
        self.in_process(index, there, move |world| {
            let listed = world.reaches_remote(index).map(|()| world.remote.refs.clone());
            world.in_process(index, back, move |world| {
                let look = listed.and_then(|refs| world.fetch(index, refs));
                world.deliver(index, Input::Looked(look));
            });
        });
    }

    fn fetch(&mut self, index: usize, refs: Refs) -> Result<Arc<Look>, String> {
        let machine = &mut self.machines[index];
        let process = machine.process.as_mut().expect("a look is its process's");
        let is_full = machine.disk.room == Room::None;
        if machine.disk.mirror.is_none() && is_full {
            return Err("No space left on device".to_owned());
        }
        let is_new = machine.disk.mirror.is_none();
        let mirror = machine.disk.mirror.get_or_insert_default();
        if is_new || process.opened.is_none() {
            self.checker.published(index, false);
            let generation = process.opened.as_ref().map_or(0, |opened| opened.generation + 1);
            let (checks, logs) = (mirror.own_checks.clone(), mirror.own_logs.clone());
            process.opened = Some(MirrorState { generation, checks, logs });
        }

        let is_new = |name: &&RefName| refs.tips.get(*name).is_some_and(|tip| !mirror.objects.contains(tip));
        let unfetched: BTreeMap<_, _> =
            machine.disk.oversized.iter().filter(is_new).map(|name| (name.clone(), NO_ROOM.to_owned())).collect();
        if mirror.objects.is_empty() && refs.head.as_ref().is_some_and(|head| unfetched.contains_key(head)) {
            return Err(NO_ROOM.to_owned());
        }
        let tips = refs.tips.iter().filter(|(name, _)| !unfetched.contains_key(*name)).map(|(_, tip)| tip);

        let mut wanted: Vec<_> = tips.chain(&refs.requests).chain(refs.checks.values()).collect();
        while let Some(oid) = wanted.pop() {
            if mirror.objects.contains(oid) {
                continue;
            }
            if is_full {
                return Err("No space left on device".to_owned());
            }
            mirror.objects.insert(oid.clone());
            if self.commits.is_commit(oid) {
                let commit = self.commits.get(oid);
                wanted.extend(&commit.parents);
                mirror.trust_files.extend(commit.tree.get(trust::FILE).map(|text| (oid_of(text), text.clone())));
            } else if let Some(Stored::Request { parent, .. }) = self.remote.stored(oid) {
                wanted.extend(parent);
            }
        }

        Ok(Arc::new(Look {
            head: refs.head.filter(|name| refs.tips.contains_key(name)),
            tips: refs.tips,
            unfetched,
            requests: refs.requests,
            logs: refs.logs.get(&machine.name).cloned(),
            checks: refs.checks,
            claims: refs.claims,
            mirror: process.opened.clone().unwrap_or_default(),
        }))
    }

    pub(super) fn read_claims(&mut self, index: usize) {
        let (there, back) = (self.latency(index), self.latency(index));
        self.in_process(index, there, move |world| {
            let head = world.reaches_remote(index).map(|()| world.remote.refs.claims.clone());
            world.in_process(index, back, move |world| {
                let found = head.and_then(|head| {
                    world.mirror(index)?.objects.extend(head.clone());
                    let records = match head.as_ref().and_then(|head| world.remote.stored(head)) {
                        Some(Stored::Claims(files)) => {
                            files.iter().map(|(name, record)| (name.clone(), record.open().clone())).collect()
                        }
                        _ => Vec::new(),
                    };
                    Ok(ClaimsFound { head, records })
                });
                world.deliver(index, Input::ClaimsRead(found));
            });
        });
    }

    pub(super) fn ask(&mut self, index: usize, query: Query) {
        let is_slow = matches!(query, Query::Merge { .. } | Query::Stack { .. } | Query::Changed { .. });
        let delay = if is_slow { self.millis(5..300) } else { Duration::from_millis(1) };
        self.in_process(index, delay, move |world| {
            let answer = match world.machines[index].disk.mirror.take() {
                Some(mut mirror) => {
                    let answer = world.answer(&mut mirror, &query);
                    world.machines[index].disk.mirror = Some(mirror);
                    answer
                }
                None => None,
            };
            world.deliver(index, Input::Answered(query, answer.ok_or_else(|| LOST.to_owned())));
        });
    }

    /// `None` where the mirror lacks an object without which git cannot tell.
    fn answer(&mut self, mirror: &mut Mirror, query: &Query) -> Option<Answer> {
        let has = |oid: &Oid| mirror.objects.contains(oid);
        let need = |oid: &Oid| has(oid).then_some(());
        let trust_blob = |commit: &Commit| commit.tree.get(trust::FILE).map(oid_of);
        let trailer = |commit: &Commit| {
            commit.message.lines().last().filter(|line| line.starts_with("Knotless-Pull")).map(str::to_owned)
        };
        Some(match query {
            Query::TrustBlob(commit) => Answer::TrustBlob(need(commit).map(|()| trust_blob(self.commits.get(commit)))?),
            Query::TrustHistory(tip) => {
                need(tip)?;
                let mut versions: Vec<_> = self.commits.history(tip).map(|(_, commit)| trust_blob(commit)).collect();
                versions.dedup();
                versions.truncate(20);
                Answer::TrustHistory(versions)
            }
            Query::Trust(blob) => Answer::Trust(match mirror.trust_files.get(blob) {
                Some(text) => Trust::parse(text.as_bytes()),
                None => Err("it is missing".to_owned()),
            }),
            Query::Workflows(commit) if has(commit) => {
                Answer::Workflows(Workflows::Found(self.commits.workflows(commit)))
            }
            Query::Workflows(_) => Answer::Workflows(Workflows::Missing),
            Query::Changed { from, to } => {
                need(to)?;
                let paths = || self.commits.changed(from, to).iter().map(|path| path.as_bytes().to_vec()).collect();
                Answer::Changed(has(from).then(|| Arc::new(paths())))
            }
            Query::MergeBase(one, other) => {
                need(one).and(need(other))?;
                Answer::MergeBase(self.commits.merge_base(one, other).cloned())
            }
            Query::Merge { base, head, .. } if !has(base) || !has(head) => Answer::Merge(Merge::Missing),
            Query::Merge { pull, base, head, landed, .. } => {
                Answer::Merge(self.merge(mirror, *pull, base, head, landed))
            }
            Query::Stack { base_ref, base, pulls, time } => {
                pulls.iter().map(|pull| &pull.entry.head).chain([base]).try_for_each(need)?;
                Answer::Stack(self.stack(mirror, base_ref, base, pulls, *time))
            }
            Query::LandedSince { tip, others, head } => {
                need(tip)?;
                let since = others.iter().filter(|other| has(other)).chain([tip]).flat_map(|tip| {
                    let parted = self.commits.merge_base(tip, head).filter(|_| has(head));
                    self.commits.history(tip).take_while(move |(oid, _)| Some(*oid) != parted)
                });
                let landings = since.filter_map(|(oid, commit)| Some((trailer(commit)?, oid.clone())));
                Answer::LandedSince(Arc::new(landings.collect()))
            }
            Query::Shared { head, others } => {
                need(head)?;
                let (present, missing): (Vec<_>, Vec<_>) = others.iter().partition(|other| has(other));
                self.checker.lost_heads.extend(missing.into_iter().cloned());
                Answer::Shared(self.commits.shared(head, present).into_iter().cloned().collect())
            }
            Query::Landings(tip) => {
                need(tip)?;
                let landings =
                    self.commits.history(tip).filter_map(|(oid, commit)| Some((trailer(commit)?, oid.clone())));
                Answer::Landings(Arc::new(landings.collect()))
            }
            Query::Checks { head, commit } => {
                need(head)?;
                let record = self.remote.checks_tree(Some(head))?.commits.get(commit);
                Answer::Checks(Arc::new(record.iter().map(|record| record.open().clone()).collect()))
            }
            Query::Profile(head) => {
                need(head)?;
                let record = self.remote.checks_tree(Some(head))?.profile.as_ref();
                Answer::Profile(record.and_then(|record| record.open().clone().ok()).map(Arc::new))
            }
            Query::Requests { head, .. } if !has(head) => Answer::Requests(Requests::Unrelated),
            Query::Requests { head, after } => Answer::Requests(self.read_requests(head, after.as_ref())),
            Query::Grants(scope) => Answer::Grants(!self.granted(scope).is_empty()),
        })
    }

    fn merge(&mut self, mirror: &mut Mirror, pull: u64, base: &Oid, head: &Oid, landed: &[Oid]) -> Merge {
        let merged = self.commits.merge(base, head, &Vec::from_iter(landed));
        let is_empty = merged.as_ref() == Ok(&self.commits.get(base).tree);
        if is_empty || merged.is_err() {
            self.checker.blame(pull, head);
        }
        match merged {
            Ok(tree) => {
                let commit = self.commits.make(&[base, head], tree, format!("Merge pull #{pull}"), 0);
                mirror.objects.insert(commit.clone());
                Merge::Clean { commit, is_empty }
            }
            Err(files) => Merge::Conflicts(files),
        }
    }

    fn stack(
        &mut self,
        mirror: &mut Mirror,
        base_ref: &RefName,
        base: &Oid,
        pulls: &[Candidate],
        time: u64,
    ) -> Option<Batch> {
        let mut batch = Batch::on(base_ref, base, time);
        for candidate @ Candidate { entry, proposal, .. } in pulls {
            let merged = self.commits.merge(&batch.commit, &entry.head, &batch.squashed_before(candidate)).ok();
            if let Some(tree) = merged.filter(|tree| *tree != self.commits.get(&batch.commit).tree) {
                mirror.trust_files.extend(tree.get(trust::FILE).map(|text| (oid_of(text), text.clone())));
                let squash = self.commits.make(&[&batch.commit], tree, squash::message(entry, proposal, &[]), time);
                mirror.objects.insert(squash.clone());
                batch.add(candidate, squash);
            }
        }
        self.checker.built(&batch, &self.commits);
        (!batch.members.is_empty()).then_some(batch)
    }

    fn read_requests(&self, head: &Oid, after: Option<&Oid>) -> Requests {
        const AT_ONCE: usize = 25;
        let mut records = Vec::new();
        let mut next = Some(head);
        while next != after {
            let Some((oid, Stored::Request { parent, record })) =
                next.and_then(|oid| Some((oid, self.remote.stored(oid)?)))
            else {
                return Requests::Unrelated;
            };
            records.push((oid, record));
            next = parent.as_ref();
        }
        let oldest = records.into_iter().rev().take(AT_ONCE);
        Requests::Read(Arc::new(oldest.map(|(oid, record)| (oid.clone(), record.open().clone())).collect()))
    }
}
