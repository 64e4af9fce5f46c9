//! Values merged from several files. Each value keeps its file and position.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use crate::config::syntax::diagnostic::{Diagnostic, Severity};
use crate::config::syntax::document::Document;

/// Looks up an environment variable.
pub(super) type EnvLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) struct File {
    pub path: PathBuf,
    pub text: String,
}

pub(super) struct Item {
    pub content: ItemValue,
    pub file: Rc<File>,
    pub offset: usize,
}

pub(super) enum ItemValue {
    Object(BTreeMap<String, Item>),
    List(Vec<Item>),
    Text(String),
    Flag(bool),
    /// A number that could be a port. Egret reads no other numbers.
    Port(u16),
    /// Any other number, or null.
    Other,
    /// An included file that is not JSON5. It is an error only if Egret uses a value from it.
    Unreadable(Box<Diagnostic>),
}

impl Item {
    /// Merges `upper` over this value. Objects are merged, lists are concatenated, and otherwise
    /// `upper` wins.
    pub(super) fn merge(self, upper: Self) -> Self {
        let content = match (self.content, upper.content) {
            (ItemValue::Object(mut fields), ItemValue::Object(upper)) => {
                for (key, new) in upper {
                    let merged = match fields.remove(&key) {
                        Some(old) => old.merge(new),
                        None => new,
                    };
                    fields.insert(key, merged);
                }
                ItemValue::Object(fields)
            }
            (ItemValue::List(items), ItemValue::List(more)) => {
                ItemValue::List(items.into_iter().chain(more).collect())
            }
            (content @ ItemValue::Unreadable(_), _) | (_, content) => content,
        };
        Self { content, ..upper }
    }

    /// The value at a dotted path. A non-object along the path is an error, because treating the
    /// setting as absent could allow more tools.
    pub(super) fn at(&self, path: &str) -> Result<Option<&Self>, Diagnostic> {
        let mut item = self;
        for key in path.split('.') {
            let Some(inner) = item.fields()?.get(key) else { return Ok(None) };
            item = inner;
        }
        Ok(Some(item))
    }

    pub(super) fn fields(&self) -> Result<&BTreeMap<String, Self>, Diagnostic> {
        match &self.content {
            ItemValue::Object(fields) => Ok(fields),
            _ => Err(self.error("expected an object")),
        }
    }

    pub(super) fn items(&self) -> Result<&[Self], Diagnostic> {
        match &self.content {
            ItemValue::List(items) => Ok(items),
            _ => Err(self.error("expected a list")),
        }
    }

    pub(super) fn flag(&self) -> Result<bool, Diagnostic> {
        match self.content {
            ItemValue::Flag(flag) => Ok(flag),
            _ => Err(self.error("expected true or false")),
        }
    }

    pub(super) fn port(&self) -> Result<u16, Diagnostic> {
        match self.content {
            ItemValue::Port(port) => Ok(port),
            _ => Err(self.error("expected a port")),
        }
    }

    /// The boolean at a dotted path, if it is set.
    pub(super) fn flag_at(&self, path: &str) -> Result<Option<bool>, Diagnostic> {
        self.at(path)?.map(Self::flag).transpose()
    }

    /// A string, with each `${NAME}` replaced. `$${NAME}` stands for `${NAME}` itself. As in
    /// OpenClaw, anything else is plain text, `${NAME:-fallback}` included.
    pub(super) fn text(&self, env: EnvLookup<'_>) -> Result<String, Diagnostic> {
        let ItemValue::Text(written) = &self.content else {
            return Err(self.error("expected a string"));
        };
        let (mut text, mut rest) = (String::new(), written.as_str());
        while let Some((before, after)) = rest.split_once("${") {
            let reference = after.split_once('}').filter(|(name, _)| is_variable(name));
            rest = match (reference, before.strip_suffix('$')) {
                (None, _) => {
                    text.extend([before, "${"]);
                    after
                }
                (Some(_), Some(before)) => {
                    text.extend([before, "${"]);
                    after
                }
                (Some((name, after)), None) => {
                    let value = env(name).filter(|value| !value.is_empty()).ok_or_else(|| {
                        self.error(
                            "the value uses a variable that is not set in Egret's own environment",
                        )
                    })?;
                    text.extend([before, &value]);
                    after
                }
            };
        }
        Ok(text + rest)
    }

    /// The strings of a list, trimmed and in lower case, as OpenClaw compares names.
    pub(super) fn names(&self, env: EnvLookup<'_>) -> Result<Vec<String>, Diagnostic> {
        self.items()?.iter().map(|item| Ok(item.text(env)?.trim().to_lowercase())).collect()
    }

    pub(super) fn error(&self, message: impl Into<String>) -> Diagnostic {
        if let ItemValue::Unreadable(cause) = &self.content {
            return Diagnostic::clone(cause);
        }
        Document::parse(&self.file.path, &self.file.text).map_or_else(
            |diagnostic| diagnostic,
            |document| document.error_at(self.offset, message),
        )
    }

    pub(super) fn warning(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { severity: Severity::Warning, ..self.error(message) }
    }
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_')
}
