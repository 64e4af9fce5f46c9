//! Chooses the paths to protect: those that a jail shares with the host but must not read or
//! change.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::mount_layout::MountLayout;
use super::placeholder::{self, Placeholder};
use super::protected_path::{OnUnmount, ProtectedPath, Protection};
use super::{firefox, generated_files, git_exclude, sensitive_paths, ssh_config};
use crate::config::{FLOOR_PLACEHOLDER, default_state_folder, user_policy_file};
use crate::launch::{Plan, git_folder, lookup, workspace};
use crate::sys::resolved_path::{ResolvedPath, is_below};

/// Rejects a layout that no protective mount could make safe.
pub(super) fn check_layout(plan: &Plan, layout: &MountLayout) -> anyhow::Result<()> {
    let hidden: Vec<_> = plan
        .files
        .secret
        .iter()
        .chain(&plan.folders.hidden)
        .map(|path| ResolvedPath::resolve(path).real_path)
        .collect();
    for folder in &hidden {
        ensure!(
            !plan.folders.workdir.starts_with(folder),
            "the working folder is inside {}, which a jail hides",
            folder.display()
        );
    }
    // SQLite creates and trusts files next to a database, so a store can be protected only by
    // masking its whole folder.
    if let Some(store) =
        plan.files.store.as_ref().map(|store| ResolvedPath::resolve(store).real_path)
    {
        ensure!(
            !layout.is_shared(&store) || is_below(&store, &hidden),
            "the store {} is in a folder that the agent could access: move the store to the state folder",
            store.display()
        );
    }
    Ok(())
}

pub(super) struct Protections {
    /// Outermost first.
    pub protected_paths: Vec<ProtectedPath>,
    /// The files of the host that have other content in the jail, except for the system's root certificates.
    pub replacements: BTreeMap<PathBuf, Vec<u8>>,
    /// These must outlive the jail.
    pub placeholders: Vec<Placeholder>,
}

pub(super) fn protect(plan: &Plan, layout: &MountLayout) -> anyhow::Result<Protections> {
    check_layout(plan, layout)?;
    let files = &plan.files;
    let mut planner = Planner {
        plan,
        layout,
        protected_paths: BTreeSet::new(),
        placeholders: Vec::new(),
        unseen_worktrees: Vec::new(),
    };
    for deployment_file in &files.deployment_files {
        let mount_point = ResolvedPath::resolve(deployment_file).real_path;
        if planner.could_write(&mount_point) && mount_point.parent().is_some_and(Path::is_dir) {
            let placeholder = Placeholder::file(&mount_point, FLOOR_PLACEHOLDER);
            planner.placeholders.extend(
                placeholder.with_context(|| format!("cannot protect {}", mount_point.display()))?,
            );
        }
        planner.add(deployment_file, Protection::ReadOnly, OnUnmount::RemountOrAbort);
    }
    for (paths, protection) in
        [(&files.read_only, Protection::ReadOnly), (&files.secret, Protection::Mask)]
    {
        for path in paths {
            let real_path = ResolvedPath::resolve(path).real_path;
            ensure!(
                real_path.exists() || !planner.could_write(&real_path),
                "{} is missing, and the agent could create it",
                path.display()
            );
            planner.add(path, protection, OnUnmount::RemountOrAbort);
        }
    }
    planner.protect_user_policy()?;
    planner.protect_repositories()?;
    for path in &plan.folders.hidden {
        planner.add(path, Protection::Mask, OnUnmount::Remount);
    }
    for path in &plan.folders.read_only {
        planner
            .keep_read_only(path)
            .with_context(|| format!("filesystem.readOnly: cannot protect {}", path.display()))?;
    }
    let excludes = planner.git_excludes();
    // The operator may share a login by naming it.
    let is_named =
        |path: &PathBuf| plan.folders.writable.contains(&ResolvedPath::resolve(path).real_path);
    let credentials = sensitive_paths::credential_files()
        .filter(|path| !is_named(path) || *path == plan.folders.workdir);
    for path in credentials.chain(sensitive_paths::private_etc_files()) {
        if planner.could_write(&path) {
            lookup::exists(&path)?;
        }
        planner.add(&path, Protection::Mask, OnUnmount::Remount);
    }
    let shared_sockets: Vec<_> =
        plan.sharing.sockets.iter().flat_map(|(socket, _)| socket.canonicalize()).collect();
    sensitive_paths::sockets_and_pipes(plan)
        .filter(|path| path.canonicalize().is_ok_and(|real| !shared_sockets.contains(&real)))
        .for_each(|path| planner.add(&path, Protection::Mask, OnUnmount::Ignore));
    let mut replacements = ssh_config::included_files();
    replacements.extend(generated_files::resolver_files());
    for path in replacements.keys().chain(&generated_files::system_bundles(plan)) {
        planner.add(path, Protection::Replace, OnUnmount::Remount);
    }
    // These protect nothing, so the folders around them need no pins.
    planner.protected_paths.extend(excludes.keys().map(|path| ProtectedPath {
        path: path.into(),
        protection: Protection::Replace,
        on_unmount: OnUnmount::Ignore,
    }));
    replacements.extend(excludes);
    for (path, content) in
        plan.trust.iter().flat_map(|_| firefox::policy_files(&plan.folders.writable))
    {
        let Some(existing) =
            path.ancestors().find(|own| own.exists()).filter(|own| layout.is_shared(own))
        else {
            continue;
        };
        planner.protected_paths.insert(ProtectedPath {
            path: existing.into(),
            protection: if existing == path { Protection::Replace } else { Protection::Overlay },
            on_unmount: OnUnmount::Ignore,
        });
        replacements.insert(path, content);
    }
    let read_only = sensitive_paths::writable_by_root().into_iter().map(|path| ProtectedPath {
        path: path.into(),
        protection: Protection::ReadOnly,
        on_unmount: OnUnmount::Ignore,
    });
    let visible = planner
        .protected_paths
        .iter()
        .filter(|protected| !planner.is_within_hidden(Path::new(&protected.path)));
    let protected_paths = visible.cloned().chain(read_only).collect();
    Ok(Protections { protected_paths, replacements, placeholders: planner.placeholders })
}

