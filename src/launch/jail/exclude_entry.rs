//! Lists a placeholder file in its repository's `info/exclude`, so that git outside the jail ignores it too.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::git_exclude;
use crate::launch::{git_folder, workspace};
use crate::sys::resolved_path::is_below;

const MARK: &str = "# Egret lists this placeholder while a jailed command runs.";

pub(super) struct ExcludeEntry {
    file: PathBuf,
    lines: String,
}

impl ExcludeEntry {
    /// Returns `None` if `placeholder` is in no checkout, or the entry cannot be written.
    pub(super) fn add(placeholder: &Path) -> Option<Self> {
        let root = workspace::enclosing_roots(placeholder.parent()?).next()?;
        let lines = format!("\n{MARK}{}", git_exclude::line(placeholder.strip_prefix(root).ok()?)?);
        // An agent may have written the pointers to the git directory, so it must be part of the workspace.
        let (file, folders) = (
            git_folder::common_folder(root).join("info/exclude"),
            workspace::shared_folders(root).ok()?,
        );
        let entry = is_below(&file, &folders).then_some(Self { file, lines })?;
        entry.edit(|text| text.replace(&entry.lines, "") + &entry.lines).ok().map(|()| entry)
    }

    pub(super) fn remove(&self) {
        let _ = self.edit(|text| text.replace(&self.lines, ""));
    }

    /// The file is changed in place, because other jails have mounts on it.
    fn edit(&self, change: impl FnOnce(String) -> String) -> io::Result<()> {
        let mut file: File = git_exclude::open(&self.file)?;
        let _ = file.try_lock();
        if file.metadata()?.len() > git_exclude::MAX_FILE {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let text = change(io::read_to_string((&file).take(git_exclude::MAX_FILE))?);
        file.rewind()?;
        file.write_all(text.as_bytes())?;
        file.set_len(text.len() as u64)
    }
}
