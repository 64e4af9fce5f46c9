//! Validates a document against its schema: types, and repeated, missing and unknown keys.

use foldhash::HashSet;
use jsonc_parser::ast::Value;

use super::keys::{self, Key, Schema};
use crate::config::syntax::diagnostic::Severity;
use crate::config::syntax::document::Node;
use crate::sys::text::{closest_match, unknown};

/// How to treat a key of an open object that clearly belongs to another program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::config) enum ForeignKeys {
    Warn,
    Ignore,
}

pub(in crate::config) fn validate(node: Node<'_>, schema: &Schema, foreign: ForeignKeys) {
    let Some(matched) = match_type(schema, node.value) else {
        return node.error(type_mismatch_message(node, schema));
    };
    let mut seen = HashSet::default();
    for (name, child) in node.entries().filter(|(name, _)| !seen.insert(*name)) {
        child.report_key(Severity::Error, format!("{name:?} is repeated: merge the two"));
    }
    match matched {
        Schema::Object(keys) | Schema::OpenObject(keys) => {
            for (name, child) in node.entries() {
                match (keys.iter().find(|key| key.name == name), matched) {
                    // Another program may own this root key, so its reader validates it.
                    (_, Schema::OpenObject(_)) if is_like_services(name, keys) => {
                        if name != SERVICES {
                            let message = format!(
                                "{name:?} is not an Egret key, and is ignored: did you mean {SERVICES:?}?"
                            );
                            child.report_key(Severity::Warning, message);
                        }
                    }
                    (Some(key), _) => validate(child, key.schema, foreign),
                    (None, Schema::OpenObject(_)) => {
                        report_unknown_open_key(name, child, keys, foreign)
                    }
                    (None, _) => child.report_key(Severity::Error, unknown_key_message(name, keys)),
                }
            }
            for key in keys.iter().filter(|key| key.required && node.get(key.name).is_none()) {
                node.error(format!("{:?} is missing: add {}", key.name, describe(key.schema)));
            }
        }
        Schema::Map(inner) => node.entries().for_each(|(_, child)| validate(child, inner, foreign)),
        Schema::List(inner) => node.items().for_each(|item| validate(item, inner, foreign)),
        Schema::Enum(kind, words) => {
            let written = node.text().unwrap_or_default();
            if !words.iter().any(|word| word.eq_ignore_ascii_case(written.trim())) {
                node.error(unknown(kind, written, words.iter().copied()));
            }
        }
        Schema::Integer(from, to) => {
            if !node.integer().is_some_and(|number| (*from..=*to).contains(&number)) {
                let has_point =
                    matches!(node.value, Value::NumberLit(number) if number.value.contains('.'));
                let hint = if has_point { ", with no decimal point" } else { "" };
                node.error(format!("expected {}{hint}", describe(matched)));
            }
        }
        Schema::Any => {
            let children = node.entries().map(|(_, child)| child).chain(node.items());
            children.for_each(|child| validate(child, matched, foreign));
        }
        Schema::Text(_) | Schema::Boolean | Schema::Scalar(_) | Schema::AnyOf(_) => {}
    }
}

const SERVICES: &str = "services";

fn is_like_services(name: &str, keys: &[Key]) -> bool {
    let older = names(keys).filter(|known| *known != SERVICES);
    names(keys).any(|known| known == SERVICES)
        && closest_match(name, [SERVICES]).is_some()
        && closest_match(name, older).is_none()
}

/// Returns the schema, or the alternative within it, that has the JSON type of `value`.
fn match_type<'a>(schema: &'a Schema, value: &Value<'_>) -> Option<&'a Schema> {
    match (schema, value) {
        (Schema::AnyOf(alternatives), _) => {
            alternatives.iter().find_map(|schema| match_type(schema, value))
        }
        (Schema::Scalar(_), Value::Object(_) | Value::Array(_)) => None,
        (Schema::Scalar(_) | Schema::Any, _)
        | (Schema::Object(_) | Schema::OpenObject(_) | Schema::Map(_), Value::Object(_))
        | (Schema::List(_), Value::Array(_))
        | (Schema::Text(_) | Schema::Enum(..), Value::StringLit(_))
        | (Schema::Integer(..), Value::NumberLit(_))
        | (Schema::Boolean, Value::BooleanLit(_)) => Some(schema),
        _ => None,
    }
}

/// The message never quotes the value, which may be a misplaced secret.
fn type_mismatch_message(node: Node<'_>, schema: &Schema) -> String {
    let found = match node.value {
        Value::StringLit(_) => "a string",
        Value::NumberLit(_) => "a number",
        Value::BooleanLit(_) => "true or false",
        Value::Object(_) => "an object",
        Value::Array(_) => "a list",
        Value::NullKeyword(_) => "null",
    };
    let hint = match (schema, node.value) {
        (Schema::List(inner), value) if match_type(inner, value).is_some() => {
            ": put [ ] around the value"
        }
        (Schema::AnyOf([Schema::Scalar(_), ..]), Value::Object(_)) => {
            ": name a nested value with a dotted path, like \"meta.kind\""
        }
        (Schema::Integer(..) | Schema::Boolean, Value::StringLit(_)) => ": leave out the quotes",
        _ => "",
    };
    format!("expected {}, but found {found}{hint}", describe(schema))
}

