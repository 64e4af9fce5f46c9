//! Looks for the paths that a jail must protect. An agent can take the permissions off a folder in one
//! run and give them back in the next, so a folder that cannot be searched never counts as empty.

use std::ffi::OsString;
use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::bail;

pub(super) fn exists(path: &Path) -> anyhow::Result<bool> {
    path.try_exists().or_else(|error| check_error(path, &error).map(|()| false))
}

/// A folder that is missing has no entries.
pub(super) fn list(folder: &Path) -> anyhow::Result<Vec<(OsString, FileType)>> {
    match fs::read_dir(folder) {
        Ok(entries) => Ok(entries
            .flatten()
            .filter_map(|entry| Some((entry.file_name(), entry.file_type().ok()?)))
            .collect()),
        Err(error) => check_error(folder, &error).map(|()| Vec::new()),
    }
}

/// A folder of another user stays closed to the agent too.
fn check_error(path: &Path, error: &io::Error) -> anyhow::Result<()> {
    if error.kind() == ErrorKind::PermissionDenied
        && let Some(folder) = path.ancestors().find(|own| own.exists())
        && is_own(folder)
    {
        bail!(
            "cannot search {} for files to protect: restore it with chmod u+rx",
            folder.display()
        );
    }
    Ok(())
}

#[cfg(unix)]
fn is_own(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    path.metadata().is_ok_and(|found| found.uid() == rustix::process::getuid().as_raw())
}

#[cfg(not(unix))]
fn is_own(_: &Path) -> bool {
    true
}
