//! A checkout's submodules, each a repository of its own in its folder.
//!
//! Not in `.git/modules`, as git would have them: a commit chooses the names there, and so could put one inside another.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use knotless_core::cause::Cause;
use knotless_core::oid::Oid;
use knotless_core::text;
use knotless_core::workflow::{CheckoutOptions, History};

use super::history::{self, Extent};
use super::listing::Files;
use super::{MirrorCheckout, Part, Supply, failed, lay_out, make_room, not_fetched};
use crate::disk::Disk;
use crate::git::{Call, Git, Listing};
use crate::mirror::is_code;
use crate::util;

/// Nested ones included.
const MAX_SUBMODULES: usize = 256;
const FILE: &str = ".gitmodules";

/// What `.gitmodules` says of one.
#[derive(Default)]
struct Module {
    name: String,
    path: PathBuf,
    url: Option<String>,
    is_off: bool,
}

/// One that is to be laid out.
struct Wanted<'a> {
    parent: &'a Part,
    module: &'a Module,
    commit: Oid,
    history: History,
}

/// Gives `top`, and then each submodule after its parent.
pub async fn lay_out_all(
    top: Part,
    options: CheckoutOptions,
    disk: &Arc<Disk>,
    notes: &mut Vec<String>,
) -> Result<Vec<Part>, Cause> {
    let (mut parts, mut next, mut left_out) = (vec![top], 0, Vec::new());
    while let Some(parent) = parts.get(next) {
        let links: Vec<_> = parent.files.iter().filter(|entry| entry.is_submodule()).collect();
        let modules = if options.submodules && !links.is_empty() { modules(parent).await? } else { Vec::new() };

        let mut children = Vec::new();
        for link in links {
            let module = modules.iter().find(|module| module.path == link.path && !module.is_off);
            let Some(module) = module.filter(|module| module.url.is_some() && link.is_really_in(&parent.tree)) else {
                left_out.push(parent.path.join(link.path).display().to_string());
                continue;
            };
            if parts.len() + children.len() > MAX_SUBMODULES {
                let why = format!("there are more than the limit of {MAX_SUBMODULES}");
                return Err(Cause::NotFetched { what: "the submodules".to_owned(), why });
            }
            let wanted = Wanted { parent, module, commit: link.id.parse().map_err(failed)?, history: options.history };
            children.push(wanted.lay_out(disk, notes).await?);
        }
        parts.extend(children);
        next += 1;
    }

    if !left_out.is_empty() {
        let why = match options.submodules {
            true => "`.gitmodules` gives them no address, or has `update = none`",
            false => "`checkout: {submodules: true}` fetches them",
        };
        notes.push(format!("submodules are not fetched: {}; {why}", text::some_of(&left_out)));
    }
    Ok(parts)
}

async fn modules(part: &Part) -> Result<Vec<Module>, Cause> {
    if !part.files.iter().any(|entry| entry.is_file() && entry.path == Path::new(FILE)) {
        return Ok(Vec::new());
    }
    let list =
        part.git().call(["config", "--no-includes", "--null", "--list", "--blob", &format!("{}:{FILE}", part.commit)]);
    let what = || format!("the submodules of {}", part.path.join(FILE).display());
    let settings = list.without_user_config().bytes().await.map_err(|error| not_fetched(what(), &error))?;

    let (mut modules, mut places) = (Vec::<Module>::new(), HashMap::new());
    for setting in settings.split(|&byte| byte == 0) {
        let Some(end) = setting.iter().position(|&byte| byte == b'\n') else { continue };
        let (key, value) = (String::from_utf8_lossy(&setting[..end]), &setting[end + 1..]);
        let Some((name, key)) = key.strip_prefix("submodule.").and_then(|rest| rest.rsplit_once('.')) else { continue };
        let place = *places.entry(name.to_owned()).or_insert_with(|| {
            modules.push(Module { name: name.to_owned(), ..Module::default() });
            modules.len() - 1
        });
        match key {
            "path" => modules[place].path = OsStr::from_bytes(value).into(),
            "url" => modules[place].url = Some(String::from_utf8_lossy(value).into_owned()),
            "update" => modules[place].is_off = value == b"none",
            _ => {}
        }
    }
    Ok(modules)
}

