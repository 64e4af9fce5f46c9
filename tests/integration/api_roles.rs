//! Tests each role against each route, for its own agents and for others.

use std::collections::BTreeSet;

use crate::harness::*;

const ALL: &str = "review approve mint admin";
const READ: &str = "review approve admin";
const APPROVE: &str = "approve admin";

/// Each route, and the roles that may use it. A key's routes are called in this order.
const ROUTES: [(&str, &str); 27] = [
    ("GET /v1/me", ALL),
    ("GET /v1/status", READ),
    ("GET /v1/tunnels", READ),
    ("GET /v1/decisions", READ),
    ("GET /v1/decisions.csv", READ),
    ("GET /v1/events", READ),
    ("GET /v1/jobs", READ),
    ("GET /v1/summary", READ),
    ("GET /v1/feed", READ),
    ("POST /v1/explain", READ),
    ("GET /v1/agents", READ),
    ("GET /v1/agents/{name}", READ),
    ("GET /v1/approvals", READ),
    ("POST /v1/approvals/{id}/approve", APPROVE),
    ("POST /v1/approvals/{id}/deny", APPROVE),
    ("POST /v1/tokens", "mint admin"),
    ("GET /v1/tokens", ALL),
    ("GET /v1/tokens/{id}", ALL),
    ("DELETE /v1/tokens/{id}", "mint approve admin"),
    ("GET /v1/grants", READ),
    ("POST /v1/grants", "admin"),
    ("DELETE /v1/grants/{id}", APPROVE),
    ("GET /v1/runs", READ),
    ("GET /v1/runs/{id}", READ),
    ("POST /v1/runs/{id}/stop", APPROVE),
    ("POST /v1/agents/{name}/suspend", APPROVE),
    ("POST /v1/agents/{name}/resume", "admin"),
];

/// One of everything that an agent can have in the store and in the log.
struct Belongings {
    agent: &'static str,
    token: String,
    grant: String,
    run: String,
    approvals: [String; 2],
    _connections: ([RawConn; 2], (RawConn, RawConn)),
}

impl Belongings {
    fn new(proxy: &Proxy, origin: &Origin, minter: &ApiClient, agent: &'static str) -> Self {
        let id = |value: &Value| value["id"].as_str().unwrap().to_owned();
        let token = minter.mint(json!({ "agent": agent, "labels": { "of": agent } }));
        let tunnel = proxy.tunnel(&token, origin);
        proxy.egret(&format!("run --agent {agent} --no-jail -- /bin/true")).succeeded();
        let hosts = [1, 2].map(|number| format!("{agent}{number}.test"));
        let held = hosts.each_ref().map(|host| {
            let mut client = proxy.client();
            client.send(token.head("CONNECT", &format!("{host}:443"), ""));
            client
        });
        let pending = |host: String| {
            let find = || {
                proxy
                    .json("approvals list")
                    .as_array()?
                    .iter()
                    .find(|own| own["host"] == host)
                    .map(id)
            };
            eventually(&host, find)
        };
        Self {
            agent,
            grant: id(&proxy.json(&format!("grant add --agent {agent} --ttl 1h {agent}.test"))),
            run: id(&proxy.json(&format!("runs list --all --agent {agent}"))[0]),
            approvals: hosts.map(pending),
            token: token.id,
            _connections: (held, tunnel),
        }
    }

    /// The route's request and body, aimed at these belongings.
    fn request(&self, route: &str) -> (String, Value) {
        let id = match route.split('/').nth(2).unwrap() {
            "tokens" => &self.token,
            "grants" => &self.grant,
            "runs" => &self.run,
            _ => &self.approvals[usize::from(route.ends_with("deny"))],
        };
        let body = match route {
            "POST /v1/tokens" => json!({ "agent": self.agent }),
            "POST /v1/grants" => json!({ "agent": self.agent, "rule": "new.test", "ttl": "1m" }),
            "POST /v1/explain" => {
                json!({ "seq": 1, "ts": "2030-01-01T00:00:00Z", "event": "decision", "agent": self.agent })
            }
            _ => Value::Null,
        };
        (route.replace("{id}", id).replace("{name}", self.agent), body)
    }
}

fn start_two_teams() -> (Proxy, Origin) {
    let origin = Origin::new();
    let asking = json!({ "tools": { "sandbox": "normal", "network": { "mode": "ask" } } });
    let agent = merged(web(["ok.test"]), asking);
    let changes = json!({ "agents": { "team-own": agent, "foreign": agent }, "proxy": { "timeouts": { "ask": "1h" } } });
    (TestDir::new(with_api(merged(policy_for(&origin), changes))).serve(), origin)
}

