//! Finds the files that changed during a run, and that some program outside the jail could run or obey.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::launch::{Plan, git_folder};
use crate::store::ChangedFiles;
use crate::sys::program::search_path;

/// The files that shells, editors, agents, build tools and package managers act on.
static FILES: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    ".aider.conf.yml .bash_login .bash_profile .bashrc .dir-locals.el .envrc .exrc .gdbinit .gitconfig
    .gitlab-ci.yml .gitmodules .lefthook.yml .lldbinit .mcp.json .mise.toml .npmrc .nvim.lua .pnpmfile.cjs
    .pre-commit-config.yaml .profile .yarnrc.yml .zprofile .zshenv .zshrc CMakeLists.txt GNUmakefile Gemfile
    Justfile Makefile Rakefile Taskfile.yml build.gradle build.gradle.kts build.rs conftest.py deploy.config.json
    egret.json5 gradlew justfile lefthook.yml makefile mise.toml mvnw noxfile.py package.json pom.xml
    pyproject.toml rust-toolchain.toml setup.py sitecustomize.py tox.ini"
        .split_whitespace()
        .collect()
});

/// The folders in which those programs act on any file.
const FOLDERS: [&str; 14] = [
    ".cargo",
    ".claude",
    ".codex",
    ".cursor",
    ".devcontainer",
    ".gemini",
    ".githooks",
    ".husky",
    ".idea",
    ".vscode",
    ".zed",
    "autostart",
    ".github/actions",
    ".github/workflows",
];

/// An installation changes thousands of files, so only the folder is named.
const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];

/// In a git directory.
const GIT_FILES: [&str; 4] = ["commondir", "config", "config.worktree", "git-rebase-todo"];

const MAX_LISTED: usize = 100;
const TIME_LIMIT: Duration = Duration::from_secs(2);

/// What is noted before the command starts.
pub(super) struct Baseline {
    /// By the clock that stamps files.
    started: (i64, i64),
    git_folders: BTreeSet<PathBuf>,
}

/// Which files of a folder count.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FileSelection {
    KnownNames,
    AllFiles,
    GitFolder,
}

impl Baseline {
    pub(super) fn take(plan: &Plan) -> Self {
        let folders = plan.folders.writable.iter().chain([&plan.folders.workdir]);
        let git_folders = folders
            .flat_map(|folder| git_folder::around(folder))
            .flatten()
            .map(|own| own.path)
            .collect();
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Self { started: (now.tv_sec, now.tv_nsec), git_folders }
    }

    /// Lists the writable folders, shallowest first. No process of the jail may still be running.
    pub(super) fn changed_files(&self, plan: &Plan) -> ChangedFiles {
        let protected =
            plan.files.secret.iter().chain(&plan.files.read_only).chain(&plan.folders.read_only);
        let mut search = ChangeSearch {
            baseline: self,
            skipped: protected.flat_map(fs::canonicalize).collect(),
            on_path: search_path().iter().flat_map(fs::canonicalize).collect(),
            pending: VecDeque::new(),
            repositories: BTreeSet::new(),
            files: BTreeSet::new(),
            changed_folders: Vec::new(),
        };
        for path in &plan.folders.writable {
            search.visit(path.clone(), path.is_dir(), FileSelection::KnownNames);
        }
        let deadline = Instant::now() + TIME_LIMIT;
        while Instant::now() < deadline
            && let Some((folder, scope)) = search.pending.pop_front()
        {
            search.list(&folder, scope);
        }
        let ChangeSearch { repositories, mut files, mut changed_folders, pending, .. } = search;
        changed_folders.retain(|folder| !files.iter().any(|file| file.starts_with(folder)));
        files.extend(changed_folders);
        let shown = |path: &PathBuf| {
            let inside =
                path.strip_prefix(&plan.folders.workdir).ok().filter(|own| own.parent().is_some());
            inside.unwrap_or(path).display().to_string()
        };
        let repositories_shown =
            repositories.iter().map(|path| shown(path) + " (a git repository)");
        ChangedFiles {
            count: repositories.len() + files.len(),
            paths: repositories_shown.chain(files.iter().map(shown)).take(MAX_LISTED).collect(),
            incomplete: !pending.is_empty(),
        }
    }