/// The text of a file that means nothing, for a path at which its readers would fail to find a folder.
fn placeholder_text(path: &Path) -> Option<&'static str> {
    let (folder, name) =
        (path.parent().filter(|folder| folder.is_dir())?, path.file_name()?.to_str()?);
    let git_folder = if folder.ends_with("info") { folder.parent()? } else { folder };
    match (name, name.rsplit_once('.').map(|(_, extension)| extension)) {
        ("hooks" | "info" | "modules" | "worktrees", _) => None,
        ("commondir", _) => Some(".\n"),
        (_, Some("json" | "json5" | "yaml" | "yml")) => Some(placeholder::EMPTY_OBJECT),
        (_, Some("toml")) => Some(placeholder::COMMENT),
        _ => git_folder.join("HEAD").exists().then_some(placeholder::COMMENT),
    }
}

struct Planner<'a> {
    plan: &'a Plan,
    layout: &'a MountLayout,
    protected_paths: BTreeSet<ProtectedPath>,
    placeholders: Vec<Placeholder>,
    /// The state of those worktrees, if the folder around it is read-only too.
    unseen_worktrees: Vec<PathBuf>,
}

impl Planner<'_> {
    /// The user's own policy may run commands, so no jail may write it, whichever policy is in use.
    fn protect_user_policy(&mut self) -> anyhow::Result<()> {
        let Some(file) = user_policy_file() else { return Ok(()) };
        let Some(folder) = file.parent() else { return Ok(()) };
        let real_path = ResolvedPath::resolve(folder).real_path;
        if self.could_write(&real_path) {
            std::fs::create_dir_all(&real_path)
                .with_context(|| format!("cannot protect {}", folder.display()))?;
        }
        self.add(folder, Protection::ReadOnly, OnUnmount::RemountOrAbort);
        self.add(&file, Protection::ReadOnly, OnUnmount::Remount);
        self.add(&default_state_folder(&file), Protection::Mask, OnUnmount::Remount);
        Ok(())
    }

    fn protect_repositories(&mut self) -> anyhow::Result<()> {
        // Each `.git` decides what the next launch shares and hides.
        let needs_roots =
            !self.plan.folders.workspace.is_empty() || !self.plan.folders.hidden.is_empty();
        let roots = workspace::enclosing_roots(&self.plan.folders.workdir).filter(|_| needs_roots);
        for git in roots.map(|root| root.join(".git")) {
            let protection = if git.is_dir() { Protection::Pin } else { Protection::ReadOnly };
            self.add(&git, protection, OnUnmount::Remount);
        }
        let writable = self.plan.folders.writable.iter();
        let mut git_folders = writable.flat_map(|folder| [folder.join(".git"), folder.clone()]);
        git_folders.try_for_each(|folder| self.protect_worktrees(&folder))
    }

    /// Git deletes the state of each worktree that it cannot see, and that state can lead git elsewhere.
    fn protect_worktrees(&mut self, git_folder: &Path) -> anyhow::Result<()> {
        let (list, read_only) = (git_folder.join("worktrees"), &self.plan.folders.read_only);
        let is_listed = |path: &Path| path.ancestors().any(|own| read_only.contains(own));
        // Only this protects a worktree that is added during the run. It also keeps the agent from adding one.
        let protects_all = read_only.contains(&git_folder.join("commondir"))
            && !is_listed(&list)
            && !list.is_symlink();
        if protects_all {
            let placeholder = Placeholder::locked_worktree(&list);
            self.placeholders
                .extend(placeholder.with_context(|| format!("cannot protect {}", list.display()))?);
            self.add(&list, Protection::ReadOnly, OnUnmount::RemountOrAbort);
        }
        for (state, pointer) in git_folder::worktrees(git_folder)? {
            // A worktree that an earlier jail made in its own `/tmp` is gone, and may be pruned.
            let is_gone = !pointer.try_exists().unwrap_or(true) && !state.join("locked").exists();
            if !self.layout.is_shared(&pointer) && !is_gone {
                self.add(&state, Protection::ReadOnly, OnUnmount::Ignore);
                self.unseen_worktrees.extend(protects_all.then_some(state));
            } else if protects_all && !is_listed(&state) {
                self.add(&state, Protection::Writable, OnUnmount::Ignore);
            }
        }
        Ok(())
    }

    /// A path that is missing gets a placeholder, so that the agent cannot create it.
    fn keep_read_only(&mut self, path: &Path) -> std::io::Result<()> {
        let real_path = ResolvedPath::resolve(path).real_path;
        // The user may remove such a worktree during the run, which must not end the jail.
        if is_below(path, &self.unseen_worktrees) && is_below(&real_path, &self.unseen_worktrees) {
            return Ok(());
        }
        if self.could_write(&real_path) {
            self.placeholders.extend(match placeholder_text(&real_path) {
                Some(text) => Placeholder::file(&real_path, text)?,
                None => Placeholder::ignored_folder(&real_path)?,
            });
        }
        // The placeholder may stand for a parent of the path.
        let existing = real_path.ancestors().find(|own| own.exists() || !self.could_write(own));
        if let Some(existing) = existing.filter(|own| *own != real_path && self.could_write(own)) {
            self.add(existing, Protection::ReadOnly, OnUnmount::RemountOrAbort);
        }
        self.pin_links(path, OnUnmount::RemountOrAbort);
        self.add(path, Protection::ReadOnly, OnUnmount::RemountOrAbort);
        // A writable folder inside the path has a mount of its own, unless a writable folder holds both.
        for inner in self.plan.folders.writable.iter().filter(|own| own.starts_with(&real_path)) {
            self.add(inner, Protection::ReadOnly, OnUnmount::RemountOrAbort);
        }
        Ok(())
    }

    /// Keeps the symlinks on the way to `path` from being replaced, even if they lead nowhere.
    fn pin_links(&mut self, path: &Path, on_unmount: OnUnmount) {
        let links = ResolvedPath::resolve(path).links.into_iter().map(|(link, _)| link);
        let pins: Vec<_> = links.filter(|link| self.could_write(link)).collect();
        self.protected_paths.extend(pins.into_iter().map(|link| ProtectedPath {
            path: link.into(),
            protection: Protection::Pin,
            on_unmount,
        }));
    }

    fn git_excludes(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let protected = self.protected_paths.iter().filter(|own| own.protection != Protection::Pin);
        let paths: Vec<_> = protected.map(|own| Path::new(&own.path)).collect();
        let folders = self.plan.folders.writable.iter().chain([&self.plan.folders.workdir]);
        let roots =
            BTreeSet::from_iter(folders.flat_map(|folder| workspace::enclosing_roots(folder)));
        let is_masked = |path: &Path| self.masks().any(|mask| path.starts_with(mask));
        git_exclude::files(roots.into_iter(), &paths, |path| {
            self.could_write(path) && !is_masked(path)
        })
    }

    fn add(&mut self, path: &Path, protection: Protection, on_unmount: OnUnmount) {
        if !path.exists() {
            return;
        }
        let ResolvedPath { traversed, real_path, .. } = ResolvedPath::resolve(path);
        let pins: Vec<_> = traversed
            .into_iter()
            .filter(|entry| *entry != real_path && self.could_write(entry))
            .collect();
        self.protected_paths.extend(pins.into_iter().map(|path| ProtectedPath {
            path: path.into(),
            protection: Protection::Pin,
            on_unmount,
        }));
        let is_writable =
            self.could_write(&real_path) || self.plan.folders.writable.contains(&real_path);
        if self.layout.is_shared(&real_path) && (protection != Protection::ReadOnly || is_writable)
        {
            let on_unmount =
                if is_writable { on_unmount } else { on_unmount.min(OnUnmount::Remount) };
            self.protected_paths.insert(ProtectedPath {
                path: real_path.into(),
                protection,
                on_unmount,
            });
        }
    }

    fn could_write(&self, path: &Path) -> bool {
        is_below(path, &self.plan.folders.writable) && self.layout.is_shared(path)
    }

    fn is_within_hidden(&self, path: &Path) -> bool {
        self.masks().any(|mask| path != mask && path.starts_with(mask))
    }

    fn masks(&self) -> impl Iterator<Item = &Path> {
        let masks = self.protected_paths.iter().filter(|own| own.protection == Protection::Mask);
        masks.map(|own| Path::new(&own.path))
    }
}
