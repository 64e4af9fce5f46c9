//! One parsed line of the log. Known fields are stored as spans of the line's text.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use strum::{EnumCount, EnumString, IntoStaticStr};

use crate::policy::{Host, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumString, IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantArray))]
#[strum(serialize_all = "camelCase")]
pub(crate) enum Field {
    Seq,
    Ts,
    Instance,
    Event,
    Id,
    Agent,
    Session,
    Tool,
    Credential,
    Parent,
    Lineage,
    Actor,
    ActorCredential,
    Subagent,
    Labels,
    Client,
    Via,
    Tunnel,
    Sni,
    Secret,
    Method,
    Host,
    Port,
    Path,
    Decision,
    Reason,
    Rule,
    Layer,
    Sandbox,
    Addresses,
    Quiet,
    Status,
    BytesUp,
    BytesDown,
    Ms,
    Outcome,
    Opened,
    Source,
    Count,
    Final,
    Navigation,
    Referrer,
    Parameters,
    LinkedFrom,
    Service,
    Operation,
    Object,
    ProviderTools,
    TokensIn,
    TokensCached,
    TokensOut,
    TokensEstimated,
    Action,
    Approval,
    By,
    Key,
    Hash,
}

/// The start and end offset of each field's value. An absent field has an end offset of 0.
type Spans = [(u32, u32); Field::COUNT];

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub ts: Timestamp,
    pub seq: u64,
    /// The record as compact JSON, followed by any values that had to be unescaped.
    text: String,
    json_length: usize,
    spans: Spans,
}

impl Record {
    /// Returns `None` unless `line` is a JSON object with `ts`, `seq` and `event` fields.
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok()?;
        let mut record = Self::empty();
        record.parse_fast(line).or_else(|| record.parse_general(line))?;
        record.ts = record.get(Field::Ts)?.parse().ok()?;
        record.seq = record.number(Field::Seq)?;
        record.get(Field::Event).is_some().then_some(record)
    }

    fn empty() -> Self {
        let spans = [(0, 0); Field::COUNT];
        Self { ts: Timestamp::MIN, seq: 0, text: String::new(), json_length: 0, spans }
    }

    /// The text of a string field, or the JSON of any other value.
    pub(crate) fn get(&self, field: Field) -> Option<&str> {
        let (start, end) = self.spans[field as usize];
        self.text.get(start as usize..end as usize).filter(|_| end > 0)
    }

    pub(crate) fn is(&self, field: Field, value: &str) -> bool {
        self.get(field) == Some(value)
    }

    pub(crate) fn number(&self, field: Field) -> Option<u64> {
        self.get(field)?.parse().ok()
    }

    pub(crate) fn event(&self) -> &str {
        self.get(Field::Event).unwrap_or_default()
    }

    /// Whether this is a `decision` record, or a count of suppressed refusals.
    pub(crate) fn is_decision(&self) -> bool {
        matches!(self.event(), "decision" | "suppressed")
    }

    /// Whether this is a `progress` or a `close` record, which adds to an earlier decision.
    pub(crate) fn is_update(&self) -> bool {
        matches!(self.event(), "progress" | "close")
    }

    pub(crate) fn is_close(&self) -> bool {
        self.event() == "close"
    }

    /// Whether this is the last checkpoint of its chain.
    pub(crate) fn is_final(&self) -> bool {
        self.is(Field::Final, "true")
    }

    /// Whether this records what an operator or a program did, as opposed to traffic or a signature.
    pub(crate) fn is_operator_event(&self) -> bool {
        !self.is_decision() && !self.is_update() && self.event() != "checkpoint"
    }

    pub(crate) fn is_suppressed(&self) -> bool {
        self.event() == "suppressed"
    }

    pub(crate) fn is_allowed(&self) -> bool {
        self.is(Field::Decision, "allow")
    }

    /// The number of requests that the record represents. A `suppressed` record represents several.
    pub(crate) fn request_count(&self) -> u64 {
        self.number(Field::Count).unwrap_or(1)
    }

    pub(crate) fn target(&self) -> Option<Target> {
        let port = self.number(Field::Port)?.try_into().ok()?;
        Some(Target::new(Host::parse(self.get(Field::Host)?).ok()?, port))
    }

    /// The value of a field that holds an array or an object. It is empty if the field is absent.
    pub(crate) fn parsed<T: DeserializeOwned + Default>(&self, field: Field) -> T {
        self.get(field).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// Every credential that answers for the record. An agent's credential is in `by` when the
    /// agent delegates or asks.
    pub(crate) fn credentials(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let own = [Field::Credential, Field::ActorCredential, Field::By].map(|own| self.get(own));
        let lineage = self.parsed::<Vec<String>>(Field::Lineage).into_iter().map(Cow::Owned);
        own.into_iter().flatten().map(Cow::Borrowed).chain(lineage)
    }

    /// Replaces the contents of `key` with bytes that identify the values of `fields`.
    pub(crate) fn write_key(&self, fields: impl IntoIterator<Item = Field>, key: &mut Vec<u8>) {
        key.clear();
        for field in fields {
            // Neither of the two marks can occur in UTF-8.
            key.extend_from_slice(self.get(field).map_or(&[0xfe], str::as_bytes));
            key.push(0xff);
        }
    }

    pub(crate) fn json(&self) -> &str {
        &self.text[..self.json_length]
    }

    /// The fast path, for the JSON of nearly every record: compact, nearly flat and without escapes. Scans
    /// are fast because values are located in place. Other input is left to
    /// [`Self::parse_general`].
    fn parse_fast(&mut self, line: &str) -> Option<()> {
        let bytes = line.as_bytes();
        let is_special = |byte: &u8| (*byte < b' ') | (*byte == b'\\');
        if bytes.iter().fold(false, |any, byte| any | is_special(byte)) || !line.starts_with('{') {
            return None;
        }
        let mut at = 0;
        loop {
            let colon = string_end(bytes, at + 1)?;
            let (key, start) = (line.get(at + 2..colon - 1)?, colon + 1);
            let (end, quotes) = match bytes.get(colon..=start)? {
                b":\"" => (string_end(bytes, start)?, 1),
                b":[" => (list_end(bytes, start)?, 0),
                b":{" => (object_end(bytes, start)?, 0),
                [b':', _] => (scalar_end(bytes, start)?, 0),
                _ => return None,
            };
            if let Ok(field) = key.parse::<Field>() {
                self.spans[field as usize] = ((start + quotes) as u32, (end - quotes) as u32);
            }
            match &bytes[end..] {
                [b',', ..] => at = end,
                b"}" => break,
                _ => return None,
            }
        }
        (self.text, self.json_length) = (line.to_owned(), line.len());
        Some(())
    }

    fn parse_general(&mut self, line: &str) -> Option<()> {
        let fields: Map<String, Value> =
            serde_json::from_str(line.trim_start_matches('\u{feff}')).ok()?;
        *self = Self { text: serde_json::to_string(&fields).ok()?, ..Self::empty() };
        self.json_length = self.text.len();
        for (key, value) in &fields {
            let (Ok(field), start) = (key.parse::<Field>(), self.text.len()) else { continue };
            match value {
                Value::Null => continue,
                Value::String(text) => self.text.push_str(text),
                other => self.text.push_str(&other.to_string()),
            }
            self.spans[field as usize] = (start as u32, self.text.len() as u32);
        }
        Some(())
    }
}

