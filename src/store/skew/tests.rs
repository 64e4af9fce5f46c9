use super::testing::StoreWithClock;
use crate::store::{ApprovalRequest, Asked, Delegation, Grant, Replica, Token};
use crate::sys::digest::Digest;

#[test]
fn a_jump_in_either_direction_makes_a_proxy_read_the_store_again_once() {
    let mut test = StoreWithClock::new();
    assert!(!test.store.refresh().unwrap());
    for day in [30, 0, -30] {
        test.set_day(day);
        test.store.now();
        assert_eq!([(); 2].map(|()| test.store.refresh().unwrap()), [true, false], "{day}");
    }
}

#[test]
fn a_token_or_grant_from_a_clock_that_was_ahead_does_not_last_until_that_date() {
    let test = StoreWithClock::new();
    let add = |id: &str, hours| {
        let (created, expires) = (test.in_hours(0), test.in_hours(hours));
        let token = Token::new("tok", Digest::of(&[id.as_bytes()]), "a");
        test.store.add_token(&Token { created, expires: Some(expires), ..token }).unwrap();
        let (id, agent, rule) = (id.to_owned(), "a".to_owned(), "new.test".to_owned());
        test.store.add_grant(&Grant { id, agent, session: None, rule, created, expires }).unwrap();
    };
    let live =
        || [test.store.live_tokens().unwrap().len(), test.store.live_grants().unwrap().len()];
    test.set_day(30);
    add("an hour", 1);
    add("a year", 24 * 365);
    assert_eq!(live(), [2, 2]);
    test.set_day(0);
    assert_eq!(live(), [1, 1]);
}

#[test]
fn a_sub_agent_or_grant_that_is_added_during_a_jump_deletes_no_other() {
    let test = StoreWithClock::new();
    for day in [0, 30, -30] {
        test.set_day(day);
        let (id, created, expires) = (day.to_string(), test.in_hours(0), test.in_hours(1));
        let delegation = Some(Delegation::from_root("parent"));
        let token = Token::new("sub", Digest::of(&[id.as_bytes()]), "a");
        let token = Token { id: id.clone(), created, expires: Some(expires), delegation, ..token };
        assert!(test.store.add_delegated_token(&token, 3).unwrap());
        let (agent, rule) = ("a".to_owned(), "new.test".to_owned());
        test.store.add_grant(&Grant { id, agent, session: None, rule, created, expires }).unwrap();
    }
    test.set_day(0);
    let (tokens, grants) = (test.store.live_tokens().unwrap(), test.store.live_grants().unwrap());
    assert_eq!(tokens.iter().map(|token| &token.id).collect::<Vec<_>>(), ["0"]);
    assert_eq!(grants.iter().map(|grant| &grant.id).collect::<Vec<_>>(), ["0"]);
}

#[test]
fn an_approval_from_a_clock_that_was_ahead_does_not_use_up_the_agents_limit() {
    let test = StoreWithClock::new();
    let ask = |host: &str| {
        let (agent, host, expires) = ("a".to_owned(), host.to_owned(), test.in_hours(1));
        let request = ApprovalRequest::for_test(agent, host, expires);
        matches!(test.store.request_approval(&request, 1).unwrap(), Asked::Held(_))
    };
    test.set_day(30);
    assert_eq!([ask("one.test"), ask("two.test")], [true, false]);
    test.set_day(0);
    assert!(test.store.pending_approvals().unwrap().is_empty());
    assert!(ask("two.test"));
}

#[test]
fn a_proxy_that_died_while_the_clock_was_ahead_does_not_count_as_running() {
    let test = StoreWithClock::new();
    let beat = |instance: &str| {
        test.store.heartbeat(&Replica { instance: instance.into(), ..Replica::default() }).unwrap();
    };
    test.set_day(30);
    beat("dead");
    beat("alive");
    test.set_day(0);
    assert!(test.store.replica_statuses().unwrap().is_empty());
    beat("alive");
    let running = test.store.replicas().unwrap();
    assert_eq!(running.iter().map(|replica| &replica.instance).collect::<Vec<_>>(), ["alive"]);
}
