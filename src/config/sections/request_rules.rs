//! `tools.network.requestRules`: the requests that are allowed on a host.

use std::sync::Arc;

use super::conditions::read_conditions;
use crate::config::model::definitions::{Definitions, ListPurpose};
use crate::config::syntax::diagnostic::Severity;
use crate::config::syntax::document::Node;
use crate::policy::{RequestPattern, RequestRule};

/// Patterns are compared in pairs, so only this many entries, and patterns of each, are compared.
const MAX_COMPARED_ENTRIES: usize = 100;
const MAX_COMPARED_PATTERNS: usize = 200;

pub(in crate::config) fn read_request_rules(
    list: Node<'_>,
    definitions: &Definitions,
) -> Arc<[RequestRule]> {
    let entries = list.items().filter_map(|node| read_entry(node, definitions));
    let (rules, positions): (Vec<_>, Vec<_>) = entries.unzip();
    let compared = &rules[..rules.len().min(MAX_COMPARED_ENTRIES)];
    for (rule, positions) in compared.iter().zip(positions) {
        let others: Vec<_> = compared.iter().filter(|other| has_every_host(other, rule)).collect();
        for (pattern, node) in first_patterns(rule.allow.as_deref()).zip(positions) {
            if let Some(fault) = find_contradiction(pattern, rule, &others) {
                // A list of strings has always loaded, so it must go on loading.
                let severity =
                    if node.text().is_some() { Severity::Warning } else { Severity::Error };
                node.report(severity, fault);
            }
        }
    }
    rules.into()
}

/// Returns the entry, and the node of each of its `allow` patterns.
fn read_entry<'a>(
    node: Node<'a>,
    definitions: &Definitions,
) -> Option<(RequestRule, Vec<Node<'a>>)> {
    let patterns = |key| {
        let read = node.get(key)?.items().filter_map(|item| Some((read_pattern(item)?, item)));
        Some(read.unzip::<_, _, Vec<_>, Vec<_>>())
    };
    let ((allow, positions), (deny, _)) = (patterns("allow").unzip(), patterns("deny").unzip());
    if allow.is_none() && deny.is_none() && node.value.as_object().is_some() {
        node.error("write allow, deny or both. To only log requests, use inspectDomains");
    }
    let domains = definitions.read_nonempty_list(node.get("domains")?, ListPurpose::Deny);
    Some((
        RequestRule { domains, allow, deny: deny.unwrap_or_default() },
        positions.unwrap_or_default(),
    ))
}

fn read_pattern(item: Node<'_>) -> Option<RequestPattern> {
    let conditions = read_conditions(item).map(Arc::new);
    let mut pattern: RequestPattern = item.get("request").unwrap_or(item).parse(str::parse)?;
    pattern.conditions = conditions;
    Some(pattern)
}

fn first_patterns(list: Option<&[RequestPattern]>) -> impl Iterator<Item = &RequestPattern> {
    list.into_iter().flatten().take(MAX_COMPARED_PATTERNS)
}

fn has_every_host(outer: &RequestRule, inner: &RequestRule) -> bool {
    let has = |rule| outer.domains.rules().take(MAX_COMPARED_PATTERNS).any(|own| own == rule);
    outer.domains.matches_everything() || inner.domains.rules().all(has)
}

/// Why an `allow` pattern of `rule` has no effect. `entries` apply to all of that rule's hosts.
fn find_contradiction(
    pattern: &RequestPattern,
    rule: &RequestRule,
    entries: &[&RequestRule],
) -> Option<String> {
    if pattern.method() == Some("CONNECT") {
        return Some("this can never match: rules apply to the requests inside a tunnel".into());
    }
    let mut denied = entries.iter().flat_map(|entry| first_patterns(Some(&entry.deny)));
    if let Some(denied) = denied.find(|denied| denied.covers(pattern)) {
        return Some(format!("this can never match, because \"{denied}\" is denied"));
    }
    let excludes_pattern = |allow: &[RequestPattern]| {
        allow.len() <= MAX_COMPARED_PATTERNS
            && allow.iter().all(|own| own.is_disjoint_from(pattern))
    };
    if entries.iter().filter_map(|entry| entry.allow.as_deref()).any(excludes_pattern) {
        return Some(
            "this can never match, because a request must also pass another entry for the same \
             hosts: put both allow lists in one entry"
                .into(),
        );
    }
    pattern.conditions.as_ref()?;
    let mut plain =
        first_patterns(rule.allow.as_deref()).filter(|other| other.conditions.is_none());
    let wider = plain.find(|other| other.covers(pattern))?;
    Some(format!(
        "these conditions would never apply, because \"{wider}\" allows the same requests without them"
    ))
}
