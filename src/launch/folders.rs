//! The folders of the host that a launch uses, and those that it hides or keeps read-only.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::{path_patterns, workspace};
use crate::policy::{EffectivePolicy, Home, RunLimits, WorkspaceAccess};
use crate::sys::program::search_path;
use crate::sys::resolved_path::{ResolvedPath, is_below};
use crate::sys::text::notice;

#[derive(Default)]
pub(crate) struct Folders {
    /// This, `writable` and `workspace` are real paths.
    pub workdir: PathBuf,
    pub writable: Vec<PathBuf>,
    /// The top of the workspace, and then its git directory if that is elsewhere. It is empty unless the
    /// policy shares the workspace.
    pub workspace: Vec<PathBuf>,
    pub hidden: BTreeSet<PathBuf>,
    /// Some of these do not exist, and must not be created.
    pub read_only: BTreeSet<PathBuf>,
    /// The symlinks through which the policy names the working folder and the writable ones.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only a jail reads it"))]
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Folders {
    pub(super) fn find(
        effective: Option<&EffectivePolicy>,
        current_dir: &Path,
        is_jailed: bool,
    ) -> anyhow::Result<Self> {
        let Some(effective) = effective else {
            return Ok(Self { workdir: current_dir.to_owned(), ..Self::default() });
        };
        let root = ResolvedPath::resolve(effective.workdir.value.as_deref().unwrap_or(current_dir));
        ensure!(
            root.real_path.is_dir(),
            "exec.workdir {} is not a folder",
            root.real_path.display()
        );
        let workdir = if current_dir.starts_with(&root.real_path) {
            current_dir.to_owned()
        } else {
            root.real_path
        };
        let access = effective.workspace.value;
        check_can_be_honoured(effective, is_jailed)?;
        let workspace = if access.is_some() && is_jailed {
            workspace::shared_folders(&workdir)?
        } else {
            Vec::new()
        };

        let by_default = Some(current_dir).filter(|_| access.is_none());
        let named: Vec<_> =
            effective.writable_folders(by_default).map(ResolvedPath::resolve).collect();
        let mut writable: Vec<_> =
            named.iter().map(|resolved| resolved.real_path.clone()).collect();
        if access == Some(WorkspaceAccess::Write) {
            writable.extend_from_slice(&workspace);
        }
        let links: Vec<_> = named.into_iter().flat_map(|resolved| resolved.links).collect();
        for (link, _) in &links {
            ensure!(
                !is_below(link, &writable),
                "{} is a symbolic link in a folder that the agent can write to: \
                 name the real folder in the policy",
                link.display()
            );
        }
        // A jail has its own root folder, and never shares the host's.
        writable.retain(|folder| folder.parent().is_some());
        let hidden = path_patterns::hidden(effective.hidden.items(), &workdir)?;
        let read_only = path_patterns::read_only(effective.read_only.items(), &workdir)?;
        let folders = Self {
            workdir,
            writable,
            workspace,
            hidden,
            read_only,
            links: [links, root.links].concat(),
        };
        if is_jailed {
            folders.warn(effective);
        }
        Ok(folders)
    }

    fn warn(&self, effective: &EffectivePolicy) {
        if !effective.may_write() && effective.writable.items().next().is_some() {
            notice(
                "warning: filesystem.writable has no effect: add \"filesystem\" to tools.allowed",
            );
        }
        for file in self.writable.iter().filter(|path| path.is_file()) {
            notice(format_args!(
                "warning: {} can be changed in place, but not replaced by a rename: make its folder writable if saving fails",
                file.display()
            ));
        }
        let may_be_file = |path: &&PathBuf| {
            path.file_name().is_some_and(|name| name.to_string_lossy().contains('.'))
        };
        for path in self.writable.iter().filter(|path| !path.exists()).filter(may_be_file) {
            notice(format_args!(
                "warning: {} does not exist, so the jail gets a folder of that name: if you mean a file, create it first",
                path.display()
            ));
        }
        let can_write = |folder: &PathBuf| {
            self.writable.iter().any(|own| folder.starts_with(own))
                && !folder.ancestors().any(|own| self.read_only.contains(own))
        };
        if let Some(folder) =
            search_path().iter().flat_map(|own| own.canonicalize()).find(can_write)
        {
            notice(format_args!(
                "warning: the agent can write {}, which is on your PATH, so a program that it puts there can run outside the jail: add it to filesystem.readOnly",
                folder.display()
            ));
        }
        let writes_here = self.writable.iter().any(|folder| self.workdir.starts_with(folder));
        if writes_here
            && self.workspace.is_empty()
            && workspace::is_repository_missing(&self.workdir, &self.writable)
        {
            notice(
                "warning: git cannot see this repository from the jail: set filesystem.workspace",
            );
        }
    }
}

fn check_can_be_honoured(effective: &EffectivePolicy, is_jailed: bool) -> anyhow::Result<()> {
    let access = effective.workspace.value;
    ensure!(
        is_jailed || effective.hidden.items().next().is_none(),
        "filesystem.hidden needs a jail"
    );
    ensure!(
        is_jailed || effective.read_only.items().next().is_none(),
        "filesystem.readOnly needs a jail"
    );
    ensure!(
        is_jailed || effective.run.limits.value == RunLimits::default(),
        "run.limits needs a jail"
    );
    // Outside a jail, whatever a jailed run left in that home would run unconfined.
    ensure!(
        is_jailed || effective.run.home.value == Home::Private,
        "a persistent home needs a jail"
    );
    ensure!(
        is_jailed || access != Some(WorkspaceAccess::Read),
        "a workspace can be read-only only in a jail"
    );
    ensure!(
        !is_jailed || access != Some(WorkspaceAccess::Write) || effective.may_write(),
        "filesystem.workspace is \"write\", which needs \"filesystem\" in tools.allowed"
    );
    Ok(())
}
