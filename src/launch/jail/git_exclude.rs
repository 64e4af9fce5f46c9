//! Makes git in a jail ignore the protected files that it does not track. Otherwise `git add -A` would
//! commit a placeholder, and `git stash -u` would fail on a file that it cannot remove.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use crate::launch::git_folder;
use crate::sys::resolved_path::ResolvedPath;

pub(super) const MAX_FILE: u64 = 1 << 20;

/// Each repository's `info/exclude`, with the content that it has in the jail. `roots` are the tops of
/// the checkouts.
pub(super) fn files<'a>(
    roots: impl Iterator<Item = &'a Path>,
    protected: &[&Path],
    is_writable: impl Fn(&Path) -> bool,
) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for root in roots {
        let inside = protected.iter().filter_map(|path| path.strip_prefix(root).ok());
        let lines: String = inside.filter_map(line).collect();
        let path = git_folder::common_folder(root).join("info/exclude");
        if !lines.is_empty()
            && is_writable(&path)
            && let Ok(own) = read(&path)
        {
            files.entry(path).or_insert(own).extend(lines.as_bytes());
        }
    }
    files
}

/// The line that makes git ignore `path`, which is relative to the top of a checkout.
pub(super) fn line(path: &Path) -> Option<String> {
    let text = path
        .to_str()
        .filter(|_| path.iter().all(|name| name != ".git"))
        .filter(|text| !text.is_empty() && !text.contains(['\n', '\r']))?;
    let escape = |c: char| if "\\*?[ ".contains(c) { format!("\\{c}") } else { c.to_string() };
    Some(format!("\n/{}\n", text.chars().map(escape).collect::<String>()))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    open(path)?.take(MAX_FILE).read_to_end(&mut content).map(|_| content)
}

/// Opens an `info/exclude`, which is created if it is missing. No symlink that an agent may have made is followed.
pub(super) fn open(path: &Path) -> io::Result<File> {
    if ResolvedPath::resolve(path).links.is_empty() {
        let _ = path.parent().map(fs::create_dir);
    }
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(openat2(CWD, path, flags, Mode::from(0o644), ResolveFlags::NO_SYMLINKS)?.into())
}
