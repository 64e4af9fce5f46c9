use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::steps;
use crate::store::{
    ApprovalRequest, ApprovalScope, Asked, Delegation, Grant, Location, StoredState, Token,
};
use crate::sys::clock;
use crate::sys::digest::Digest;

const HOUR: Duration = Duration::from_secs(3600);

struct TestStore {
    store: Store,
    folder: TempDir,
}

impl TestStore {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            store: Store::open(&Location::File(folder.path().join("store.db"))).unwrap(),
            folder,
        }
    }

    /// Adds `count` live sub-agents of agent `a` under the root `crowd`, and as many grants and
    /// approvals of other agents.
    fn crowded(count: i64) -> Self {
        let test = Self::new();
        let numbers = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?1)";
        for insert in [
            "tokens (id, digest, agent, session_declared, created, expires, parent, parent_key, root, domains)
             SELECT 'tok_' || n, lower(hex(randomblob(32))), 'a', 0, 0, ?2, 'crowd', 'crowd', 'crowd', '[]'",
            "grants SELECT 'grt_' || n, 'other', NULL, 'new.test', 0, ?2",
            "approvals (id, agent, host, port, asked, expires, requests)
             SELECT 'ask_' || n, 'other', 'new.test', 443, 0, ?2, 1",
        ] {
            let sql = format!("{numbers} INSERT INTO {insert} FROM numbers");
            test.store.execute(&sql, &[&count, &clock::after(HOUR).as_millisecond()]).unwrap();
        }
        test
    }

    fn back_up(&self, name: &str) {
        self.second_connection()
            .backup("main", self.folder.path().join(name), None::<fn(rusqlite::backup::Progress)>)
            .unwrap();
    }

    fn restore(&self, name: &str) {
        let backup = self.folder.path().join(name);
        self.second_connection()
            .restore("main", backup, None::<fn(rusqlite::backup::Progress)>)
            .unwrap();
    }

    fn second_connection(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.folder.path().join("store.db")).unwrap()
    }

    fn add_token(&self, id: &str) {
        self.store.add_token(&token(id)).unwrap();
    }

    /// Adds more changes than the log retains.
    fn overflow_log(&self) {
        let add = || {
            (0..=RETAINED_REVISIONS)
                .try_for_each(|_| self.store.log_change(ChangeKind::Replica, "", ""))
        };
        self.store.atomically(add).unwrap();
    }

    fn follow(&self, scope: StateScope) -> (Follower, StoredState) {
        let mut follower = Follower::new(scope);
        let state = self.full_read(&mut follower);
        (follower, state)
    }

    #[track_caller]
    fn full_read(&self, follower: &mut Follower) -> StoredState {
        match follower.poll(&self.store).unwrap() {
            Polled::Changed(StoreUpdate::Full(state)) => state,
            _ => panic!("not a full read"),
        }
    }

    #[track_caller]
    fn partial_read(&self, follower: &mut Follower) -> StoredState {
        match follower.poll(&self.store).unwrap() {
            Polled::Changed(StoreUpdate::Partial { current, .. }) => current,
            _ => panic!("not a partial read"),
        }
    }

    #[track_caller]
    fn noticed_restore(&self, follower: &mut Follower) -> RestoreReport {
        match follower.poll(&self.store).unwrap() {
            Polled::Restored(restore) => restore,
            _ => panic!("no restore was noticed"),
        }
    }
}

fn token(id: &str) -> Token {
    Token { id: id.to_owned(), ..Token::new("tok", Digest::of(&[id.as_bytes()]), "a") }
}

fn sub_agent(id: &str, root: &str, ttl: Duration) -> Token {
    let delegation = Some(Delegation::from_root(root));
    Token { delegation, expires: Some(clock::after(ttl)), ..token(id) }
}

fn grant(id: &str, agent: &str) -> Grant {
    let [id, agent, rule] = [id, agent, "new.test"].map(str::to_owned);
    Grant { id, agent, session: None, rule, created: clock::now(), expires: clock::after(HOUR) }
}

