//! `audit`: where the audit log is written, and how long it is kept.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use strum::EnumString;

use super::audit_export::ExportSettings;
use crate::config::syntax::document::Node;
use crate::store::Location;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AuditSettings {
    /// `None` means the state folder.
    pub dir: Option<PathBuf>,
    pub durability: Durability,
    pub segment_size: u64,
    pub stall_timeout: Duration,
    pub checkpoint_interval: Duration,
    /// `None` means that segments are never removed or compressed.
    pub retain: Option<Retention>,
    pub stdout: bool,
    pub shared: bool,
    pub export: Option<Arc<ExportSettings>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Retention {
    pub age: Option<Duration>,
    pub size: Option<u64>,
    pub compress_after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(ascii_case_insensitive)]
pub(crate) enum Durability {
    /// Records reach the disk within a second.
    Interval,
    /// Records reach the disk before the request proceeds.
    Always,
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self {
            dir: None,
            durability: Durability::Interval,
            segment_size: 64 << 20,
            stall_timeout: Duration::from_secs(5),
            checkpoint_interval: Duration::from_secs(5),
            retain: None,
            stdout: false,
            shared: false,
            export: None,
        }
    }
}

impl AuditSettings {
    pub(in crate::config) fn read(root: Node<'_>, store: Option<&Location>) -> Self {
        let default = Self::default();
        let shared = root.at("audit.shared").filter(|node| node.boolean() == Some(true));
        let is_sqlite = root.at("store.url").is_none() || store.and_then(Location::file).is_some();
        if let Some(node) = shared.filter(|_| is_sqlite) {
            node.error("the shared log needs a PostgreSQL store: set store.url");
        }
        Self {
            dir: root.at("audit.dir").and_then(Node::path),
            durability: root.at("audit.sync").and_then(Node::keyword).unwrap_or(default.durability),
            segment_size: root
                .at("audit.segmentSize")
                .and_then(Node::size)
                .unwrap_or(default.segment_size),
            stall_timeout: root
                .at("audit.stallTimeout")
                .and_then(Node::duration)
                .unwrap_or(default.stall_timeout),
            checkpoint_interval: root
                .at("audit.checkpointEvery")
                .and_then(Node::duration)
                .unwrap_or(default.checkpoint_interval),
            retain: root.at("audit.retain").map(Retention::read),
            stdout: root.at("audit.stdout").and_then(Node::boolean).unwrap_or(default.stdout),
            shared: shared.is_some(),
            export: root.at("audit.export").and_then(ExportSettings::read).map(Arc::new),
        }
    }
}

impl Retention {
    fn read(node: Node<'_>) -> Self {
        const HOUR: Duration = Duration::from_secs(60 * 60);
        let size = node.get("size").and_then(Node::size);
        if let Some(node) = node.get("size").filter(|_| size == Some(0)) {
            node.error("a size of 0 would keep nothing: leave the key out for no limit");
        }
        let duration = |key| node.get(key).and_then(Node::duration);
        Self {
            age: duration("age"),
            size,
            compress_after: duration("compressAfter").unwrap_or(HOUR),
        }
    }
}
