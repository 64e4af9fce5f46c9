//! Creates a missing path for the length of a run, because a mount needs a path that exists.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::exclude_entry::ExcludeEntry;

/// A comment, in TOML and in each of git's formats.
pub(super) const COMMENT: &str = "# Egret keeps this name while a jailed command runs.\n";

/// An empty object, in JSON and in YAML. Nobody writes one this way, so it is known to be a placeholder.
pub(super) const EMPTY_OBJECT: &str = "{    }\n\n";

/// With this file in it, git neither lists, commits nor cleans a folder, in the jail or outside it.
const IGNORE_FILE: &str = ".gitignore";
const IGNORE_ALL: &str = "# Egret keeps this name while a jailed command runs.\n*\n";

/// Concurrent runs share a placeholder through a shared lock, and the last run to finish removes it.
pub(super) struct Placeholder {
    lock: File,
    /// The file to remove, if it still has this text.
    file: Option<(PathBuf, &'static str)>,
    /// The folders to remove if they are empty, innermost first.
    folders: Vec<PathBuf>,
    exclude_entry: Option<ExcludeEntry>,
}

impl Placeholder {
    /// Returns `None` if something else is at `path`.
    pub(super) fn file(path: &Path, text: &'static str) -> io::Result<Option<Self>> {
        if !exists(path) {
            let mut temporary = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
            temporary.write_all(text.as_bytes())?;
            temporary.as_file().set_permissions(Permissions::from_mode(0o644))?;
            drop(temporary.persist_noclobber(path));
        }
        let mut placeholder = Self::join(path, text);
        placeholder.iter_mut().for_each(|own| own.exclude_entry = ExcludeEntry::add(path));
        Ok(placeholder)
    }

    /// Reserves `path` with a folder. If a parent of `path` is missing, the outermost such parent is
    /// reserved instead. Returns `None` if something else is at `path`.
    pub(super) fn ignored_folder(path: &Path) -> io::Result<Option<Self>> {
        let join = |folder: &Path| {
            let mut placeholder = Self::join(&folder.join(IGNORE_FILE), IGNORE_ALL)?;
            placeholder.folders.push(folder.to_owned());
            Some(placeholder)
        };
        let missing = path.ancestors().take_while(|own| !exists(own)).last();
        let nearest = missing.and_then(Path::parent).unwrap_or(path);
        let existing = join(nearest);
        let Some(missing) = missing.filter(|_| existing.is_none() && nearest.is_dir()) else {
            return Ok(existing);
        };
        let temporary = tempfile::tempdir_in(nearest)?;
        fs::write(temporary.path().join(IGNORE_FILE), IGNORE_ALL)?;
        // This fails if another run has made the folder meanwhile.
        let _ = fs::rename(&temporary, missing);
        Ok(join(missing))
    }

    /// Git removes its folder of worktrees when that is empty, but never an entry that is locked.
    pub(super) fn locked_worktree(list: &Path) -> io::Result<Option<Self>> {
        let entry = list.join(".egret");
        if entry.is_symlink() {
            fs::remove_file(&entry)?;
        }
        fs::create_dir_all(&entry)?;
        let mut placeholder = Self::file(&entry.join("locked"), COMMENT)?;
        placeholder.iter_mut().for_each(|own| own.folders = vec![entry.clone(), list.to_owned()]);
        Ok(placeholder)
    }

    /// Creates a writable folder if it is missing. It is removed again unless something is put in it.
    pub(super) fn empty_folder(path: &Path) -> io::Result<Option<Self>> {
        let folders: Vec<_> =
            path.ancestors().take_while(|own| !exists(own)).map(Path::to_owned).collect();
        if !folders.is_empty() {
            fs::create_dir_all(path)?;
        }
        // Another run may have created an empty folder, and must not remove it under this one.
        if !fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none()) {
            return Ok(None);
        }
        let lock = File::open(path)?;
        let _ = lock.try_lock_shared();
        Ok(Some(Self { lock, file: None, folders, exclude_entry: None }))
    }

    /// Shares the placeholder file at `path`, if there is one.
    fn join(path: &Path, text: &'static str) -> Option<Self> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let lock = File::from(rustix::fs::open(path, flags, rustix::fs::Mode::empty()).ok()?);
        // This does not block, because a jailed process can open the file, and could hold the lock.
        let _ = lock.try_lock_shared();
        let is_placeholder = io::read_to_string((&lock).take(1024)).ok()? == text
            && lock.metadata().ok()?.nlink() > 0;
        is_placeholder.then(|| Self {
            lock,
            file: Some((path.to_owned(), text)),
            folders: Vec::new(),
            exclude_entry: None,
        })
    }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        if self.lock.try_lock().is_err() {
            return;
        }
        if let Some((path, text)) = &self.file
            && fs::read_to_string(path).is_ok_and(|own| own == *text)
        {
            let _ = fs::remove_file(path);
        }
        self.exclude_entry.iter().for_each(ExcludeEntry::remove);
        let _ = self.folders.iter().try_for_each(fs::remove_dir);
    }
}
