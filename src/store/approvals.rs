//! Approvals: held requests that wait for an operator's decision.
//!
//! Requests with the same labels and destination share one approval, and are numbered from 1 in order
//! of arrival. An operator approves the requests up to some number, so a request that arrives after
//! the operator has looked stays pending.
//!
//! An approval stays pending for a day after its last request, so that a late answer can still grant
//! the destination. A denial refuses later requests for a day, whatever their labels.

use std::num::NonZeroU32;

use anyhow::Context;
use foldhash::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use utoipa::ToSchema;

use super::skew::Current;
use super::sql::{Bind, Row};
use super::{Labels, Store, new_id};

/// Asks whether an agent, in one session, may reach a host and port.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct ApprovalRequest {
    pub agent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    pub host: String,
    pub port: u16,
    /// When the last request stops being held.
    pub expires: Timestamp,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ApprovalRecord {
    pub id: String,
    #[serde(flatten)]
    pub question: ApprovalRequest,
    pub asked: Timestamp,
    /// When the approval is forgotten, unless another request joins it.
    pub kept_until: Timestamp,
    /// The number of requests that a decision would cover, or has just covered. It is 0 if no
    /// request is held.
    pub requests: u32,
    /// The number of earlier requests, which were approved before.
    pub passed: u32,
    /// The number of the last request that this record counts.
    pub last_request: u32,
    /// The last request that `approvals list` has shown.
    #[serde(skip)]
    listed: u32,
}

impl ApprovalRecord {
    pub(crate) fn is_held(&self) -> bool {
        self.requests > 0
    }

    /// The number of the last request that is no longer pending.
    pub(crate) fn last_settled(&self) -> u32 {
        self.last_request - self.requests
    }
}

/// What becomes of a request that needs approval.
#[derive(Debug)]
pub(crate) enum Asked {
    /// The request is the last one that the record counts.
    Held(ApprovalRecord),
    /// An operator has denied this destination within the last day.
    Denied,
    /// The agent is at its limit of approvals with held requests.
    TooMany,
}

/// Why a request is no longer held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Release {
    /// The request timed out, its client left, or an operator decided it.
    Ended,
    /// A grant or a change of policy has decided the request, so there is nothing left to ask.
    NoLongerAskable,
}

/// Which of an approval's pending requests an operator approves.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ApprovalScope {
    /// The requests that `approvals list` has shown. If it has shown none of them, the oldest one.
    Listed,
    /// This many of the oldest requests.
    Oldest(NonZeroU32),
    /// The requests up to and including the one with this number.
    Through(u32),
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ApprovalDecision {
    /// The requests from `first` to `last` are approved. The others wait.
    Approve {
        first: u32,
        last: u32,
    },
    Deny,
}

/// How long an approval is kept after its last request or its denial. [`KEPT`] has the same number.
const KEEP_MS: i64 = 86_400_000;

/// An agent has at most this many pending approvals with no held request. The oldest are dropped.
const MAX_NOT_HELD: u32 = 64;

/// A SQL condition for an approval that has a held request at the time `?1`.
const HELD: Current = Current { start: "asked", end: "expires" };

/// A SQL condition for an approval that is still kept at the time `?1`.
const KEPT: Current = Current { start: "asked", end: "(expires + 86400000)" };

/// A SQL condition for an approval of which any request has been decided.
const DECIDED: &str = "(approved IS NOT NULL OR passed > 0)";

