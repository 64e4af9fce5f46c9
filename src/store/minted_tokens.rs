//! The tokens that API keys mint, one for each job.

use super::Store;
use super::sql::Bind;
use super::tokens::{Token, live, read};

/// A minted token is deleted this long after its expiry. Its records stay in the log.
const MINTED_RETENTION_MS: i64 = 30 * 24 * 60 * 60 * 1000;

/// One new token deletes at most this many old ones.
const MAX_DELETED: usize = 100;

impl Store {
    pub(crate) fn live_tokens_minted_by(&self, api_key: &str) -> anyhow::Result<Vec<Token>> {
        let sql = format!("SELECT * FROM tokens WHERE api_key = ?2 AND {}", live());
        self.rows(&sql, &[&self.now(), &api_key], read)
    }

    /// Deletes some of the minted tokens that expired long ago, with their sub-agents and their usage.
    pub(crate) fn prune_minted_tokens(&self) -> anyhow::Result<()> {
        let ended = self.now() - MINTED_RETENTION_MS;
        self.atomically(|| self.delete_minted("api_key IS NOT NULL AND expires < ?1", &[&ended]))
    }

    /// Returns `false` if the token's credential already has `limit` tokens that have not expired.
    pub(crate) fn add_exchanged_token(&self, token: &Token, limit: u64) -> anyhow::Result<bool> {
        self.atomically(|| {
            self.delete_minted("api_key = ?1 AND expires < ?2", &[&token.api_key, &self.now()])?;
            let sql = "SELECT count(*) AS n FROM tokens WHERE api_key = ?1";
            let has_room =
                self.row(sql, &[&token.api_key], |row| row.count("n"))?.unwrap_or(0) < limit;
            if has_room {
                self.add_token(token)?;
            }
            Ok(has_room)
        })
    }

    fn delete_minted(&self, condition: &str, params: &[&dyn Bind]) -> anyhow::Result<()> {
        let sql = format!("SELECT * FROM tokens WHERE {condition} LIMIT {MAX_DELETED}");
        let old: Vec<Token> = self.rows(&sql, params, read)?;
        for token in old {
            self.delete_descendants(&token.digest)?;
            self.execute("DELETE FROM job_usage WHERE agent = ?1", &[&token.id])?;
            self.execute("DELETE FROM tokens WHERE id = ?1", &[&token.id])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Delegation, JobRestrictions, StoreWithClock, Usage, UsageTable};
    use crate::sys::digest::Digest;

    fn token(test: &StoreWithClock, name: &str) -> Token {
        let (created, expires) = (test.in_hours(0), Some(test.in_hours(1)));
        Token {
            id: name.into(),
            created,
            expires,
            ..Token::new("tok", Digest::of(&[name.as_bytes()]), "a")
        }
    }

    #[test]
    fn only_minted_tokens_are_pruned_and_nothing_of_them_remains() {
        let test = StoreWithClock::new();
        let minted = Token { api_key: Some("key_1".into()), ..token(&test, "minted") };
        let child = Token {
            delegation: Some(Delegation::from_root(&minted.digest)),
            ..token(&test, "child")
        };
        let store = &test.store;
        [minted, child, token(&test, "by hand")]
            .iter()
            .for_each(|own| store.add_token(own).unwrap());
        let usage = Usage { agent: "minted".into(), length: 1000, start: 0, up: 1, down: 1 };
        store.add_usage(UsageTable::Jobs, std::slice::from_ref(&usage)).unwrap();
        let left_on = |day| {
            test.set_day(day);
            store.prune_minted_tokens().unwrap();
            (
                store.all_tokens().unwrap().len(),
                store.usage(UsageTable::Jobs, 0, [&usage.agent]).unwrap().len(),
            )
        };
        assert_eq!([left_on(29), left_on(31)], [(3, 1), (1, 0)]);
    }

    #[test]
    fn a_restricted_token_has_a_tool_that_only_a_reader_of_format_1_sees() {
        let test = StoreWithClock::new();
        let job = JobRestrictions { domains: Some(Vec::new()), ..Default::default() };
        test.store.add_token(&Token { job: job.clone(), ..token(&test, "minted") }).unwrap();
        let stored =
            test.store.row("SELECT tool FROM tokens", &[], |row| row.get::<String>("tool"));
        assert!(stored.unwrap().unwrap().parse::<crate::policy::Tool>().is_err());
        let token = test.store.token("minted").unwrap().unwrap();
        assert_eq!((token.tool, token.job), (None, job));
    }
}
