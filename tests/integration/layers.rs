//! The modules of `src/` depend on one another in one order, so there is no import cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each folder, and its modules from lowest to highest. A module may use only those before it.
const ORDERS: [(&str, &str); 4] = [
    (
        "",
        "testing steps sys policy protocol inspect store config limits flow_control tls secrets audit identity upstream notify \
         control proxy launch init console api embedded fuzzing cli lib main",
    ),
    ("policy", "model check authorize remedy exposure"),
    (
        "config",
        "syntax schema presets openclaw model sections floor policy load state_paths effective exposure migrate",
    ),
    (
        "proxy",
        "reject conn record exchange authz agent_api http tunnel listener admin housekeeping overload enforcer supervisor \
         server",
    ),
];

/// Within these folders, at any depth, no files import each other in a cycle.
const ACYCLIC: [&str; 5] = ["policy", "inspect", "config", "identity", "proxy"];

type ModulePath = Vec<String>;

/// For each folder, which of its modules uses which others.
type Graphs = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

fn graphs() -> Graphs {
    let mut graphs = Graphs::new();
    visit(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut graphs);
    graphs
}

/// Follows the `mod` lines of one folder, so that modules for tests are left out.
fn visit(folder: &Path, module: &[String], graphs: &mut Graphs) {
    let root = if module.is_empty() { folder.join("lib.rs") } else { folder.join("mod.rs") };
    let source = if root.exists() { code_of(&root) } else { code_of(&folder.with_extension("rs")) };
    for used in paths_in(&source, module) {
        let shared = module.iter().zip(&used).take_while(|(a, b)| a == b).count();
        if let (Some(from), Some(to)) = (module.get(shared), used.get(shared)) {
            let graph = graphs.entry(module[..shared].join("/")).or_default();
            graph.entry(from.clone()).or_default().insert(to.clone());
        }
    }
    let declarations =
        source.lines().filter_map(|line| line.strip_suffix(';')?.rsplit_once("mod "));
    for (_, name) in declarations {
        visit(&folder.join(name), &[module, &[name.to_owned()]].concat(), graphs);
    }
}

/// A file without its comments, its test modules and what follows them.
fn code_of(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap();
    let mut lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let mut code = String::new();
    while let Some(line) = lines.next() {
        if line != "#[cfg(test)]" {
            code.extend([line, "\n"]);
        } else if !lines.next().is_some_and(|item| item.ends_with(';')) {
            break;
        }
    }
    code
}

/// Every path in `code` that begins with `crate::` or `super::`, from the crate's root.
fn paths_in(code: &str, module: &[String]) -> Vec<ModulePath> {
    let starts = code.match_indices("crate::").chain(code.match_indices("super::"));
    let starts = starts
        .filter(|(at, _)| !code[..*at].ends_with([':', '$']) && !code[..*at].ends_with("(in "));
    starts.flat_map(|(at, _)| expand(&mut &code[at..], module.to_vec())).collect()
}

/// Consumes a path such as `a::{b, c::d}`, and returns each path that it stands for.
fn expand(rest: &mut &str, mut path: ModulePath) -> Vec<ModulePath> {
    if let Some(inside) = rest.strip_prefix('{') {
        let mut paths = Vec::new();
        *rest = inside.trim_start();
        while !rest.starts_with('}') {
            paths.extend(expand(rest, path.clone()));
            *rest = rest[rest.find([',', '}']).unwrap()..].trim_start_matches(',').trim_start();
        }
        *rest = &rest[1..];
        return paths;
    }
    let end = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
    match &rest[..end] {
        "crate" => path.clear(),
        "super" => _ = path.pop(),
        name => path.push(name.to_owned()),
    }
    *rest = &rest[end..];
    let Some(after) = rest.strip_prefix("::") else { return vec![path] };
    *rest = after;
    expand(rest, path)
}

#[test]
fn no_module_uses_one_above_it() {
    let graphs = graphs();
    for (folder, order) in ORDERS {
        let rank = |name: &str| {
            let rank = order.split_whitespace().position(|known| known == name);
            rank.unwrap_or_else(|| panic!("{name:?} has no place in the order of src/{folder}"))
        };
        for (from, used) in &graphs[folder] {
            for to in used {
                assert!(rank(to) < rank(from), "in src/{folder}, {from} uses {to}");
            }
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_cycle() {
    let is_checked = |folder: &str| ACYCLIC.iter().any(|top| folder.starts_with(top));
    for (folder, mut graph) in graphs().into_iter().filter(|(folder, _)| is_checked(folder)) {
        // A name that is not a module was taken from `mod.rs`, which hides where it is defined.
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(&folder);
        for name in graph.values().flatten() {
            let is_module = path.join(name).is_dir() || path.join(format!("{name}.rs")).exists();
            assert!(is_module, "in src/{folder}, import {name} from the module that defines it");
        }
        while !graph.is_empty() {
            let remaining: BTreeSet<_> = graph.keys().cloned().collect();
            graph.retain(|_, used| !used.is_disjoint(&remaining));
            assert!(graph.len() < remaining.len(), "src/{folder} has a cycle among {remaining:?}");
        }
    }
}

#[test]
fn imports_are_found_in_every_form() {
    let code =
        "use super::{a, b::{c, d as e}};\npub(in crate::x) fn f() { crate::g::h(super::super::i) }";
    let found = paths_in(code, &["top".to_owned(), "file".to_owned()]);
    let found: BTreeSet<_> = found.iter().map(|path| path.join("::")).collect();
    assert_eq!(Vec::from_iter(found), ["g::h", "i", "top::a", "top::b::c", "top::b::d"]);
}
