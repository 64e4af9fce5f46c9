//! The launches of `egret run`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::changes::ChangeKind;
use super::replicas::host_name;
use super::sql::{Bind, Row};
use super::{Labels, Store, Token};

/// A launch is forgotten this long after it started, unless it is still running. Its records stay in the log.
const RETENTION_MS: i64 = 90 * 24 * 60 * 60 * 1000;

/// What is launched, and by whom.
pub(crate) struct Launch {
    /// The launch has the id of its token, which is valid only in the launching process.
    pub token: Token,
    pub by: String,
    pub program: Option<String>,
    pub workdir: String,
}

/// How a launch ended.
pub(crate) struct RunEnd {
    pub token: Token,
    pub status: i32,
    pub files: ChangedFiles,
}

/// The files that changed during a run, and that could run outside its jail.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct ChangedFiles {
    pub count: usize,
    /// The first of them.
    pub paths: Vec<String>,
    /// The search ran out of time.
    pub incomplete: bool,
}

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunRecord {
    pub id: String,
    pub state: RunState,
    pub agent: String,
    pub session: Option<String>,
    pub labels: Labels,
    pub by: String,
    pub host: String,
    /// The audit chain of the launching process.
    pub instance: String,
    pub program: Option<String>,
    pub workdir: String,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub status: Option<i64>,
    pub stopped_by: Option<String>,
    pub changed_files: ChangedFiles,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, ToSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum RunState {
    Running,
    Exited,
    Stopped,
    /// The process has neither reported its end nor sent a heartbeat lately. It was killed, is suspended,
    /// or cannot reach the store.
    Silent,
}

impl Store {
    pub(crate) fn add_run(&self, launch: &Launch, instance: &str) -> anyhow::Result<()> {
        let Launch { token, by, program, workdir } = launch;
        self.execute(
            "INSERT INTO runs (id, digest, agent, session, labels, launched_by, host, instance, program, workdir, started)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)",
            &[
                &token.id,
                &token.digest,
                &token.agent,
                &token.session,
                &serde_json::to_string(&token.labels)?,
                by,
                &host_name(),
                &instance,
                program,
                workdir,
                &self.now(),
            ],
        )
    }

    /// Also deletes the tokens that the launch obtained, which cannot outlive it, and launches that are too old.
    pub(crate) fn end_run(&self, RunEnd { token, status, files }: &RunEnd) -> anyhow::Result<()> {
        let (now, files) = (self.now(), serde_json::to_string(files)?);
        self.atomically(|| {
            let sql = "UPDATE runs SET ended = ?2, status = ?3, changed_files = ?4 WHERE id = ?1";
            self.execute(sql, &[&token.id, &now, &i64::from(*status), &files])?;
            self.delete_descendants(&token.digest)?;
            let sql = "DELETE FROM runs WHERE started < ?1 AND instance NOT IN (SELECT instance FROM replicas)";
            self.execute(sql, &[&(now - RETENTION_MS)])
        })
    }

    /// Tells a launch to stop. Returns `false` if it has ended, or was told before.
    pub(crate) fn stop_run(&self, id: &str, by: &str) -> anyhow::Result<bool> {
        self.atomically(|| {
            let sql = "UPDATE runs SET stopped_by = ?2 WHERE id = ?1 AND ended IS NULL AND stopped_by IS NULL
                       RETURNING agent, digest";
            let read = |row: &Row| Ok((row.get::<String>("agent")?, row.get::<String>("digest")?));
            let Some((agent, digest)) = self.row(sql, &[&id, &by], read)? else { return Ok(false) };
            self.log_change(ChangeKind::Token, &agent, &digest).map(|()| true)
        })
    }

    /// Whether the launch whose token has this digest was told to stop.
    pub(super) fn is_run_stopped(&self, digest: &str) -> anyhow::Result<bool> {
        let sql = "SELECT id FROM runs WHERE digest = ?1 AND stopped_by IS NOT NULL";
        Ok(self.row(sql, &[&digest], |_| Ok(()))?.is_some())
    }

    /// Of the wanted launches, the latest `count` and any older ones that are running, newest first.
    pub(crate) fn latest_runs(
        &self,
        count: u32,
        is_wanted: impl Fn(&RunRecord) -> bool,
    ) -> anyhow::Result<Vec<RunRecord>> {
        const CLAUSE: &str =
            "WHERE ended IS NULL OR id IN (SELECT id FROM runs ORDER BY started DESC LIMIT ?1)
             ORDER BY started DESC";
        // The table may be large, so older launches are read only while too few have been found.
        let mut limit = count;
        let runs = loop {
            let runs = self.select_runs(CLAUSE, &[&limit])?;
            let found = runs.iter().take(limit as usize).filter(|run| is_wanted(run)).count();
            if found >= count as usize || runs.len() < limit as usize {
                break runs;
            }
            limit = limit.saturating_mul(20);
        };
        let wanted = (0..).zip(runs.into_iter().filter(is_wanted));
        let listed = wanted.filter(|(index, run)| *index < count || run.state == RunState::Running);
        Ok(listed.map(|(_, run)| run).collect())
    }

    pub(crate) fn run(&self, id: &str) -> anyhow::Result<Option<RunRecord>> {
        Ok(self.select_runs("WHERE id = ?1", &[&id])?.pop())
    }

    fn select_runs(&self, clause: &str, params: &[&dyn Bind]) -> anyhow::Result<Vec<RunRecord>> {
        let alive: Vec<_> = self.replicas()?.into_iter().map(|replica| replica.instance).collect();
        self.rows(&format!("SELECT * FROM runs {clause}"), params, |row| read(row, &alive))
    }
}

fn read(row: &Row, alive: &[String]) -> anyhow::Result<RunRecord> {
    let (instance, ended) = (row.get("instance")?, row.optional_time("ended")?);
    let stopped_by: Option<String> = row.get("stopped_by")?;
    Ok(RunRecord {
        id: row.get("id")?,
        state: match (ended, &stopped_by) {
            (Some(_), Some(_)) => RunState::Stopped,
            (Some(_), None) => RunState::Exited,
            (None, _) if alive.contains(&instance) => RunState::Running,
            (None, _) => RunState::Silent,
        },
        agent: row.get("agent")?,
        session: row.get("session")?,
        labels: row.json("labels")?,
        by: row.get("launched_by")?,
        host: row.get("host")?,
        instance,
        program: row.get("program")?,
        workdir: row.get("workdir")?,
        started: row.time("started")?,
        ended,
        status: row.get("status")?,
        stopped_by,
        changed_files: row.json("changed_files")?,
    })
}

#[cfg(test)]
mod tests {
    use crate::store::{Location, Replica, Store};

    #[test]
    fn the_latest_wanted_runs_are_listed_with_those_that_are_running() {
        let folder = tempfile::TempDir::new().unwrap();
        let store = Store::open(&Location::File(folder.path().join("store.db"))).unwrap();
        store.heartbeat(&Replica { instance: "alive".into(), ..Replica::default() }).unwrap();
        // Agent `a` has the five oldest launches. The first is running, and the second is silent.
        for number in 0..100_i64 {
            let agent = if number < 5 { "a" } else { "b" };
            let instance = if number == 0 { "alive" } else { "gone" };
            let ended = Some(number).filter(|number| *number > 1);
            let sql = "INSERT INTO runs (id, digest, agent, labels, launched_by, host, instance, workdir, started, ended)
                       VALUES (?1, ?1, ?2, '{}', '', '', ?3, '/', ?4, ?5)";
            store.execute(sql, &[&number.to_string(), &agent, &instance, &number, &ended]).unwrap();
        }
        let ids = |count, agents: &str| {
            let runs = store.latest_runs(count, |run| agents.contains(&run.agent)).unwrap();
            Vec::from_iter(runs.into_iter().map(|run| run.id)).join(" ")
        };
        assert_eq!(ids(2, "a b"), "99 98 0");
        assert_eq!(ids(2, "b"), "99 98");
        assert_eq!(ids(2, "a"), "4 3 0");
        assert_eq!(ids(u32::MAX, "a"), "4 3 2 1 0");
        assert_eq!(ids(2, "c"), "");
    }
}
