//! Fills in the `{{name}}` fields of a recipe's files.

use std::collections::BTreeMap;

use serde_json::Value;

/// A field with no value removes its line.
#[derive(Default)]
pub(super) struct Fields(BTreeMap<&'static str, String>);

impl Fields {
    /// `text` must already be valid where the field stands.
    pub(super) fn set(&mut self, name: &'static str, text: impl Into<String>) {
        self.0.insert(name, text.into());
    }

    pub(super) fn fill(&self, template: &str) -> String {
        template.split_inclusive('\n').filter_map(|line| self.fill_line(line)).collect()
    }

    /// Only the template is searched for fields, so a value cannot bring in another.
    fn fill_line(&self, line: &str) -> Option<String> {
        let line_break = format!("\n{}", &line[..line.len() - line.trim_start().len()]);
        let mut parts = line.split("{{");
        let mut filled = parts.next()?.to_owned();
        for part in parts {
            let (name, rest) = part.split_once("}}")?;
            filled += &self.0.get(name)?.trim_end().replace('\n', &line_break);
            filled += rest;
        }
        Some(filled)
    }
}

/// A string literal for JSON5, TOML or git's configuration. Control characters are left out, because
/// the three escape them differently.
pub(super) fn quoted(text: &str) -> String {
    let is_control = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    Value::from(text.replace(is_control, "")).to_string()
}

pub(super) fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| quoted(item.as_ref())));
    format!("[{}]", items.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text_and_a_missing_one_removes_its_line() {
        let mut fields = Fields::default();
        fields.set("a", quoted("\"{{b}}\"\n\\"));
        fields.set("b", "one\ntwo\n");
        assert_eq!(
            fields.fill("a: {{a}},\nc: {{c}},\n  {{b}}\n"),
            "a: \"\\\"{{b}}\\\"\\\\\",\n  one\n  two\n"
        );
    }
}
