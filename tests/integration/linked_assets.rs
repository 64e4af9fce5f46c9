//! `browser.linkedAssets`

use std::io::Read;

use crate::harness::site::{Site, Visitor};
use crate::harness::*;

const PAGE: &str = r#"<link rel=stylesheet href="//cdn.test:PORT/a.css"><script src="//cdn.test:PORT/a.js?v=1&amp;w=a|b"></script>
    <img src="/moved"><img src="//cdn.test:PORT/image.css"><img src="//cdn.test:PORT/page.html"><a href="//no.test:PORT/link"></a>
    <img src="//cdn.test:1/port"><img src="//127.0.0.1:PORT/address"><img src="//img2.test:PORT/denied">"#;
const SCRIPT: &str = "cdn.test/a.js?v=1&w=a|b";
const UNLISTED: &str = "403 domain_not_listed";

fn compressed(coding: &str, text: &[u8]) -> Vec<u8> {
    let mut encoder: Box<dyn Read> = match coding {
        "gzip" => Box::new(flate2::read::GzEncoder::new(text, Default::default())),
        "br" => Box::new(brotli::CompressorReader::new(text, 4096, 5, 22)),
        "zstd" => Box::new(zstd::stream::read::Encoder::new(text, 3).unwrap()),
        _ => Box::new(text),
    };
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}

fn respond(request: &Message, port: u16) -> Reply {
    let text = |kind, text: &str| {
        Reply::new(200, text.replace("PORT", &port.to_string())).with("Content-Type", kind)
    };
    let redirect = |place: &str| {
        Reply::new(302, "").with("Location", place.replace("PORT", &port.to_string()))
    };
    let reply = match request.path() {
        _ if request.header("if-none-match") == Some("\"1\"") => return Reply::new(304, ""),
        "/" => text("text/html", PAGE).with("Link", format!("<//cdn.test:{port}/early>; rel=preload; as=font, <//cdn.test:{port}/next>; rel=next")),
        "/a.css" => text("text/css", "@font-face { src: url(//fonts.test:PORT/a.ttf) }"),
        "/image.css" => text("text/css", "p { background: url(//no.test:PORT/) }"),
        "/page.html" => text("text/html", "<img src=//no.test:PORT/>"),
        "/plain" => text("text/plain", "<img src=//no.test:PORT/>"),
        "/broken" => text("text/html", "<img src=//no.test:PORT/>").with("Content-Encoding", "gzip"),
        "/moved" => redirect("//img1.test:PORT/a"),
        "/a" => redirect("b"),
        "/open" => redirect("//no.test:PORT/"),
        _ => Reply::new(200, "asset").with("Accept-Ranges", "bytes"),
    };
    match request.url().split_once("?coding=") {
        Some((_, coding)) => Reply { body: compressed(coding, &reply.body), ..reply }
            .with("Content-Encoding", coding),
        None => reply.with("ETag", "\"1\""),
    }
}

fn visit(site: &Site, changes: Value) -> Visitor<'_> {
    let visitor = site.proxy(json!({ "linkedAssets": true }), changes);
    assert_eq!(visitor.get(SCRIPT).verdict(), UNLISTED);
    assert_eq!(visitor.get("ok.test/").verdict(), "200");
    visitor
}

#[test]
fn exactly_what_a_listed_page_links_passes() {
    let site = Site::new(respond);
    let visitor = visit(&site, tools(json!({ "network": { "deniedDomains": ["img2.test"] } })));
    for (place, verdict) in [
        (SCRIPT, "200"),
        ("cdn.test/a.js?v=1&w=a%7Cb", "200"),
        ("cdn.test/a.js?v=1&w=a|b&more", UNLISTED),
        ("cdn.test/%61.js?v=1&w=a|b", UNLISTED),
        ("cdn.test/early", "200"),
        ("cdn.test/next", UNLISTED),
        ("fonts.test/a.ttf", UNLISTED),
        ("cdn.test/a.css", "200"),
        ("fonts.test/a.ttf", "200"),
        ("img1.test/a", UNLISTED),
        ("ok.test/moved", "302"),
        ("img1.test/a", "302"),
        ("img1.test/b", "200"),
        ("img2.test/denied", "403 domain_denied"),
        ("127.0.0.1/address", "403 ip_literal"),
        // None of these may teach a URL of `no.test`.
        ("cdn.test/image.css", "200"),
        ("cdn.test/page.html", "200"),
        ("ok.test/open", "302"),
        ("ok.test/plain", "200"),
        ("ok.test/broken", "200"),
        ("no.test/", UNLISTED),
    ] {
        assert_eq!(visitor.get(place).verdict(), verdict, "{place}");
    }
    assert!(!site.received.contains("%7C"));
    let proxy = &visitor.proxy;
    assert_eq!(proxy.connect(&visitor.token, "cdn.test:1"), UNLISTED);
    assert_eq!(proxy.connect(&visitor.token, "data.cdn.test:443"), UNLISTED);
    assert_eq!(proxy.dns.asked(), [] as [String; 0]);
    assert_eq!(proxy.get(&proxy.token("--agent a"), &site.url(SCRIPT)).verdict(), UNLISTED);
    proxy.record(json!({ "reason": "linked", "host": "fonts.test", "path": "/a.ttf", "linkedFrom": site.origin.target() }));
}

