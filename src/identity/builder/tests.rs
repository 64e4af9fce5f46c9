use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::config::Policy;
use crate::identity::{AuthnError, Caller, ListenerAuth, Peer};
use crate::secrets::Vault;
use crate::store::{Delegation, Follower, Location, Polled, StateScope, Store};
use crate::sys::clock;
use crate::testing::seeded;

const HOUR: Duration = Duration::from_secs(3600);

fn policy() -> Arc<Policy> {
    let agent = "{ tools: { allowed: ['web'], web: { allowedDomains: ['ok.test'] } } }";
    Arc::new(Policy::parse(&format!("{{ agents: {{ a: {agent}, b: {agent} }} }}")).unwrap())
}

fn builder(state: StoredState) -> SnapshotBuilder {
    let policy = policy();
    let inputs = SnapshotInputs {
        vault: Arc::new(Vault::for_test(&policy)),
        policy,
        raised_floor: None,
        credentials: Vec::new(),
        local_tokens: Vec::new(),
        bound: Vec::new(),
        local_addresses: Vec::new(),
    };
    let mut builder = SnapshotBuilder::new(inputs, Arc::default());
    builder.apply(StoreUpdate::Full(state));
    builder
}

fn digest(number: usize) -> Digest {
    Digest::of(&[&number.to_le_bytes()])
}

fn agent(number: usize) -> &'static str {
    ["a", "b"][number % 2]
}

fn token(number: usize) -> Token {
    Token { id: number.to_string(), ..Token::new("tok", digest(number), agent(number)) }
}

fn sub_agent(number: usize, parent: usize) -> Token {
    let delegation = Some(Delegation {
        actor: None,
        services: Vec::new(),
        parent: parent.to_string(),
        parent_key: digest(parent).to_string(),
        root: "root".to_owned(),
        name: None,
        domains: vec![format!("{number}.test")],
    });
    let (agent, expires) = (agent(parent).to_owned(), Some(clock::after(HOUR)));
    Token { agent, delegation, expires, ..token(number) }
}

fn grant(number: usize, ttl: Duration) -> Grant {
    let (id, agent, rule) =
        (number.to_string(), agent(number).to_owned(), format!("{number}.test"));
    Grant { id, agent, session: None, rule, created: clock::now(), expires: clock::after(ttl) }
}

fn with_tokens(tokens: impl IntoIterator<Item = Token>) -> StoredState {
    StoredState { tokens: tokens.into_iter().collect(), ..StoredState::default() }
}

/// An update in which the token `number` is now `current`.
fn token_update(number: usize, current: Option<Token>) -> StoreUpdate {
    let token_digests = [digest(number).to_string()].into_iter().collect();
    let changed = ChangedKeys { token_digests, ..ChangedKeys::default() };
    StoreUpdate::Partial { changed, current: with_tokens(current) }
}

fn lookup(snapshot: &Snapshot, number: usize) -> Result<Arc<Caller>, AuthnError> {
    let (client, auth) = (([127, 0, 0, 1], 1).into(), ListenerAuth::Shared);
    let peer = Peer { client, auth, tls: Default::default(), attached: None };
    snapshot.lookup(&peer, &CredentialKey::Secret(digest(number)))
}

#[test]
fn a_new_token_a_revocation_and_a_reload_take_the_same_work_with_any_number_of_tokens() {
    let [small, large] = [10, 5000].map(|count| {
        let mut builder = builder(with_tokens((1..count).map(token)));
        let new_token = token_update(0, Some(sub_agent(0, 2)));
        let policy = policy();
        [
            steps::measure(|| assert_eq!(builder.apply(new_token), Applied::AffectsNoRequest)),
            steps::measure(|| {
                assert_eq!(builder.apply(token_update(2, None)), Applied::MayAffectRequests);
            }),
            steps::measure(|| builder.change_inputs(|inputs| inputs.policy = policy)),
        ]
    });
    assert_eq!([small, large], [[1, 0, 2]; 2]);
}

#[test]
fn a_change_to_another_token_gives_an_open_exchange_nothing_to_authorize() {
    let mut builder = builder(with_tokens([token(0), sub_agent(1, 0), token(2)]));
    let before = lookup(&builder.snapshot(), 1).unwrap();
    builder.apply(token_update(3, Some(token(3))));
    assert_eq!(builder.snapshot().generation, before.generation);

    builder.apply(token_update(2, None));
    assert!(lookup(&builder.snapshot(), 1).unwrap().rights.is_identical_to(&before.rights));
    builder.change_inputs(|inputs| inputs.policy = policy());
    assert!(!lookup(&builder.snapshot(), 1).unwrap().rights.is_identical_to(&before.rights));
}

