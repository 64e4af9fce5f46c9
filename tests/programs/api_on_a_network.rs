//! Tests the API on every address of a machine, in a namespace whose addresses are all the test's own.

use std::process::Command;

use crate::harness::*;
use crate::namespaces::in_namespaces;
use crate::testbed::locate;

#[test]
fn a_scheduler_reaches_the_api_over_tls_and_no_agent_does_at_any_address() {
    let path = std::env::var_os("PATH").unwrap();
    in_namespaces(
        |bwrap| _ = bwrap.args(["--cap-add", "CAP_NET_ADMIN"]).env("PATH", path),
        serve_on_every_address,
    );
}

fn serve_on_every_address() {
    add_address("192.0.2.1");
    let api = json!({ "listen": "0.0.0.0:0", "cert": "api.pem", "key": "api.key" });
    let policy = json!({ "proxy": { "api": api }, "agents": { "a": web(["*"]) } });
    let dir = TestDir::new(merged(policy, tools(json!({ "sandbox": "none" }))));
    let identity = tls::Identity::new();
    dir.write("api.pem", &identity.pem[0]);
    dir.write("api.key", &identity.pem[1]);
    dir.write("ca.pem", &identity.ca_pem);
    let (proxy, replica) = (dir.serve(), dir.serve());
    let ApiClient { address, key } = proxy.api("--name scheduler --role mint");
    let port = address.port();

    let mut curl = Command::new(locate("curl"));
    curl.args(["--silent", "--fail", "--cacert"]).arg(dir.path("ca.pem"));
    curl.args(["--resolve", &format!("ok.test:{port}:192.0.2.1"), "--oauth2-bearer", &key]);
    curl.args(["--data", r#"{"agent": "a"}"#, &format!("https://ok.test:{port}/v1/tokens")]);
    let job = Token::from(&run_to_completion(&mut curl).succeeded().json());

    let neighbour = Origin::at("192.0.2.1").unwrap();
    assert_eq!(proxy.connect(&job, &format!("192.0.2.1:{}", neighbour.port)), "200");
    add_address("192.0.2.2");
    for proxy in [&proxy, &replica] {
        for host in ["127.0.0.1", "192.0.2.1", "192.0.2.2"] {
            proxy.await_verdict(&job, &format!("{host}:{port}"), "403 proxy_loop");
        }
    }
}

fn add_address(address: &str) {
    let arguments = ["address", "add", address, "dev", "lo"];
    run_to_completion(Command::new(locate("ip")).args(arguments)).succeeded();
}