#[test]
fn a_page_is_read_in_each_coding_and_delivered_unchanged() {
    let site = Site::new(respond);
    let mut visitor = site.proxy(json!({ "linkedAssets": true }), json!({}));
    for coding in ["gzip", "br", "zstd"] {
        visitor.token = visitor.proxy.token("--agent a");
        let page = visitor.send(
            &format!("GET ok.test/?coding={coding}"),
            "Accept-Encoding: gzip, br, zstd, dcb\r\n\r\n",
        );
        let sent =
            compressed(coding, PAGE.replace("PORT", &site.origin.port.to_string()).as_bytes());
        assert_eq!((page.header("content-encoding"), &page.bytes), (Some(coding), &sent));
        assert_eq!(site.received.last().header("accept-encoding"), Some("gzip, br, zstd"));
        assert_eq!(visitor.get(SCRIPT).verdict(), "200", "{coding}");
    }
}

#[test]
fn a_reference_is_known_before_the_page_has_ended() {
    let (site, streamed) = (Site::new(respond), Origin::new());
    let visitor = site
        .proxy(json!({ "linkedAssets": true, "allowedDomains": [streamed.target()] }), json!({}));
    let mut client = visitor.proxy.client();
    client.send(visitor.token.head("GET", &streamed.url("/"), ""));
    let (mut server, start) =
        (streamed.accept(), format!("<img src={}>", site.url("cdn.test/first")));
    server.head();
    server.send(format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 1000\r\n\r\n{start}"
    ));
    client.head();
    client.expect(start);
    assert_eq!(visitor.get("cdn.test/first").verdict(), "200");
}

#[test]
fn nothing_that_the_client_chose_reaches_an_unlisted_host() {
    let site = Site::new(respond);
    let secret =
        json!({ "secrets": { "KEY": { "from": { "file": "key" }, "domains": ["cdn.test"] } } });
    for changes in [
        json!({}),
        merged(secret, tools(json!({ "sandbox": "none", "network": { "secrets": ["KEY"] } }))),
    ] {
        let visitor = visit(&site, changes);
        visitor.get(SCRIPT);
        let plain = site.received.last();
        let names = "Cookie Referer uSeR-aGeNt ACCEPT Accept-Encoding Authorization If-None-Match If-Range Via X-Data TE Origin";
        let headers: String = names.split(' ').map(|name| format!("{name}: marker\r\n")).collect();
        let response = visitor.send(
            &format!("GET {SCRIPT}"),
            &(headers + "Range: bytes=1-2\r\nContent-Length: 0\r\n\r\n"),
        );
        assert_eq!((&*response.body, response.header("accept-ranges")), ("asset", None));
        assert_eq!(response.header("access-control-allow-origin"), Some("marker"));
        let sent = site.received.last();
        assert_eq!((&sent.line, &sent.headers), (&plain.line, &plain.headers));
        assert_eq!(sent.headers[0], ("Host".to_owned(), format!("cdn.test:{}", site.origin.port)));

        for (method, rest) in [
            ("POST", "Content-Length: 6\r\n\r\nmarker"),
            ("GET", "Content-Length: 6\r\n\r\nmarker"),
            ("GET", "Transfer-Encoding: chunked\r\n\r\n6\r\nmarker\r\n0\r\n\r\n"),
            ("GET", "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n"),
        ] {
            assert_eq!(visitor.send(&format!("{method} {SCRIPT}"), rest).verdict(), UNLISTED);
        }
        for bytes in [b"\0marker".to_vec(), tls::client_hello("marker.test")] {
            visitor.tunnel("cdn.test").unwrap().send(bytes).read_to_end();
        }
        visitor.proxy.record(json!({ "host": "cdn.test", "code": "linked_host_protocol" }));
        visitor.proxy.record(json!({ "host": "cdn.test", "reason": "sni_mismatch" }));
        assert!(!site.received.contains("marker") && !site.received.contains(SECRET));
    }
}

#[test]
fn a_cached_copy_is_revalidated_only_if_its_assets_are_known() {
    let site = Site::new(respond);
    let visitor = site.proxy(json!({ "linkedAssets": true }), json!({}));
    let revalidate = |place, kind| {
        visitor
            .send(
                &format!("GET {place}"),
                &format!("Accept: {kind}\r\nIf-None-Match: \"1\"\r\n\r\n"),
            )
            .status()
    };
    for (place, kind) in
        [("ok.test/", "text/html"), ("cdn.test/a.css", "text/css"), (SCRIPT, "*/*")]
    {
        assert_eq!([(); 2].map(|()| revalidate(place, kind)), [200, 304], "{place}");
    }
}