#[test]
fn tokens_sub_agents_and_grants_expire_within_one_snapshot_and_are_then_freed() {
    let short = Duration::from_millis(300);
    let expiring = Token { expires: Some(clock::after(short)), ..token(0) };
    let tokens = [expiring, sub_agent(1, 0), token(2), sub_agent(3, 2)];
    let grants = vec![grant(0, short), grant(2, HOUR)];
    let end = grants[0].expires;
    let mut builder = builder(StoredState { grants, ..with_tokens(tokens) });
    let snapshot = builder.snapshot();
    // This fills the cache of callers.
    let earlier: Vec<_> = (0..4).flat_map(|number| lookup(&snapshot, number)).collect();
    while Timestamp::now() <= end {
        std::thread::sleep(Duration::from_millis(10));
    }
    for number in [0, 1] {
        assert_eq!(lookup(&snapshot, number).err(), Some(AuthnError::Expired(digest(number))));
    }
    for number in [2, 3] {
        assert_eq!(lookup(&snapshot, number).unwrap().rights.grants.len(), 1);
    }
    assert!(earlier.iter().all(|caller| caller.is_outdated() || caller.rights.grants.len() == 1));

    assert_eq!(builder.apply(token_update(4, Some(token(4)))), Applied::AffectsNoRequest);
    assert!(!builder.snapshot().contains(&CredentialKey::Secret(digest(0))));
    assert!(lookup(&builder.snapshot(), 1).is_err());
}

#[test]
fn a_token_that_is_its_own_ancestor_has_no_caller() {
    let snapshot = builder(with_tokens([sub_agent(0, 2), sub_agent(2, 0)])).snapshot();
    assert_eq!(lookup(&snapshot, 0).err(), Some(AuthnError::UnknownToken(digest(0))));
}

/// Everything about a caller that the store decides.
fn describe(snapshot: &Snapshot, number: usize) -> Option<String> {
    let caller = lookup(snapshot, number).ok()?;
    let Caller { id, lineage, expires, rights, .. } = &*caller;
    let lists = [
        &rights.grants,
        &rights.delegated,
        &rights.effective.web.parts.iter().map(|(_, set)| Arc::clone(set)).collect(),
    ]
    .map(|lists| lists.iter().map(ToString::to_string).collect::<Vec<_>>());
    Some(format!("{id} {lineage:?} {expires:?} {} {lists:?}", rights.suspended))
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn following_changes_gives_the_same_callers_as_reading_everything(
        edits in vec((0..10, 0..40usize, any::<bool>()), 40),
    ) {
        let folder = TempDir::new().unwrap();
        let store = Store::open(&Location::File(folder.path().join("store.db"))).unwrap();
        let follow = |follower: &mut Follower, builder: &mut SnapshotBuilder| {
            if let Polled::Changed(update) = follower.poll(&store).unwrap() {
                builder.apply(update);
            }
        };
        let (mut follower, mut following) = (Follower::new(StateScope::All), builder(with_tokens([])));
        let (mut tokens, mut grants) = (vec![], vec![0]);
        for (number, (kind, pick, should_poll)) in edits.into_iter().enumerate() {
            let other = tokens.get(pick % tokens.len().max(1)).copied().unwrap_or(0);
            let tools = Some(format!("{{ web: {{ allowedDomains: ['{}.test'] }} }}", pick % 2));
            match kind {
                0 => store.add_token(&token(number)).unwrap(),
                1 => store.add_token(&Token { tools, ..token(number) }).unwrap(),
                2 | 3 => _ = store.add_delegated_token(&sub_agent(number, other), 3).unwrap(),
                4 => _ = store.revoke_token(&other.to_string()).unwrap(),
                5 => store.add_grant(&grant(number, HOUR)).unwrap(),
                6 => _ = store.revoke_grant(&grants[pick % grants.len()].to_string()).unwrap(),
                7 => _ = store.suspend(agent(pick)).unwrap(),
                8 => _ = store.resume(agent(pick)).unwrap(),
                _ => following.change_inputs(|inputs| inputs.policy = policy()),
            }
            tokens.extend((kind <= 3).then_some(number));
            grants.extend((kind == 5).then_some(number));
            if should_poll {
                let mut fresh = builder(with_tokens([]));
                follow(&mut Follower::new(StateScope::All), &mut fresh);
                follow(&mut follower, &mut following);
                let [actual, expected] = [&following, &fresh].map(SnapshotBuilder::snapshot);
                for &token in &tokens {
                    prop_assert_eq!(describe(&actual, token), describe(&expected, token));
                }
                prop_assert_eq!(&following.profile_counts, &fresh.profile_counts);
                prop_assert_eq!(&following.expiries, &fresh.expiries);
            }
        }
    }
}
