//! Tests the tokens that the API mints: they only narrow their agent, and have limits of their own.

use crate::harness::*;

fn start_minting(changes: Value) -> (Proxy, Origin, ApiClient) {
    let (proxy, origin, _) = start(with_api(merged(normal(), changes)));
    let api = proxy.api("--name ci --role mint");
    (proxy, origin, api)
}

fn sub_agent(proxy: &Proxy, parent: &Token) -> Token {
    let request = r#"{ "allowedDomains": ["*"], "ttl": "10m" }"#;
    Token::from(&proxy.post(parent, "http://egret.internal/sessions", request).json())
}

#[test]
fn a_minted_token_works_at_once_is_recorded_and_belongs_to_its_key() {
    let (proxy, origin, api) = start_minting(json!({}));
    let request = json!({ "agent": "a", "ttl": "10m", "labels": { "job": "7" }, "limits": { "uploadBytes": "1KiB" } });
    let answer = api.send("POST /v1/tokens", request);
    let (created, token) = (answer.json(), Token::from(&answer.json()));
    assert_eq!(answer.status(), 201);
    assert_eq!(created["proxyUrl"], format!("http://a:{}@{}", token.secret, proxy.address));
    let (mut client, _server) = proxy.tunnel(&token, &origin);
    let record = proxy.record(
        json!({ "action": "create", "credential": token.id, "limits": { "uploadBytes": 1024 } }),
    );
    assert!(record["by"].as_str().unwrap().starts_with("ci key_"));
    assert_has(
        &proxy.json("audit jobs")["jobs"][0],
        json!({ "createdBy": record["by"], "labels": { "job": "7" } }),
    );

    let (other, revoke) =
        (proxy.api("--name other --role mint"), format!("DELETE /v1/tokens/{}", token.id));
    assert_eq!(other.get("/v1/tokens")["tokens"], json!([]));
    assert_eq!(other.send(&revoke, Value::Null).status(), 404);
    let mut ids = [token.id.clone(), api.mint(json!({})).id];
    ids.sort();
    let first = api.get("/v1/tokens?limit=1");
    let second = api.get(&format!("/v1/tokens?limit=1&cursor={}", first["next"].as_str().unwrap()));
    assert_eq!([&first, &second].map(|page| page["tokens"][0]["id"].clone()), ids);
    assert_eq!([&second["next"], &first["tokens"][0]["token"]], [&Value::Null; 2]);
    assert!(!proxy.log().contains(&token.secret));

    api.call(&revoke, Value::Null);
    client.expect_end();
}

#[test]
fn a_request_that_could_widen_or_would_be_ignored_is_refused() {
    let (proxy, _, api) = start_minting(json!({}));
    for (fields, words) in [
        (json!({ "tools": { "sandbox": "none" } }), "unknown field `tools`"),
        (json!({ "session": "wide" }), "unknown field `session`"),
        (json!({ "ttl": "soon" }), "ttl: "),
        (json!({ "labels": { "a b": "c" } }), "the label key"),
        (json!({ "allowedDomains": ["http://ok.test/x y"] }), "allowedDomains: "),
        (json!({ "allowedDomains": vec!["ok.test"; 257] }), "more than 256"),
        (json!({ "limits": { "outputTokens": 1 } }), "unknown field `outputTokens`"),
        (json!({ "limits": { "uploadBytes": -1 } }), "a size must be"),
        (json!({ "limits": { "per": "1h" } }), "per needs"),
    ] {
        let answer = api.send("POST /v1/tokens", merged(json!({ "agent": "a" }), fields));
        assert_eq!(answer.status(), 400, "{words}");
        assert_contains(answer.json()["error"].as_str().unwrap(), words);
    }
    assert!(proxy.json_lines("audit events --by ci").is_empty());
}

