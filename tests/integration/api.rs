//! Tests the API's listener, its keys, and how it reads the log.

use std::net::TcpStream;

use crate::harness::tls::{Identity, client_config, connect};
use crate::harness::*;

fn status_of(api: &ApiClient) -> u16 {
    api.send("GET /v1/me", Value::Null).status()
}

#[test]
fn a_key_is_shown_once_stored_as_a_hash_and_ends_at_once_when_revoked() {
    let (proxy, _, a) = start(with_api(json!({})));
    let stderr = proxy.stderr();
    assert!(stderr.find("API at 127.0.0.1:").unwrap() < stderr.find("listening on").unwrap());
    let api = proxy.api("--name ci --role mint --agents 'a*'");
    assert_has(&api.get("/v1/me"), json!({ "name": "ci", "role": "mint", "agents": ["a*"] }));
    proxy.record(json!({ "event": "api_key", "action": "create", "name": "ci", "role": "mint" }));
    let state = ["store.db", "store.db-wal"]
        .map(|file| std::fs::read(proxy.path(".egret").join(file)).unwrap_or_default());
    let seen = format!(
        "{}{}{}",
        String::from_utf8_lossy(&state.concat()),
        proxy.log(),
        proxy.json("api-key list")
    );
    assert!(!seen.contains(&api.key[6..]));

    // A key is no token, and a token is no key.
    assert_eq!(proxy.connect(&Token::of(&api.key), "ok.test:443"), "407 credentials_invalid");
    assert_eq!(status_of(&ApiClient { key: a.secret, ..api.clone() }), 401);

    proxy.egret("api-key create --name ci --role admin").failed(2, "already named");
    proxy.egret("api-key create --name 'c i' --role admin").failed(2, "a name must be");
    proxy
        .egret("api-key create --name x --role review --agents b")
        .failed(0, "no agent in the policy matches");
    assert!(
        !proxy
            .egret(&format!("api-key revoke {}", api.key))
            .failed(2, "the key itself")
            .stderr
            .contains(&api.key)
    );
    proxy.json("api-key revoke ci");
    assert_eq!(status_of(&api), 401);
    proxy.record(json!({ "event": "api_key", "action": "revoke", "name": "ci" }));
    assert_eq!(proxy.json("api-key list")[0]["name"], "x");
    assert!(proxy.json("api-key list --all")[0]["revoked"].is_string());
    assert_eq!(status_of(&proxy.api("--name ci --role mint")), 200);
    proxy.egret("audit verify").succeeded();
}

#[test]
fn a_restored_backup_revives_no_key() {
    let (proxy, _, a) = start(with_api(json!({})));
    let api = proxy.api("--name ci --role admin");
    let restore = proxy.back_up_store();
    proxy.json("api-key revoke ci");
    proxy.json("agent suspend a");
    proxy.await_verdict(&a, "no.test:443", "403 agent_suspended");
    restore();
    proxy.await_stderr("Revocations that this process repeated: 1");
    eventually("the key to be refused", || (status_of(&api) == 401).then_some(()));
}

#[test]
fn wrong_keys_are_rate_limited_without_locking_out_a_key_in_use() {
    let (proxy, ..) = start(with_api(json!({})));
    let [in_use, unused] =
        ["one", "two"].map(|name| proxy.api(&format!("--name {name} --role review")));
    assert_eq!(status_of(&in_use), 200);
    let guess = |number: usize| ApiClient { key: format!("egret_{number}"), ..in_use.clone() };
    assert_eq!(std::array::from_fn(|number| status_of(&guess(number))), [401; 20]);
    let answer = guess(20).send("GET /v1/me", Value::Null);
    assert_eq!(answer.status(), 429);
    assert!((1..=61).contains(&answer.header("retry-after").unwrap().parse().unwrap()));
    assert_eq!([status_of(&in_use), status_of(&unused)], [200, 429]);
}

