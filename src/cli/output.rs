//! Results on standard output. Any cell may contain text from an agent, so every cell is escaped.

use std::fmt::Display;
use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;
use tabwriter::TabWriter;

use super::{CommandResult, Context, SUCCESS};
use crate::sys::text::{notice, printable, printable_json};

pub(super) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub(super) fn json(value: &impl Serialize) -> io::Result<()> {
    line(printable_json(&serde_json::to_string_pretty(value)?))
}

pub(super) fn columns<Row: IntoIterator<Item = String>>(
    rows: impl IntoIterator<Item = Row>,
) -> io::Result<()> {
    let mut table = TabWriter::new(io::stdout().lock());
    for row in rows {
        let cells: Vec<_> = row.into_iter().map(|cell| printable(&cell).into_owned()).collect();
        writeln!(table, "{}", cells.join("\t"))?;
    }
    table.flush()
}

pub(super) fn time(moment: Timestamp) -> String {
    format!("{moment:.0}")
}

pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub(super) fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "(none)".to_owned() } else { items.join(", ") }
}

impl Context {
    /// Prints `value` as JSON, or else `text`.
    pub(super) fn result(&self, value: &impl Serialize, text: impl Display) -> CommandResult {
        if self.json { json(value) } else { line(printable(&text.to_string())) }?;
        SUCCESS
    }

    /// Prints `items` as a JSON array, or else as a table.
    pub(super) fn list<T: Serialize, const N: usize>(
        &self,
        kind: &str,
        items: &[T],
        headings: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> CommandResult {
        match items {
            _ if self.json => json(&items)?,
            [] => notice(format_args!("there are no {kind}")),
            _ => {
                columns(std::iter::once(headings.map(str::to_owned)).chain(items.iter().map(row)))?
            }
        }
        SUCCESS
    }
}
