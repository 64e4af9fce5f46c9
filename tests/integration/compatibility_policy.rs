//! Opens `tests/fixtures/v2/policy`: a policy with the keys that were added after the first release, and a
//! certificate authority in the overlap of a rotation. The CA was made with the clock set to 2100, so
//! that the fixture does not expire.

use crate::harness::*;

fn json_of(command: &str) -> Value {
    TestDir::from_fixture("v2/policy").egret(&format!("--json -c egret.json5 {command}")).json()
}

#[test]
fn the_policy_keeps_its_decisions() {
    let dir = TestDir::from_fixture("v2/policy");
    assert_eq!(dir.egret("-c egret.json5 config validate").succeeded().stderr, "");
    let tool_call = |project| {
        let params = json!({ "name": "get_issue", "arguments": { "project": project } });
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params })
    };
    let no_body = Value::Null;
    for (url, body, expected) in [
        ("api.test/search?q=a&lang=de", &no_body, json!({ "decision": "allow" })),
        ("api.test/search?q=a&lang=fr", &no_body, json!({ "code": "query_mismatch" })),
        (
            "api.test/graphql",
            &json!({ "query": "mutation { addComment }" }),
            json!({ "decision": "allow" }),
        ),
        (
            "api.test/graphql",
            &json!({ "query": "mutation { drop }" }),
            json!({ "code": "graphql_mismatch" }),
        ),
        (
            "api.test/chat",
            &json!({ "text": "x".repeat(2000) }),
            json!({ "reason": "body_too_large" }),
        ),
        ("maps.test/v1/route", &no_body, json!({ "secret": "MAPS" })),
        ("bot.test/send", &no_body, json!({ "code": "path_without_secret" })),
        ("s3.test/file", &no_body, json!({ "secret": "AWS" })),
        (
            "git.test/acme/app/info/refs?service=git-upload-pack",
            &no_body,
            json!({ "reason": "service_allowed" }),
        ),
        ("mcp.test/mcp", &tool_call("web"), json!({ "reason": "service_allowed" })),
        ("mcp.test/mcp", &tool_call("hr"), json!({ "reason": "operation_not_allowed" })),
        (
            "openai.test/v1/responses",
            &json!({ "model": "large" }),
            json!({ "code": "model_not_listed" }),
        ),
        ("packages.test/simple/a?page=2", &no_body, json!({ "reason": "service_allowed" })),
        ("packages.test/other", &no_body, json!({ "reason": "operation_not_allowed" })),
    ] {
        dir.write("body", body.to_string());
        let flag = if body.is_null() { "" } else { "--body body" };
        let check = format!("--json -c egret.json5 check --agent coder {flag} https://{url}");
        assert_has(&dir.egret(&check).json(), expected);
    }
}

#[test]
fn the_policy_keeps_its_settings() {
    let [coder, browser] = ["coder", "browser"].map(|name| json_of(&format!("agent info {name}")));
    for (info, key, value) in [
        (&browser, "browser.linkedAssets", json!(true)),
        (&browser, "browser.linkedAssetsPerHour", json!(500)),
        (&browser, "browser.blockPage", json!(true)),
        (&coder, "filesystem.workspace", json!("read")),
        (&coder, "filesystem.hidden", json!([".env"])),
        (&coder, "filesystem.readOnly", json!([".git/hooks"])),
        (&coder, "run.command", json!(["true"])),
        (&coder, "run.home", json!("persistent")),
        (&coder, "run.env", json!(["CI"])),
        (&coder, "run.inheritEnv", json!(["CARGO_*"])),
        (&coder, "run.publish", json!([3000])),
        (&coder, "run.sockets", json!(["$SSH_AUTH_SOCK"])),
        (&coder, "run.devices", json!(["/dev/dri"])),
        (&coder, "run.limits", json!({ "memory": 2_u64 << 30, "processes": 256, "tmp": 1 << 30 })),
    ] {
        let setting = info["settings"].as_array().unwrap().iter().find(|own| own["key"] == key);
        assert_eq!(setting.unwrap()["value"], value, "{key}");
    }
    assert_eq!(
        coder["services"]["code"]["repos"]["acme/app"],
        json!({ "push": ["agent/*"], "delete": true, "write": ["pulls", "issues", "comments"] })
    );
}

#[test]
fn a_rotation_keeps_both_authorities_and_the_end_of_its_overlap() {
    let shown = json_of("ca show");
    assert_has(&shown, json!({ "subject": "CN=Egret CA 8a0e3554", "permitted": [".test"] }));
    let next =
        json!({ "subject": "CN=Egret CA a8fdcfeb", "signsFrom": "2100-02-01T00:00:00.805Z" });
    assert_has(&shown["next"], next);
}
