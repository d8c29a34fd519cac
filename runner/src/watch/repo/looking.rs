//! Finding out what has changed on the remote.

use std::sync::Arc;

use notify::RecursiveMode;
use tokio::time::Instant;
use tracing::info;

use super::Repo;
use crate::forge::Forge;
use crate::util;

impl Repo {
    pub(super) async fn look(&mut self) {
        let (fingerprint, began) = (self.forge.fingerprint(), Instant::now());
        if fingerprint.is_none() || fingerprint != self.fingerprint {
            let _ = self.runner.shop.disk.make_room(0).await;
            let (mut life, before) = (self.runner.life.subscribe(), self.forge.snapshot());
            let looked = tokio::select! {
                looked = self.forge.look_as_runner() => looked,
                // A remote that hangs must not hold up a drain.
                Ok(()) = life.changed() => return self.pass_on_signals(),
            };
            if let Err(error) = looked {
                let message =
                    format!("{}: cannot be reached, and is tried again at each sweep: {error:#}", self.name());
                return self.unreachable.raise_as(String::new(), &message);
            }
            self.settle_default_branch();
            self.unplanned |= self.forge.snapshot() != before;
        }
        if self.unreachable.clear() && self.looked.is_some() {
            info!("{}: reachable again", self.name());
        }
        (self.fingerprint, self.looked, self.fresh) = (fingerprint, Some(began), true);
    }

    /// The default branch holds the trust file and gets the secrets. Where `HEAD` names no branch, anyone could
    /// push the one that it does name, so a guess stands until `HEAD` confirms it or its branch is gone.
    fn settle_default_branch(&mut self) {
        let standing = self.state(|state| state.guessed_default.take()).filter(|name| self.forge.tip(name).is_some());
        let guess = match standing {
            Some(name) if self.forge.default_is_guessed || self.forge.default_branch() != Some(&name) => Some(name),
            _ => self.forge.default_branch().filter(|_| self.forge.default_is_guessed).map(str::to_owned),
        };
        if let Some(name) = &guess {
            self.warn_once(&format!("taking {name} for the default branch, since HEAD named none; confirm it there with: git symbolic-ref HEAD {name}"));
            Arc::make_mut(&mut self.forge.refs).head = guess.clone();
        }
        self.state(|state| state.guessed_default = guess);
    }

    pub(super) fn watch_refs(&self) -> Option<notify::RecommendedWatcher> {
        let (dirs, watched) = (self.forge.local_dirs(), self.watched.clone());
        let folders = dirs
            .iter()
            .flat_map(|dir| [(dir.clone(), RecursiveMode::NonRecursive), (dir.join("refs"), RecursiveMode::Recursive)]);
        let own = Forge::refs_of(&self.runner.name);
        let hint = move |paths: &[std::path::PathBuf]| {
            if paths.iter().any(|path| {
                path.extension().is_none_or(|extension| extension != "lock")
                    && !own.iter().any(|name| path.ends_with(name))
            }) {
                watched.poke.notify_one();
            }
        };
        (!dirs.is_empty()).then(|| util::watch_folders(folders, hint)).flatten()
    }
}
