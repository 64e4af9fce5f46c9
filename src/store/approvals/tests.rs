use super::*;
use crate::store::StoreWithClock;

/// Asks for a request that is held for `hours`, under a limit of one approval.
fn ask(test: &StoreWithClock, host: &str, hours: i64) -> Asked {
    let (agent, host, expires) = ("a".to_owned(), host.to_owned(), test.in_hours(hours));
    let request = ApprovalRequest::for_test(agent, host, expires);
    test.store.request_approval(&request, 1).unwrap()
}

#[track_caller]
fn held(asked: Asked) -> ApprovalRecord {
    let Asked::Held(record) = asked else { panic!("{asked:?}") };
    record
}

#[test]
fn an_approval_is_kept_for_a_day_after_its_request_and_leaves_room_for_another() {
    let test = StoreWithClock::new();
    let first = held(ask(&test, "one.test", 1));
    assert!(matches!(ask(&test, "two.test", 1), Asked::TooMany));
    test.set_day(1);
    assert_eq!(test.store.pending_approval(&first.id).unwrap().unwrap().requests, 0);
    held(ask(&test, "two.test", 1));
    assert!(matches!(ask(&test, "one.test", 1), Asked::TooMany));
    test.set_day(2);
    assert!(test.store.pending_approval(&first.id).unwrap().is_none());
}

#[test]
fn only_the_latest_approvals_without_a_request_are_kept() {
    let test = StoreWithClock::new();
    for n in 0..100 {
        let record = held(ask(&test, &format!("{n}.test"), 1));
        test.store.release_request(&record.id, 1, Release::Ended).unwrap();
    }
    let pending = test.store.pending_approvals().unwrap();
    assert_eq!((pending.len(), &*pending[0].question.host), (65, "35.test"));
}

#[test]
fn a_decision_leaves_out_the_requests_that_had_timed_out() {
    let test = StoreWithClock::new();
    let [first, _] = [(); 2].map(|()| held(ask(&test, "one.test", 1)));
    test.set_day(1);
    let again = held(ask(&test, "one.test", 1));
    assert_eq!((&again.id, again.requests, again.last_request), (&first.id, 1, 3));

    // A late report of an earlier request must not end the new one.
    test.store.release_request(&first.id, 1, Release::Ended).unwrap();
    let pending = test.store.pending_approval(&first.id).unwrap().unwrap();
    assert!(test.store.approve(pending.clone(), ApprovalScope::Through(2)).unwrap().is_none());
    test.store.approve(pending, ApprovalScope::Listed).unwrap().unwrap();
    let decision = test.store.approval_decisions(None).unwrap()[&first.id];
    assert!(matches!(decision, ApprovalDecision::Approve { first: 3, .. }));
}

#[test]
fn a_denial_is_remembered_for_a_day() {
    let test = StoreWithClock::new();
    test.store.deny(&held(ask(&test, "one.test", 100)).id).unwrap().unwrap();
    assert!(matches!(ask(&test, "one.test", 1), Asked::Denied));
    test.set_day(1);
    held(ask(&test, "one.test", 1));
}
