//! Tests the running API against its own OpenAPI document, with requests that Schemathesis generates.

use crate::harness::*;
use crate::jail_runner::PYTHON;
use crate::testbed::Testbed;

/// The document cannot say which strings are durations, rules or agents, so many requests that fit
/// it are rightly refused. `ignored_auth` would run into the limit on wrong keys, and a revoked
/// token can still be read. `tests/integration/api_roles.rs` covers authentication.
const UNSUITABLE_CHECKS: &str = "positive_data_acceptance,ignored_auth,use_after_free";

#[test]
fn schemathesis_finds_no_answer_that_contradicts_the_document() {
    let asking = merged(
        tools(
            json!({ "sandbox": "normal", "network": { "mode": "ask", "limits": { "uploadBytes": "1GiB" } } }),
        ),
        json!({ "proxy": { "timeouts": { "ask": "1h" } } }),
    );
    let testbed = Testbed::new(with_api(asking));
    let proxy = testbed.dir.serve();
    let api = proxy.api("--name fuzzer --role admin");

    // Each list gets an item, and some requests get ids that exist, so that full answers are checked too.
    let job = api.mint(json!({ "labels": { "job": "7" }, "allowedDomains": ["*.test"], "limits": { "connections": 9 } }));
    proxy.get(&job, &testbed.plain.url("/page.html"));
    proxy.egret("run --agent a --no-jail -- /bin/true").succeeded();
    let _held = ["one", "two"].map(|name| {
        let mut client = proxy.client();
        client.send(job.head("CONNECT", &format!("{name}.test:443"), ""));
        client
    });
    let approvals = eventually("approvals", || {
        Some(proxy.json("approvals list")).filter(|all| all.get(1).is_some())
    });
    let (grant, run) =
        (proxy.json("grant add --agent a --ttl 1h docs.test"), proxy.json("runs list --all"));
    let mut settings = "[parameters]\n\"path.name\" = \"a\"\n\"body.agent\" = \"a\"\n".to_owned();
    for (path, id) in [
        ("tokens/{id}", &json!(api.mint(json!({})).id)),
        ("grants/{id}", &grant["id"]),
        ("runs/{id}", &run[0]["id"]),
        ("runs/{id}/stop", &run[0]["id"]),
        ("approvals/{id}/approve", &approvals[0]["id"]),
        ("approvals/{id}/deny", &approvals[1]["id"]),
    ] {
        settings += &format!(
            "[[operations]]\ninclude-path = \"/v1/{path}\"\nparameters = {{ \"path.id\" = {id} }}\n"
        );
    }
    testbed.dir.write("known.toml", settings);
    testbed.dir.write("unknown.toml", "");

    for (file, phases) in [("known.toml", "examples,coverage"), ("unknown.toml", "fuzzing")] {
        let line = format!(
            "{PYTHON}/schemathesis --config-file {file} run http://{}/v1/openapi.json --header 'Authorization: Bearer {}' \
             --phases {phases} --checks all --exclude-checks {UNSUITABLE_CHECKS} --max-examples 20 --seed 1 \
             --generation-database none --suppress-health-check all --no-color",
            api.address, api.key
        );
        let report =
            CommandOutput::from(testbed.command(&line).output().unwrap()).succeeded().stdout;
        assert_contains(&report, "Tested: 27");
    }
    proxy.egret("audit verify").succeeded();
}