#[test]
fn tls_is_required_off_loopback_and_a_new_certificate_needs_no_restart() {
    let with = |api: Value| TestDir::new(json!({ "proxy": { "api": api } }));
    for api in [json!("192.0.2.1:9129"), json!({ "listen": "[::]:9129" })] {
        with(api).egret("config validate").failed(2, "the API needs TLS");
    }
    with(json!({ "listen": "127.0.0.1:0", "cert": "api.pem" }))
        .egret("config validate")
        .failed(2, "both cert and key");
    let dir = with(json!({ "listen": "127.0.0.1:0", "cert": "api.pem", "key": "api.key" }));
    dir.egret("serve").failed(2, "api.pem");

    let install = || {
        let identity = Identity::new();
        dir.write("api.pem", &identity.pem[0]);
        dir.write("api.key", &identity.pem[1]);
        identity.ca_pem
    };
    let (first, proxy) = (install(), dir.serve());
    let api = proxy.api("--name ci --role review");
    let open = || RawConn::new(TcpStream::connect(api.address).unwrap());
    let request = api.text_of("GET /v1/me", &Value::Null);
    let status = |roots: &str| {
        connect(open(), "ok.test", client_config(roots, "http/1.1"))
            .unwrap()
            .send(&request)
            .message()
            .status()
    };
    assert_eq!(status(&first), 200);
    assert!(!open().send(&request).read_to_end().0.starts_with(b"HTTP"));
    let second = install();
    assert_eq!(status(&second), 200);
    dir.write("api.pem", "damaged");
    assert_eq!(status(&second), 200);
    proxy.await_stderr("keeps its previous certificate");
}

#[test]
fn an_agent_that_may_reach_loopback_cannot_reach_the_api_of_any_replica() {
    let open =
        merged(json!({ "agents": { "a": web(["*"]) } }), tools(json!({ "sandbox": "none" })));
    let dir = TestDir::new(with_api(open.clone()));
    let (a, first, second) = (dir.token("--agent a"), dir.serve(), dir.serve());
    let api = first.api("--name ci --role admin");
    let port = api.address.port();
    for proxy in [&first, &second] {
        for host in ["127.0.0.1", "localhost", "ok.test", "[::ffff:127.0.0.1]"] {
            assert_eq!(proxy.connect(&a, &format!("{host}:{port}")), "403 proxy_loop", "{host}");
        }
        assert_eq!(
            proxy.get(&a, &format!("http://{}/v1/me", api.address)).verdict(),
            "403 proxy_loop"
        );
    }

    // A proxy on another store does not know the address, but its `Via` gives it away.
    let stranger = TestDir::new(open);
    let (b, proxy) = (stranger.token("--agent a"), stranger.serve());
    let key = format!("Authorization: Bearer {}\r\n", api.key);
    let answer = proxy.send_raw(b.head("GET", &format!("http://{}/v1/me", api.address), &key));
    assert_eq!(answer.status(), 403);
    assert_contains(&answer.body, "an agent's proxy");
}

#[test]
fn every_error_is_json_that_names_its_cause() {
    let (proxy, ..) = start(with_api(json!({})));
    let api = proxy.api("--name ci --role admin");
    for (request, status, words) in [
        ("GET /v1/nothing", 404, "openapi.json"),
        ("PUT /v1/tokens", 405, "Method Not Allowed"),
        ("GET /v1/decisions?agnet=a", 400, "there is no filter"),
        ("GET /v1/decisions?limit=1001", 400, "from 1 to 1000"),
        ("GET /v1/decisions?since=1h&since=2h", 400, "given twice"),
        ("GET /v1/events?cursor=x", 400, "cursor must be"),
        ("GET /v1/events?action=aprove", 400, "approve"),
        ("GET /v1/summary?limit=1", 400, "there is no filter"),
        ("GET /v1/tokens?agnet=a", 400, "unknown field"),
        ("GET /v1/tokens/%00", 400, "null character"),
        ("GET /v1/agents/a?session=none", 400, "session"),
        ("POST /v1/agents/b/suspend", 404, "there is no agent"),
        ("POST /v1/grants", 400, "missing field"),
    ] {
        let answer = api.send(request, Value::Null);
        assert_eq!(answer.status(), status, "{request}");
        assert_contains(answer.json()["error"].as_str().unwrap(), words);
    }
}

