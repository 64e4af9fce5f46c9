//! A strict reader of JSON, which refuses a document that two parsers could read differently.
//!
//! A document is checked once, and then read in place, one level at a time. No tree is built, so
//! the memory that a document needs does not depend on its shape.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::hash::BuildHasher;
use std::ops::Range;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::Deserializer;

use super::case_folding::fold_case;
use crate::policy::{Detail, Scalar};
use crate::steps;

/// The most keys that an object and the objects around it may have together.
const MAX_OPEN_KEYS: usize = 100_000;
const MAX_DEPTH: usize = 100;

/// One value of a document that has been checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Json<'a>(&'a str);

/// The members of one object, in the order of the document.
pub(crate) struct Object<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

/// The keys and values that follow an opening bracket, up to the closing one.
pub(crate) struct Values<'a>(&'a str);

/// An upper bound on the memory that it takes to read a document of `length` bytes.
pub(crate) fn memory_cost(length: usize) -> usize {
    const KEY: usize = 2 * size_of::<(Cow<'_, str>, Json<'_>)>();
    // A string with escapes is copied, and a key takes at least five bytes of the document.
    length + KEY * MAX_OPEN_KEYS.min(length / 5)
}

impl<'a> Json<'a> {
    /// Accepts RFC 8259 in UTF-8, with no byte order mark, unpaired surrogate or repeated key.
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Detail> {
        steps::count(bytes.len());
        let text = str::from_utf8(bytes).or(Err(Detail::InvalidJson))?;
        let (hasher, fault) = (Default::default(), Cell::new(Detail::InvalidJson));
        let mut reader = Deserializer::from_str(text);
        let checker = Checker { keys: &mut Vec::new(), depth: 0, hasher: &hasher, fault: &fault };
        match checker.deserialize(&mut reader).and_then(|()| reader.end()) {
            Ok(()) => Ok(Self(text.trim_ascii())),
            Err(_) => Err(fault.get()),
        }
    }

    /// The value as the document spells it.
    pub(crate) fn source(self) -> &'a str {
        self.0
    }

    /// Where this value lies in the `document` that it was read from.
    pub(crate) fn span_in(self, document: &[u8]) -> Range<usize> {
        let start = self.0.as_ptr().addr() - document.as_ptr().addr();
        start..start + self.0.len()
    }

    /// Whether the value is `null`, `false`, or an empty string or list.
    pub(crate) fn is_unset(self) -> bool {
        matches!(self.0, "null" | "false" | "\"\"")
            || self.items().is_some_and(|items| items.rest().starts_with(']'))
    }

    /// The value of `name`, if this is an object that has it.
    pub(crate) fn get(self, name: &str) -> Result<Option<Self>, Detail> {
        self.object().map_or(Ok(None), |object| object.get(name))
    }

    pub(crate) fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        let inside = self.0.strip_prefix('"')?.strip_suffix('"')?;
        match inside.contains('\\') {
            true => String::deserialize(&mut Deserializer::from_str(self.0)).ok().map(Cow::Owned),
            false => Some(Cow::Borrowed(inside)),
        }
    }

    /// Returns `None` for an object or an array.
    pub(crate) fn scalar(self) -> Option<Scalar<'a>> {
        let literal = || (!self.0.starts_with(['{', '['])).then_some(Scalar::Literal(self.0));
        self.text().map(Scalar::Text).or_else(literal)
    }

    pub(crate) fn items(self) -> Option<Values<'a>> {
        self.0.strip_prefix('[').map(Values)
    }

    pub(crate) fn object(self) -> Option<Object<'a>> {
        Values(self.0).next_object()
    }
}

impl<'a> Values<'a> {
    /// Takes the next value only if it is an object. This reads the object once, where `next` and
    /// then [`Json::object`] would read it twice.
    pub(crate) fn next_object(&mut self) -> Option<Object<'a>> {
        let mut inside = Values(self.rest().strip_prefix('{')?);
        let members = std::iter::from_fn(|| Some((inside.next()?.text()?, inside.next()?)));
        let object = Object(members.collect());
        self.0 = inside.rest().strip_prefix('}')?;
        Some(object)
    }

    fn rest(&self) -> &'a str {
        self.0.trim_start_matches([',', ':', ' ', '\t', '\r', '\n'])
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = Json<'a>;

    fn next(&mut self) -> Option<Json<'a>> {
        let rest = self.rest();
        let length = value_length(rest.as_bytes()).filter(|&length| length > 0)?;
        steps::count(length);
        let value;
        (value, self.0) = rest.split_at_checked(length)?;
        Some(Json(value))
    }
}