    /// A process cannot set a file's change time, and a rename updates it too.
    fn has_changed(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|file| (file.ctime(), file.ctime_nsec()) >= self.started)
    }
}

struct ChangeSearch<'a> {
    baseline: &'a Baseline,
    skipped: HashSet<PathBuf>,
    on_path: HashSet<PathBuf>,
    pending: VecDeque<(PathBuf, FileSelection)>,
    repositories: BTreeSet<PathBuf>,
    files: BTreeSet<PathBuf>,
    /// The folders among [`FOLDERS`] that have changed themselves.
    changed_folders: Vec<PathBuf>,
}

impl ChangeSearch<'_> {
    fn list(&mut self, folder: &Path, mut scope: FileSelection) {
        let Ok(entries) = fs::read_dir(folder) else {
            // The agent may have taken the permission away, to keep a file from being found.
            return self.add_if_changed(folder);
        };
        let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
        let entries: Vec<(OsString, bool)> =
            entries.flatten().map(|entry| (entry.file_name(), is_folder(&entry))).collect();
        let has = |name: &str| entries.iter().any(|(own, _)| own == name);
        // Git also takes a folder of any other name for a repository.
        if has("HEAD") && (has("objects") || has("commondir")) {
            if !self.baseline.git_folders.contains(folder) && self.baseline.has_changed(folder) {
                self.repositories.insert(folder.to_owned());
                if folder.ends_with(".git") {
                    return;
                }
            } else if folder.iter().any(|name| name == ".git") {
                scope = FileSelection::GitFolder;
            }
        }
        for (name, is_folder) in entries {
            let text = name.to_str().unwrap_or_default();
            let is_relevant = match scope {
                FileSelection::KnownNames => {
                    is_folder
                        || text.starts_with('.')
                        || FILES.contains(text)
                        || text.ends_with(".pth")
                }
                FileSelection::AllFiles => !text.ends_with(".sample"),
                FileSelection::GitFolder => {
                    GIT_FILES.contains(&text)
                        || text == "hooks"
                        || is_folder && !["objects", "refs", "logs"].contains(&text)
                }
            };
            if is_relevant {
                self.visit(folder.join(name), is_folder, scope);
            }
        }
    }

    fn visit(&mut self, path: PathBuf, is_folder: bool, scope: FileSelection) {
        if self.skipped.contains(&path) {
            return;
        }
        let name = path.file_name().unwrap_or_default().to_str().unwrap_or_default();
        let is_watched_folder = FOLDERS.iter().any(|own| path.ends_with(own))
            || self.on_path.contains(&path)
            || scope == FileSelection::GitFolder && name == "hooks";
        if is_folder {
            // A rename does not change the files in a folder, so the folder itself is named.
            if FOLDERS.contains(&name) {
                self.changed_folders.extend(self.baseline.has_changed(&path).then(|| path.clone()));
            }
            self.pending
                .push_back((path, if is_watched_folder { FileSelection::AllFiles } else { scope }));
        } else if name == ".git" {
            self.repositories.extend(self.baseline.has_changed(&path).then_some(path));
        } else if scope != FileSelection::KnownNames
            || is_watched_folder
            || FILES.contains(name)
            || name.ends_with(".pth")
        {
            self.add_if_changed(&path);
        }
    }

    fn add_if_changed(&mut self, path: &Path) {
        if self.baseline.has_changed(path) {
            let packages = path
                .ancestors()
                .filter(|own| PACKAGE_FOLDERS.iter().any(|name| own.ends_with(name)));
            self.files.insert(packages.last().unwrap_or(path).to_owned());
        }
    }
}
