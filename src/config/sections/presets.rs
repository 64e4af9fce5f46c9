//! `presets`: the operator's own named lists of rules.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use crate::config::model::definitions::{Definitions, ListPurpose};
use crate::config::presets::Preset;
use crate::config::syntax::diagnostic::Severity;
use crate::config::syntax::document::Node;
use crate::config::syntax::list_file::{LineError, ListFile};
use crate::policy::RuleSet;
use crate::sys::files::WatchedFiles;

/// Adds the presets under `node` to `definitions`, and the rules in their files to `fingerprint`.
pub(in crate::config) fn read(
    node: Node<'_>,
    definitions: &mut Definitions,
    watched: &mut WatchedFiles,
    fingerprint: &mut String,
) {
    // These presets are added only after the loop, so they can reference only built-in presets.
    let mut defined = BTreeMap::new();
    for (name, definition) in node.entries() {
        let (rules, is_block_list) = match definition.get("file") {
            Some(file) => {
                let ListFile { rules, is_block_list, .. } = read_file(file, watched);
                let rules = RuleSet::new(rules, Vec::new());
                let _ = write!(fingerprint, "{rules};");
                (Arc::new(rules), is_block_list)
            }
            None => (definitions.read_list(definition, ListPurpose::Deny), false),
        };
        let broad_rules = rules
            .rules()
            .filter(|rule| definitions.check_breadth(rule, ListPurpose::Allow).is_some());
        let broad_rules = broad_rules.cloned().collect();
        // An operator's preset wins, so that a built-in one added later changes no policy.
        if definitions.presets.get(name).is_ok() {
            definition.report_key(
                Severity::Warning,
                "this preset hides the built-in preset of the same name",
            );
        }
        let preset =
            Preset { name: name.to_owned(), rules, built_in: None, broad_rules, is_block_list };
        if defined.insert(name.to_lowercase(), preset).is_some_and(|previous| previous.name != name)
        {
            definition.report_key(Severity::Error, "preset names ignore case: rename this one");
        }
    }
    definitions.presets.extend(defined.into_values());
}

fn read_file(node: Node<'_>, watched: &mut WatchedFiles) -> ListFile {
    let Some(path) = node.path() else { return ListFile::default() };
    let text = match watched.read(&path) {
        Ok(text) if !text.trim().is_empty() => text,
        // A failed download leaves an empty file, which must not clear a deny list.
        Ok(_) => {
            node.error(format!(
                "{} is empty: if that is intended, put a # comment in the file",
                path.display()
            ));
            String::new()
        }
        Err(error) => {
            node.error(format!("cannot read {}: {error}", path.display()));
            String::new()
        }
    };
    let list = ListFile::parse(&text).unwrap_or_else(|errors| {
        for LineError { number, message, .. } in errors {
            node.error(format!("{}:{number}: {message}", path.display()));
        }
        ListFile::default()
    });
    if let Some(first) = list.skipped.first() {
        let (path, count) = (path.display(), list.skipped.len());
        node.report(
            Severity::Warning,
            format!("{path}: names that are not valid were skipped ({count}), such as {first:?}"),
        );
    }
    list
}
