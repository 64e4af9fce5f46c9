//! Rewrites a version 1 policy as version 2, changing as little text as possible.

use std::ops::Range;

use jsonc_parser::ast::{Object, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::tokens::{Token, TokenAndRange};
use jsonc_parser::{CollectOptions, ParseOptions};

type TextEdit = (Range<usize>, String);

/// Returns `text` with each `allowedTools` moved to `tools.allowed`. `text` must be a valid policy.
pub(crate) fn migrate_v1(text: &str) -> anyhow::Result<String> {
    let collect = CollectOptions { tokens: true, ..CollectOptions::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &collect, &ParseOptions::default())?;
    let Some(Value::Object(root)) = &parsed.value else {
        anyhow::bail!("the policy is not an object")
    };
    let tokens = parsed.tokens.as_deref().unwrap_or_default();

    let agents = root.get_object("agents").into_iter().flat_map(|agents| &agents.properties);
    let owners = std::iter::once(root).chain(agents.filter_map(|agent| agent.value.as_object()));
    let mut edits: Vec<TextEdit> =
        owners.flat_map(|owner| move_tools(owner, text, tokens)).collect();
    edits.extend(root.get_number("version").map(|version| (span(version), "2".to_owned())));

    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut migrated, mut copied) = (String::new(), 0);
    for (range, replacement) in edits {
        migrated += &text[copied..range.start];
        migrated += &replacement;
        copied = range.end;
    }
    Ok(migrated + &text[copied..])
}

fn move_tools(owner: &Object<'_>, text: &str, tokens: &[TokenAndRange<'_>]) -> Vec<TextEdit> {
    let Some(old) = owner.get("allowedTools") else { return Vec::new() };
    // New keys are quoted like the old key, so that plain JSON stays plain JSON.
    let key = |name| match text[span(&old.name)].chars().next() {
        Some(quote @ ('"' | '\'')) => format!("{quote}{name}{quote}"),
        _ => String::from(name),
    };
    let allowed = format!("{}{}", key("allowed"), &text[old.name.end()..old.end()]);
    let Some(tools) = owner.get_object("tools") else {
        return vec![(span(old), format!("{}: {{ {allowed} }}", key("tools")))];
    };
    let inside = tools.start() + 1;
    let insertion = match tools.properties.first() {
        Some(first) => {
            let gap = &text[inside..first.start()];
            let indent = &gap[gap.trim_end().len()..];
            (first.start()..first.start(), format!("{allowed},{indent}"))
        }
        None => (inside..inside, format!(" {allowed} ")),
    };
    // Remove the entry together with the comma after it, or else the comma before it.
    let after = tokens.partition_point(|token| token.start() < old.end());
    let before = tokens.partition_point(|token| token.start() < old.start()).saturating_sub(1);
    let comma = [after, before]
        .into_iter()
        .find_map(|index| tokens.get(index).filter(|token| token.token == Token::Comma).map(span));
    let removals = match comma {
        Some(comma) if comma.start == old.end() => {
            vec![widen_to_line(old.start()..comma.end, text)]
        }
        comma => [widen_to_line(span(old), text)].into_iter().chain(comma).collect(),
    };
    removals.into_iter().map(|range| (range, String::new())).chain([insertion]).collect()
}

/// Widens `range` to its whole line if the line contains nothing else.
fn widen_to_line(range: Range<usize>, text: &str) -> Range<usize> {
    let start = text[..range.start].trim_end_matches([' ', '\t']).len();
    let end = text.len() - text[range.end..].trim_start_matches([' ', '\t', '\r']).len();
    if text[..start].ends_with('\n') && text[end..].starts_with('\n') {
        start..end + 1
    } else {
        range
    }
}

fn span(node: &impl Ranged) -> Range<usize> {
    node.start()..node.end()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_old_key_changes() {
        for (old, new) in [
            (
                "{ version: 1, // why\n  allowedTools: ['web' /* w */] }",
                "{ version: 2, // why\n  tools: { allowed: ['web' /* w */] } }",
            ),
            (
                "{ agents: { a: {\n  allowedTools: [],\n  tools: {\n    sandbox: 'none' } } } }",
                "{ agents: { a: {\n  tools: {\n    allowed: [],\n    sandbox: 'none' } } } }",
            ),
            (r#"{"tools": {}, "allowedTools": ["web"]}"#, r#"{"tools": { "allowed": ["web"] } }"#),
            ("{ tools: { allowed: [] } }", "{ tools: { allowed: [] } }"),
        ] {
            assert_eq!(migrate_v1(old).unwrap(), new);
        }
    }
}
