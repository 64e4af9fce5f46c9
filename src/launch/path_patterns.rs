//! Finds the paths that the patterns of `filesystem.hidden`, `filesystem.readOnly` and `run.devices` name.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::FileType;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::{git_folder, lookup, workspace};
use crate::policy::TextGlob;

/// Each match needs a mount.
const MAX_MATCHES: usize = 1000;

/// What a search does with a path that matches.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keep {
    Existing,
    /// Git would take the files of a masked folder for deleted, so in a repository each file is kept instead.
    FilesInRepository,
    /// A path is kept even if it does not exist, provided that no wildcard has to match a missing name.
    MissingToo,
}

#[derive(Default)]
struct PatternSearch {
    found: BTreeSet<PathBuf>,
    /// Each folder is read once, however many patterns visit it.
    listings: HashMap<PathBuf, Vec<(OsString, FileType)>>,
}

impl PatternSearch {
    fn list(&mut self, folder: &Path) -> anyhow::Result<&[(OsString, FileType)]> {
        if !self.listings.contains_key(folder) {
            self.listings.insert(folder.to_owned(), lookup::list(folder)?);
        }
        Ok(&self.listings[folder])
    }
}

/// The existing paths to hide from a launch in `workdir`.
pub(super) fn hidden<'a>(
    patterns: impl Iterator<Item = &'a PathBuf>,
    workdir: &Path,
) -> anyhow::Result<BTreeSet<PathBuf>> {
    let mut search = PatternSearch::default();
    for pattern in patterns {
        add_from_workspace(workdir, pattern, Keep::FilesInRepository, &mut search)
            .context("filesystem.hidden")?;
    }
    Ok(search.found)
}

/// The paths that a launch in `workdir` must neither change nor create.
pub(super) fn read_only<'a>(
    patterns: impl Iterator<Item = &'a PathBuf>,
    workdir: &Path,
) -> anyhow::Result<BTreeSet<PathBuf>> {
    let (mut search, mut git_folders) = (PatternSearch::default(), BTreeSet::new());
    for pattern in patterns {
        let added = match without_root(pattern).strip_prefix(".git") {
            Ok(inside) => {
                if git_folders.is_empty() {
                    git_folders = git_folder::around(workdir).context("filesystem.readOnly")?;
                }
                git_folders.iter().filter(|folder| !folder.is_of_worktree).try_for_each(|folder| {
                    add_matches(&folder.path, inside, keep_for(inside), &mut search)
                })
            }
            Err(_) => add_from_workspace(workdir, pattern, keep_for(pattern), &mut search),
        };
        added.context("filesystem.readOnly")?;
    }
    for folder in &git_folders {
        search.found.extend(folder.paths_that_redirect(&search.found));
    }
    Ok(search.found)
}

/// The existing paths that an absolute pattern names.
pub(super) fn existing(pattern: &Path) -> anyhow::Result<BTreeSet<PathBuf>> {
    let mut search = PatternSearch::default();
    add_matches(Path::new("/"), without_root(pattern), Keep::Existing, &mut search)?;
    Ok(search.found)
}

fn keep_for(pattern: &Path) -> Keep {
    if pattern.to_string_lossy().contains('*') { Keep::Existing } else { Keep::MissingToo }
}

fn without_root(pattern: &Path) -> &Path {
    pattern.strip_prefix("/").unwrap_or(pattern)
}

/// An agent can create a repository, so a pattern starts at every repository around `workdir`, and not
/// only at the nearest.
fn add_from_workspace(
    workdir: &Path,
    pattern: &Path,
    keep: Keep,
    search: &mut PatternSearch,
) -> anyhow::Result<()> {
    let starts = BTreeSet::from_iter(workspace::enclosing_roots(workdir).chain([workdir]));
    // In `.gitignore`, a leading slash means the top of the repository. Here it can mean either.
    let relative = without_root(pattern);
    let is_deep = relative.starts_with("**");
    let is_absolute = pattern.has_root() && !is_deep;
    let begins_on_host =
        is_absolute && relative.iter().next().is_none_or(|top| Path::new("/").join(top).exists());
    let keep_in_workspace =
        if keep == Keep::MissingToo && begins_on_host { Keep::Existing } else { keep };
    for start in starts.iter().take(if is_deep { 1 } else { starts.len() }) {
        add_matches(start, relative, keep_in_workspace, search)?;
    }
    if is_absolute && (begins_on_host || keep != Keep::MissingToo) {
        add_matches(Path::new("/"), relative, keep, search)?;
    }
    Ok(())
}

/// In a pattern, `*` stays within one name, and `**` is any number of folders.
fn add_matches(
    start: &Path,
    pattern: &Path,
    keep: Keep,
    search: &mut PatternSearch,
) -> anyhow::Result<()> {
    let names: Vec<_> = pattern.iter().map(|name| name.to_string_lossy()).collect();
    let mut pending = vec![(start.to_owned(), &names[..])];
    while let Some((path, names)) = pending.pop() {
        let is_in_repository =
            || path.parent().and_then(|own| workspace::enclosing_roots(own).next()).is_some();
        // The search follows no symlink by itself, because links can form a loop.
        match names {
            [] if keep == Keep::FilesInRepository && path.is_dir() && is_in_repository() => {
                let entries = search.list(&path)?.iter().filter(|(_, kind)| !kind.is_symlink());
                pending.extend(entries.map(|(name, _)| (path.join(name), names)));
            }
            [] if lookup::exists(&path)? || keep == Keep::MissingToo => {
                ensure!(
                    search.found.len() < MAX_MATCHES,
                    "the patterns match more than {MAX_MATCHES} paths, and {} matches {}: narrow the pattern, or keep so many outside the workspace",
                    pattern.display(),
                    path.display()
                );
                search.found.insert(path);
            }
            [] => {}
            [name, rest @ ..] if name == "**" => {
                if !rest.is_empty() {
                    let folders = search
                        .list(&path)?
                        .iter()
                        .filter(|(name, kind)| kind.is_dir() && name != ".git");
                    pending.extend(folders.map(|(name, _)| (path.join(name), names)));
                }
                pending.push((path, rest));
            }
            [name, rest @ ..] if name.contains('*') => {
                let glob = TextGlob::new(name);
                let matching = search
                    .list(&path)?
                    .iter()
                    .filter(|(own, _)| glob.matches(&own.to_string_lossy()));
                pending.extend(matching.map(|(own, _)| (path.join(own), rest)));
            }
            [name, rest @ ..] => pending.push((path.join(&**name), rest)),
        }
    }
    Ok(())
}
