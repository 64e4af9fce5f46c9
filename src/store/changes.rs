//! The change log. Triggers add an entry for each change that can affect authorization.

use anyhow::Context;
use serde::Deserialize;
use strum::IntoStaticStr;

use super::Store;
use super::scope::StateScope;
use super::sql::{Bind, Row};

/// The log has every one of this many latest revisions. The migration's triggers hold the same
/// number.
pub(super) const RETAINED_REVISIONS: i64 = 10_000;

/// A point in one history of the store. After a restore, revisions are used again with new stamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ChangePosition {
    pub revision: i64,
    stamp: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(super) enum ChangeKind {
    /// The first entry of a store.
    Start,
    Token,
    Grant,
    Approval,
    Replica,
    /// An agent was suspended or resumed.
    Suspension,
    /// A token, a grant or an API key was revoked. The first two also have an entry of their own kind.
    Revocation,
    /// A proxy found that the store had been restored.
    Restore,
}

impl ChangeKind {
    /// Whether entries of this kind stay in the log for ever.
    pub(super) fn is_permanent(self) -> bool {
        matches!(self, Self::Suspension | Self::Revocation | Self::Restore)
    }
}

pub(super) struct StoreChange {
    pub position: ChangePosition,
    pub kind: ChangeKind,
    pub agent: String,
    /// A token's digest for [`ChangeKind::Token`], and otherwise an id.
    pub subject: String,
}

/// A SQL condition for an entry that concerns every agent, or the agent `?2` if that is not null.
fn in_scope(scope: &StateScope) -> &'static str {
    if scope.agent().is_some() { "agent IN (?2, '')" } else { "?2 IS NULL" }
}

impl Store {
    pub(super) fn latest_position(&self) -> anyhow::Result<ChangePosition> {
        let sql = "SELECT revision, stamp FROM changes ORDER BY revision DESC LIMIT 1";
        self.row(sql, &[], read_position)?.context("the store's change log is empty")
    }

    pub(super) fn has_position(&self, position: ChangePosition) -> anyhow::Result<bool> {
        let sql = "SELECT revision, stamp FROM changes WHERE revision = ?1";
        Ok(self.row(sql, &[&position.revision], read_position)? == Some(position))
    }

    /// The entries after `revision`, oldest first.
    pub(super) fn changes_after(
        &self,
        revision: i64,
        scope: &StateScope,
    ) -> anyhow::Result<Vec<StoreChange>> {
        let in_scope = in_scope(scope);
        let sql =
            format!("SELECT * FROM changes WHERE revision > ?1 AND {in_scope} ORDER BY revision");
        self.rows(&sql, &[&revision, &scope.agent()], read)
    }

    /// The latest `limit` of the permanent entries after `revision`, oldest first.
    pub(super) fn permanent_changes_after(
        &self,
        revision: i64,
        scope: &StateScope,
        limit: usize,
    ) -> anyhow::Result<Vec<StoreChange>> {
        let in_scope = in_scope(scope);
        let sql = format!(
            "SELECT * FROM changes WHERE revision > ?1 AND {in_scope}
                 AND kind IN ('revocation', 'suspension', 'restore')
             ORDER BY revision DESC LIMIT {limit}"
        );
        let mut changes: Vec<_> = self.rows(&sql, &[&revision, &scope.agent()], read)?;
        changes.reverse();
        Ok(changes)
    }

    /// Adds an entry that no trigger writes.
    pub(super) fn log_change(
        &self,
        kind: ChangeKind,
        agent: &str,
        subject: &str,
    ) -> anyhow::Result<()> {
        let params: &[&dyn Bind] = &[&<&str>::from(kind), &agent, &subject];
        self.execute("INSERT INTO changes (kind, agent, subject) VALUES (?1, ?2, ?3)", params)
    }
}

fn read_position(row: &Row) -> anyhow::Result<ChangePosition> {
    Ok(ChangePosition { revision: row.get("revision")?, stamp: row.get("stamp")? })
}

fn read(row: &Row) -> anyhow::Result<StoreChange> {
    Ok(StoreChange {
        position: read_position(row)?,
        kind: row.get("kind")?,
        agent: row.get("agent")?,
        subject: row.get("subject")?,
    })
}