/// The length of the value at the start of `bytes`. They have been checked, so only strings and
/// brackets matter.
fn value_length(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (0, 0);
    loop {
        match bytes.get(at)? {
            b'"' => at += 1 + closing_quote(&bytes[at + 1..])?,
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth > 0 => depth -= 1,
            _ if depth == 0 => return bytes.iter().position(|byte| b",]} \t\r\n".contains(byte)),
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}

/// A quote is escaped if an odd number of backslashes come before it.
fn closing_quote(string: &[u8]) -> Option<usize> {
    let backslashes = |at: usize| string[..at].iter().rev().take_while(|&&b| b == b'\\').count();
    memchr::memchr_iter(b'"', string).find(|&at| backslashes(at).is_multiple_of(2))
}

impl<'a> Object<'a> {
    /// The value of `name`. It is an error if some server could take another key for this one.
    pub(crate) fn get(&self, name: &str) -> Result<Option<Json<'a>>, Detail> {
        match self.find(name)? {
            Some((key, _)) if key != name => Err(Detail::AmbiguousKey),
            found => Ok(found.map(|(_, value)| value)),
        }
    }

    /// The value of `name`, if it is a string.
    pub(crate) fn text(&self, name: &str) -> Result<Option<Cow<'a, str>>, Detail> {
        Ok(self.get(name)?.and_then(Json::text))
    }

    fn find(&self, name: &str) -> Result<Option<(&str, Json<'a>)>, Detail> {
        let mut similar = self.members().filter(|(key, _)| may_be_read_as(key, name));
        let first = similar.next();
        if similar.next().is_some() { Err(Detail::AmbiguousKey) } else { Ok(first) }
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, Json<'a>)> {
        self.0.iter().map(|(key, value)| (&**key, *value))
    }
}

/// Whether some server reads the key of an object, a form or a query as `name`, or as a part of it.
///
/// Go ignores case, under Unicode's rules. Protocol Buffers take `a_b` for `aB`, and PHP takes `a b`
/// and `a.b` for `a_b`. Others end a key at a NUL, or nest what follows a dot or a bracket.
pub(crate) fn may_be_read_as(key: &str, name: &str) -> bool {
    fn significant(text: &str) -> impl Iterator<Item = char> {
        let letters = text.trim_start_matches(' ').char_indices().inspect(|_| steps::count(1));
        let letters = letters.filter(|&(at, c)| at == 0 || !matches!(c, '_' | '-' | ' ' | '.'));
        letters.flat_map(|(_, c)| fold_case(c))
    }
    // Most keys are settled by their first letter, or need only ASCII's rules.
    let initial = |text: &str| text.bytes().next().filter(u8::is_ascii_alphabetic);
    if initial(key).zip(initial(name)).is_some_and(|(key, name)| !key.eq_ignore_ascii_case(&name)) {
        return false;
    }
    let is_plain = |text: &str| {
        text.bytes().inspect(|_| steps::count(1)).all(|byte| byte.is_ascii_alphanumeric())
    };
    if is_plain(key) && is_plain(name) {
        return key.eq_ignore_ascii_case(name);
    }
    let stem = |ends: &[char]| key.split(ends).next().unwrap_or(key);
    [key, stem(&['\0', '[']), stem(&['\0', '[', '.'])]
        .iter()
        .any(|key| significant(key).eq(significant(name)))
}

/// Visits every value of a document, and keeps only a hash of each key of the open objects.
struct Checker<'a> {
    keys: &'a mut Vec<u64>,
    depth: usize,
    hasher: &'a foldhash::quality::RandomState,
    /// Why the check failed. A `serde` error can carry only text.
    fault: &'a Cell<Detail>,
}

impl Checker<'_> {
    fn child(&mut self) -> Checker<'_> {
        Checker { keys: self.keys, depth: self.depth + 1, hasher: self.hasher, fault: self.fault }
    }

    fn require<E: de::Error>(&self, condition: bool, fault: Detail) -> Result<(), E> {
        if condition {
            return Ok(());
        }
        self.fault.set(fault);
        Err(E::custom(fault))
    }
}

impl<'de> DeserializeSeed<'de> for Checker<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        self.require(self.depth <= MAX_DEPTH, Detail::BodyTooComplex)?;
        reader.deserialize_any(self)
    }
}