#[test]
fn the_rest_of_the_policy_holds() {
    let site = Site::new(respond);
    let rules = json!([{ "domains": ["cdn.test"], "deny": ["GET /early"] }]);
    let mut visitor = visit(&site, tools(json!({ "network": { "requestRules": rules } })));
    assert_eq!(visitor.get("cdn.test/early").verdict(), "403 request_not_allowed");
    let request = json!({ "allowedDomains": ["ok.test"], "ttl": "1h" }).to_string();
    let parent = visitor.token.clone();
    visitor.token = Token::from(
        &visitor.proxy.post(&parent, "http://egret.internal/sessions", &request).json(),
    );
    assert_eq!(
        [visitor.get("ok.test/").verdict(), visitor.get(SCRIPT).verdict()],
        ["200", UNLISTED]
    );

    let target = format!("cdn.test:{}", site.origin.port);
    assert_eq!(visitor.proxy.connect(&parent, &target), "200");
    visitor.proxy.change_policy(tools(json!({ "browser": { "allowedDomains": ["no.test"] } })));
    visitor.proxy.await_verdict(&parent, &target, UNLISTED);
}

#[test]
fn linked_requests_and_tunnels_are_capped() {
    let site = Site::new(respond);
    let visitor = visit(&site, tools(json!({ "browser": { "linkedAssetsPerHour": 4 } })));
    assert_eq!([(); 3].map(|()| visitor.get(SCRIPT).verdict()), ["200", "200", "429 rate_limited"]);
    assert_eq!(visitor.get("ok.test/").verdict(), "200");
}

#[test]
fn the_setting_is_reported_replayed_and_forbidden_by_a_floor() {
    let site = Site::new(respond);
    let visitor = visit(&site, json!({}));
    visitor.get(SCRIPT);
    let proxy = &visitor.proxy;
    let ways = proxy.egret("agent exposure a --json").json()["waysOut"].clone();
    assert!(
        ways.as_array()
            .unwrap()
            .iter()
            .any(|way| has(way, &json!({ "class": "narrow", "kind": "linked_assets" })))
    );
    proxy.record(json!({ "path": "/a.js", "reason": "linked" }));
    assert_eq!(proxy.json_lines("audit replay egret.json5"), [] as [Value; 0]);
    proxy.write(
        "off.json5",
        merged(proxy.policy(), tools(json!({ "browser": { "linkedAssets": false } }))).to_string(),
    );
    assert_eq!(proxy.json_lines("audit replay off.json5").len(), 2);

    proxy.write("deploy.config.json", r#"{ "requireAllowedDomains": true }"#);
    proxy.await_verdict(&visitor.token, &format!("cdn.test:{}", site.origin.port), UNLISTED);
    assert_contains(&proxy.egret("config validate").stderr, "requireAllowedDomains forbids");
}

#[test]
fn a_response_to_a_forwarding_header_teaches_nothing() {
    let site = Site::new(respond);
    let visitor = site.proxy(json!({ "linkedAssets": true }), json!({}));
    for name in ["X-Forwarded-Host", "X_Forwarded_Host", "Forwarded", "X-Original-URL"] {
        assert_eq!(visitor.send("GET ok.test/", &format!("{name}: a\r\n\r\n")).status(), 200);
        assert_eq!(visitor.get(SCRIPT).verdict(), UNLISTED, "{name}");
    }
}

#[test]
fn a_range_of_private_addresses_is_not_opened_to_what_a_page_links() {
    let site = Site::new(respond);
    let network = json!({ "network": { "allowPrivate": ["127.0.0.0/8"] } });
    let visitor = visit(&site, json!({ "tools": network }));
    assert_eq!(visitor.get(SCRIPT).verdict(), "403 private_address");
}

#[test]
fn a_suggested_service_keeps_the_linked_assets_of_its_host_working() {
    let site = Site::new(respond);
    let visitor = site.proxy(json!({ "linkedAssets": true, "blockPage": true }), json!({}));
    visitor.send("GET ok.test/", "Accept: text/html\r\n\r\n");
    let chunk = "cdn.test/chunk.js?family=a@400;700";
    assert_eq!([SCRIPT, chunk].map(|place| visitor.get(place).status()), [200, 403]);
    visitor.get("api.test/data?1700000001");
    visitor.proxy.record(json!({ "path": "/data" }));
    let mut suggested = visitor.proxy.json("audit suggest --agent a")["policy"].clone();
    let hosts = &mut suggested["agents"]["a"]["tools"]["browser"]["allowedDomains"];
    assert_eq!(std::mem::replace(hosts, json!(["ok.test"])), json!(["api.test"]));
    visitor.proxy.change_policy(suggested);
    eventually("the service", || (visitor.get(chunk).status() == 200).then_some(()));
    assert_eq!(visitor.get("cdn.test/a.css").header("cache-control"), Some("no-cache"));
    assert_eq!([SCRIPT, "fonts.test/a.ttf"].map(|place| visitor.get(place).status()), [200; 2]);
}