impl Store {
    /// Joins an identical pending approval, or adds a new one. At most `limit` of an agent's
    /// approvals have held requests.
    pub(crate) fn request_approval(
        &self,
        question: &ApprovalRequest,
        limit: u64,
    ) -> anyhow::Result<Asked> {
        let ApprovalRequest { agent, session, labels, host, port, expires } = question;
        let labels = serde_json::to_string(labels)?;
        self.atomically(|| {
            let (now, expires) = (self.now(), self.to_store_time(*expires));
            let destination: &[&dyn Bind] = &[&now, agent, session, host, port];
            let is_same = format!(
                "{KEPT} AND agent = ?2 AND session IS NOT DISTINCT FROM ?3 AND host = ?4 AND port = ?5"
            );
            let denied = format!("SELECT id FROM approvals WHERE approved = 0 AND {is_same}");
            if self.row(&denied, destination, |_| Ok(()))?.is_some() {
                return Ok(Asked::Denied);
            }
            let same = format!(
                "SELECT * FROM approvals WHERE approved IS NULL AND {is_same} AND labels = ?6
                 ORDER BY expires"
            );
            let pending = self.row(&same, &[destination, &[&labels]].concat(), |row| read(row, now))?;
            let is_held = pending.as_ref().is_some_and(ApprovalRecord::is_held);
            if !is_held && self.count_held(agent, now)? >= limit {
                return Ok(Asked::TooMany);
            }
            let joined = match pending {
                Some(pending) => self.join_approval(&pending, now, expires)?,
                None => {
                    self.prune_approvals(agent, now)?;
                    self.row(
                        "INSERT INTO approvals (asked, agent, session, host, port, expires, id, labels, requests)
                         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 1) RETURNING *",
                        &[destination, &[&expires, &new_id("ask"), &labels]].concat(),
                        read_as_held,
                    )?
                }
            };
            joined.map(Asked::Held).context("the approval was not stored")
        })
    }

    fn count_held(&self, agent: &str, now: i64) -> anyhow::Result<u64> {
        let sql = format!(
            "SELECT count(*) AS n FROM approvals WHERE approved IS NULL AND {HELD} AND agent = ?2"
        );
        Ok(self.row(&sql, &[&now, &agent], |row| row.count("n"))?.unwrap_or(0))
    }

    fn join_approval(
        &self,
        pending: &ApprovalRecord,
        now: i64,
        expires: i64,
    ) -> anyhow::Result<Option<ApprovalRecord>> {
        if !pending.is_held() {
            let sql =
                "UPDATE approvals SET lapsed = requests, ended = requests, asked = ?2, expires = ?2
                       WHERE id = ?1";
            self.execute(sql, &[&pending.id, &now])?;
        }
        let sql = "UPDATE approvals
                   SET requests = requests + 1, expires = CASE WHEN expires < ?2 THEN ?2 ELSE expires END
                   WHERE id = ?1 RETURNING *";
        self.row(sql, &[&pending.id, &expires], read_as_held)
    }

    /// Deletes the approvals that are no longer kept, and makes room for one more of `agent`.
    fn prune_approvals(&self, agent: &str, now: i64) -> anyhow::Result<()> {
        let old = format!("DELETE FROM approvals WHERE expires <= ?3 OR agent = ?2 AND NOT {KEPT}");
        self.execute(&old, &[&now, &agent, &(now - KEEP_MS)])?;
        let not_held = format!("approved IS NULL AND agent = ?2 AND NOT {HELD}");
        let surplus = format!(
            "DELETE FROM approvals WHERE {not_held} AND id NOT IN (
                 SELECT id FROM approvals WHERE {not_held}
                 ORDER BY expires DESC, rowid DESC LIMIT {MAX_NOT_HELD})"
        );
        self.execute(&surplus, &[&now, &agent])
    }

    /// Notes that the request with this `number` is no longer held. If a proxy dies before it can
    /// say so, the request counts as held until its timeout.
    pub(crate) fn release_request(
        &self,
        id: &str,
        number: u32,
        release: Release,
    ) -> anyhow::Result<()> {
        self.atomically(|| {
            self.execute(
                "UPDATE approvals
                 SET ended = ended + 1,
                     expires = CASE WHEN ended + 1 >= requests AND expires > ?3 THEN ?3 ELSE expires END
                 WHERE id = ?1 AND approved IS NULL AND lapsed < ?2",
                &[&id, &number, &self.now()],
            )?;
            if release == Release::NoLongerAskable {
                let sql =
                    "DELETE FROM approvals WHERE id = ?1 AND approved IS NULL AND ended >= requests";
                self.execute(sql, &[&id])?;
            }
            Ok(())
        })
    }

    pub(crate) fn pending_approvals(&self) -> anyhow::Result<Vec<ApprovalRecord>> {
        let sql =
            format!("SELECT * FROM approvals WHERE approved IS NULL AND {KEPT} ORDER BY rowid");
        let now = self.now();
        self.rows(&sql, &[&now], |row| read(row, now))
    }

    pub(crate) fn pending_approval(&self, id: &str) -> anyhow::Result<Option<ApprovalRecord>> {
        let sql = format!("SELECT * FROM approvals WHERE approved IS NULL AND {KEPT} AND id = ?2");
        let now = self.now();
        self.row(&sql, &[&now, &id], |row| read(row, now))
    }

    /// Notes that an operator has been shown `approvals`, for [`ApprovalScope::Listed`].
    pub(crate) fn mark_listed(&self, approvals: &[ApprovalRecord]) -> anyhow::Result<()> {
        let mut changed = approvals.iter().filter(|shown| shown.listed < shown.last_request);
        changed.try_for_each(|shown| {
            let sql = "UPDATE approvals SET listed = ?2 WHERE id = ?1 AND listed < ?2";
            self.execute(sql, &[&shown.id, &shown.last_request])
        })
    }

    /// Approves the requests of `pending` that are in `scope`. Returns the record of those requests,
    /// and the number of requests that stay pending. Returns `None` if no request in `scope` is
    /// held, except that [`ApprovalScope::All`] needs none. `pending` must have been read in the
    /// same transaction.
    pub(crate) fn approve(
        &self,
        pending: ApprovalRecord,
        scope: ApprovalScope,
    ) -> anyhow::Result<Option<(ApprovalRecord, u32)>> {
        let settled = pending.last_settled();
        let in_scope = match scope {
            ApprovalScope::Listed => pending.listed.saturating_sub(settled).max(1),
            ApprovalScope::Oldest(count) => count.get(),
            ApprovalScope::Through(last) => last.saturating_sub(settled),
            ApprovalScope::All => pending.requests,
        };
        let requests = in_scope.min(pending.requests);
        if requests == 0 && !matches!(scope, ApprovalScope::All) {
            return Ok(None);
        }
        let still_pending = pending.requests - requests;
        let approved = ApprovalRecord { requests, last_request: settled + requests, ..pending };
        // Assigning `approved` advances the revision, even if the value stays null.
        self.execute(
            "UPDATE approvals SET passed = ?2, approved = ?3 WHERE id = ?1",
            &[&approved.id, &approved.last_request, &(still_pending == 0).then_some(1_i64)],
        )?;
        Ok(Some((approved, still_pending)))
    }

    /// Denies every held request, and for a day every later one. Returns `None` if the approval is
    /// not pending.
    pub(crate) fn deny(&self, id: &str) -> anyhow::Result<Option<ApprovalRecord>> {
        self.atomically(|| {
            let Some(pending) = self.pending_approval(id)? else { return Ok(None) };
            let sql = "UPDATE approvals SET approved = 0, expires = ?2 WHERE id = ?1 RETURNING *";
            let kept_until = self.row(sql, &[&id, &self.now()], read_kept_until)?;
            Ok(kept_until.map(|kept_until| ApprovalRecord { kept_until, ..pending }))
        })
    }

    /// The decisions for `agent`, or for every agent.
    pub(super) fn approval_decisions(
        &self,
        agent: Option<&str>,
    ) -> anyhow::Result<HashMap<String, ApprovalDecision>> {
        let is_wanted = if agent.is_some() { "agent = ?1" } else { "?1 IS NULL" };
        let sql = format!("SELECT * FROM approvals WHERE {DECIDED} AND {is_wanted}");
        self.rows(&sql, &[&agent], |row| Ok((row.get("id")?, read_decision(row)?)))
    }

    pub(super) fn approval_decisions_by_id(
        &self,
        ids: &HashSet<String>,
    ) -> anyhow::Result<HashMap<String, ApprovalDecision>> {
        let sql = format!("SELECT * FROM approvals WHERE {DECIDED} AND id IN ({{keys}})");
        self.rows_by_key(&sql, &[], ids, |row| Ok((row.get::<String>("id")?, read_decision(row)?)))
    }
}

