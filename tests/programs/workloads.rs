//! A workload's identity and address, with a token that OpenSSL signed, and behind HAProxy.

use std::net::TcpListener;
use std::process::Command;

use crate::harness::issuer::{Issuer, base64_url, unsigned};
use crate::harness::*;
use crate::testbed::locate;

fn curl(arguments: &[&str]) -> CommandOutput {
    let mut command = Command::new(locate("curl"));
    run_to_completion(command.env_clear().args(["--silent", "--fail"]).args(arguments))
}

#[test]
fn curl_exchanges_a_token_with_an_rsa_signature() {
    let dir = TestDir::empty();
    let openssl = |arguments: &str| {
        let mut command = Command::new(locate("openssl"));
        run_to_completion(command.current_dir(dir.path("")).args(arguments.split(' '))).succeeded()
    };
    openssl("genrsa -out key.pem 2048");
    let modulus = openssl("rsa -in key.pem -noout -modulus").stdout;
    let modulus = const_hex::decode(modulus.trim().trim_start_matches("Modulus=")).unwrap();
    let issuer =
        Issuer::new(json!({ "kty": "RSA", "kid": "k", "n": base64_url(modulus), "e": "AQAB" }));
    let proxy = issuer.proxy(json!({}));
    for (algorithm, options) in [
        ("RS256", "-sha256"),
        ("RS384", "-sha384"),
        ("RS512", "-sha512"),
        ("PS256", "-sha256 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:32"),
    ] {
        let text = unsigned(&json!({ "alg": algorithm, "kid": "k" }), &issuer.claims(json!({})));
        dir.write("text", &text);
        openssl(&format!("dgst {options} -sign key.pem -out signature text"));
        let signature = base64_url(std::fs::read(dir.path("signature")).unwrap());
        let url = proxy.url_for(&Token::of(&format!("{text}.{signature}")));
        let created =
            curl(&["--proxy", &url, "-d", "", "http://egret.internal/token"]).succeeded().json();
        let url = created["proxyUrl"].as_str().unwrap();
        let policy = curl(&["--proxy", url, "http://egret.internal/policy"]).succeeded().json();
        assert_eq!(policy["labels"], json!({ "sub": "repo:acme/app:main" }), "{algorithm}");
    }
}

#[test]
fn allow_from_and_the_log_see_the_client_behind_haproxy() {
    let listen = json!({ "address": "127.0.0.1:0", "allowFrom": ["127.0.0.2"] });
    let policy = json!({ "agents": { "a": { "listen": listen } }, "proxy": { "proxyProtocolFrom": ["127.0.0.1"] } });
    for version in ["send-proxy", "send-proxy-v2"] {
        let proxy = TestDir::new(policy.clone()).serve();
        let (socket, backend) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), proxy.address_after("own port at "));
        let balancer = format!("http://{}", socket.local_addr().unwrap());
        let settings = format!(
            "listen egret\nmode tcp\nbind fd@0\nmaxconn 16\ntimeout client 30s\ntimeout server 30s\ntimeout connect 30s\n\
             server one {backend} {version} check inter 100ms\n"
        );
        proxy.write("haproxy.cfg", settings);
        let mut haproxy = Command::new(locate("haproxy"));
        haproxy.args(["-db", "-n", "64", "-f"]).arg(proxy.path("haproxy.cfg"));
        let _haproxy = BackgroundCommand::spawn(haproxy.stdin(std::os::fd::OwnedFd::from(socket)));
        let from = |client| {
            curl(&["--interface", client, "--proxy", &balancer, "http://egret.internal/"]).code
        };
        assert_eq!([from("127.0.0.2"), from("127.0.0.3")], [0, 22], "{version}");
        for (decision, client) in [("allow", "127.0.0.2:"), ("deny", "127.0.0.3:")] {
            assert_contains(
                proxy.record(json!({ "decision": decision }))["client"].as_str().unwrap(),
                client,
            );
        }
        assert_eq!(proxy.records(json!({ "decision": "deny" })).len(), 1);
    }
}