#[test]
fn a_list_narrows_the_job_and_its_sub_agents_and_never_widens_them() {
    let hosts = json!({ "proxy": { "hosts": { "two.test": ["127.0.0.1"] } }, "agents": { "a": web(["ok.test", "two.test"]) } });
    let (proxy, origin, api) = start_minting(hosts);
    let job = api.mint(json!({ "allowedDomains": ["ok.test", "no.test"] }));
    let verdicts = |token: &Token| {
        ["ok.test", "two.test", "no.test"]
            .map(|host| proxy.connect(token, &format!("{host}:{}", origin.port)))
    };
    const REFUSED: &str = "403 domain_not_listed";
    assert_eq!(verdicts(&job), ["200", REFUSED, REFUSED]);
    assert_eq!(verdicts(&sub_agent(&proxy, &job)), ["200", REFUSED, REFUSED]);
    assert_eq!(verdicts(&api.mint(json!({ "allowedDomains": ["*"] }))), ["200", "200", REFUSED]);
    assert_eq!(verdicts(&api.mint(json!({ "allowedDomains": [] }))), [REFUSED; 3]);
    assert_eq!(
        proxy.get(&job, "http://egret.internal/policy").json()["allowedDomains"],
        json!(["ok.test"])
    );
    assert_contains(&proxy.get(&job, "http://two.test/").body, "mint a token whose allowedDomains");
    assert!(!proxy.json("audit suggest --agent a")["policy"].to_string().contains("two.test"));

    // Neither a grant nor a mode lifts the job's own list.
    proxy.json("grant add --agent a --ttl 1h two.test");
    proxy.change_policy(tools(json!({ "network": { "mode": "report" } })));
    assert_eq!(verdicts(&job), ["200", REFUSED, "200"]);
}

#[test]
fn a_job_with_a_list_keeps_the_secrets_of_its_agent_and_its_sub_agents_get_none() {
    let changes = with_api(tools(json!({ "network": { "secrets": ["KEY"] } })));
    let mitm = InterceptingProxy::start(changes, tls::Identity::new());
    let _received = mitm.mock(|request| {
        Reply::json(json!(request.header("authorization").is_some_and(|own| own.contains(SECRET))))
    });
    let job = mitm.api("--name ci --role mint").mint(json!({ "allowedDomains": ["ok.test"] }));
    let has_secret = |token: &Token| mitm.request_as(token, "GET /", "", "").json();
    assert_eq!([has_secret(&job), has_secret(&sub_agent(&mitm, &job))], [true, false]);
}

#[test]
fn a_job_cannot_leave_its_list_or_limits_by_acting_for_another_agent() {
    let (proxy, origin, api) =
        start_minting(json!({ "agents": { "a": { "actsFor": ["b"] }, "b": web(["ok.test"]) } }));
    let act = |request| {
        proxy.post(
            &api.mint(request),
            "http://egret.internal/sessions",
            r#"{ "agent": "b", "ttl": "1m" }"#,
        )
    };
    assert_eq!(act(json!({ "allowedDomains": [] })).status(), 403);
    let other = Token::from(&act(json!({ "limits": { "connections": 0 } })).json());
    assert_eq!(proxy.connect(&other, &origin.target()), "429 too_many_connections");
}

#[test]
fn a_byte_budget_counts_for_one_job_with_its_sub_agents_across_processes_and_restarts() {
    let (first, origin, api) = start_minting(json!({}));
    let [job, other] = [(); 2].map(|()| api.mint(json!({ "limits": { "uploadBytes": 10 } })));
    let (second, child) = (first.serve(), sub_agent(&first, &job));
    let upload = |proxy: &Proxy, token: &Token| {
        let (mut client, mut server) = proxy.tunnel(token, &origin);
        client.send("12345");
        server.expect("12345");
    };
    upload(&first, &job);
    upload(&second, &child);
    upload(&second, &other);
    upload(&second, &first.token("--agent a"));
    let spent = "429 budget_exceeded";
    for (proxy, token) in [(&first, &job), (&first, &child), (&second, &job)] {
        proxy.await_verdict(token, &origin.target(), spent);
    }
    let refusal = first.get(&job, &origin.url("/"));
    assert_contains(&refusal.body, "the token's limits.uploadBytes is reached");
    assert_eq!(refusal.header("retry-after"), None, "the budget never renews");
    assert_eq!(first.connect(&other, &origin.target()), "200");
    assert_eq!(second.stop().serve().connect(&job, &origin.target()), spent);
}

#[test]
fn a_job_with_higher_limits_is_still_held_to_its_agents() {
    let (proxy, origin, api) =
        start_minting(tools(json!({ "network": { "limits": { "uploadBytes": 5 } } })));
    let job = api.mint(json!({ "limits": { "uploadBytes": "1GiB", "per": "1s" } }));
    let (mut client, mut server) = proxy.tunnel(&job, &origin);
    client.send("12345");
    server.expect("12345");
    for token in [job, api.mint(json!({}))] {
        assert_contains(
            &proxy.get(&token, &origin.url("/")).body,
            "network.limits.uploadBytes is reached",
        );
    }
}

