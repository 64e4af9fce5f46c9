//! What a repository's files say about it. An agent may have written them, so git is never run here.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{git_config, git_index};
use crate::sys::resolved_path::ResolvedPath;

const MAX_TEXT: u64 = 1 << 20;
const MAX_INDEX: u64 = 256 << 20;

/// A remote may list any number of URLs.
const MAX_URLS: usize = 4;

pub(super) struct Repository {
    git_folder: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Fetch,
    Push,
}

impl Repository {
    /// The repository whose top folder is `root`.
    pub(super) fn at(root: &Path) -> Option<Self> {
        let own = root.join(".git");
        let target =
            read_text(&own).map(|text| root.join(text.trim_start_matches("gitdir:").trim()));
        let git_folder = ResolvedPath::resolve(&target.unwrap_or(own)).real_path;
        git_folder.is_dir().then_some(Self { git_folder })
    }

    /// The name and the URLs of `origin`, or else of the first remote. Those for pushing come first.
    pub(super) fn remote(&self) -> Option<(String, Vec<(String, Access)>)> {
        let common = read_text(&self.git_folder.join("commondir")).unwrap_or_default();
        let config = read_text(&self.git_folder.join(common.trim()).join("config"))?;
        let settings = git_config::parse(&config);
        let names = settings
            .iter()
            .filter_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".url"));
        let name = names.min_by_key(|name| *name != "origin")?;
        let urls = |key: &str, access| {
            let key = format!("remote.{name}.{key}");
            let own = settings.iter().filter(move |(own, _)| *own == key).take(MAX_URLS);
            Vec::from_iter(own.map(|(_, url)| (url.clone(), access)))
        };
        let for_pushing = urls("pushurl", Access::Push);
        let access = if for_pushing.is_empty() { Access::Push } else { Access::Fetch };
        Some((name.to_owned(), [for_pushing, urls("url", access)].concat()))
    }

    /// Paths are relative to the top folder.
    pub(super) fn tracked_paths(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let index = read(&self.git_folder.join("index"), MAX_INDEX).unwrap_or_default();
        git_index::tracked_paths(&index, is_wanted)
    }
}

fn read_text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&read(path, MAX_TEXT)?).into_owned())
}

/// Reads only a regular file, because opening a named pipe would block.
fn read(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    path.is_file().then(|| File::open(path).ok())??.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
