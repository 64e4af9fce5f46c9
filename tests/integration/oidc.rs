//! `oidc` credentials, and the exchange of an identity token.

use crate::harness::issuer::{Issuer, SigningKey, base64_url, unsigned};
use crate::harness::*;

const EXCHANGE: &str = "http://egret.internal/token";

/// The agent, or else the code of the refusal.
#[track_caller]
fn identify_as(proxy: &Proxy, user: &str, token: &Token) -> String {
    let head = format!("{}Accept: application/json\r\n", token.auth_header_as(user));
    let answer = proxy.send_raw(format!("GET http://egret.internal/policy HTTP/1.1\r\n{head}\r\n"));
    if answer.status() == 200 {
        return answer.json()["agent"].as_str().unwrap().to_owned();
    }
    assert_eq!(answer.status(), 407);
    let record = proxy.record(json!({ "id": answer.header("egret-request-id").unwrap() }));
    record["code"].as_str().unwrap().to_owned()
}

#[track_caller]
fn identify(proxy: &Proxy, token: &Token) -> String {
    identify_as(proxy, "anyone", token)
}

fn setup() -> (SigningKey, Issuer) {
    let key = SigningKey::new("one");
    let issuer = Issuer::new(key.public());
    (key, issuer)
}

#[test]
fn only_a_current_token_with_the_right_audience_and_claims_is_the_agent() {
    let (key, issuer) = setup();
    let claims = json!({ "/pod/namespace": ["ci", "test"], "protected": true });
    let proxy = issuer.proxy(json!({ "claims": claims }));
    let usual = issuer.claims(json!({ "pod": { "namespace": "ci" }, "protected": "true" }));
    let now = jiff::Timestamp::now().as_second();
    for (changes, expected) in [
        (json!({}), "a"),
        (json!({ "aud": ["other", "egret"], "nbf": now + 10, "protected": true }), "a"),
        (json!({ "aud": "egret2" }), "wrong_audience"),
        (json!({ "aud": [] }), "wrong_audience"),
        (json!({ "iss": format!("{}/", issuer.url) }), "unknown_issuer"),
        (json!({ "exp": now - 1 }), "identity_not_current"),
        (json!({ "exp": "never" }), "identity_not_current"),
        (json!({ "nbf": now + 3600 }), "identity_not_current"),
        (json!({ "pod": { "namespace": "ci2" } }), "claims_match_no_agent"),
        (json!({ "pod": "ci" }), "claims_match_no_agent"),
        (json!({ "protected": false }), "claims_match_no_agent"),
    ] {
        let token = key.sign(json!({}), &merged(usual.clone(), changes.clone()));
        assert_eq!(identify(&proxy, &token), expected, "{changes}");
    }
    assert_eq!(issuer.received.all().len(), 2);
}

#[test]
fn a_token_cannot_choose_its_own_algorithm_or_key() {
    let (key, issuer) = setup();
    let (proxy, claims) = (issuer.proxy(json!({})), issuer.claims(json!({})));
    let forger = SigningKey::new("one");
    let symmetric = unsigned(&json!({ "alg": "HS256", "kid": "one" }), &claims);
    let secret = aws_lc_rs::hmac::Key::new(
        aws_lc_rs::hmac::HMAC_SHA256,
        key.public().to_string().as_bytes(),
    );
    let tag = base64_url(aws_lc_rs::hmac::sign(&secret, symmetric.as_bytes()));
    for token in [
        Token::of(&format!("{}.", unsigned(&json!({ "alg": "none" }), &claims))),
        Token::of(&format!("{symmetric}.{tag}")),
        key.sign(json!({ "alg": "RS256" }), &claims),
        key.sign(json!({ "crit": ["new"] }), &claims),
        forger.sign(json!({ "jwk": forger.public() }), &claims),
    ] {
        assert_eq!(identify(&proxy, &token), "bad_signature", "{token:?}");
    }
    assert_eq!(identify(&proxy, &key.sign(json!({}), &claims)), "a");
}

#[test]
fn a_new_key_is_fetched_at_a_bounded_rate_and_ends_the_old_one() {
    let (old, issuer) = setup();
    let (proxy, claims) = (issuer.proxy(json!({})), issuer.claims(json!({})));
    let (started, new) = (std::time::Instant::now(), SigningKey::new("two"));
    let [old_token, new_token] = [&old, &new].map(|key| key.sign(json!({}), &claims));
    assert_eq!(identify(&proxy, &old_token), "a");
    assert_eq!(identify(&proxy, &new_token), "bad_signature");
    *issuer.keys.lock().unwrap() = vec![new.public()];
    eventually("the new key", || {
        (proxy.get(&new_token, "http://egret.internal/").status() == 200).then_some(())
    });
    assert_eq!(identify(&proxy, &old_token), "bad_signature");
    assert!(issuer.received.all().len() as u64 <= 2 + started.elapsed().as_secs());
}