fn describe(schema: &Schema) -> String {
    match schema {
        Schema::Object(keys) | Schema::OpenObject(keys) => {
            format!("an object like {{ {}: ... }}", keys.first().map_or("", |key| key.name))
        }
        Schema::Map(_) => "an object like { name: ... }".to_owned(),
        Schema::List(
            Schema::Text(example)
            | Schema::Scalar(example)
            | Schema::AnyOf([Schema::Text(example), ..]),
        ) => format!("a list like [{example:?}]"),
        Schema::List(_) => "a list".to_owned(),
        Schema::AnyOf(alternatives) => {
            alternatives.iter().map(describe).collect::<Vec<_>>().join(" or ")
        }
        Schema::Any => "any value".to_owned(),
        Schema::Text(example) | Schema::Scalar(example) => format!("a string like {example:?}"),
        Schema::Enum(_, words) => format!("one of {words:?}"),
        Schema::Integer(from, to) => format!("a whole number from {from} to {to}"),
        Schema::Boolean => "true or false".to_owned(),
    }
}

/// Other programs' keys are tolerated. A misspelt or misplaced Egret key is reported, because the
/// setting would otherwise be silently ignored.
fn report_unknown_open_key(name: &str, node: Node<'_>, keys: &[Key], foreign: ForeignKeys) {
    match (closest_match(name, names(keys)), foreign) {
        (Some(_), _) => node.report_key(Severity::Error, unknown_key_message(name, keys)),
        (None, ForeignKeys::Ignore) if closest_match(name, ["denyDomains"]).is_some() => {
            node.report_key(Severity::Error, unknown_key_message(name, keys))
        }
        (None, ForeignKeys::Ignore) => {
            // These sections are certainly meant for Egret.
            let is_egret_section = ["tools", "network", "egret"].contains(&name);
            report_nested_keys(
                node,
                keys,
                if is_egret_section { Severity::Error } else { Severity::Warning },
            );
        }
        (None, ForeignKeys::Warn)
            if expected_location(name).is_some() && !name.eq_ignore_ascii_case(SERVICES) =>
        {
            node.report_key(Severity::Error, unknown_key_message(name, keys));
        }
        (None, ForeignKeys::Warn) => {
            node.report_key(
                Severity::Warning,
                format!("{name:?} is not an Egret key, and is ignored"),
            );
        }
    }
}

fn report_nested_keys(node: Node<'_>, keys: &[Key], severity: Severity) {
    for (name, child) in node.entries() {
        if names(keys).any(|known| known == name) {
            let message = format!("Egret reads {name:?} only at the top of this file");
            child.report_key(severity, message);
        }
        report_nested_keys(child, keys, severity);
    }
}

fn unknown_key_message(name: &str, keys: &[Key]) -> String {
    match (closest_match(name, names(keys)), expected_location(name)) {
        (None, Some(location)) if !location.contains(['.', ' ']) => {
            format!("{name:?} is in the wrong place: it belongs at the top level")
        }
        (None, Some(location)) => {
            format!("{name:?} is in the wrong place: it belongs at {location}")
        }
        _ => unknown("key", name, names(keys)),
    }
}

fn names(keys: &[Key]) -> impl Iterator<Item = &'static str> + Clone {
    keys.iter().map(|key| key.name)
}

/// The key path at which a key with this name belongs.
fn expected_location(name: &str) -> Option<String> {
    /// Key names that any program might use, and that do not affect an agent's rights.
    const COMMON: [&str; 8] = ["version", "$schema", "dir", "url", "paths", "sync", "head", "per"];

    fn find(name: &str, schema: &Schema) -> Option<String> {
        match schema {
            Schema::Object(keys) | Schema::OpenObject(keys) => {
                // Only long names match when misspelt: `model` is not a typo for `mode`.
                let here = names(keys).find(|known| {
                    known.eq_ignore_ascii_case(name)
                        || known.len() >= 10 && closest_match(name, [*known]).is_some()
                });
                here.map(str::to_owned).or_else(|| {
                    keys.iter()
                        .find_map(|key| Some(format!("{}.{}", key.name, find(name, key.schema)?)))
                })
            }
            Schema::Map(inner @ Schema::OpenObject(_)) => {
                Some(format!("NAME.{}", find(name, inner)?))
            }
            _ => None,
        }
    }

    if COMMON.contains(&name) {
        return None;
    }
    find(name, &keys::POLICY)
        .or_else(|| find(name, &keys::FLOOR).map(|key| format!("{key} in deploy.config.json")))
}
