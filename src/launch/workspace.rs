//! Finds the git repository that holds a folder.
//!
//! An agent can write the files that point to a git directory, so one outside the workspace is trusted
//! only if it points back.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::git_folder;
use crate::sys::resolved_path::ResolvedPath;

/// The top of the repository that holds `folder`, or else `folder`. A repository that holds the whole
/// home folder does not count, and neither does one that another user created above `folder`.
fn root_of(folder: &Path) -> &Path {
    let root = enclosing_roots(folder).next();
    root.filter(|root| has_same_owner(&root.join(".git"), folder)).unwrap_or(folder)
}

/// The top of each repository that holds `folder`, nearest first.
pub(super) fn enclosing_roots(folder: &Path) -> impl Iterator<Item = &Path> {
    let above = folder.ancestors().take_while(|own| !holds_home(own));
    above.filter(|own| own.join(".git").symlink_metadata().is_ok())
}

/// The real paths that `filesystem.workspace` shares, for a launch in `folder`.
pub(crate) fn shared_folders(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let root = root_of(folder);
    ensure!(
        !holds_home(root),
        "filesystem.workspace never shares the home folder or /: launch from a project's folder"
    );
    Ok([root.to_owned()].into_iter().chain(outer_git_folder(root)?).collect())
}

/// Whether a symlink leads `path` out of a repository. An agent may have made it in any earlier run.
#[cfg(target_os = "linux")]
pub(super) fn is_linked_out_of_repository(path: &Path) -> bool {
    let ResolvedPath { links, real_path, .. } = ResolvedPath::resolve(path);
    let mut roots = links.iter().flat_map(|(link, _)| link.parent()).flat_map(enclosing_roots);
    roots.any(|root| !real_path.starts_with(root))
}

/// Whether git would miss its repository in a jail that shares only these folders.
pub(super) fn is_repository_missing(folder: &Path, shared: &[PathBuf]) -> bool {
    let root = root_of(folder);
    let needed = [root.to_owned()].into_iter().chain(outer_git_folder(root).ok().flatten());
    needed.into_iter().any(|path| !shared.iter().any(|own| path.starts_with(own)))
}

/// The git directory of a worktree or a submodule, if that is outside `root`.
fn outer_git_folder(root: &Path) -> anyhow::Result<Option<PathBuf>> {
    let pointer = root.join(".git");
    let own = git_folder::of_checkout(root);
    if own.starts_with(root) {
        return Ok(None);
    }
    let of_worktree = || {
        let common = own.parent().filter(|list| list.ends_with("worktrees"))?.parent()?;
        let points_back = git_folder::worktree_pointer(&own)? == pointer;
        (points_back && common.join("HEAD").is_file()).then(|| common.to_owned())
    };
    let of_submodule = || (git_folder::configured_checkout(&own)? == root).then(|| own.clone());
    let found = of_worktree().or_else(of_submodule).filter(|found| !holds_home(found));
    found.map(Some).with_context(|| {
        format!(
            "{} points to a git directory that does not point back, so no jail can share it",
            pointer.display()
        )
    })
}

fn holds_home(folder: &Path) -> bool {
    let home = std::env::home_dir().map(|home| ResolvedPath::resolve(&home).real_path);
    folder.parent().is_none() || home.is_some_and(|home| home.starts_with(folder))
}

#[cfg(unix)]
fn has_same_owner(one: &Path, other: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let owner = |path: &Path| path.symlink_metadata().map(|found| found.uid()).ok();
    owner(one) == owner(other)
}

#[cfg(not(unix))]
fn has_same_owner(_: &Path, _: &Path) -> bool {
    true
}
