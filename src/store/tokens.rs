//! Tokens that operators create, and tokens that agents delegate.

use foldhash::HashSet;
use jiff::Timestamp;

use super::job_restrictions::{JobRestrictions, RESTRICTED};
use super::skew::Current;
use super::sql::{Bind, Row};
use super::{Labels, Store, new_id};
use crate::sys::clock;
use crate::sys::digest::Digest;

#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub id: String,
    pub digest: String,
    pub agent: String,
    pub session: Option<String>,
    /// Whether the policy declared the session when the token was created. If so, the token is
    /// valid only while the session stays declared.
    pub session_declared: bool,
    pub tool: Option<String>,
    /// A `tools` block in JSON5.
    pub tools: Option<String>,
    pub labels: Labels,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub revoked: Option<Timestamp>,
    pub delegation: Option<Delegation>,
    /// The id of the API key that minted the token, or of the `oidc` credential that it was exchanged under.
    pub api_key: Option<String>,
    pub job: JobRestrictions,
}

/// The additional fields of a token that an agent obtained, for a sub-agent or for another agent.
#[derive(Clone, Debug)]
pub(crate) struct Delegation {
    pub parent: String,
    /// Binds the child to the parent's current secret, so that changing the secret invalidates the
    /// child.
    pub parent_key: String,
    pub root: String,
    pub name: Option<String>,
    pub domains: Vec<String>,
    /// The services whose hosts and keys the sub-agent was given.
    pub services: Vec<String>,
    /// The parent's agent, if the parent acts for the token's agent. Such a token has its own
    /// agent's rights, and no name, domains or services.
    pub actor: Option<String>,
}

#[cfg(test)]
impl Delegation {
    /// A delegation straight from the credential `root`, with no domains and no services.
    pub(super) fn from_root(root: &str) -> Self {
        let [parent, parent_key, root] = [root; 3].map(str::to_owned);
        Self {
            parent,
            parent_key,
            root,
            name: None,
            domains: vec![],
            services: vec![],
            actor: None,
        }
    }
}

impl Token {
    /// A token of `agent` with no further restriction and no expiry. `kind` is the prefix of its
    /// id.
    pub(crate) fn new(kind: &str, digest: Digest, agent: &str) -> Self {
        Self {
            id: new_id(kind),
            digest: digest.to_string(),
            agent: agent.to_owned(),
            session: None,
            session_declared: false,
            tool: None,
            tools: None,
            labels: Labels::default(),
            created: clock::now(),
            expires: None,
            revoked: None,
            delegation: None,
            api_key: None,
            job: JobRestrictions::default(),
        }
    }

    /// Whether the token's rights derive from its parent's, and not straight from the policy.
    pub(crate) fn is_sub_agent(&self) -> bool {
        self.delegation.as_ref().is_some_and(|delegation| delegation.actor.is_none())
    }
}

/// A SQL condition for a token with a lifetime that has not expired at the time `?1`.
const CURRENT: Current = Current { start: "created", end: "expires" };

/// The number of tokens in one query of a full read.
const PAGE: usize = 5000;

/// One new sub-agent deletes at most this many ended ones in a statement.
const MAX_DELETED: usize = 100;

/// A SQL condition for a token that is valid at the time `?1`.
pub(super) fn live() -> String {
    format!("(revoked IS NULL AND (expires IS NULL OR {CURRENT}))")
}

