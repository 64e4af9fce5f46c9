//! The properties that Egret's own parsers must have for any input. `.fuzz/` calls these functions,
//! which are not part of the library's interface.

#![allow(missing_docs, clippy::expect_used, reason = "a panic is how a finding is reported")]

mod assets;
mod body;
mod service;
mod slow_request;

use std::sync::LazyLock;

use serde_json::Value;

use crate::audit::read::{Field, Record};
use crate::config::Policy;
use crate::policy::{
    Facts, RequestFacts, RequestPath, RequestPattern, Rights, Rule, RuleSet, Target,
};
use crate::protocol::request_line::RequestLineParser;
use crate::protocol::socks;
use crate::protocol::tls_hello::{ClientHelloParser, may_be_tls};
pub use assets::assets;
pub use body::{allows_body, graphql, json};
pub use service::{git, mcp, model, sse};
pub use slow_request::{expand, process_request, request};

/// The target that is logged and dialled is the one that was authorized: it is plain ASCII, and it
/// parses back to the same value.
fn assert_canonical(target: &Target) {
    let shown = target.to_string();
    assert!(
        shown.bytes().all(|b| b.is_ascii_lowercase() || b"0123456789-_.:[]".contains(&b)),
        "{shown:?}"
    );
    assert_eq!(Target::from_connect(&shown).as_ref(), Ok(target));
    assert!(
        RuleSet::new(vec![Rule::naming(target.host(), None)], Vec::new()).find(target).is_some()
    );
}

pub fn target(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let read = [text.parse(), Target::from_connect(&text), Target::from_authority(&text, 80)];
    read.iter().flatten().for_each(assert_canonical);
}

pub fn rule(input: &[u8]) {
    if let Ok(rule) = String::from_utf8_lossy(input).parse::<Rule>() {
        assert_eq!(rule.to_string().parse().as_ref(), Ok(&rule));
    }
}

/// The result does not depend on how the bytes are split. The first byte gives the split point.
pub fn tunnel(input: &[u8]) {
    let Some((&cut, bytes)) = input.split_first() else { return };
    let part = &bytes[..bytes.len().min(cut.into())];
    assert!(may_be_tls(part).is_none_or(|early| Some(early) == may_be_tls(bytes)));
    let mut line = RequestLineParser::default();
    let in_two_parts = line.parse(part).or_else(|| line.parse(bytes));
    assert_eq!(in_two_parts, RequestLineParser::default().parse(bytes));
    let mut parser = ClientHelloParser::default();
    if let Some(protocol) = parser.parse(part).or_else(|| parser.parse(bytes)) {
        // Bytes that follow a hello can only spoil it.
        let whole = ClientHelloParser::default().parse(bytes);
        assert!(whole == Some(protocol) || whole == Some(crate::policy::Protocol::UnreadableTls));
    }
}

pub fn socks(input: &[u8]) {
    let parse_handshake = |bytes: &[u8]| {
        let mut parser = socks::Parser(bytes);
        parser.greeting()?;
        parser.login()?;
        Ok((parser.request()?, bytes.len() - parser.0.len()))
    };
    if let Ok((target, length)) = parse_handshake(input) {
        assert_canonical(&target);
        assert_eq!(parse_handshake(&input[..length - 1]), Err(socks::ParseError::Incomplete));
    }
}

/// A path that is allowed stays within its rules when a server resolves it as a link.
pub fn path(input: &[u8]) {
    static RIGHTS: LazyLock<Rights> = LazyLock::new(|| {
        let policy = "{ agents: { a: { tools: { allowed: ['web'], network: { requestRules: [
            { domains: ['a.test'], allow: ['GET /a/**'], deny: ['* /*/b/**'] }] } } } } }";
        Policy::parse(policy).expect("it is valid").rights("a", None).expect("it has the agent")
    });
    let path = &*String::from_utf8_lossy(input);
    let _ = path.parse::<RequestPattern>();
    let target = "a.test".parse().expect("it is a name");
    let request_path = RequestPath::new(path);
    let request = Some(RequestFacts::new("GET", &request_path));
    if RIGHTS.authorize(&Facts { request, ..Facts::new(&target) }).is_ok() {
        let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let segments: Vec<_> = decoded.split(['/', '\\']).filter(|own| !own.is_empty()).collect();
        assert!(segments[0] == "a" && !segments.contains(&".."), "{path:?}");
        assert!(segments.get(1).is_none_or(|second| !second.eq_ignore_ascii_case("b")), "{path:?}");
    }
}

/// The fast record reader finds the same values as a JSON parser.
pub fn audit_line(input: &[u8]) {
    let Some(record) = Record::parse(input) else { return };
    let parsed: Value = serde_json::from_str(record.json()).expect("a record is JSON");
    for field in [Field::Agent, Field::Host, Field::Path, Field::Decision, Field::Event] {
        if let Some(text) = parsed[<&str>::from(field)].as_str() {
            assert_eq!(record.get(field), Some(text));
        }
    }
}

pub fn policy(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    // These keys would make the loader read whatever file the input names.
    if !["ile", "List", "claw", "\\"].iter().any(|word| text.contains(word)) {
        let _ = Policy::parse(&text).map_err(|error| error.to_string());
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    #[test]
    fn every_seed_and_every_past_finding_passes() {
        let checks = [
            ("audit_line", audit_line as fn(&[u8])),
            ("assets", assets),
            ("git", git),
            ("graphql", graphql),
            ("json", json),
            ("mcp", mcp),
            ("model", model),
            ("path", path),
            ("policy", policy),
            ("request", request),
            ("rule", rule),
            ("socks", socks),
            ("sse", sse),
            ("target", target),
            ("tunnel", tunnel),
        ];
        for (name, check) in checks {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(".fuzz/seeds").join(name);
            let seeds = fs::read_dir(folder).unwrap().map(|seed| fs::read(seed.unwrap().path()));
            assert!(seeds.map(|seed| check(&seed.unwrap())).count() > 0, "{name}");
        }
    }
}
