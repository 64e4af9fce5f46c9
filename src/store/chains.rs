//! The audit chains that processes have started, and the last known record of each chain.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Store;
use super::replicas::{HEARTBEAT_TIMEOUT_MS, host_name};
use super::sql::Row;

/// The chains that retention has not wholly removed: all of them, or only `?1`.
const RETAINED: &str =
    "SELECT * FROM chains c WHERE (?1 IS NULL OR instance = ?1) AND (seq = 0 OR pruned_seq < seq)";

/// A record of a chain. Its hash covers all earlier records. Sequence number 0 is the position
/// before the first record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    pub seq: u64,
    pub hash: String,
}

/// The last checkpoint that a running writer has on disk.
pub(crate) type SharedHead = Arc<Mutex<Head>>;

#[derive(Clone, Debug)]
pub(crate) struct KnownChain {
    pub instance: String,
    pub started: jiff::Timestamp,
    /// The time after which the writer allowed nothing, if that is known.
    pub lapses: Option<jiff::Timestamp>,
    pub command: String,
    pub machine: String,
    /// The public key that signs the chain, in hex. Empty if the key is unknown.
    pub signer: String,
    pub head: Head,
    /// The last record that retention has removed.
    pub pruned: Head,
}

impl Store {
    pub(crate) fn register_chain(
        &self,
        instance: &str,
        command: &str,
        signer: &str,
        head: &Head,
    ) -> anyhow::Result<()> {
        self.execute(
            "INSERT INTO chains (instance, started, seen, lapses, command, signer, seq, hash, machine)
             VALUES (?1, ?2, ?2, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO NOTHING",
            &[&instance, &self.now(), &command, &signer, &head.seq, &head.hash, &host_name()],
        )
    }

    /// `lifetime` is how many milliseconds the writer may go on serving without another report.
    pub(super) fn advance_chain(
        &self,
        instance: &str,
        head: &Head,
        lifetime: i64,
    ) -> anyhow::Result<()> {
        let now = self.now();
        self.execute(
            "UPDATE chains SET seen = ?4, lapses = ?5,
                 hash = CASE WHEN seq < ?2 THEN ?3 ELSE hash END,
                 seq = CASE WHEN seq < ?2 THEN ?2 ELSE seq END
             WHERE instance = ?1",
            &[&instance, &head.seq, &head.hash, &now, &now.saturating_add(lifetime)],
        )
    }

    pub(crate) fn mark_pruned(&self, instance: &str, last: &Head) -> anyhow::Result<()> {
        self.execute(
            "INSERT INTO chains (instance, started, command, seq, hash, pruned_seq, pruned_hash)
             VALUES (?1, ?4, 'unknown', ?2, ?3, ?2, ?3)
             ON CONFLICT (instance) DO UPDATE SET pruned_seq = ?2, pruned_hash = ?3",
            &[&instance, &last.seq, &last.hash, &self.now()],
        )
    }

    pub(crate) fn delete_chain(&self, instance: &str) -> anyhow::Result<()> {
        self.execute("DELETE FROM chains WHERE instance = ?1", &[&instance])
    }

    pub(crate) fn chains(&self) -> anyhow::Result<Vec<KnownChain>> {
        self.rows("SELECT * FROM chains ORDER BY rowid", &[], read)
    }

    /// The chains that retention has not wholly removed.
    pub(crate) fn retained_chains(&self) -> anyhow::Result<Vec<KnownChain>> {
        self.rows(RETAINED, &[&None::<&str>], read)
    }

    /// The chains that have records, or may have, which the shared log lacks: all such chains, or
    /// only `instance`. A writer that fell silent may have written more than it reported.
    pub(crate) fn unshared_chains(
        &self,
        instance: Option<&str>,
    ) -> anyhow::Result<Vec<KnownChain>> {
        if !self.has_shared_log() {
            return self.rows(RETAINED, &[&instance], read);
        }
        let sql = format!(
            "{RETAINED} AND NOT EXISTS (
                 SELECT FROM shared_chains s WHERE s.instance = c.instance AND s.seq >= c.seq
                     AND (s.complete = 1 OR s.pruned_seq >= s.seq OR c.seen > ?2))"
        );
        self.rows(&sql, &[&instance, &(self.now() - HEARTBEAT_TIMEOUT_MS)], read)
    }
}

fn read(row: &Row) -> anyhow::Result<KnownChain> {
    let head = |seq, hash| anyhow::Ok(Head { seq: row.count(seq)?, hash: row.get(hash)? });
    let (machine, signer): (String, String) = (row.get("machine")?, row.get("signer")?);
    Ok(KnownChain {
        instance: row.get("instance")?,
        started: row.time("started")?,
        lapses: row.optional_time("lapses")?,
        command: row.get("command")?,
        // Format 1 recorded only the key.
        machine: if machine.is_empty() { format!("(key {signer:.8})") } else { machine },
        signer,
        head: head("seq", "hash")?,
        pruned: head("pruned_seq", "pruned_hash")?,
    })
}
