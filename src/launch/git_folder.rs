//! Reads a repository's git directories. An agent may have written every file that is read here, so git
//! itself is never run.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{git_config, lookup, workspace};
use crate::sys::resolved_path::ResolvedPath;

const MAX_FILE: u64 = 1 << 20;

/// Bounds the search for the git directories of submodules, and the files that a configuration includes.
const MAX_VISITED: usize = 10_000;

/// The real path of a git directory.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GitFolder {
    pub path: PathBuf,
    /// It holds only the state of a linked worktree, and shares the rest with another git directory.
    pub is_of_worktree: bool,
    /// The top of the checkout, if that is known.
    checkout: Option<PathBuf>,
}

/// The git directories of each repository around `folder`, with those of its submodules and worktrees.
pub(super) fn around(folder: &Path) -> anyhow::Result<BTreeSet<GitFolder>> {
    let mut found = BTreeSet::new();
    for root in workspace::enclosing_roots(folder) {
        let common = common_folder(root);
        let mut pending = vec![common.clone()];
        for _ in 0..MAX_VISITED {
            let Some(path) = pending.pop() else { break };
            if path != common && !lookup::exists(&path.join("HEAD"))? {
                // A submodule's name can have slashes.
                pending.extend(subfolders(&path)?);
                continue;
            }
            pending.extend(subfolders(&path.join("modules"))?);
            found.extend(worktrees(&path)?.map(|(path, pointer)| GitFolder {
                path,
                is_of_worktree: true,
                checkout: pointer.parent().map(Path::to_owned),
            }));
            let beside = path.parent().filter(|_| path.ends_with(".git")).map(Path::to_owned);
            let checkout = configured_checkout(&path).or(beside);
            found.insert(GitFolder { path, is_of_worktree: false, checkout });
        }
    }
    Ok(found)
}

impl GitFolder {
    /// The paths through which git could be led away from those in `protected`. Some do not exist.
    pub(super) fn paths_that_redirect(&self, protected: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
        let is_protected =
            |name: &str| self.path.join(name).ancestors().any(|own| protected.contains(own));
        let mut paths =
            Vec::from(["commondir", "config.worktree"].map(|name| self.path.join(name)));
        paths.extend(self.is_of_worktree.then(|| self.path.join("gitdir")));
        let pointer = self.checkout.as_ref().map(|checkout| checkout.join(".git"));
        paths.extend(pointer.filter(|pointer| pointer.is_file()));
        let configs = config_files(&self.path);
        if is_protected("hooks") {
            let elsewhere =
                configs.iter().flat_map(|file| setting(file, |name| name == "core.hookspath"));
            let base = self.checkout.as_ref().unwrap_or(&self.path);
            let folders: Vec<_> = elsewhere
                .map(|folder| base.join(folder))
                .chain([self.path.join("hooks")])
                .collect();
            let hooks =
                folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|hook| hook.path());
            paths.extend(hooks.filter(|hook| hook.is_symlink()));
            paths.extend(folders);
        }
        if is_protected("config") {
            paths.extend(configs);
            // Git writes a new configuration to this file and then renames it. An agent that had opened
            // the file in between could go on writing to it.
            paths.extend(["config.lock", "config.worktree.lock"].map(|name| self.path.join(name)));
        }
        paths
    }
}

/// The git directory of the checkout at `root`.
pub(crate) fn of_checkout(root: &Path) -> PathBuf {
    let pointer = root.join(".git");
    match read(&pointer) {
        Some(text) => follow(root, text.trim_start_matches("gitdir:")),
        None => ResolvedPath::resolve(&pointer).real_path,
    }
}

/// The git directory that has the configuration and the objects of the checkout at `root`.
pub(crate) fn common_folder(root: &Path) -> PathBuf {
    let own = of_checkout(root);
    read(&own.join("commondir")).map(|text| follow(&own, &text)).unwrap_or(own)
}

/// The folders in which `git_folder` keeps the state of its linked worktrees, each with that worktree's `.git`.
pub(super) fn worktrees(
    git_folder: &Path,
) -> anyhow::Result<impl Iterator<Item = (PathBuf, PathBuf)> + use<>> {
    let states = subfolders(&git_folder.join("worktrees"))?.into_iter();
    Ok(states.filter_map(|state| Some((state.clone(), worktree_pointer(&state)?))))
}

/// The `.git` file to which the state of a linked worktree points back.
pub(super) fn worktree_pointer(state: &Path) -> Option<PathBuf> {
    Some(follow(state, &read(&state.join("gitdir"))?))
}

/// The checkout to which the git directory of a submodule points back.
pub(super) fn configured_checkout(git_folder: &Path) -> Option<PathBuf> {
    let checkout =
        setting(&git_folder.join("config"), |name| name == "core.worktree").into_iter().next()?;
    Some(ResolvedPath::resolve(&git_folder.join(checkout)).real_path)
}

/// The configuration files of a git directory, and the files that they include.
fn config_files(git_folder: &Path) -> BTreeSet<PathBuf> {
    let mut pending = Vec::from(["config", "config.worktree"].map(|name| git_folder.join(name)));
    let mut files = BTreeSet::new();
    for _ in 0..MAX_VISITED {
        let Some(file) = pending.pop() else { break };
        if files.insert(file.clone()) {
            pending.extend(
                setting(&file, |name| name.starts_with("include") && name.ends_with(".path"))
                    .iter()
                    .map(|included| file.with_file_name(included)),
            );
        }
    }
    files
}

/// The values of the settings that `is_wanted` selects by name, as paths.
fn setting(file: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let values = git_config::parse(&read(file).unwrap_or_default())
        .into_iter()
        .filter(|(name, _)| is_wanted(name));
    let to_path = |value: &str| match value.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((inside, home)) => home.join(inside),
        None => value.into(),
    };
    values.map(|(_, value)| to_path(&value)).collect()
}

fn subfolders(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let folders = lookup::list(folder)?.into_iter().filter(|(_, kind)| kind.is_dir());
    Ok(folders.map(|(name, _)| folder.join(name)).collect())
}

fn follow(base: &Path, text: &str) -> PathBuf {
    ResolvedPath::resolve(&base.join(text.trim())).real_path
}

/// Reads only a regular file, because opening a named pipe would block.
fn read(path: &Path) -> Option<String> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    let mut bytes = Vec::new();
    file.take(MAX_FILE).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
