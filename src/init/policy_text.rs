//! Adds to the text of a policy, and keeps its comments and layout.
//!
//! The parser's own editing interface cannot insert comments, so text is inserted at the positions
//! that the parser reports.

use std::ops::Range;

use anyhow::{Context, bail};
use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, ParseResult};

use super::template::quoted;

pub(super) struct PolicyText(pub String);

impl PolicyText {
    pub(super) fn has(&self, path: &[&str]) -> bool {
        self.read(path, |_| Some(())).is_some()
    }

    /// The keys of an object, or the strings in a list.
    pub(super) fn names(&self, path: &[&str]) -> Vec<String> {
        let names = self.read(path, |value| match value {
            Value::Object(object) => {
                Some(object.properties.iter().map(|own| own.name.as_str().to_owned()).collect())
            }
            _ => Some(value.as_array()?.elements.iter().filter_map(text_of).collect()),
        });
        names.unwrap_or_default()
    }

    pub(super) fn text(&self, path: &[&str]) -> Option<String> {
        self.read(path, text_of)
    }

    /// Adds `entry`, which is `key: value` after any comments, to the object at `path`. That object is
    /// created if it is missing.
    pub(super) fn add_entry(&mut self, path: &[&str], entry: &str) -> anyhow::Result<()> {
        if let Some((name, parent)) = path.split_last().filter(|_| !self.has(path)) {
            self.add_entry(parent, &format!("{}: {{}}", key(name)))?;
        }
        self.append(path, entry.trim_end().trim_end_matches(','), '{')
    }

    /// Adds a string to the list at `path`, which must exist.
    pub(super) fn add_item(&mut self, path: &[&str], item: &str) -> anyhow::Result<()> {
        self.append(path, &quoted(item), '[')
    }

    /// Adds the string at `path`, or replaces the value that is there.
    pub(super) fn set_text(&mut self, path: &[&str], text: &str) -> anyhow::Result<()> {
        let (name, parent) = path.split_last().context("the path is empty")?;
        match self.read(path, |value| Some(value.start()..value.end())) {
            Some(range) => self.replace(range, &quoted(text)),
            None => self.add_entry(parent, &format!("{}: {}", key(name), quoted(text)))?,
        }
        Ok(())
    }

    fn append(&mut self, path: &[&str], member: &str, bracket: char) -> anyhow::Result<()> {
        let parsed = self.parse()?;
        let found = find(&parsed, path).filter(|own| self.0[own.start()..].starts_with(bracket));
        let Some((open, close)) = found.map(|own| (own.start(), own.end() - 1)) else {
            bail!("{} does not have the form that `egret init` writes", path.join("."));
        };
        let last_start = match found {
            Some(Value::Object(object)) => object.properties.last().map(Ranged::start),
            Some(Value::Array(array)) => array.elements.last().map(Ranged::start),
            _ => None,
        };
        let is_code =
            |token: &Token<'_>| !matches!(token, Token::CommentLine(_) | Token::CommentBlock(_));
        let mut tokens = parsed.tokens.iter().flatten();
        let last_token = tokens.rfind(|own| own.end() <= close && is_code(&own.token));
        let needs_comma =
            last_token.filter(|own| last_start.is_some() && own.token != Token::Comma);
        let comma_at = needs_comma.map(Ranged::end);

        let end = self.0[..close].trim_end().len();
        let gap = &self.0[end..close];
        let is_one_line = !self.0[open..close].contains('\n');
        let addition = if bracket == '[' && is_one_line {
            format!("{}{member}", if last_start.is_some() { " " } else { "" })
        } else {
            let outer = self.indentation_at(open);
            let own_line = last_start.filter(|&start| self.0[open..start].contains('\n'));
            let inner = own_line.map_or(format!("{outer}  "), |start| self.indentation_at(start));
            let ending =
                if gap.contains('\n') { gap.replace('\r', "") } else { format!("\n{outer}") };
            let lines = member.lines().map(|line| format!("\n{inner}{line}"));
            format!("{},{ending}", String::from_iter(lines))
        };
        self.replace(end..close, &addition);
        if let Some(offset) = comma_at {
            self.replace(offset..offset, ",");
        }
        Ok(())
    }

    fn replace(&mut self, range: Range<usize>, text: &str) {
        let line_end = if self.0.contains("\r\n") { "\r\n" } else { "\n" };
        self.0.replace_range(range, &text.replace('\n', line_end));
    }

    fn indentation_at(&self, offset: usize) -> String {
        let line = self.0[..offset].rsplit('\n').next().unwrap_or_default();
        line.chars().take_while(|c| matches!(c, ' ' | '\t')).collect()
    }

    fn read<T>(&self, path: &[&str], read: impl FnOnce(&Value<'_>) -> Option<T>) -> Option<T> {
        read(find(&self.parse().ok()?, path)?)
    }

    fn parse(&self) -> anyhow::Result<ParseResult<'_>> {
        let collect = CollectOptions { tokens: true, ..CollectOptions::default() };
        Ok(jsonc_parser::parse_to_ast(&self.0, &collect, &ParseOptions::default())?)
    }
}

/// A key, in quotes only if JSON5 needs them.
pub(super) fn key(name: &str) -> String {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word { name.to_owned() } else { quoted(name) }
}

fn find<'a>(parsed: &'a ParseResult<'a>, path: &[&str]) -> Option<&'a Value<'a>> {
    let root = parsed.value.as_ref()?;
    path.iter().try_fold(root, |value, name| Some(&value.as_object()?.get(name)?.value))
}

fn text_of(value: &Value<'_>) -> Option<String> {
    let number = || Some(value.as_number_lit()?.value.to_owned());
    value.as_string_lit().map(|text| text.value.to_string()).or_else(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_added_in_any_layout() {
        for (old, new) in [
            ("{}", "{\n  a: {\n    // why\n    b: 1,\n  },\n}"),
            ("{ a: { c: 2 } } // end", "{ a: { c: 2,\n  // why\n  b: 1,\n} } // end"),
            (
                "{\n\ta: {\n\t\tc: 2 // two, }\n\t}\n}\n",
                "{\n\ta: {\n\t\tc: 2, // two, }\n\t\t// why\n\t\tb: 1,\n\t}\n}\n",
            ),
            (
                "{\r\n  'a': {\r\n    c: 2, /* é */\r\n  },\r\n}",
                "{\r\n  'a': {\r\n    c: 2, /* é */\r\n    // why\r\n    b: 1,\r\n  },\r\n}",
            ),
            ("{ a: { // none\n} }", "{ a: { // none\n  // why\n  b: 1,\n} }"),
        ] {
            let mut text = PolicyText(old.into());
            text.add_entry(&["a"], "// why\nb: 1,\n").unwrap();
            assert_eq!(text.0, new);
        }
    }

    #[test]
    fn an_item_is_added_in_any_layout() {
        for (old, new) in [
            ("{ a: [] }", r#"{ a: ["b"] }"#),
            ("{ a: ['c' /* , */] }", r#"{ a: ['c', /* , */ "b"] }"#),
            ("{ a: [\n  'c', // why\n] }", "{ a: [\n  'c', // why\n  \"b\",\n] }"),
        ] {
            let mut text = PolicyText(old.into());
            text.add_item(&["a"], "b").unwrap();
            assert_eq!(text.0, new);
        }
        assert!(PolicyText("{ a: 'c' }".into()).add_item(&["a"], "b").is_err());
    }
}
