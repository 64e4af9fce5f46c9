//! Tests the certificate authority and `egret ca`.

use std::os::unix::fs::PermissionsExt;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::harness::*;

/// Returns whether a client that trusts `roots` accepts the proxy's certificate for `ok.test`.
fn is_trusted(mitm: &InterceptingProxy, roots: &str) -> bool {
    let (client, _origin) = mitm.raw_tunnel();
    tls::connect(client, "ok.test", tls::client_config(roots, "http/1.1")).is_ok()
}

#[test]
fn the_ca_is_created_on_first_use_with_a_private_key() {
    let (proxy, origin, token) =
        start(tools(json!({ "network": { "inspectDomains": ["ok.test"] } })));
    let authority = proxy.get(&token, "http://egret.internal/ca").body;
    let (client, _origin) = proxy.tunnel(&token, &origin);
    let client = tls::connect(client, "ok.test", tls::client_config(&authority, "h2")).unwrap();

    let leaf = &client.0.get_ref().conn.peer_certificates().unwrap()[0];
    let validity = x509_parser::parse_x509_certificate(leaf).unwrap().1.validity().clone();
    assert!((validity.not_after - validity.not_before).unwrap().whole_hours() <= 48);
    assert_eq!(proxy.egret("ca export").stdout, authority);
    assert_eq!(
        proxy.path(".egret/certs/ca.key").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    proxy.egret("ca init").failed(2, "ca rotate");
}

#[test]
fn no_ca_is_created_when_nothing_is_intercepted() {
    let (proxy, ..) = start(json!({}));
    proxy.egret("ca show").failed(2, "ca init");
    assert!(!proxy.path(".egret/certs").exists());
}

#[test]
fn a_bundle_has_the_systems_roots_too() {
    let (dir, system) = (TestDir::new(json!({ "tls": { "dir": "own" } })), tls::Identity::new());
    dir.write("system.pem", &system.ca_pem);
    let mut export = dir.command("ca export --bundle");
    let bundle = CommandOutput::from(export.env("SSL_CERT_FILE", "system.pem").output().unwrap())
        .succeeded();
    assert_eq!(bundle.stdout, system.ca_pem + &dir.read("own/ca.pem"));
}

#[test]
fn a_running_proxy_loads_a_rotated_ca_and_keeps_its_connections() {
    let mitm = InterceptingProxy::inspected();
    let (mut client, mut origin) = mitm.http1();
    mitm.egret("ca rotate --overlap 0").succeeded();
    let next = mitm.egret("ca export").stdout;
    eventually("the new authority", || is_trusted(&mitm, &next).then_some(()));
    assert!(!is_trusted(&mitm, &mitm.ca_pem));
    client.send(mitm.head("GET /", ""));
    origin.answer();
    assert_eq!(client.message().body, "hello");
}

#[test]
fn old_and_new_clients_both_work_until_the_overlap_ends() {
    let inspected = tools(json!({ "network": { "inspectDomains": ["ok.test"] } }));
    let admin = json!({ "proxy": { "admin": "127.0.0.1:0" } });
    let mitm = InterceptingProxy::start(merged(inspected, admin), tls::Identity::new());
    let rotated = mitm.json("ca rotate");
    let both = mitm.egret("ca export").stdout;
    assert_eq!(both.strip_suffix(&mitm.ca_pem).unwrap().matches("BEGIN").count(), 1);
    let a = mitm.token("--agent a");
    eventually("the proxy to serve both", || {
        (mitm.get(&a, "http://egret.internal/ca").body == both).then_some(())
    });
    assert!(is_trusted(&mitm, &mitm.ca_pem) && is_trusted(&mitm, &both));
    assert_eq!(mitm.json("ca show")["next"]["sha256"], rotated["sha256"]);
    let (sha256, from) = (&rotated["sha256"], &rotated["signsFrom"]);
    mitm.record(json!({ "event": "ca", "action": "rotate", "sha256": sha256, "signsFrom": from }));
    let expires: jiff::Timestamp = rotated["expires"].as_str().unwrap().parse().unwrap();
    assert_eq!(mitm.metric("egret_ca_expiry_timestamp_seconds").cast_signed(), expires.as_second());

    // No command runs meanwhile, so the proxy ends the overlap itself.
    let rotated = mitm.json("ca rotate --overlap 2s");
    let both = mitm.egret("ca export").stdout;
    eventually("the end of the overlap", || (!is_trusted(&mitm, &mitm.ca_pem)).then_some(()));
    assert!(is_trusted(&mitm, &both));
    assert_has(&mitm.json("ca show"), json!({ "sha256": rotated["sha256"], "next": null }));
}

#[test]
fn name_constraints_are_enforced_and_survive_a_rotation() {
    let mitm = InterceptingProxy::inspected();
    mitm.egret("ca rotate --permit ok.test").succeeded();
    assert_eq!(mitm.json("ca rotate")["permitted"], json!([".ok.test"]));
    let constrained = mitm.egret("ca export").stdout;
    eventually("the new authority", || is_trusted(&mitm, &constrained).then_some(()));

    mitm.egret("ca rotate --permit no.test").succeeded();
    eventually("a refusal", || (!is_trusted(&mitm, &constrained)).then_some(()));
    assert_contains(&mitm.record(json!({ "reason": "ca_unavailable" })).to_string(), "constraints");
    assert_eq!(mitm.json("ca rotate --unconstrained")["permitted"], json!([]));
}

#[test]
fn an_operator_supplied_ca_is_used_with_its_chain_and_never_replaced() {
    let params = |name: &str| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        params
    };
    let root = CertifiedIssuer::self_signed(params("Root"), KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    let own = params("Intermediate").signed_by(&key, &root).unwrap();
    let folder = TestDir::empty();
    folder.write("chain.pem", (own.pem() + &root.pem()).replace('\n', "\r\n"));
    folder.write("key.pem", key.serialize_pem());
    let tls = json!({ "caCert": folder.path("chain.pem"), "caKey": folder.path("key.pem") });
    let inspected = tools(json!({ "network": { "inspectDomains": ["ok.test"] } }));
    let mitm =
        InterceptingProxy::start(merged(inspected, json!({ "tls": tls })), tls::Identity::new());
    assert_eq!(mitm.ca_pem, root.pem());
    assert!(is_trusted(&mitm, &root.pem()));
    mitm.egret("ca rotate").failed(2, "yours to replace");

    folder.write("key.pem", KeyPair::generate().unwrap().serialize_pem());
    mitm.egret("serve").failed(2, "the key is not the certificate's");
    folder.write("chain.pem", &mitm.identity.pem[0]);
    mitm.egret("serve").failed(2, "may not sign");
    folder.write("chain.pem", "nothing");
    mitm.egret("serve").failed(2, "chain.pem is not a valid PEM certificate file");
}
