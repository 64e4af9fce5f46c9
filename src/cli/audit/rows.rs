//! Prints entries as a table, JSON Lines or CSV. Every format escapes text that an agent controls.

use std::io::{self, Write};

use bytesize::ByteSize;

use super::progress::ProgressOutput;
use crate::audit::read::{Entry, Field, write_csv_header, write_csv_row};
use crate::audit::review::Counts;
use crate::sys::text::{printable, printable_json};

const BUFFER: usize = 32 << 10;

pub(super) const UNCLOSED_NOTE: &str =
    "A size with + is a minimum: a request or tunnel is still open, or its proxy was killed.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowFormat {
    Table,
    Json,
    Csv,
}

/// Prints entries as they arrive. Columns have fixed widths, because the widest cell is not yet
/// known.
pub(super) struct RowPrinter {
    pub stdout: ProgressOutput,
    format: RowFormat,
    buffer: Vec<u8>,
    pub count: u64,
    suppressed: u64,
}

impl RowPrinter {
    pub(super) fn new(stdout: ProgressOutput, format: RowFormat) -> io::Result<Self> {
        let mut rows = Self { stdout, format, buffer: Vec::new(), count: 0, suppressed: 0 };
        if format == RowFormat::Csv {
            write_csv_header(&mut rows.buffer)?;
        }
        Ok(rows)
    }

    pub(super) fn add(&mut self, entry: &Entry) -> io::Result<()> {
        match self.format {
            RowFormat::Table => {
                let titles = ["TIME", "ID", "DECISION", "AGENT", "REASON", "RESULT", "UP", "DOWN"];
                self.add_row(|| format_row(titles, "REQUEST"), &describe(entry))
            }
            // JSON and CSV output has one decision per line, and a `suppressed` record is only a
            // count.
            _ if entry.decision.is_suppressed() => {
                self.suppressed = self.suppressed.saturating_add(entry.decision.request_count());
                Ok(())
            }
            RowFormat::Json => self.add_line(&printable_json(&entry.json())),
            RowFormat::Csv => {
                write_csv_row(&mut self.buffer, entry)?;
                self.flush_if_full()
            }
        }
    }

    /// Adds a table row, preceded by `heading` if this is the first row.
    pub(super) fn add_row(
        &mut self,
        heading: impl FnOnce() -> String,
        row: &str,
    ) -> io::Result<()> {
        if self.count == 0 {
            writeln!(self.buffer, "{}", heading())?;
        }
        self.add_line(row)
    }

    /// Prints an entry again after it has closed. Only the table format does this.
    pub(super) fn add_close(&mut self, entry: &Entry) -> io::Result<()> {
        match (&entry.close, self.format) {
            (Some(close), RowFormat::Table) => self.add_line(&row(entry, close.ts, "closed")),
            _ => Ok(()),
        }
    }

    pub(super) fn add_line(&mut self, line: &str) -> io::Result<()> {
        self.count += 1;
        writeln!(self.buffer, "{line}")?;
        self.flush_if_full()
    }

    /// The refusals since the last call that were only counted, and that got no row.
    pub(super) fn take_suppressed(&mut self) -> u64 {
        std::mem::take(&mut self.suppressed)
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() < BUFFER { Ok(()) } else { self.flush() }
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.stdout.print(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

fn describe(entry: &Entry) -> String {
    row(entry, entry.decision.ts, entry.get(Field::Decision).unwrap_or("deny"))
}

fn row(entry: &Entry, time: jiff::Timestamp, decision: &str) -> String {
    let text = |field| entry.get(field).unwrap_or("-");
    let result = match entry.get(Field::Outcome) {
        Some("completed") => entry.get(Field::Status).unwrap_or("done"),
        Some(outcome) => outcome,
        None if entry.awaits_close() => "open",
        None => "-",
    };
    let [up, down] = [Field::BytesUp, Field::BytesDown].map(|field| size_of_entry(entry, field));
    let (time, caller) = (format!("{time:.3}"), caller(entry));
    let cells =
        [&time, text(Field::Id), decision, &caller, text(Field::Reason), result, &up, &down];
    format_row(cells, &request(entry))
}

fn format_row(cells: [&str; 8], request: &str) -> String {
    let [time, id, decision, caller, reason, result, up, down] = cells.map(printable);
    let request = printable(request);
    format!(
        "{time:24}  {id:16}  {decision:8}  {caller:14}  {reason:21}  {result:6}  {up:>9}  {down:>9}  {request}"
    )
}

pub(super) fn caller(entry: &Entry) -> String {
    let session = entry.get(Field::Session).map(|session| format!("/{session}"));
    entry.get(Field::Agent).unwrap_or("-").to_owned() + &session.unwrap_or_default()
}

pub(super) fn request(entry: &Entry) -> String {
    let text = |field| entry.get(field).unwrap_or("-");
    if entry.decision.is_suppressed() {
        return format!("{} more from {}", text(Field::Count), text(Field::Source));
    }
    let (method, host, path) = (text(Field::Method), text(Field::Host), entry.get(Field::Path));
    let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
    let port = entry.get(Field::Port).map(|port| format!(":{port}")).unwrap_or_default();
    let operation =
        [Field::Operation, Field::Object].into_iter().filter_map(|field| entry.get(field));
    let operation = Some(operation.collect::<Vec<_>>().join(" ")).filter(|own| !own.is_empty());
    let operation = operation.map(|own| format!(" ({own})")).unwrap_or_default();
    format!("{method} {open}{host}{close}{port}{}{operation}", path.unwrap_or_default())
}

pub(super) fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

pub(super) fn size_of_entry(entry: &Entry, field: Field) -> String {
    let mark = if entry.awaits_close() { "+" } else { "" };
    entry.number(field).map_or("-".to_owned(), |bytes| size(bytes) + mark)
}

/// The bytes up and down.
pub(super) fn sizes(counts: Counts) -> [String; 2] {
    let mark = if counts.unclosed > 0 { "+" } else { "" };
    [counts.bytes_up, counts.bytes_down].map(|bytes| size(bytes) + mark)
}