fn ids(state: &StoredState) -> Vec<&str> {
    let tokens = state.tokens.iter().map(|token| &*token.id);
    let mut ids: Vec<_> = tokens.chain(state.grants.iter().map(|grant| &*grant.id)).collect();
    ids.sort_unstable();
    ids
}

#[test]
fn making_and_reading_a_change_takes_the_same_work_in_a_store_of_any_size() {
    type Edit<'a> = (&'a str, &'a dyn Fn(&Store));
    let delegate = |store: &Store, id, root, ttl, limit| {
        assert!(store.add_delegated_token(&sub_agent(id, root, ttl), limit).unwrap());
    };
    let edits: [Edit<'_>; 8] = [
        ("nothing", &|_| {}),
        ("token", &|store| store.add_token(&token("parent")).unwrap()),
        ("sub-agent in the crowd", &|store| delegate(store, "one", "crowd", HOUR, 1 << 30)),
        ("sub-agent that needs room", &|store| {
            delegate(store, "ended", "parent", Duration::ZERO, 1);
            delegate(store, "child", "parent", HOUR, 1);
        }),
        ("revocation", &|store| assert_eq!(store.revoke_token("parent").unwrap().len(), 2)),
        ("suspension", &|store| assert!(store.suspend("a").unwrap())),
        ("approval", &|store| {
            let (agent, host) = ("a".to_owned(), "new.test".to_owned());
            let expires = clock::after(HOUR);
            let request = ApprovalRequest::for_test(agent, host, expires);
            let asked = [(); 2].map(|()| store.request_approval(&request, 1).unwrap());
            let [_, Asked::Held(pending)] = asked else { panic!("{asked:?}") };
            store.approve(pending, ApprovalScope::All).unwrap().unwrap();
            store.live_tokens_with_tools("a").unwrap();
        }),
        ("launch", &|store| {
            let scope = StateScope::Agent { agent: "a".to_owned(), root: Some("run".to_owned()) };
            store.read_all(&scope).unwrap();
        }),
    ];
    let [small, large] = [30, 3000].map(|count| {
        let test = TestStore::crowded(count);
        let (mut follower, state) = test.follow(StateScope::All);
        assert_eq!(state.tokens.len() as i64, count);
        edits.map(|(_, edit)| {
            steps::measure(|| {
                edit(&test.store);
                follower.poll(&test.store).unwrap();
            })
        })
    });
    for (((name, _), small), large) in edits.iter().zip(small).zip(large) {
        assert!(small > 0 && large <= small + 20, "{name}: {small} steps, and then {large}");
    }
}

#[test]
fn a_full_read_has_every_token_of_several_pages() {
    let (_, state) = TestStore::crowded(10_000).follow(StateScope::All);
    assert_eq!(state.tokens.iter().map(|token| &token.id).collect::<HashSet<_>>().len(), 10_000);
}

#[test]
fn a_launch_reads_only_its_own_sub_agents_and_its_agents_grants_and_suspension() {
    let test = TestStore::crowded(3);
    let add = |suffix: &str| {
        test.add_token(&format!("token{suffix}"));
        for root in ["run", "crowd"] {
            test.store.add_token(&sub_agent(&format!("{root}{suffix}"), root, HOUR)).unwrap();
        }
        for agent in ["a", "b"] {
            test.store.add_grant(&grant(&format!("grant_{agent}{suffix}"), agent)).unwrap();
            test.store.suspend(agent).unwrap();
        }
    };
    add("1");
    let (mut follower, first) =
        test.follow(StateScope::Agent { agent: "a".to_owned(), root: Some("run".to_owned()) });
    add("2");
    let second = test.partial_read(&mut follower);
    assert_eq!(ids(&first), ["grant_a1", "run1"]);
    assert_eq!(ids(&second), ["grant_a1", "grant_a2", "run2"]);
    for state in [first, second] {
        assert_eq!(Vec::from_iter(state.suspended), ["a"]);
    }
}