#[test]
fn an_issuer_that_cannot_be_verified_admits_nobody() {
    let (key, mut issuer) = setup();
    issuer.identity = tls::Identity::with(|_| {});
    let proxy = issuer.proxy(json!({}));
    let token = key.sign(json!({}), &issuer.claims(json!({})));
    assert_eq!(identify(&proxy, &token), "issuer_unavailable");
    proxy.await_stderr("cannot fetch the keys of https://ok.test");
}

#[test]
fn the_user_name_chooses_between_agents_that_both_match() {
    let (key, issuer) = setup();
    let (proxy, token) = (issuer.proxy(json!({})), key.sign(json!({}), &issuer.claims(json!({}))));
    let others = json!({ "b": { "credentials": [issuer.credential(json!({}))] }, "c": {} });
    proxy.change_policy(json!({ "agents": others }));
    eventually("agent b", || (identify_as(&proxy, "b", &token) == "b").then_some(()));
    assert_eq!(
        ["a", "c", "anyone"].map(|user| identify_as(&proxy, user, &token)),
        ["a", "user_name_mismatch", "claims_match_several_agents"]
    );
}

#[test]
fn a_tunnel_is_labelled_and_ends_with_its_token_which_an_exchanged_one_outlives() {
    let ((key, issuer), origin) = (setup(), Origin::new());
    let proxy =
        issuer.proxy(json!({ "labels": { "run": "run_id", "title": "title", "none": "none" } }));
    proxy.change_policy(tools(json!({ "web": { "allowedDomains": [origin.target()] } })));
    let lasting = key.sign(json!({}), &issuer.claims(json!({})));
    proxy.await_verdict(&lasting, &origin.target(), "200");
    origin.accept();

    let expires = jiff::Timestamp::now().as_second() + 5;
    let claims = issuer.claims(json!({ "exp": expires, "run_id": 7, "title": "a\nb" }));
    let token = key.sign(json!({}), &claims);
    let exchanged = Token::from(&proxy.post(&token, EXCHANGE, "").json());
    let (mut client, _server) = proxy.tunnel(&token, &origin);
    client.read_to_end();
    assert_eq!(identify(&proxy, &token), "identity_not_current");
    assert_eq!(proxy.connect(&exchanged, &origin.target()), "200");

    let labels = json!({ "run": "7", "title": "a b" });
    assert_eq!(
        proxy.record(json!({ "credential": exchanged.id, "method": "CONNECT" }))["labels"],
        labels
    );
    let identity = &proxy.record(json!({ "path": "/token" }))["credential"];
    assert_eq!(
        proxy.record(json!({ "credential": identity, "method": "CONNECT" }))["labels"],
        labels
    );
    proxy.record(json!({ "action": "create", "by": identity }));
    assert!(!proxy.log().contains(&token.secret));
}

#[test]
fn an_exchanged_token_is_bounded_and_ends_with_its_credential() {
    let (key, issuer) = setup();
    let proxy = issuer.proxy(json!({ "maxTtl": "10m" }));
    let token = key.sign(json!({}), &issuer.claims(json!({})));
    let (sessions, order) =
        ("http://egret.internal/sessions", r#"{"allowedDomains": [], "ttl": "1h"}"#);
    assert_eq!(proxy.post(&token, EXCHANGE, r#"{"ttl": "11m"}"#).status(), 400);
    assert_eq!(proxy.post(&token, sessions, order).status(), 403);
    let exchanged = Token::from(&proxy.post(&token, EXCHANGE, r#"{"ttl": "5m"}"#).json());
    assert_eq!(proxy.post(&exchanged, EXCHANGE, "").status(), 403);
    let child = Token::from(&proxy.post(&exchanged, sessions, order).json());
    assert_eq!(identify(&proxy, &child), "a");

    let narrower = issuer.credential(json!({ "claims": { "sub": "repo:acme/other:*" } }));
    proxy.change_policy(json!({ "agents": { "a": { "credentials": [narrower] } } }));
    for token in [token, exchanged, child] {
        proxy.await_verdict(&token, "no.test:443", "407 credentials_invalid");
    }
}

#[test]
fn a_credential_that_would_admit_strangers_does_not_load() {
    let (_, issuer) = setup();
    for (changes, words) in [
        (json!({ "claims": { "sub": "*", "aud": "egret" } }), "every customer of this issuer"),
        (json!({ "claims": { "sub": [] } }), "the value that this claim must have"),
        (json!({ "issuer": "http://id.example.org" }), "https://"),
        (json!({ "audience": " " }), "aud claim"),
        (json!({ "labels": { "a b": "sub" } }), "label key"),
    ] {
        let agent = json!({ "credentials": [issuer.credential(changes)] });
        let run = TestDir::new(json!({ "agents": { "a": agent } })).egret("config validate");
        assert_ne!(run.code, 0);
        assert_contains(&(run.stdout + &run.stderr), words);
    }
}
