//! `browser.blockPage`, and what `audit suggest` learns from the requests that it shows.

use crate::harness::site::Site;
use crate::harness::*;

const NAVIGATION: &str = "Accept: text/html\r\nSec-Fetch-Dest: document\r\n\r\n";

fn site() -> Site {
    Site::new(|_, port| {
        Reply::new(200, format!("<img src=//cdn.test:{port}/a>")).with("Content-Type", "text/html")
    })
}

#[test]
fn a_refused_navigation_gets_a_page_and_nothing_is_looked_up() {
    let site = site();
    let visitor = site.proxy(
        json!({ "blockPage": true }),
        tools(json!({ "network": { "quietDomains": ["chat.test"] } })),
    );
    let page = visitor.send("GET secret.test/a&lt;b'?query", NAVIGATION);
    assert_eq!(
        (page.status(), page.header("content-type")),
        (403, Some("text/html; charset=utf-8"))
    );
    let id = page.header("egret-request-id").unwrap();
    for text in ["domain_not_listed", id, "/a&amp;lt;b&apos;<", "add &quot;secret.test&quot; to"] {
        assert_contains(&page.body, text);
    }
    assert_contains(page.header("content-security-policy").unwrap(), "default-src 'none'");
    visitor.proxy.record(json!({ "id": id, "decision": "deny", "via": "tls", "navigation": true }));
    visitor.proxy.record(json!({ "host": "secret.test", "decision": "deny", "method": "CONNECT" }));

    assert_eq!(
        visitor.send("POST no.test/", "Accept: application/json\r\n\r\n").json()["reason"],
        "domain_not_listed"
    );
    assert_eq!(visitor.tunnel("chat.test").err().unwrap().status(), 403);
    assert_eq!(
        visitor.proxy.connect(&Token::of("wrong"), "no.test:443"),
        "407 credentials_invalid"
    );
    assert_eq!((visitor.proxy.dns.asked().len(), site.received.all().len()), (0, 0));
}

#[test]
fn a_refused_tunnel_leads_only_where_each_of_its_requests_may_go() {
    let site = site();
    let visitor = site.proxy(json!({ "blockPage": true, "linkedAssets": true }), json!({}));
    let get = |host, path| {
        format!(
            "GET {path} HTTP/1.1\r\nHost: {host}:{}\r\nCookie: marker\r\n\r\n",
            site.origin.port
        )
    };
    let [mut early, mut other_host, mut nested] =
        [(); 3].map(|()| visitor.open("cdn.test").unwrap());
    visitor.get("ok.test/");
    assert_eq!(early.send(get("cdn.test", "/a")).message().verdict(), "200");
    assert_eq!(early.send(get("cdn.test", "/b")).message().verdict(), "403 domain_not_listed");
    assert_eq!(other_host.send(get("ok.test", "/")).message().verdict(), "403 host_mismatch");
    assert_eq!(
        nested.send(visitor.token.head("CONNECT", &site.origin.target(), "")).head().status(),
        403
    );
    let mut plain = visitor.tunnel("no.test").unwrap();
    assert_eq!(plain.send(get("no.test", "/")).message().verdict(), "403 domain_not_listed");
    assert!(site.received.all().len() == 2 && !site.received.contains("marker"));
}

#[test]
fn a_navigation_is_held_for_approval_only_once() {
    let site = site();
    let asking = merged(
        tools(json!({ "network": { "mode": "ask" } })),
        json!({ "proxy": { "timeouts": { "ask": "100ms" } } }),
    );
    let visitor = site.proxy(json!({ "blockPage": true }), asking);
    assert_eq!(visitor.send("GET no.test/", NAVIGATION).status(), 403);
    visitor.proxy.record(json!({ "via": "tls" }));
    assert_eq!(visitor.proxy.records(json!({ "code": "approval_timeout" })).len(), 1);
}

#[test]
fn one_visit_is_enough_to_suggest_what_a_pages_scripts_fetch() {
    for mode in ["enforce", "report"] {
        let site = site();
        let visitor = site.proxy(
            json!({ "blockPage": true, "linkedAssets": true }),
            tools(json!({ "network": { "mode": mode } })),
        );
        let from_page =
            format!("Origin: {}\r\nSec-Fetch-Dest: empty\r\n\r\n", site.url("ok.test/"));
        let load = || {
            visitor.open("cdn.test").unwrap();
            visitor.send("GET ok.test/shop", NAVIGATION);
            [
                "GET cdn.test/a",
                "GET api.test/stock?sku=1&page=2",
                "GET chat.test/",
                "POST chat.test/",
            ]
            .map(|line| visitor.send(line, &from_page))
        };
        load();
        let proxy = &visitor.proxy;
        proxy.record(json!({ "method": "POST" }));
        assert_contains(
            &proxy.egret("audit suggest --agent a").stdout,
            "// The page ok.test/shop needed api.test, chat.test\n",
        );
        let mut suggested = proxy.json("audit suggest --agent a")["policy"].clone();
        let download =
            json!({ "type": "download", "domains": ["api.test"], "query": ["page", "sku"] });
        let lists = tools(
            json!({ "network": { "services": ["api-test"] }, "browser": { "allowedDomains": ["chat.test"] } }),
        );
        assert_eq!(
            suggested,
            merged(json!({ "services": { "api-test": download } }), lists),
            "{mode}"
        );

        suggested["agents"]["a"]["tools"]["browser"]["allowedDomains"] =
            json!(["ok.test", "chat.test"]);
        proxy.change_policy(merged(suggested, tools(json!({ "network": { "mode": "enforce" } }))));
        let responses = load();
        assert_eq!(responses.each_ref().map(Message::status), [200; 4]);
        assert_eq!(
            responses[1].header("access-control-allow-origin"),
            Some(&*site.url("ok.test/"))
        );
    }
}

#[test]
fn a_refused_tunnel_counts_against_the_agents_limits() {
    for limits in [json!({ "connections": 2 }), json!({ "requestsPerMinute": 2 })] {
        let (site, network) = (site(), json!({ "network": { "limits": limits } }));
        let visitor = site.proxy(json!({ "blockPage": true }), tools(network));
        let tunnels = [(); 3].map(|()| visitor.tunnel("no.test"));
        assert_eq!(tunnels.each_ref().map(Result::is_ok), [true, true, false], "{limits}");
    }
}
