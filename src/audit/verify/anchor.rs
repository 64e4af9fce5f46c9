//! Anchors: chain heads stored outside the log, which reveal truncation and rewriting.

use std::fmt;
use std::path::Path;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::store::{Head, KnownChain};
use crate::sys::files::read_text;

/// The last record of a chain, in the form that `audit verify` prints for external storage.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct ChainHead {
    pub instance: String,
    pub seq: u64,
    pub ts: Timestamp,
    pub hash: String,
    /// The number of the chain's records that were read, and of those that are not yet signed.
    #[serde(skip)]
    pub(super) records: u64,
    #[serde(skip)]
    pub(super) unsigned: u64,
}

/// An external claim that a chain contains this record.
#[derive(Clone, Debug)]
pub(crate) struct Anchor {
    pub(super) instance: String,
    pub(super) head: Head,
    /// The record's timestamp. Set only for a head read from a file, which may outlive every trace
    /// of its chain.
    pub(super) ts: Option<Timestamp>,
    /// The source of the claim, worded as the subject of a sentence in a finding.
    pub(super) source: String,
}

impl From<KnownChain> for Anchor {
    fn from(chain: KnownChain) -> Self {
        let KnownChain { instance, started, command, head, .. } = chain;
        let source = format!("the store (`egret {command}` at {started:.0})");
        Self { instance, head, ts: None, source }
    }
}

impl Anchor {
    /// Reads the saved output of `audit verify`, as text or as JSON.
    pub(crate) fn read_all(path: &Path) -> anyhow::Result<Vec<Self>> {
        let heads = read_text(path).map_err(Into::into).and_then(|text| parse(&text));
        let heads = heads.with_context(|| format!("cannot read heads from {}", path.display()))?;
        let anchor = |ChainHead { instance, seq, ts, hash, .. }| {
            let source = path.display().to_string();
            Self { instance, head: Head { seq, hash }, ts: Some(ts), source }
        };
        Ok(heads.into_iter().map(anchor).collect())
    }
}

fn parse(text: &str) -> anyhow::Result<Vec<ChainHead>> {
    #[derive(Deserialize)]
    struct PrintedReport {
        heads: Vec<ChainHead>,
    }
    let text = text.trim();
    let mut heads = Vec::new();
    if text.starts_with('{') {
        for printed in serde_json::Deserializer::from_str(text).into_iter::<PrintedReport>() {
            heads.extend(printed?.heads);
        }
    }
    for (line, number) in text.lines().zip(1..) {
        if let ["head", fields @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..] {
            heads.push(parse_line(fields).with_context(|| format!("line {number} is not a head"))?);
        }
    }
    ensure!(
        !heads.is_empty(),
        "the file contains no chain heads: save the output of `egret audit verify`"
    );
    Ok(heads)
}

fn parse_line(fields: &[&str]) -> Option<ChainHead> {
    let &[instance, seq, ts, hash] = fields else { return None };
    let (seq, ts) = (seq.parse().ok()?, ts.parse().ok()?);
    let (instance, hash) = (instance.to_owned(), hash.to_owned());
    Some(ChainHead { instance, seq, ts, hash, records: 0, unsigned: 0 })
}

impl fmt::Display for ChainHead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { instance, seq, ts, hash, .. } = self;
        write!(f, "head {instance} {seq} {ts:.6} {hash}")
    }
}
