//! Commits, with trees that are maps from path to text, and merges that take whole files.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use knotless_core::oid::Oid;
use knotless_core::workflow::{self, Parsed};

pub type Tree = BTreeMap<Rc<str>, Rc<str>>;

pub struct Commit {
    pub parents: Vec<Oid>,
    pub tree: Tree,
    pub message: String,
    /// Greater than any parent's.
    depth: usize,
    workflows: OnceCell<Arc<Vec<Parsed>>>,
}

/// Every commit that anybody has made. Who has which is kept apart.
#[derive(Default)]
pub struct Commits {
    commits: HashMap<Oid, Rc<Commit>>,
    parsed: std::cell::RefCell<HashMap<u64, Arc<Vec<Parsed>>>>,
}

pub fn hash(content: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    hasher.finish()
}

pub fn oid_of(content: impl Hash) -> Oid {
    format!("{:016x}{:024}", hash(content), 0).parse().expect("it has 40 digits")
}

impl Commits {
    pub fn get(&self, oid: &Oid) -> &Rc<Commit> {
        &self.commits[oid]
    }

    pub fn is_commit(&self, oid: &Oid) -> bool {
        self.commits.contains_key(oid)
    }

    /// The same arguments make the same commit.
    pub fn make(&mut self, parents: &[&Oid], tree: Tree, message: String, time: u64) -> Oid {
        let oid = oid_of((parents, &tree, &message, time));
        let depth = parents.iter().map(|parent| self.get(parent).depth + 1).max().unwrap_or(0);
        let parents = parents.iter().copied().cloned().collect();
        let commit = Commit { parents, tree, message, depth, workflows: OnceCell::new() };
        self.commits.entry(oid.clone()).or_insert_with(|| Rc::new(commit));
        oid
    }

    /// Along first parents, newest first.
    pub fn history<'a>(&'a self, tip: &'a Oid) -> impl Iterator<Item = (&'a Oid, &'a Commit)> {
        std::iter::successors(Some(tip), |oid| self.get(oid).parents.first()).map(|oid| (oid, &**self.get(oid)))
    }

    /// Only what is pushed is ever merged, and nothing that is pushed has two parents.
    pub fn merge_base<'a>(&'a self, mut one: &'a Oid, mut other: &'a Oid) -> Option<&'a Oid> {
        while one != other {
            let deeper = if self.get(one).depth >= self.get(other).depth { &mut one } else { &mut other };
            *deeper = self.get(deeper).parents.first()?;
        }
        Some(one)
    }

    pub fn changed(&self, from: &Oid, to: &Oid) -> BTreeSet<Rc<str>> {
        let (from, to) = (&self.get(from).tree, &self.get(to).tree);
        from.keys().chain(to.keys()).filter(|path| from.get(*path) != to.get(*path)).cloned().collect()
    }

    /// The newest commit of `head`'s history that is in that of any of `others`.
    pub fn shared<'a>(&'a self, head: &'a Oid, others: impl IntoIterator<Item = &'a Oid>) -> Option<&'a Oid> {
        others.into_iter().filter_map(|other| self.merge_base(head, other)).max_by_key(|oid| self.get(oid).depth)
    }

    /// As if `squashed` were parents of `base`. The error has the files that conflict.
    pub fn merge(&self, base: &Oid, head: &Oid, squashed: &[&Oid]) -> Result<Tree, Vec<String>> {
        let ancestor = self.shared(head, [squashed, &[base]].concat()).ok_or_else(|| vec!["every file".to_owned()])?;
        let (was, theirs) = (&self.get(ancestor).tree, &self.get(head).tree);
        let mut tree = self.get(base).tree.clone();
        let mut conflicts = Vec::new();
        for path in self.changed(ancestor, head) {
            if tree.get(&path) != was.get(&path) && tree.get(&path) != theirs.get(&path) {
                conflicts.push(path.to_string());
            }
            match theirs.get(&path) {
                Some(text) => tree.insert(path, text.clone()),
                None => tree.remove(&path),
            };
        }
        if conflicts.is_empty() { Ok(tree) } else { Err(conflicts) }
    }

    pub fn workflows(&self, oid: &Oid) -> Arc<Vec<Parsed>> {
        let commit = self.get(oid);
        let parse = || {
            let files: Vec<_> = commit.tree.iter().filter(|(path, _)| path.starts_with(workflow::DIR)).collect();
            let parse = || {
                let files: Vec<_> =
                    files.iter().map(|(path, text)| (path.to_string(), text.as_bytes().into())).collect();
                Arc::new(workflow::parse_all(&files))
            };
            self.parsed.borrow_mut().entry(hash(&files)).or_insert_with(parse).clone()
        };
        commit.workflows.get_or_init(parse).clone()
    }
}