#[test]
fn decisions_are_paged_searched_and_exported_as_the_command_line_lists_them() {
    let (proxy, ..) = start(with_api(json!({})));
    let mut log = LogBuilder::new(&proxy, "aa").ago(30);
    for number in 0..130 {
        let labels = json!({ "job": format!("Nightly-{}", number % 2) });
        log.deny("a", &format!("n{number}.test"), json!({ "labels": labels, "path": "=1+1" }));
    }
    drop(log);
    let api = proxy.api("--name ci --role review");
    let read_on = |mut all: Vec<Value>, mut next: Value| {
        while let Some(cursor) = next.as_str() {
            let page = api.get(&format!("/v1/decisions?limit=7&cursor={cursor}"));
            all.extend(page["decisions"].as_array().unwrap().clone());
            next = page["next"].clone();
        }
        all.reverse();
        all
    };
    for (path, list) in [("/v1/decisions?limit=7", "decisions"), ("/v1/feed", "entries")] {
        let first = api.get(path);
        assert_eq!(
            read_on(first[list].as_array().unwrap().clone(), first["next"].clone()),
            proxy.json_lines("audit list")
        );
    }
    let found = api.get("/v1/summary?search=JOB=nightly-1+n12");
    assert_eq!(found["agents"][0]["counts"]["refusals"], 5, "n121, n123, n125, n127 and n129");
    let as_shown = api.get("/v1/decisions?search=n12.test:443");
    assert_eq!(as_shown["decisions"].as_array().unwrap().len(), 1);

    let export = api.send("GET /v1/decisions.csv?search=n12", Value::Null);
    assert_eq!(export.body, proxy.egret("audit list --csv --search n12").stdout);
    assert_eq!(
        (export.body.matches(",'=1+1,").count(), export.header("egret-partial")),
        (11, Some("[]"))
    );
}

#[test]
fn an_export_past_its_limit_is_refused_and_not_cut_short() {
    let (proxy, ..) = start(with_api(json!({})));
    let mut log = LogBuilder::new(&proxy, "aa").ago(30);
    for _ in 0..65 {
        log.deny("a", "large.test", json!({ "path": "/".repeat(512 << 10) }));
    }
    log.deny("a", "small.test", json!({}));
    drop(log);
    let api = proxy.api("--name ci --role review");
    let whole = api.send("GET /v1/decisions.csv", Value::Null);
    assert_eq!(whole.status(), 400);
    assert_contains(&whole.body, "over 32 MiB: narrow the filters");
    let narrowed = api.send("GET /v1/decisions.csv?host=small.test", Value::Null);
    assert_eq!((narrowed.status(), narrowed.body.lines().count()), (200, 2));
}

#[test]
fn an_approval_shows_the_labels_of_its_job_and_a_denial_binds_every_job() {
    let asking = merged(
        tools(json!({ "network": { "mode": "ask" } })),
        json!({ "proxy": { "timeouts": { "ask": "1h" } } }),
    );
    let (proxy, ..) = start(with_api(asking));
    let api = proxy.api("--name ci --role admin");
    let job = |name: &str| api.mint(json!({ "labels": { "job": name } }));
    let _held = [("one", 1), ("two", 2)].map(|(name, count)| {
        let mut client = proxy.client();
        client.send(job(name).head("CONNECT", "no.test:443", ""));
        eventually(name, || api.get("/v1/approvals")["approvals"].get(count - 1).cloned());
        client
    });
    let approvals = api.get("/v1/approvals")["approvals"].take();
    assert_eq!([0, 1].map(|at| approvals[at]["labels"]["job"].clone()), ["one", "two"]);
    assert_contains(&proxy.egret("approvals list").stdout, "job=two");
    api.call(
        &format!("POST /v1/approvals/{}/deny", approvals[0]["id"].as_str().unwrap()),
        Value::Null,
    );
    proxy.record(json!({ "event": "approval", "action": "deny", "labels": { "job": "one" } }));
    assert_eq!(proxy.connect(&job("three"), "no.test:443"), "403 domain_not_listed");

    let second = approvals[1]["id"].as_str().unwrap();
    api.call(&format!("POST /v1/approvals/{second}/approve"), json!({ "ttl": "1h" }));
    for filter in ["--approval", "--search"] {
        let events = proxy.json_lines(&format!("audit events {filter} {second}"));
        let actions = Vec::from_iter(events.iter().map(|event| &event["action"]));
        assert_eq!(actions, ["ask", "approve", "add"]);
    }
}