/// Returns the offset just past the string that starts at `start`. Values are short, so checking
/// eight bytes at a time is faster than calling `memchr`.
fn string_end(bytes: &[u8], start: usize) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut rest = bytes.get(start..)?.strip_prefix(b"\"")?;
    while let Some((word, after)) = rest.split_first_chunk() {
        let zero_at_quotes = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'"'));
        let found = zero_at_quotes.wrapping_sub(ONES) & !zero_at_quotes & (ONES << 7);
        if found != 0 {
            return Some(bytes.len() - rest.len() + found.trailing_zeros() as usize / 8 + 1);
        }
        rest = after;
    }
    Some(bytes.len() - rest.len() + rest.iter().position(|&byte| byte == b'"')? + 1)
}

/// Returns the offset just past the array of strings that starts at `at`.
fn list_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = string_end(bytes, at + 1)?;
        match bytes.get(at)? {
            b',' => {}
            b']' => return Some(at + 1),
            _ => return None,
        }
    }
}

/// Returns the offset just past the object of strings that starts at `at`.
fn object_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        let colon = string_end(bytes, at + 1).filter(|&end| bytes.get(end) == Some(&b':'))?;
        at = string_end(bytes, colon + 1)?;
        match bytes.get(at)? {
            b',' => {}
            b'}' => return Some(at + 1),
            _ => return None,
        }
    }
}

/// Returns the offset just past the unsigned integer or `true` that starts at `start`.
fn scalar_end(bytes: &[u8], start: usize) -> Option<usize> {
    let rest = &bytes[start..];
    let length = match rest.first()? {
        b'0' => 1,
        b'1'..=b'9' => rest.iter().take(18).take_while(|byte| byte.is_ascii_digit()).count(),
        _ => rest.starts_with(b"true").then_some(4)?,
    };
    Some(start + length)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use strum::VariantArray;

    use super::*;
    use crate::testing::seeded;

    const LINE: &str = r#"{"v":1,"seq":70,"ts":"2030-01-02T03:04:05.000006Z","event":"decision","agent":"爬虫","labels":{"job":"7","m":""},"path":"","addresses":["::1","10.0.0.1"],"port":0,"quiet":true}"#;

    #[test]
    fn later_fields_and_other_layouts_are_read() {
        let line =
            r#" { "seq": 2, "ts": "2030-01-01T00:00:00Z", "event": "x", "new": {"host": 1.5}, "#;
        let line = format!("{line} \"agent\": \"a\\\"\\u00e9\", \"host\": null }}\r");
        let record = Record::parse(line.as_bytes()).unwrap();
        assert_eq!((record.get(Field::Agent), record.get(Field::Host)), (Some("a\"é"), None));
        assert!(record.json().starts_with(r#"{"seq":2,"#) && record.json().ends_with("null}"));
    }

    #[test]
    fn the_writers_layout_takes_the_fast_path() {
        assert!(Record::empty().parse_fast(LINE).is_some());
    }

    proptest! {
        #![proptest_config(seeded(20_000))]

        #[test]
        fn the_fast_path_agrees_with_a_json_parser(
            at in 0..LINE.chars().count(),
            removed in 0..4usize,
            inserted in r#"[\[\]{}":,\\ 01tx\té]{0,3}"#,
        ) {
            let (before, after) = (LINE.chars().take(at), LINE.chars().skip(at + removed));
            let line: String = before.chain(inserted.chars()).chain(after).collect();
            let (mut fast, mut full) = (Record::empty(), Record::empty());
            if fast.parse_fast(&line).is_some() {
                prop_assert!(full.parse_general(&line).is_some());
                for &field in Field::VARIANTS {
                    prop_assert_eq!(fast.get(field), full.get(field));
                }
            }
        }
    }
}