#[test]
fn connections_and_requests_count_for_one_job_and_survive_a_reload() {
    let (proxy, origin, api) =
        start_minting(tools(json!({ "network": { "limits": { "requestsPerMinute": 4 } } })));
    let [one_open, one_request] = ["connections", "requestsPerMinute"]
        .map(|limit| api.mint(json!({ "limits": { limit: 1 } })));
    let _open = proxy.tunnel(&one_open, &origin);
    assert_eq!(proxy.connect(&one_request, &origin.target()), "200");
    proxy.change_policy(json!({ "agents": { "b": {} } }));
    for (job, verdict) in
        [(one_open, "429 too_many_connections"), (one_request, "429 rate_limited")]
    {
        for token in [sub_agent(&proxy, &job), job] {
            assert_eq!(proxy.connect(&token, &origin.target()), verdict);
        }
    }
    assert_eq!(
        proxy.connect(&api.mint(json!({})), &origin.target()),
        "200",
        "refusals used none of the agent's four"
    );
}

#[test]
fn acting_for_another_agent_stays_within_the_key_and_the_job() {
    let agents = json!({ "agents": { "a": { "actsFor": ["b"] }, "b": web(["ok.test"]) } });
    let (proxy, origin, api) = start_minting(agents);
    let scoped = proxy.api("--name scoped --role mint --agents a");
    assert_eq!(scoped.send("POST /v1/tokens", json!({ "agent": "a" })).status(), 403);
    scoped.mint(json!({ "allowedDomains": ["*"] }));

    let (job, request) = (api.mint(json!({})), r#"{ "agent": "b", "ttl": "1m" }"#);
    let other = Token::from(&proxy.post(&job, "http://egret.internal/sessions", request).json());
    assert_eq!(proxy.connect(&other, &origin.target()), "200");
    let found = &proxy.json("audit jobs --host ok.test")["jobs"][0];
    assert_has(found, json!({ "credential": job.id, "agent": "a" }));
    assert!(found["createdBy"].as_str().unwrap().starts_with("ci key_"));
}

#[test]
fn a_revoked_key_is_reported_and_its_tokens_can_be_revoked_at_once() {
    let (proxy, _, api) = start_minting(json!({}));
    let job = api.mint(json!({}));
    let said = proxy.egret("api-key revoke ci").succeeded().stderr;
    assert_contains(&said, "1 live token");
    assert_eq!(api.send("GET /v1/me", Value::Null).status(), 401);
    proxy.await_stderr("an API key that is unknown or revoked");
    proxy.egret(said.split('`').nth(1).unwrap().trim_start_matches("egret ")).succeeded();
    proxy.await_verdict(&job, "no.test:443", "407 credentials_invalid");
}

#[test]
fn a_revoked_token_is_recorded_under_its_agent_and_job_as_it_was_while_valid() {
    let agents = json!({ "a": { "actsFor": ["b"] }, "b": web(["ok.test"]) });
    let (proxy, _, api) = start_minting(json!({ "agents": agents }));
    let job = api.mint(json!({ "labels": { "job": "7" } }));
    let request = r#"{ "agent": "b", "tool": "web", "ttl": "10m" }"#;
    let acting = Token::from(&proxy.post(&job, "http://egret.internal/sessions", request).json());
    let tokens = [
        sub_agent(&proxy, &sub_agent(&proxy, &job)),
        sub_agent(&proxy, &acting),
        acting,
        job.clone(),
    ];
    let recorded_callers = |target: &str, verdict: &str| {
        tokens.each_ref().map(|token| {
            proxy.await_verdict(token, target, verdict);
            let reason = verdict.split_once(' ').unwrap().1;
            let record = proxy.record(json!({ "credential": token.id, "reason": reason }));
            ["agent", "tool", "parent", "lineage", "actor", "actorCredential", "labels"]
                .map(|field| record[field].clone())
        })
    };
    let while_valid = recorded_callers("no.test:443", "403 domain_not_listed");
    proxy.json(&format!("token revoke {}", job.id));
    assert_eq!(recorded_callers("no.test:443", "407 credentials_invalid"), while_valid);
    let reviewer = proxy.api("--name team --role review --agents b");
    let seen = reviewer.get("/v1/decisions?reason=credentials_invalid&label=job=7");
    assert_eq!(seen["decisions"].as_array().unwrap().len(), 2);
}

#[test]
fn refusals_that_are_only_counted_count_for_their_job_and_an_export_says_so() {
    let (proxy, origin, api) =
        start_minting(json!({ "proxy": { "limits": { "refusalsPerSecond": 2 } } }));
    origin.serve();
    let job = api.mint(json!({ "labels": { "job": "7" } }));
    let flood = |token: &Token, status| {
        let mut client = proxy.client();
        client.send(token.head("GET", "http://no.test/", "").repeat(100));
        (0..100).for_each(|_| assert_eq!(client.message().status(), status));
    };
    flood(&sub_agent(&proxy, &job), 403);
    api.call(&format!("DELETE /v1/tokens/{}", job.id), Value::Null);
    eventually("the first refusal of the revoked token", || {
        (proxy.get(&job, &origin.url("/")).status() == 407).then_some(())
    });
    flood(&job, 407);
    let reviewer = proxy.api("--name team --role review");
    for filter in ["label=job=7".into(), format!("credential={}", job.id)] {
        eventually(&filter, || {
            let found = reviewer.get(&format!("/v1/jobs?{filter}"))["jobs"][0].take();
            (found["matched"]["refusals"] == 201 && found["traffic"]["refusals"] == 201)
                .then_some(())
        });
    }
    let export = reviewer.send("GET /v1/decisions.csv?label=job=7&decision=deny", Value::Null);
    let suppressed = 201 - (export.body.lines().count() - 1);
    assert!(suppressed > 1);
    assert_eq!(export.header("egret-suppressed").unwrap(), suppressed.to_string());
    for format in ["--csv", "--json"] {
        let listed = proxy.egret(&format!("audit list --label job=7 {format}")).succeeded();
        assert_contains(&listed.stderr, &format!("{suppressed} more refusals may match"));
    }

    // A request to another host may be among those that were only counted.
    let warning = format!("{suppressed} more refusals may match");
    for command in ["list", "tail", "jobs", "summary"] {
        let stderr = |flags| proxy.egret(&format!("audit {command} {flags}")).succeeded().stderr;
        assert_contains(&stderr("--host paste.test"), &warning);
        assert!(!stderr("--host paste.test --label job=8").contains("may match"), "{command}");
    }
    for route in ["decisions", "jobs"] {
        assert_eq!(reviewer.get(&format!("/v1/{route}?host=paste.test"))["suppressed"], suppressed);
    }
    assert_contains(&reviewer.get("/v1/feed?search=paste")["warnings"].to_string(), &warning);
}

#[test]
fn revoked_tokens_share_the_limit_of_their_address_on_recorded_refusals() {
    let (proxy, _, api) =
        start_minting(json!({ "proxy": { "limits": { "refusalsPerSecond": 1 } } }));
    let tokens = [(); 20].map(|()| api.mint(json!({})));
    proxy.json("api-key revoke ci --tokens");
    let (proxy, began) = (proxy.stop().serve(), std::time::Instant::now());
    for token in &tokens {
        assert_eq!(proxy.connect(token, "no.test:443"), "407 credentials_invalid");
    }
    let (seconds, dir) = (began.elapsed().as_secs() as usize, proxy.stop());
    let [recorded, counted] = ["decision", "suppressed"]
        .map(|event| dir.records(json!({ "event": event, "agent": "a" })).len());
    assert_eq!(recorded + counted, tokens.len());
    assert!(recorded <= seconds + 2, "{recorded} records in {seconds} s");
}

#[test]
fn labels_that_an_agent_chose_stop_growing_the_log_once_its_allowance_is_spent() {
    let (proxy, _, api) =
        start_minting(json!({ "proxy": { "limits": { "logPerAgent": "4KiB" } } }));
    let job = api.mint(json!({ "labels": { "job": "7" } }));
    let child = sub_agent(&proxy, &job);
    for token in [&child, &job] {
        (0..20).for_each(|_| drop(proxy.connect(token, "no.test:443")));
    }
    let summary =
        |token: &Token| proxy.record(json!({ "event": "suppressed", "credential": token.id }));
    assert_eq!(summary(&job)["labels"], json!({ "job": "7" }));
    assert_eq!(
        [&summary(&child)["labels"], &summary(&child)["lineage"]],
        [&Value::Null, &json!([job.id])]
    );
}