fn check_role(role: &str) {
    let (proxy, origin) = start_two_teams();
    let (root, api) = (
        proxy.api("--name root --role admin"),
        proxy.api(&format!("--name tested --role {role} --agents 'team-*'")),
    );
    let own =
        Belongings::new(&proxy, &origin, if role == "mint" { &api } else { &root }, "team-own");
    let foreign = Belongings::new(&proxy, &origin, &root, "foreign");
    let by_key = || proxy.json_lines("audit events --by tested");
    let (mut changes, foreign_state) = (by_key().len(), root.get("/v1/agents/foreign"));
    for (route, roles) in ROUTES {
        let is_allowed = roles.split(' ').any(|own| own == role);
        let (request, body) = foreign.request(route);
        let names_an_agent = route.contains('{') || !body.is_null();
        if names_an_agent {
            let expected = if is_allowed && route.contains("{id}") { 404 } else { 403 };
            assert_eq!(api.send(&request, body).status(), expected, "{request}");
        }
        let (request, body) = own.request(route);
        let answer = api.send(&request, body);
        assert_eq!(matches!(answer.status(), 200 | 201), is_allowed, "{request}: {}", answer.body);
        assert!(is_allowed || answer.status() == 403, "{request}: {}", answer.body);
        assert!(
            !answer.body.contains("foreign") && !answer.body.contains(&foreign.token),
            "{request}: {}",
            answer.body
        );
        if is_allowed && !names_an_agent && route != "GET /v1/me" {
            assert_contains(&answer.body, "team-own");
            assert_contains(&root.send(&request, Value::Null).body, "foreign");
        }
        // Stopping a launch that has ended changes nothing.
        let is_change = is_allowed
            && !route.starts_with("GET")
            && !route.ends_with("explain")
            && !route.ends_with("stop");
        changes += usize::from(is_change);
        if !route.starts_with("GET") {
            assert_eq!(by_key().len(), changes, "{request}");
        }
    }
    assert_eq!(root.get("/v1/agents/foreign"), foreign_state);
    assert_eq!(root.get(&format!("/v1/tokens/{}", foreign.token))["revoked"], Value::Null);
    assert!(by_key().iter().all(|event| event["agent"] == "team-own"));
}

#[test]
fn review_reads_its_agents_and_changes_nothing() {
    check_role("review");
}

#[test]
fn approve_also_settles_revokes_and_suspends() {
    check_role("approve");
}

#[test]
fn mint_has_only_its_tokens() {
    check_role("mint");
}

#[test]
fn admin_does_everything_for_its_agents_only() {
    check_role("admin");
}

#[test]
fn the_document_has_exactly_these_routes_and_roles_and_each_needs_a_key() {
    let (proxy, ..) = start(with_api(json!({})));
    let nobody = ApiClient { address: proxy.address_after("API at "), key: String::new() };
    let (document, mut documented) = (nobody.get("/v1/openapi.json"), BTreeSet::new());
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let roles: Vec<String> = serde_json::from_value(operation["x-roles"].clone()).unwrap();
            documented.insert((format!("{} {path}", method.to_uppercase()), roles.join(" ")));
        }
    }
    assert_eq!(
        documented,
        ROUTES.map(|(route, roles)| (route.to_owned(), roles.to_owned())).into()
    );
    let manual = include_str!("../../docs/reference/api.md");
    for (route, _) in ROUTES {
        assert_contains(
            manual,
            &format!("`{}`", route.replace("{id}", "ID").replace("{name}", "NAME")),
        );
        let answer = nobody.send(&route.replace(['{', '}'], ""), Value::Null);
        assert_eq!(
            (answer.status(), answer.header("www-authenticate")),
            (401, Some("Bearer")),
            "{route}"
        );
    }
}

#[test]
fn neither_a_filter_nor_a_cached_feed_nor_an_error_shows_another_agent() {
    let (proxy, origin) = start_two_teams();
    let root = proxy.api("--name root --role admin");
    let _foreign = Belongings::new(&proxy, &origin, &root, "foreign");
    proxy.connect(&Token::of("wrong"), "ok.test:443");
    let api = proxy
        .api("--name limited --role admin --agents team-own --agents 'foreig?' --agents foreigm");
    for query in ["", "agent=foreign", "label=of=foreign", "search=foreign"] {
        assert_ne!(root.get(&format!("/v1/feed?{query}"))["totals"]["requests"], 0);
        assert_eq!(api.get(&format!("/v1/feed?{query}"))["totals"]["requests"], 0);
        assert_eq!(api.get(&format!("/v1/decisions?{query}"))["decisions"], json!([]));
        assert_eq!(api.get(&format!("/v1/events?{query}"))["events"], json!([]));
    }
    assert_eq!(api.get("/v1/tokens?agent=foreign")["tokens"], json!([]));
    assert_eq!(api.get("/v1/status")["tunnels"], 0);
    let answer = api.send("GET /v1/agents/foreigm", Value::Null);
    assert_eq!(answer.json(), json!({ "error": "there is no agent \"foreigm\"" }));
}

#[test]
fn an_approver_cannot_make_a_lasting_grant() {
    let (proxy, origin) = start_two_teams();
    let (root, api) =
        (proxy.api("--name root --role admin"), proxy.api("--name bo --role approve"));
    let own = Belongings::new(&proxy, &origin, &root, "team-own");
    let [first, second] =
        own.approvals.each_ref().map(|id| format!("POST /v1/approvals/{id}/approve"));
    assert_eq!(api.send(&first, json!({ "ttl": "25h" })).status(), 403);
    assert_eq!(api.call(&first, json!({ "ttl": "1d" }))["grant"]["rule"], "team-own1.test:443");
    root.call(&second, json!({ "ttl": "30d" }));
}
