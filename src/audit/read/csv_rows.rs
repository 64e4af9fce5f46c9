//! Decisions as CSV, in which text that an agent controls stays text.

use std::borrow::Cow;
use std::io;

use super::entry::Entry;
use super::record::Field;
use crate::sys::text::printable;

#[rustfmt::skip]
const CSV_FIELDS: [Field; 35] = {
    use Field::*;
    [
        Ts, Id, Agent, Session, Tool, Credential, Parent, Subagent, Client, Via, Tunnel, Sni,
        Method, Host, Port, Path, Decision, Reason, Rule, Layer, Status, BytesUp, BytesDown, Ms,
        Outcome, Instance, Secret, Service, Operation, Object, TokensIn, TokensCached, TokensOut,
        Labels, Actor,
    ]
};

pub(crate) fn write_csv_header(buffer: &mut Vec<u8>) -> io::Result<()> {
    write_cells(buffer, CSV_FIELDS.map(|field| Cow::Borrowed(field.into())))
}

pub(crate) fn write_csv_row(buffer: &mut Vec<u8>, entry: &Entry) -> io::Result<()> {
    write_cells(buffer, CSV_FIELDS.map(|field| csv_cell(entry.get(field).unwrap_or(""))))
}

fn write_cells(buffer: &mut Vec<u8>, cells: [Cow<'_, str>; CSV_FIELDS.len()]) -> io::Result<()> {
    let mut csv = csv::WriterBuilder::new().buffer_capacity(512).from_writer(buffer);
    csv.write_record(cells.iter().map(|cell| cell.as_bytes()))?;
    csv.flush()
}

/// Prevents formula injection. A spreadsheet evaluates a cell that begins with `=`, `+`, `-` or
/// `@`, and some spreadsheets split cells at `;`.
fn csv_cell(text: &str) -> Cow<'_, str> {
    const SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let is_formula = |part: &str| part.trim_start_matches([' ', '"']).starts_with(SIGNS);
    let text = printable(text);
    if !text.split(';').any(is_formula) {
        return text;
    }
    let escape = |part| format!("{}{part}", if is_formula(part) { "'" } else { "" });
    text.split(';').map(escape).collect::<Vec<_>>().join(";").into()
}
