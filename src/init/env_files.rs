//! Chooses the `filesystem.hidden` patterns for a workspace's `.env` files.
//!
//! Hiding a tracked file would make `git commit -a` fail, and would leave it readable in the history.
//! So no pattern may match one.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::repository;
use crate::policy::TextGlob;
use crate::sys::text::has_word;

/// By convention these are never committed.
const USUAL_PATTERNS: [&str; 3] = ["**/.env", "**/.env.local", "**/.env.*.local"];

/// A name with one of these words is a file that is meant to be committed.
const EXAMPLE_WORDS: &str = "defaults dist example sample schema template";

/// Paths are relative to the workspace.
#[derive(Default)]
pub(super) struct EnvFiles {
    private: BTreeSet<String>,
    /// Tracked files, and folders such as a Python environment named `.env`.
    needed: BTreeSet<String>,
}

impl EnvFiles {
    pub(super) fn find(root: &Path) -> Self {
        let (mut files, mut pending) = (Self::default(), vec![String::new()]);
        while let Some(prefix) = pending.pop() {
            let folder = root.join(&prefix);
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            for (entry, name) in entries.filter_map(|own| {
                Some((own.file_type().ok()?, own.file_name().into_string().ok()?))
            }) {
                let path = format!("{prefix}{name}");
                match &*name {
                    ".git" => {
                        let tracked = repository::tracked_paths(&folder, is_env_file);
                        files.needed.extend(tracked.iter().map(|own| format!("{prefix}{own}")));
                    }
                    "node_modules" => {}
                    _ if entry.is_dir() && is_env_file(&name) => files.needed.extend([path]),
                    _ if entry.is_dir() => pending.push(path + "/"),
                    _ if is_env_file(&name) && !is_example(&name) => files.private.extend([path]),
                    _ => {}
                }
            }
        }
        files.private.retain(|path| !files.needed.contains(path));
        files
    }

    /// The patterns with which a new agent starts.
    pub(super) fn usual_patterns(&self) -> Vec<&'static str> {
        let is_harmless = |pattern: &&str| !self.needed.iter().any(|path| matches(pattern, path));
        USUAL_PATTERNS.into_iter().filter(is_harmless).collect()
    }

    /// A file or a folder because of which a usual pattern is left out.
    pub(super) fn exception(&self) -> Option<&String> {
        self.wrongly_hidden(&USUAL_PATTERNS.map(str::to_owned))
    }

    pub(super) fn left_visible(&self, patterns: &[String]) -> impl Iterator<Item = &String> {
        self.private.iter().filter(|path| !patterns.iter().any(|pattern| matches(pattern, path)))
    }

    pub(super) fn wrongly_hidden(&self, patterns: &[String]) -> Option<&String> {
        self.needed.iter().find(|path| patterns.iter().any(|pattern| matches(pattern, path)))
    }
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_env_file(path: &str) -> bool {
    name_of(path) == ".env" || name_of(path).starts_with(".env.")
}

fn is_example(name: &str) -> bool {
    name.split('.').any(|word| has_word(EXAMPLE_WORDS, word))
}

/// Covers the two forms of pattern that `init` writes: `**/NAME`, and a path.
fn matches(pattern: &str, path: &str) -> bool {
    match pattern.strip_prefix("**/") {
        Some(name) => TextGlob::new(name).matches(name_of(path)),
        None => TextGlob::new(pattern.trim_start_matches("./")).matches(path),
    }
}
