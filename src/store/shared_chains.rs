//! How much of each chain the shared log holds, and the changes that add and remove its records.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::records::SharedRecord;
use super::replicas::host_name;
use super::sql::{Row, Transaction};
use super::{Head, Store};

/// The most records that one statement deletes.
const DELETE_BATCH: u64 = 20_000;

/// How long after its records expire a chain may still be on a disk that was not pruned meanwhile.
const FORGET_DELAY_MS: i64 = 30 * 24 * 60 * 60 * 1000;

/// The shared log holds the records after `pruned`, up to `head`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SharedChain {
    pub instance: String,
    pub machine: String,
    /// The public key that signs the chain, in hex. Empty until a checkpoint has arrived.
    pub signer: String,
    pub head: Head,
    pub pruned: u64,
    /// The writer has gone, and its disk has no further record.
    pub is_complete: bool,
}

/// The next records of a chain.
pub(crate) struct ChainExtension<'a> {
    pub instance: &'a str,
    /// The last record that the shared log is believed to hold.
    pub after: u64,
    pub records: &'a [SharedRecord],
    /// The hash of the last of `records`.
    pub hash: Option<&'a str>,
    pub signer: Option<&'a str>,
    pub is_complete: bool,
}

impl SharedChain {
    pub(crate) fn holds(&self, seq: u64) -> bool {
        self.pruned < seq && seq <= self.head.seq
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pruned >= self.head.seq
    }
}

impl Store {
    /// Adds records and moves the chain's cursor in one transaction, so no record is lost or
    /// repeated. Returns `false`, and adds nothing, if the cursor is not where the caller believes.
    pub(crate) fn extend_shared_chain(&self, more: &ChainExtension<'_>) -> anyhow::Result<bool> {
        let ChainExtension { instance, after, records, hash, signer, is_complete } = more;
        let last = records.last().map_or(*after, |record| record.seq);
        let bytes: u64 = records.iter().map(|record| record.line.len() as u64).sum();
        self.transaction(Transaction::Concurrent, || {
            if *after == 0 {
                let absent = records.first().map_or(0, |first| first.seq - 1);
                let sql = "INSERT INTO shared_chains (instance, machine, pruned_seq, updated)
                           VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
                self.execute(sql, &[instance, &host_name(), &absent, &self.now()])?;
            }
            let moved = self.row(
                "UPDATE shared_chains SET seq = ?3, hash = coalesce(?4, hash), bytes = bytes + ?5,
                     signer = coalesce(?6, signer), complete = ?7, updated = ?8
                 WHERE instance = ?1 AND seq = ?2 RETURNING seq",
                &[instance, after, &last, hash, &bytes, signer, is_complete, &self.now()],
                |_| Ok(()),
            )?;
            if moved.is_some() {
                self.postgres()?.copy_records(records)?;
            }
            Ok(moved.is_some())
        })
    }

    pub(crate) fn shared_chains(&self) -> anyhow::Result<Vec<SharedChain>> {
        self.shared_chains_changed(i64::MIN, None)
    }

    /// The chains that have grown since the store's time `since`: all of them, or only `instance`.
    pub(crate) fn shared_chains_changed(
        &self,
        since: i64,
        instance: Option<&str>,
    ) -> anyhow::Result<Vec<SharedChain>> {
        if !self.has_shared_log() {
            return Ok(Vec::new());
        }
        let sql =
            "SELECT * FROM shared_chains WHERE updated >= ?1 AND (?2 IS NULL OR instance = ?2)";
        self.rows(sql, &[&since, &instance], read)
    }

    pub(crate) fn shared_chains_among(
        &self,
        instances: &[String],
    ) -> anyhow::Result<Vec<SharedChain>> {
        let sql = "SELECT * FROM shared_chains WHERE instance IN ({keys})";
        self.rows_by_key(sql, &[], instances, read)
    }

    /// The total length of the shared log's lines.
    pub(crate) fn shared_bytes(&self) -> anyhow::Result<u64> {
        let sql = "SELECT coalesce(sum(bytes), 0)::BIGINT AS bytes FROM shared_chains";
        Ok(self.row(sql, &[], |row| row.count("bytes"))?.unwrap_or(0))
    }

    /// The chains whose first record is earlier than `time`.
    pub(crate) fn chains_starting_before(&self, time: Timestamp) -> anyhow::Result<Vec<String>> {
        let sql = "SELECT instance FROM shared_chains c WHERE ?1 > (
                       SELECT time FROM records WHERE instance = c.instance AND seq > c.pruned_seq
                       ORDER BY seq LIMIT 1)";
        let rows = self.postgres()?.scan(sql, &[&time.as_microsecond()])?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    /// Hides each chain's records, up to the given one, from every reader.
    /// [`Self::delete_pruned_records`] then frees their space.
    pub(crate) fn mark_shared_pruned<'a>(
        &self,
        cuts: impl Iterator<Item = (&'a str, u64)>,
    ) -> anyhow::Result<()> {
        let sql = "UPDATE shared_chains SET pruned_seq = cut.value::BIGINT
                   FROM json_each_text(?1::JSON) AS cut WHERE instance = cut.key";
        self.execute(sql, &[&serde_json::to_string(&BTreeMap::from_iter(cuts))?])
    }

    pub(crate) fn delete_pruned_records(&self) -> anyhow::Result<()> {
        let sql = format!(
            "WITH deleted AS (
                 DELETE FROM records WHERE ctid = ANY (ARRAY(
                     SELECT r.ctid FROM shared_chains c, LATERAL (
                         SELECT ctid FROM records WHERE instance = c.instance AND seq <= c.pruned_seq
                         ORDER BY seq LIMIT {DELETE_BATCH}) AS r
                     WHERE c.pruned_seq > 0 LIMIT {DELETE_BATCH}))
                 RETURNING instance, octet_length(line) AS bytes)
             UPDATE shared_chains c SET bytes = c.bytes - freed.bytes
             FROM (SELECT instance, sum(bytes) AS bytes FROM deleted GROUP BY instance) AS freed
             WHERE c.instance = freed.instance RETURNING c.instance"
        );
        while !self.postgres()?.scan(&sql, &[])?.is_empty() {}
        Ok(())
    }

    /// Forgets the chains that have no record left, and that no disk is expected to have: local
    /// retention has removed them, or their writer lapsed long before `expired`. A chain that was
    /// forgotten any sooner would be copied to the store again.
    pub(crate) fn forget_pruned_chains(&self, expired: Option<Timestamp>) -> anyhow::Result<()> {
        self.execute(
            "DELETE FROM chains c WHERE lapses < ?1 AND NOT EXISTS (
                 SELECT FROM shared_chains s WHERE s.instance = c.instance AND s.pruned_seq < s.seq)",
            &[&expired.map(|time| time.as_millisecond() - FORGET_DELAY_MS)],
        )?;
        self.execute(
            "DELETE FROM shared_chains s WHERE pruned_seq >= seq AND bytes <= 0
                 AND NOT EXISTS (SELECT FROM chains c WHERE c.instance = s.instance)",
            &[],
        )
    }
}

fn read(row: &Row) -> anyhow::Result<SharedChain> {
    Ok(SharedChain {
        instance: row.get("instance")?,
        machine: row.get("machine")?,
        signer: row.get("signer")?,
        head: Head { seq: row.count("seq")?, hash: row.get("hash")? },
        pruned: row.count("pruned_seq")?,
        is_complete: row.flag("complete")?,
    })
}