fn read_decision(row: &Row) -> anyhow::Result<ApprovalDecision> {
    let first = row.get::<u32>("lapsed")?.saturating_add(1);
    Ok(match row.get::<Option<i64>>("approved")? {
        None => ApprovalDecision::Approve { first, last: row.get("passed")? },
        Some(0) => ApprovalDecision::Deny,
        Some(_) => ApprovalDecision::Approve { first, last: u32::MAX },
    })
}

/// `now` is the store's time.
fn read(row: &Row, now: i64) -> anyhow::Result<ApprovalRecord> {
    let record = read_as_held(row)?;
    let is_held = now < row.get::<i64>("expires")?;
    Ok(if is_held { record } else { ApprovalRecord { requests: 0, ..record } })
}

fn read_as_held(row: &Row) -> anyhow::Result<ApprovalRecord> {
    let question = ApprovalRequest {
        agent: row.get("agent")?,
        session: row.get("session")?,
        labels: row.json("labels")?,
        host: row.get("host")?,
        port: row.get("port")?,
        expires: row.time("expires")?,
    };
    let (passed, lapsed): (u32, u32) = (row.get("passed")?, row.get("lapsed")?);
    let last_request: u32 = row.get("requests")?;
    Ok(ApprovalRecord {
        id: row.get("id")?,
        question,
        asked: row.time("asked")?,
        kept_until: read_kept_until(row)?,
        requests: last_request.saturating_sub(passed.max(lapsed)),
        passed: passed.saturating_sub(lapsed),
        last_request,
        listed: row.get("listed")?,
    })
}

fn read_kept_until(row: &Row) -> anyhow::Result<Timestamp> {
    let kept_until = row.time("expires")?.checked_add(SignedDuration::from_millis(KEEP_MS));
    Ok(kept_until.unwrap_or(Timestamp::MAX))
}

#[cfg(test)]
impl ApprovalRequest {
    pub(super) fn for_test(agent: String, host: String, expires: Timestamp) -> Self {
        Self { agent, session: None, labels: Labels::default(), host, port: 443, expires }
    }
}

#[cfg(test)]
mod tests;
