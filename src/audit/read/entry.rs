//! A decision joined with its `close` record.

use serde::{Serialize, Serializer, ser::Error};
use serde_json::Value;

use super::record::{Field, Record};

const CLOSE_NUMBERS: [Field; 7] = [
    Field::Status,
    Field::BytesUp,
    Field::BytesDown,
    Field::Ms,
    Field::TokensIn,
    Field::TokensCached,
    Field::TokensOut,
];
const CLOSE_FLAGS: [Field; 2] = [Field::Opened, Field::TokensEstimated];
const CLOSE_TEXTS: [Field; 2] = [Field::Outcome, Field::Sni];

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    /// A `decision` record or a `suppressed` record.
    pub decision: Record,
    /// For an exchange that is still open or whose process was killed, this is the latest
    /// `progress` record, if there is one. A refusal has neither.
    pub close: Option<Box<Record>>,
}

impl From<Record> for Entry {
    fn from(decision: Record) -> Self {
        Self { decision, close: None }
    }
}

impl Entry {
    pub(crate) fn get(&self, field: Field) -> Option<&str> {
        self.decision.get(field).or_else(|| self.close.as_ref()?.get(field))
    }

    pub(crate) fn number(&self, field: Field) -> Option<u64> {
        self.get(field)?.parse().ok()
    }

    pub(crate) fn awaits_close(&self) -> bool {
        self.decision.is_allowed() && !self.close.as_deref().is_some_and(Record::is_close)
    }

    /// The decision record as JSON, with the fields of its `close` record added.
    pub(crate) fn json(&self) -> String {
        let decision = self.decision.json();
        let Some(close) = &self.close else { return decision.to_owned() };
        let mut json = String::with_capacity(decision.len() + 128);
        json.push_str(&decision[..decision.len() - 1]);
        let numbers = CLOSE_NUMBERS.map(|field| (field, close.number(field).map(Value::from)));
        let texts = CLOSE_TEXTS.map(|field| (field, close.get(field).map(Value::from)));
        let flags =
            CLOSE_FLAGS.map(|field| (field, close.is(field, "true").then_some(Value::Bool(true))));
        for (field, value) in numbers.into_iter().chain(texts).chain(flags) {
            if let Some(value) = value.filter(|_| self.decision.get(field).is_none()) {
                json.extend([",\"", field.into(), "\":", &value.to_string()]);
            }
        }
        json + if close.is_close() { "}" } else { r#","unclosed":true}"# }
    }
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<Value>(&self.json()).map_err(S::Error::custom)?.serialize(serializer)
    }
}
