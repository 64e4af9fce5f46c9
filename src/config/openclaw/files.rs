//! Reads `openclaw.json` and follows each `$include`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;

use super::tree::{EnvLookup, File, Item, ItemValue};
use crate::config::syntax::diagnostic::Diagnostic;
use crate::config::syntax::document::{Document, Node};
use crate::sys::files::WatchedFiles;

const INCLUDE: &str = "$include";

/// The same limit as OpenClaw's. The limit also stops a file that includes itself.
const MAX_INCLUDE_DEPTH: usize = 10;

/// Bounds on the total work: lists of includes multiply at each level, and nesting accumulates
/// across files.
const MAX_FILES: usize = 1000;
const MAX_NESTING: usize = 100;

/// Returns the merged configuration and the files that were read.
pub(super) fn read(
    path: &Path,
    watched: &mut WatchedFiles,
    env: EnvLookup<'_>,
) -> Result<(Item, Vec<PathBuf>), Diagnostic> {
    let unreadable =
        |error| Diagnostic::in_file(path, format!("cannot read OpenClaw's file: {error}"));
    let text = watched.read(path).map_err(unreadable)?;
    let folder = path.with_file_name(".").canonicalize().map_err(unreadable)?;
    let folders = [folder].into_iter().chain(include_roots(env)).collect();
    let mut reader = Reader { watched, folders, files: Vec::new() };
    let root = reader.parse(File { path: path.to_owned(), text }, Depth::default())?;
    Ok((root, reader.files))
}

/// The other folders from which OpenClaw may include files.
fn include_roots(env: EnvLookup<'_>) -> Vec<PathBuf> {
    let roots = env("OPENCLAW_INCLUDE_ROOTS").unwrap_or_default();
    let roots = std::env::split_paths(&roots);
    roots.filter_map(|root| expand_home(root.to_str()?.trim(), env).canonicalize().ok()).collect()
}

pub(super) fn expand_home(path: &str, env: EnvLookup<'_>) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), env("HOME")) {
        (Ok(rest), Some(home)) => Path::new(&home).join(rest),
        _ => path.into(),
    }
}

struct Reader<'a> {
    watched: &'a mut WatchedFiles,
    /// The real paths of the folders that includes must stay in.
    folders: Vec<PathBuf>,
    files: Vec<PathBuf>,
}

#[derive(Clone, Copy, Default)]
struct Depth {
    includes: usize,
    nesting: usize,
}

impl Reader<'_> {
    fn parse(&mut self, file: File, depth: Depth) -> Result<Item, Diagnostic> {
        self.files.push(file.path.clone());
        let file = Rc::new(file);
        match Document::parse(&file.path, &file.text) {
            Ok(document) => self.convert(document.root(), &file, depth),
            Err(cause) => {
                let content = ItemValue::Unreadable(cause.into());
                Ok(Item { content, file: Rc::clone(&file), offset: 0 })
            }
        }
    }

    fn convert(
        &mut self,
        node: Node<'_>,
        file: &Rc<File>,
        depth: Depth,
    ) -> Result<Item, Diagnostic> {
        let item = |content| Item { content, file: Rc::clone(file), offset: node.value.start() };
        if depth.nesting > MAX_NESTING {
            return Err(item(ItemValue::Other).error("this is nested too deep"));
        }
        let inner = Depth { nesting: depth.nesting + 1, ..depth };
        match node.value {
            Value::StringLit(string) => Ok(item(ItemValue::Text(string.value.to_string()))),
            Value::Array(_) => {
                let items = node.items().map(|node| self.convert(node, file, inner));
                Ok(item(ItemValue::List(items.collect::<Result<_, _>>()?)))
            }
            Value::Object(_) => {
                // If a key is repeated, the last value wins, as in JavaScript.
                let mut fields = BTreeMap::new();
                for (key, node) in node.entries().collect::<BTreeMap<_, _>>() {
                    fields.insert(key.to_owned(), self.convert(node, file, inner)?);
                }
                let Some(paths) = fields.remove(INCLUDE) else {
                    return Ok(item(ItemValue::Object(fields)));
                };
                let included = self.include_all(&paths, depth)?;
                match included.content {
                    _ if fields.is_empty() => Ok(included),
                    ItemValue::Object(_) | ItemValue::Unreadable(_) => {
                        Ok(included.merge(item(ItemValue::Object(fields))))
                    }
                    _ => {
                        Err(paths
                            .error("$include has sibling keys, so its content must be an object"))
                    }
                }
            }
            Value::BooleanLit(flag) => Ok(item(ItemValue::Flag(flag.value))),
            Value::NumberLit(number) => {
                Ok(item(number.value.parse().map_or(ItemValue::Other, ItemValue::Port)))
            }
            Value::NullKeyword(_) => Ok(item(ItemValue::Other)),
        }
    }

    fn include_all(&mut self, paths: &Item, depth: Depth) -> Result<Item, Diagnostic> {
        let ItemValue::List(list) = &paths.content else { return self.include(paths, depth) };
        let content = ItemValue::Object(BTreeMap::new());
        let empty = Item { content, file: Rc::clone(&paths.file), offset: paths.offset };
        list.iter().try_fold(empty, |merged, path| Ok(merged.merge(self.include(path, depth)?)))
    }

    fn include(&mut self, name: &Item, depth: Depth) -> Result<Item, Diagnostic> {
        let ItemValue::Text(relative) = &name.content else {
            return Err(name.error("expected a path, or a list of paths"));
        };
        if depth.includes == MAX_INCLUDE_DEPTH {
            let message =
                format!("the includes are circular, or nested more than {MAX_INCLUDE_DEPTH} deep");
            return Err(name.error(message));
        }
        if self.files.len() == MAX_FILES {
            return Err(name.error(format!("more than {MAX_FILES} files are included")));
        }
        let path = name.file.path.parent().unwrap_or(Path::new("")).join(relative);
        let text = self.read_inside(&path);
        let text = text.map_err(|error| name.error(format!("cannot include this: {error}")))?;
        self.parse(File { path, text }, Depth { includes: depth.includes + 1, ..depth })
    }

    /// A missing file is still passed to `watched`, so that creating the file triggers a reload.
    fn read_inside(&mut self, path: &Path) -> io::Result<String> {
        match path.canonicalize() {
            Ok(real) if !self.folders.iter().any(|folder| real.starts_with(folder)) => {
                Err(io::Error::other(
                    "the file is outside the folder of OpenClaw's file, and outside \
                     OPENCLAW_INCLUDE_ROOTS in Egret's own environment",
                ))
            }
            Ok(real) if !real.is_file() => Err(io::Error::other("the path is not a plain file")),
            _ => self.watched.read(path),
        }
    }
}
