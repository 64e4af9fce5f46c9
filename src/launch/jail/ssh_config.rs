//! Copies the files that the system's SSH configuration includes. In a user namespace root's files seem
//! to belong to nobody, and ssh refuses to include a file that belongs to neither root nor the user.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::launch::path_patterns;

const FOLDER: &str = "/etc/ssh";

/// Each copy needs a descriptor and a mount.
const MAX_FILES: usize = 32;

/// The real path and the content of each included file.
pub(super) fn included_files() -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    if rustix::process::getuid().is_root() {
        return files;
    }
    let mut pending = Vec::from_iter(fs::read(Path::new(FOLDER).join("ssh_config")));
    while let Some(text) = pending.pop() {
        for path in includes(&String::from_utf8_lossy(&text)).flat_map(fs::canonicalize) {
            if let Ok(content) = fs::read(&path)
                && files.len() < MAX_FILES
                && files.insert(path, content.clone()).is_none()
            {
                pending.push(content);
            }
        }
    }
    files
}

fn includes(text: &str) -> impl Iterator<Item = PathBuf> {
    let lines = text.lines().filter_map(|line| line.trim().split_once([' ', '\t', '=']));
    let lists = lines.filter(|(keyword, _)| keyword.eq_ignore_ascii_case("include"));
    let patterns = lists.filter_map(|(_, patterns)| shlex::split(patterns)).flatten();
    patterns.flat_map(|pattern| path_patterns::existing(&Path::new(FOLDER).join(pattern))).flatten()
}
