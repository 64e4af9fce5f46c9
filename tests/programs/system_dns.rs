//! Tests that a running proxy follows the system's DNS configuration. The test runs itself again in
//! namespaces where `/etc` is an empty folder and loopback is the only network.

use std::fs;

use crate::harness::*;
use crate::namespaces::in_namespaces;

#[test]
fn resolv_conf_and_the_hosts_file_are_followed() {
    in_namespaces(
        |bwrap| _ = bwrap.args(["--cap-add", "CAP_NET_BIND_SERVICE", "--tmpfs", "/etc"]),
        change_dns_under_a_running_proxy,
    );
}

fn change_dns_under_a_running_proxy() {
    assert_eq!(fs::read_dir("/etc").unwrap().count(), 0, "/etc is the real one");
    let [first, second] = ["127.0.0.53:53", "127.0.0.54:53"].map(MockDns::at);
    first.set("site.test", &["127.0.0.1"], 86_400);
    // Nothing listens at this address.
    second.set("site.test", &["127.0.0.2"], 86_400);
    let origin = Origin::new();
    let dir =
        TestDir::new(merged(policy_for(&origin), json!({ "agents": { "a": web(["site.test"]) } })));
    let mut policy = dir.policy();
    policy["proxy"].as_object_mut().unwrap().remove("nameservers");
    dir.write("egret.json5", policy.to_string());
    let (a, proxy) = (dir.token("--agent a"), dir.serve());
    origin.serve();
    let url = format!("http://site.test:{}/", origin.port);
    let await_response = |words: &str| {
        eventually(words, || proxy.get(&a, &url).body.contains(words).then_some(()));
    };
    await_response("has no DNS server");

    fs::write("/etc/resolv.conf", "nameserver 127.0.0.53\n").unwrap();
    await_response("hello");

    fs::write("/etc/resolv.conf.new", "nameserver 127.0.0.54\n").unwrap();
    fs::rename("/etc/resolv.conf.new", "/etc/resolv.conf").unwrap();
    await_response("nothing listens there");
    proxy.await_stderr("name servers are now 127.0.0.54");

    fs::write("/etc/hosts", "127.0.0.1 site.test\n").unwrap();
    await_response("hello");
    fs::remove_file("/etc/hosts").unwrap();
    await_response("nothing listens there");
}
