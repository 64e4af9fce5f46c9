//! Grants: temporary rules that an operator gives to an agent.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::Store;
use super::changes::ChangeKind;
use super::skew::Current;
use super::sql::Row;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Grant {
    pub id: String,
    pub agent: String,
    /// `None` covers the agent and all its sessions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    pub rule: String,
    pub created: Timestamp,
    pub expires: Timestamp,
}

/// A SQL condition for a grant that has not expired at the time `?1`.
const CURRENT: Current = Current { start: "created", end: "expires" };

impl Store {
    pub(crate) fn add_grant(&self, grant: &Grant) -> anyhow::Result<()> {
        let Grant { id, agent, session, rule, created, expires } = grant;
        self.atomically(|| {
            // The newest grants are kept, in case they have expired only by a wrong clock.
            self.execute(
                "DELETE FROM grants WHERE expires <= ?1
                 AND rowid NOT IN (SELECT rowid FROM grants ORDER BY rowid DESC LIMIT 1000)",
                &[&self.now()],
            )?;
            self.execute(
                "INSERT INTO grants (id, agent, session, rule, created, expires)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                &[
                    id,
                    agent,
                    session,
                    rule,
                    &self.to_store_time(*created),
                    &self.to_store_time(*expires),
                ],
            )
        })
    }

    pub(crate) fn live_grants(&self) -> anyhow::Result<Vec<Grant>> {
        let sql = format!("SELECT * FROM grants WHERE {CURRENT} ORDER BY rowid");
        self.rows(&sql, &[&self.now()], read)
    }

    pub(super) fn live_grants_of<'a>(
        &self,
        agents: impl IntoIterator<Item = &'a String>,
    ) -> anyhow::Result<Vec<Grant>> {
        let sql =
            format!("SELECT * FROM grants WHERE agent IN ({{keys}}) AND {CURRENT} ORDER BY rowid");
        self.rows_by_key(&sql, &[&self.now()], agents, read)
    }

    pub(crate) fn revoke_grant(&self, id: &str) -> anyhow::Result<Option<Grant>> {
        Ok(self.revoke_grants_by_id([&id.to_owned()])?.pop())
    }

    /// Returns the grants that existed.
    pub(super) fn revoke_grants_by_id<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a String>,
    ) -> anyhow::Result<Vec<Grant>> {
        self.atomically(|| {
            let sql = "DELETE FROM grants WHERE id IN ({keys}) RETURNING *";
            let revoked: Vec<Grant> = self.rows_by_key(sql, &[], ids, read)?;
            // A trigger could not tell a revocation from the deletion of an expired grant.
            for grant in &revoked {
                self.log_change(ChangeKind::Revocation, &grant.agent, &grant.id)?;
            }
            Ok(revoked)
        })
    }
}

fn read(row: &Row) -> anyhow::Result<Grant> {
    Ok(Grant {
        id: row.get("id")?,
        agent: row.get("agent")?,
        session: row.get("session")?,
        rule: row.get("rule")?,
        created: row.time("created")?,
        expires: row.time("expires")?,
    })
}