impl Store {
    pub(crate) fn add_token(&self, token: &Token) -> anyhow::Result<()> {
        let delegation = token.delegation.as_ref();
        let domains = delegation.map(|d| serde_json::to_string(&d.domains)).transpose()?;
        let services = serde_json::to_string(delegation.map_or(&[][..], |d| &d.services))?;
        let marker = (token.job != JobRestrictions::default()).then_some(RESTRICTED);
        self.atomically(|| {
            self.execute(
                "INSERT INTO tokens (id, digest, agent, session, session_declared, tool, tools,
                                     created, expires, parent, parent_key, root, name, domains,
                                     services, labels, actor, api_key, job)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17,
                         ?18, ?19)",
                &[
                    &token.id,
                    &token.digest,
                    &token.agent,
                    &token.session,
                    &token.session_declared,
                    &token.tool.as_deref().or(marker),
                    &token.tools,
                    &self.to_store_time(token.created),
                    &token.expires.map(|time| self.to_store_time(time)),
                    &delegation.map(|d| &d.parent),
                    &delegation.map(|d| &d.parent_key),
                    &delegation.map(|d| &d.root),
                    &delegation.and_then(|d| d.name.as_ref()),
                    &domains,
                    &services,
                    &serde_json::to_string(&token.labels)?,
                    &delegation.and_then(|d| d.actor.as_ref()),
                    &token.api_key,
                    &serde_json::to_string(&token.job)?,
                ],
            )
        })
    }

    /// Deletes the tokens under the credential with the digest `root`, which may be of several agents.
    pub(super) fn delete_descendants(&self, root: &str) -> anyhow::Result<()> {
        let sql = "DELETE FROM tokens WHERE root = ?1
                       AND agent IN (SELECT agent FROM sub_agent_counts WHERE root = ?1)";
        self.execute(sql, &[&root])?;
        self.execute("DELETE FROM sub_agent_counts WHERE root = ?1", &[&root])
    }

    /// Adds a sub-agent's token. Returns `false` if the same root already has `limit` live tokens.
    pub(crate) fn add_delegated_token(&self, token: &Token, limit: u64) -> anyhow::Result<bool> {
        let root = token.delegation.as_ref().map(|delegation| &delegation.root);
        self.atomically(|| {
            let has_room = self.make_room_for_sub_agent(&token.agent, root, limit)?;
            if has_room {
                self.add_token(token)?;
            }
            Ok(has_room)
        })
    }

    /// Agents can create any number of tokens over time, so expired and revoked ones are kept only
    /// in the audit log. They are deleted only to make room, because a token that has expired by a
    /// wrong clock is valid again when the clock is corrected.
    fn make_room_for_sub_agent(
        &self,
        agent: &str,
        root: Option<&String>,
        limit: u64,
    ) -> anyhow::Result<bool> {
        let params: &[&dyn Bind] = &[&self.now(), &agent, &root];
        let is_below_limit = |sql: &str, params: &[&dyn Bind]| {
            anyhow::Ok(self.row(sql, params, |row| row.count("n"))?.unwrap_or(0) < limit)
        };
        let has_free_row = || {
            let sql = "SELECT n FROM sub_agent_counts WHERE agent = ?1 AND root = ?2";
            is_below_limit(sql, &params[1..])
        };
        let delete_some = |condition: &str| {
            let sql = format!(
                "DELETE FROM tokens WHERE id IN (
                     SELECT id FROM tokens WHERE agent = ?2 AND root = ?3 AND {condition}
                     ORDER BY expires LIMIT {MAX_DELETED}
                 )"
            );
            self.execute(&sql, params)
        };
        if has_free_row()? {
            return Ok(true);
        }
        delete_some("expires <= ?1")?;
        if has_free_row()? {
            return Ok(true);
        }
        // Only these two queries visit the root's live tokens.
        delete_some(&format!("NOT {}", live()))?;
        let sql = format!(
            "SELECT count(*) AS n FROM tokens WHERE agent = ?2 AND root = ?3 AND {}",
            live()
        );
        is_below_limit(&sql, params)
    }

    pub(crate) fn live_tokens(&self) -> anyhow::Result<Vec<Token>> {
        let sql = format!("SELECT * FROM tokens WHERE {} ORDER BY rowid", live());
        self.rows(&sql, &[&self.now()], read)
    }

    pub(crate) fn live_tokens_of(&self, agent: &str) -> anyhow::Result<Vec<Token>> {
        let sql = format!("SELECT * FROM tokens WHERE agent = ?2 AND {} ORDER BY rowid", live());
        self.rows(&sql, &[&self.now(), &agent], read)
    }

    /// The agent's tokens that have a `tools` block of their own, whether or not they are live.
    pub(crate) fn tokens_with_tools(&self, agent: &str) -> anyhow::Result<Vec<Token>> {
        self.rows("SELECT * FROM tokens WHERE agent = ?1 AND tools IS NOT NULL", &[&agent], read)
    }

    pub(crate) fn token(&self, id: &str) -> anyhow::Result<Option<Token>> {
        self.row("SELECT * FROM tokens WHERE id = ?1", &[&id], read)
    }

    /// The agent's live tokens that have a `tools` block of their own.
    pub(crate) fn live_tokens_with_tools(&self, agent: &str) -> anyhow::Result<Vec<Token>> {
        let sql =
            format!("SELECT * FROM tokens WHERE agent = ?2 AND tools IS NOT NULL AND {}", live());
        self.rows(&sql, &[&self.now(), &agent], read)
    }

    /// Reads in pages, so that no query comes near a timeout or holds much memory.
    pub(crate) fn live_tokens_by_page(&self) -> anyhow::Result<Vec<Token>> {
        let sql =
            format!("SELECT * FROM tokens WHERE id > ?2 AND {} ORDER BY id LIMIT {PAGE}", live());
        let (now, mut tokens) = (self.now(), Vec::<Token>::new());
        loop {
            let after = tokens.last().map_or("", |token| &token.id);
            let page: Vec<_> = self.rows(&sql, &[&now, &after], read)?;
            let is_last = page.len() < PAGE;
            tokens.extend(page);
            if is_last {
                return Ok(tokens);
            }
        }
    }

    pub(super) fn live_sub_agents(&self, agent: &str, root: &str) -> anyhow::Result<Vec<Token>> {
        let sql = format!("SELECT * FROM tokens WHERE agent = ?2 AND root = ?3 AND {}", live());
        self.rows(&sql, &[&self.now(), &agent, &root], read)
    }

    pub(super) fn live_tokens_by_digest(
        &self,
        digests: &HashSet<String>,
    ) -> anyhow::Result<Vec<Token>> {
        let sql = format!("SELECT * FROM tokens WHERE digest IN ({{keys}}) AND {}", live());
        self.rows_by_key(&sql, &[&self.now()], digests, read)
    }

    /// Revokes exactly these tokens. Returns the ids of those that were not revoked before.
    pub(super) fn revoke_tokens_by_id<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a String>,
    ) -> anyhow::Result<Vec<String>> {
        let sql =
            "UPDATE tokens SET revoked = ?1 WHERE revoked IS NULL AND id IN ({keys}) RETURNING id";
        self.rows_by_key(sql, &[&self.now()], ids, |row| row.get("id"))
    }

    pub(crate) fn token_with_digest(&self, digest: Digest) -> anyhow::Result<Option<Token>> {
        self.row("SELECT * FROM tokens WHERE digest = ?1", &[&digest.to_string()], read)
    }

    pub(crate) fn live_token(&self, digest: Digest) -> anyhow::Result<Option<Token>> {
        let sql = format!("SELECT * FROM tokens WHERE digest = ?2 AND {}", live());
        self.row(&sql, &[&self.now(), &digest.to_string()], read)
    }

    pub(crate) fn all_tokens(&self) -> anyhow::Result<Vec<Token>> {
        self.rows("SELECT * FROM tokens ORDER BY rowid", &[], read)
    }

    /// Revokes a token and its descendants, and returns them all. The result is empty if the token
    /// does not exist.
    pub(crate) fn revoke_token(&self, id: &str) -> anyhow::Result<Vec<Token>> {
        self.atomically(|| {
            // One query for each generation uses the index, whatever the planner knows of the table.
            let mut family: Vec<_> =
                self.rows("SELECT * FROM tokens WHERE id = ?1", &[&id], read)?;
            let (mut seen, mut searched) = (HashSet::from_iter([id.to_owned()]), 0);
            while searched < family.len() {
                let parents = family[searched..].iter().map(|token| &token.id);
                let sql = "SELECT * FROM tokens WHERE parent IN ({keys}) ORDER BY rowid";
                let children: Vec<Token> = self.rows_by_key(sql, &[], parents, read)?;
                searched = family.len();
                family.extend(children.into_iter().filter(|child| seen.insert(child.id.clone())));
            }
            self.revoke_tokens_by_id(family.iter().map(|token| &token.id))?;
            let sql = "SELECT * FROM tokens WHERE id IN ({keys}) ORDER BY rowid";
            self.rows_by_key(sql, &[], family.iter().map(|token| &token.id), read)
        })
    }
}

pub(super) fn read(row: &Row) -> anyhow::Result<Token> {
    let delegation = row.get::<Option<String>>("parent")?.map(|parent| {
        anyhow::Ok(Delegation {
            parent,
            parent_key: row.get("parent_key")?,
            root: row.get("root")?,
            name: row.get("name")?,
            domains: row.json("domains")?,
            services: row.json("services")?,
            actor: row.get("actor")?,
        })
    });
    Ok(Token {
        id: row.get("id")?,
        digest: row.get("digest")?,
        agent: row.get("agent")?,
        session: row.get("session")?,
        session_declared: row.flag("session_declared")?,
        tool: row.get::<Option<String>>("tool")?.filter(|tool| tool != RESTRICTED),
        tools: row.get("tools")?,
        labels: row.json("labels")?,
        created: row.time("created")?,
        expires: row.optional_time("expires")?,
        revoked: row.optional_time("revoked")?,
        delegation: delegation.transpose()?,
        api_key: row.get("api_key")?,
        job: row.json("job")?,
    })
}
