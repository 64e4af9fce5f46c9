//! `proxy.proxyProtocolFrom`

use crate::harness::*;

const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

fn behind(balancers: &str) -> (Proxy, String) {
    let dir = TestDir::new(
        json!({ "agents": { "a": {} }, "proxy": { "proxyProtocolFrom": [balancers] } }),
    );
    let request = dir.token("--agent a").head("GET", "http://egret.internal/", "");
    (dir.serve(), request)
}

#[test]
fn a_balancers_header_names_the_client() {
    let (proxy, request) = behind("127.0.0.0/8");
    let with_extension =
        [V2, &[0x21, 0x11, 0, 16, 192, 0, 2, 3, 192, 0, 2, 9, 0, 3, 0, 9, 4, 0, 1, 0]].concat();
    for (header, client) in [
        (&b"PROXY TCP4 192.0.2.1 192.0.2.9 1 9\r\n"[..], "192.0.2.1:1"),
        (b"PROXY TCP6 2001:db8::2 2001:db8::9 2 9\r\n", "[2001:db8::2]:2"),
        (&with_extension, "192.0.2.3:3"),
    ] {
        assert_eq!(proxy.send_raw([header, request.as_bytes()].concat()).status(), 200);
        proxy.record(json!({ "client": client, "decision": "allow" }));
    }
    for health_check in [&b"PROXY UNKNOWN\r\n"[..], &[V2, &[0x20, 0, 0, 0]].concat()] {
        assert_eq!(proxy.send_raw([health_check, request.as_bytes()].concat()).status(), 200);
    }
}

#[test]
fn a_balancer_must_send_one_header_and_nobody_else_may() {
    let (proxy, request) = behind("127.0.0.1");
    let header = "PROXY TCP4 192.0.2.1 192.0.2.9 1 9\r\n";
    let too_long = [V2, &[0x21, 0x11, 255, 255]].concat();
    for start in [&b""[..], b"PROXY TCP4 nowhere\r\n", &too_long, header.repeat(2).as_bytes()] {
        assert_eq!(proxy.send_raw([start, request.as_bytes()].concat()).status(), 400);
    }
    proxy.record(json!({ "code": "invalid_proxy_header" }));

    let (proxy, request) = behind("192.0.2.0/24");
    assert_eq!(proxy.send_raw(format!("{header}{request}")).status(), 400);
    assert_eq!(proxy.send_raw(request).status(), 200);
    assert!(!proxy.log().contains("192.0.2.1:1"));
}
