//! A sub-agent inherits every restriction of its parent, and loses only rights.

use std::net::IpAddr;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

use crate::config::policy::Policy;
use crate::policy::{
    Allow, Approval, Facts, Obligations, Protocol, RequestFacts, Rights, Scheme, Target,
};
use crate::testing::seeded;

const RULES: &[&str] = &["a.test", "b.test:8443", ".c.test", "*", "10.0.0.1"];
const TARGETS: [&str; 6] =
    ["a.test:443", "a.test:80", "b.test:8443", "x.c.test:443", "other.test:443", "10.0.0.1:443"];

fn rules() -> impl Strategy<Value = Vec<&'static str>> {
    subsequence(RULES, 0..=3)
}

fn hosts() -> impl Strategy<Value = Vec<&'static str>> {
    subsequence(&RULES[..3], 1..=2)
}

prop_compose! {
    fn policy()(
        level in select(&["none", "normal", "strict"][..]),
        mode in select(&["enforce", "report", "ask"][..]),
        allowed in rules(),
        secrets in subsequence(&["ONE", "TWO"][..], 0..=2),
        exclusive in any::<bool>(),
        [one, two] in [hosts(), hosts()],
        [intercepted, ruled, denied, private] in [(); 4].map(|()| prop::option::of(hosts())),
    ) -> Value {
        let request_rules: Vec<_> =
            ruled.iter().map(|domains| json!({ "domains": domains, "deny": ["POST /**"] })).collect();
        json!({
            "secrets": {
                "ONE": { "from": { "env": "ONE" }, "domains": one, "exclusive": exclusive },
                "TWO": { "from": { "env": "TWO" }, "domains": two, "header": "x-api-key" },
            },
            "agents": { "a": { "tools": {
                "sandbox": level, "allowed": ["web"], "web": { "allowedDomains": allowed },
                "network": {
                    "mode": mode, "secrets": secrets, "requestRules": request_rules,
                    "inspectDomains": intercepted.unwrap_or_default(),
                    "deniedDomains": denied.unwrap_or_default(),
                    "allowPrivate": private.unwrap_or_default(),
                },
            } } },
        })
    }
}

/// Calls `check` with every combination of the facts that a request or a tunnel can have.
fn for_all_facts(mut check: impl FnMut(&Facts<'_>)) {
    let addresses = [[IpAddr::from([8, 8, 8, 8])], [IpAddr::from([10, 0, 0, 1])]];
    let path = crate::policy::RequestPath::new("/");
    let request = |method| Some(RequestFacts::new(method, &path));
    for target in TARGETS.map(|target| target.parse::<Target>().unwrap()) {
        let sni = |name: &str| Some(name.parse::<Target>().unwrap().host().clone());
        let protocols = [
            Protocol::Tls(Some(target.host().clone())),
            Protocol::Tls(sni("a.test")),
            Protocol::Tls(None),
            Protocol::InterceptedTls(Some(target.host().clone())),
            Protocol::UnreadableTls,
            Protocol::Http,
            Protocol::Http2,
            Protocol::Other,
            Protocol::UnparsedCleartext,
        ];
        for addresses in &addresses {
            for approval in [Approval::NotAsked, Approval::Given] {
                let base = Facts { approval, addresses: Some(addresses), ..Facts::new(&target) };
                protocols.iter().for_each(|p| check(&Facts { protocol: Some(p), ..base }));
                for scheme in [Scheme::Http, Scheme::Https] {
                    for method in ["GET", "POST", "TRACE"] {
                        check(&Facts { scheme, request: request(method), ..base });
                    }
                }
            }
        }
    }
}

fn assert_no_less_restricted(child: &Allow, parent: &Allow, context: &str) {
    // No `..` here, so that a new obligation does not compile until this test covers it.
    let Obligations {
        intercept,
        parse_http,
        strip,
        pin_account,
        inject,
        redact,
        charges_budget,
        service,
        assets,
    } = &child.obligations;
    let parent = &parent.obligations;
    assert!(*intercept >= parent.intercept, "interception: {context}");
    assert!(*parse_http >= parent.parse_http, "parsing HTTP: {context}");
    assert!(*charges_budget >= parent.charges_budget, "metering: {context}");
    assert_eq!(service.is_some(), parent.service.is_some(), "the filters of a service: {context}");
    assert_eq!(*assets, parent.assets, "linked assets: {context}");
    assert!(inject.is_empty(), "injection: {context}");
    assert!(*pin_account >= parent.pin_account, "pinning: {context}");
    let is_stripped = |name| strip.iter().any(|secret| secret.name == name);
    let mut replaced = parent.inject.iter().chain(&parent.strip);
    assert!(replaced.all(|secret| is_stripped(secret.name.clone())), "stripping: {context}");
    let is_redacted = |name| redact.iter().any(|secret| secret.name == name);
    assert!(parent.redact.iter().all(|s| is_redacted(s.name.clone())), "redaction: {context}");
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_sub_agent_is_never_less_restricted_than_its_parent_in_any_control(
        text in policy(), lists in prop::collection::vec(rules(), 1..=2),
    ) {
        let policy = Policy::parse(&text.to_string()).unwrap();
        let mut parent: Rights = policy.rights("a", None).unwrap();
        for list in lists {
            let list: Vec<_> = list.into_iter().map(str::to_owned).collect();
            let mut child = parent.clone();
            child.delegated.push(Arc::new(policy.layers.definitions.read_delegated(&list).unwrap()));
            prop_assert!(child.intercepts_any() >= parent.intercepts_any());
            for_all_facts(|facts| {
                let context = format!("{} {:?} {:?}", facts.target, facts.scheme, facts.protocol);
                match (child.authorize(facts), parent.authorize(facts)) {
                    (Ok(child), Ok(parent)) => assert_no_less_restricted(&child, &parent, &context),
                    (Ok(_), Err(denial)) => panic!("only the parent gets {denial:?}: {context}"),
                    (Err(child), Err(parent)) => assert!(child.askable <= parent.askable, "{context}"),
                    (Err(_), Ok(_)) => {}
                }
            });
            parent = child;
        }
    }
}