/// A string that is borrowed from the document unless it has escapes.
#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Checker<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        let start = self.keys.len();
        while let Some(Key(key)) = map.next_key()? {
            self.require(self.keys.len() < MAX_OPEN_KEYS, Detail::BodyTooComplex)?;
            self.keys.push(self.hasher.hash_one(key));
            map.next_value_seed(self.child())?;
        }
        self.keys[start..].sort_unstable();
        let are_distinct = self.keys[start..].windows(2).all(|pair| pair[0] != pair[1]);
        self.keys.truncate(start);
        self.require(are_distinct, Detail::RepeatedKey)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self.child())?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(document: &str, name: &str) -> Result<Option<String>, Detail> {
        let object = Json::parse(document.as_bytes())?.object().unwrap();
        Ok(object.get(name)?.map(|value| value.0.to_owned()))
    }

    #[test]
    fn whatever_parsers_disagree_on_is_refused() {
        for invalid in [
            &b""[..],
            b"\xef\xbb\xbf{}",
            b"{\0}\0",
            b"{}{}",
            b"{},",
            b"{\"a\":1,}",
            b"{'a':1}",
            b"{\"a\":1 /* */}",
            b"{\"a\":NaN}",
            b"{\"a\":01}",
            b"{\"a\":1e999}",
            b"{\"a\":\"\xff\"}",
            b"{\"a\":\"\n\"}",
            br#"{"a":"\ud800"}"#,
            br#"{"a\udc00":1}"#,
        ] {
            let shown = invalid.escape_ascii().to_string();
            assert_eq!(Json::parse(invalid).err(), Some(Detail::InvalidJson), "{shown}");
        }
        for repeated in [r#"{"a":1,"b":2,"a":1}"#, r#"{"a":1,"\u0061":2}"#, r#"[{"":{"":1,"":2}}]"#]
        {
            assert_eq!(Json::parse(repeated.as_bytes()).err(), Some(Detail::RepeatedKey));
        }
        assert_eq!(
            get(r#"{"a":{"a":1},"b":[{"a":2},{"a":3}]}"#, "a").unwrap().unwrap(),
            r#"{"a":1}"#
        );
    }

    #[test]
    fn a_similar_key_matters_only_where_a_rule_looks() {
        for similar in ["TASK_ID", "taskId", "taſk_id", "tas\u{212a}_id", "task_id[0]", "task_id.x"]
        {
            let document = format!(r#"{{"task_id":1,"{similar}":2,"other":3}}"#);
            assert_eq!(get(&document, "task_id"), Err(Detail::AmbiguousKey), "{similar}");
            assert_eq!(get(&document, "other"), Ok(Some("3".into())));
            assert_eq!(get(&format!(r#"{{"{similar}":2}}"#), "task_id"), Err(Detail::AmbiguousKey));
        }
        assert_eq!(get(r#"{"id":1,"_id":2,"ids":3}"#, "id"), Ok(Some("1".into())));
    }

    #[test]
    fn each_item_is_found_as_it_is_spelled() {
        let items = [
            "-1.5e3",
            r#""a\\""#,
            r#"{"]\"}":[[], "é"]}"#,
            "null",
            &format!("{:?}", "x".repeat(40) + "\""),
            "7",
        ];
        let document = format!("[{}]", items.join(" ,\n"));
        let found = Json::parse(document.as_bytes()).unwrap().items().unwrap();
        assert_eq!(Vec::from_iter(found.map(Json::source)), items);
    }

    #[test]
    fn objects_and_other_items_can_be_taken_in_turn() {
        let document = br#"[ {"a":"}\\\\", "b":{} } , {},7, [ ] ,{"c":[{}]}]"#;
        let mut items = Json::parse(document).unwrap().items().unwrap();
        let sources = |object: Object<'_>| {
            object.members().map(|(key, value)| format!("{key}={} ", value.0)).collect::<String>()
        };
        assert_eq!(items.next_object().map(sources).unwrap(), r#"a="}\\\\" b={} "#);
        assert_eq!(items.next_object().map(sources).unwrap(), "");
        assert!(items.next_object().is_none());
        assert_eq!([(); 2].map(|()| items.next().unwrap().is_unset()), [false, true]);
        assert_eq!(items.next_object().map(sources).unwrap(), "c=[{}] ");
        assert!(items.next_object().is_none() && items.next().is_none());
    }

    #[test]
    fn depth_and_keys_are_limited() {
        let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        let wide = |keys| {
            format!("{{{}}}", Vec::from_iter((0..keys).map(|key| format!("\"{key}\":0"))).join(","))
        };
        for (within, past) in
            [(nested(MAX_DEPTH), nested(1 << 20)), (wide(MAX_OPEN_KEYS), wide(MAX_OPEN_KEYS + 1))]
        {
            assert!(Json::parse(within.as_bytes()).is_ok());
            assert_eq!(Json::parse(past.as_bytes()).err(), Some(Detail::BodyTooComplex));
        }
    }
}