#[test]
fn a_process_that_falls_behind_the_log_reads_everything_and_repeats_no_suspension() {
    let test = TestStore::new();
    test.store.suspend("a").unwrap();
    let (mut follower, _) = test.follow(StateScope::All);
    test.store.resume("a").unwrap();
    test.add_token("new");
    test.overflow_log();
    let state = test.full_read(&mut follower);
    assert_eq!((ids(&state), state.suspended.len()), (vec!["new"], 0));
    let entries = test.store.changes_after(0, &StateScope::All).unwrap().len() as i64;
    assert_eq!(entries, RETAINED_REVISIONS + 2);
}

#[test]
fn a_restore_is_noticed_however_many_changes_follow_it() {
    for later_changes in [0, 4, 5, RETAINED_REVISIONS + 10] {
        let test = TestStore::new();
        ["kept", "revoked"].into_iter().for_each(|id| test.add_token(id));
        test.store.add_grant(&grant("grant", "a")).unwrap();
        test.back_up("backup");
        // The process starts after these two revocations.
        test.store.revoke_token("revoked").unwrap();
        test.store.revoke_grant("grant").unwrap();
        let (mut follower, _) = test.follow(StateScope::All);
        test.store.suspend("a").unwrap();
        test.partial_read(&mut follower);

        test.restore("backup");
        let add = || {
            (0..later_changes).try_for_each(|_| test.store.log_change(ChangeKind::Replica, "", ""))
        };
        test.store.atomically(add).unwrap();
        let restore = test.noticed_restore(&mut follower);
        assert_eq!(restore.revoked, ["revoked", "grant"]);
        assert_eq!(restore.suspended, ["a"]);
        assert_eq!(restore.found_revision, restore.known_revision - 5 + later_changes);
        let state = test.full_read(&mut follower);
        assert_eq!((ids(&state), state.suspended.len()), (vec!["kept"], 1));
        assert!(matches!(follower.poll(&test.store).unwrap(), Polled::Unchanged));
    }
}

#[test]
fn a_revocation_survives_an_older_backup_and_then_a_newer_one() {
    let test = TestStore::new();
    test.back_up("older");
    ["kept", "revoked"].into_iter().for_each(|id| test.add_token(id));
    test.back_up("newer");
    test.store.revoke_token("revoked").unwrap();
    let (mut follower, _) = test.follow(StateScope::All);
    for (backup, revoked, live) in
        [("older", vec![], vec![]), ("newer", vec!["revoked"], vec!["kept"])]
    {
        test.restore(backup);
        assert_eq!(test.noticed_restore(&mut follower).revoked, revoked);
        assert_eq!(ids(&test.full_read(&mut follower)), live);
    }
}

#[test]
fn the_limit_counts_live_sub_agents_however_many_ended_ones_are_stored() {
    let test = TestStore::crowded(500);
    test.store.execute("UPDATE tokens SET revoked = 1 WHERE id <> 'tok_1'", &[]).unwrap();
    let add = |id| test.store.add_delegated_token(&sub_agent(id, "crowd", HOUR), 3).unwrap();
    assert_eq!(["two", "three", "four"].map(add), [true, true, false]);
}

#[test]
fn a_revocation_made_just_after_a_restore_survives_a_second_restore() {
    let test = TestStore::new();
    test.add_token("revoked");
    test.back_up("old");
    test.add_token("lost");
    let (mut follower, _) = test.follow(StateScope::All);
    test.restore("old");
    test.store.revoke_token("revoked").unwrap();
    test.noticed_restore(&mut follower);
    test.full_read(&mut follower);

    test.restore("old");
    assert_eq!(test.noticed_restore(&mut follower).revoked, ["revoked"]);
    assert!(ids(&test.full_read(&mut follower)).is_empty());
}