impl Wanted<'_> {
    fn path(&self) -> PathBuf {
        self.parent.path.join(&self.module.path)
    }

    fn not_fetched(&self, error: &anyhow::Error) -> Cause {
        not_fetched(format!("the submodule {}", self.path().display()), error)
    }

    async fn lay_out(&self, disk: &Arc<Disk>, notes: &mut Vec<String>) -> Result<Part, Cause> {
        let (parent, side) = match &self.parent.supply {
            Supply::Remote(parent, side) => (parent, side),
            Supply::Folder(folder) => {
                let source = self.in_folder(folder.join(&self.module.path)).await;
                return self.lay_out_from(source.map_err(|error| self.not_fetched(&error))?, disk, notes).await;
            }
        };
        let remote = side.allowed.remote(parent, self.module.url.as_deref().unwrap_or_default());
        let remote = remote
            .map_err(|why| Cause::NotFetched { what: format!("the submodule {}", self.path().display()), why })?;
        let mirror = side.take(&remote, disk).await;
        let _kept = disk.keep(&mirror.git.dir);

        // Once more if the mirror turns out to be lost or damaged.
        let mut is_second = false;
        loop {
            let fetched = Box::pin(mirror.fetch_commit(&remote, &self.commit)).await;
            let generation = mirror.generation();
            let laid_out = match fetched {
                Ok(()) => {
                    let source = self.source(
                        mirror.git.clone(),
                        mirror.code_refs(),
                        Supply::Remote(remote.clone(), side.clone()),
                    );
                    self.lay_out_from(source, disk, notes).await
                }
                Err(error) if mirror.is_open() || generation == 0 => return Err(self.not_fetched(&error)),
                Err(error) => Err(self.not_fetched(&error)),
            };
            match laid_out {
                Err(cause) if !is_second && mirror.is_to_blame(generation, &self.commit, &cause.to_string()).await => {
                    is_second = true;
                    util::remove_tree(&self.parent.tree.join(&self.module.path));
                }
                other => return other,
            }
        }
    }

    async fn in_folder(&self, folder: PathBuf) -> Result<MirrorCheckout> {
        let absent = || anyhow!("the working tree does not have it; run git submodule update --init --recursive");
        if !folder.join(".git").exists() {
            return Err(absent());
        }
        let dir = folder.join(Call::within(&folder, ["rev-parse", "--git-common-dir"]).text().await?);
        let git = Git { dir, interactive: false };
        git.call(["cat-file", "-e", self.commit.as_str()]).bytes().await.map_err(|_| absent())?;
        let mut refs = git.show_refs(&[]).await?;
        refs.retain(is_code);
        Ok(self.source(git, Arc::new(refs), Supply::Folder(folder)))
    }

    fn source(&self, git: Git, refs: Arc<Listing>, supply: Supply) -> MirrorCheckout {
        MirrorCheckout {
            git,
            refs,
            default_branch: None,
            commit: self.commit.clone(),
            git_ref: None,
            is_partial: false,
            supply,
        }
    }

    async fn lay_out_from(
        &self,
        mut source: MirrorCheckout,
        disk: &Arc<Disk>,
        notes: &mut Vec<String>,
    ) -> Result<Part, Cause> {
        let (files, old) = tokio::try_join!(Files::of(&source.git, &source.commit), history::size_if_large(&source))
            .map_err(failed)?;
        let (left_out, sent) = if self.history == History::Full { (None, old) } else { (old, None) };
        make_room(disk, files.room().saturating_add(2 * sent.unwrap_or(0))).await?;

        let (tree, path) = (self.parent.tree.join(&self.module.path), self.path());
        if left_out.is_some() {
            source.refs = Arc::default();
        }
        lay_out(&source, &tree, if left_out.is_some() { Extent::OneCommit } else { Extent::All })
            .await
            .map_err(failed)?;
        let part = Part { tree, path, commit: source.commit, files, supply: source.supply };
        self.register(&part).await.map_err(failed)?;

        if left_out.is_some() {
            notes.push(format!(
                "the submodule {} has a large history, so only its one commit is here; `checkout: {{history: full}}` sends all",
                part.path.display()
            ));
        }
        Ok(part)
    }

    /// As `git submodule init` would. The address has no credentials.
    async fn register(&self, part: &Part) -> Result<()> {
        let address = match &part.supply {
            Supply::Remote(remote, _) => remote.to_string(),
            Supply::Folder(folder) => folder.display().to_string(),
        };
        let set = |git: Git, key: String| git.call(["config", "--", &key, &address]).without_user_config().bytes();
        let key = format!("submodule.{}.url", self.module.name);
        tokio::try_join!(set(self.parent.git(), key), set(part.git(), "remote.origin.url".to_owned())).map(drop)
    }
}
