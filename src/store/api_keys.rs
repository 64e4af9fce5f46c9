//! The keys of the API. The store holds only their digests.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::Store;
use super::changes::ChangeKind;
use super::sql::Row;
use crate::sys::digest::Digest;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum ApiRole {
    /// Read decisions, events, agents and summaries
    Review,
    /// Review, settle approvals, revoke and suspend
    Approve,
    /// Create tokens, and list and revoke those tokens
    Mint,
    /// All of these, and add grants and resume agents
    Admin,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
pub(crate) struct ApiKey {
    pub id: String,
    pub name: String,
    pub role: ApiRole,
    /// Globs of the agents that the key is limited to.
    pub agents: Vec<String>,
    pub created: Timestamp,
    pub revoked: Option<Timestamp>,
}

impl Store {
    /// Returns `false` if a live key has the same name.
    pub(crate) fn add_api_key(&self, key: &ApiKey, digest: Digest) -> anyhow::Result<bool> {
        self.atomically(|| {
            let sql = "SELECT id FROM api_keys WHERE name = ?1 AND revoked IS NULL";
            if self.row(sql, &[&key.name], |_| Ok(()))?.is_some() {
                return Ok(false);
            }
            self.execute(
                "INSERT INTO api_keys (id, digest, name, role, agents, created)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                &[
                    &key.id,
                    &digest.to_string(),
                    &key.name,
                    &key.role.to_string(),
                    &serde_json::to_string(&key.agents)?,
                    &self.to_store_time(key.created),
                ],
            )?;
            Ok(true)
        })
    }

    pub(crate) fn live_api_key(&self, digest: Digest) -> anyhow::Result<Option<ApiKey>> {
        let sql = "SELECT * FROM api_keys WHERE digest = ?1 AND revoked IS NULL";
        self.row(sql, &[&digest.to_string()], read)
    }

    /// Includes the revoked keys.
    pub(crate) fn api_keys(&self) -> anyhow::Result<Vec<ApiKey>> {
        self.rows("SELECT * FROM api_keys ORDER BY created, id", &[], read)
    }

    /// Returns the keys that were not revoked before.
    pub(crate) fn revoke_api_keys<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a String>,
    ) -> anyhow::Result<Vec<ApiKey>> {
        self.atomically(|| {
            let sql =
                "UPDATE api_keys SET revoked = ?1 WHERE revoked IS NULL AND id IN ({keys}) RETURNING *";
            let revoked: Vec<ApiKey> = self.rows_by_key(sql, &[&self.now()], ids, read)?;
            // From this entry, running proxies repeat the revocation after a backup is restored.
            revoked.iter().try_for_each(|key| self.log_change(ChangeKind::Revocation, "", &key.id))?;
            Ok(revoked)
        })
    }
}

fn read(row: &Row) -> anyhow::Result<ApiKey> {
    Ok(ApiKey {
        id: row.get("id")?,
        name: row.get("name")?,
        role: row.get("role")?,
        agents: row.json("agents")?,
        created: row.time("created")?,
        revoked: row.optional_time("revoked")?,
    })
}
