//! Labels, and the filters that select one job's decisions.

use crate::harness::*;

const SESSIONS: &str = "http://egret.internal/sessions";

fn delegate(proxy: &Proxy, parent: &Token, labels: Value) -> Message {
    let request = json!({ "allowedDomains": ["ok.test"], "ttl": "1h", "labels": labels });
    proxy.post(parent, SESSIONS, &request.to_string())
}

#[test]
fn a_sub_agent_inherits_labels_and_may_add_to_them_but_not_change_them() {
    let (proxy, _, _) = start(json!({}));
    let parent = proxy.token("--agent a --label job=7 --label 'note=a=b \"c\"'");
    let child = Token::from(&delegate(&proxy, &parent, json!({ "job": "7", "step": "1" })).json());
    proxy.connect(&child, "no.test:443");
    let labels = json!({ "job": "7", "note": "a=b \"c\"", "step": "1" });
    for event in ["decision", "token"] {
        assert_eq!(
            proxy.record(json!({ "event": event, "credential": child.id }))["labels"],
            labels
        );
    }
    let many: Value = (0..15).map(|number| (format!("k{number}"), "")).collect();
    for (labels, cause) in [
        (json!({ "job": "8" }), "already has the value"),
        (json!({ "a b": "" }), "the label key"),
        (json!({ "k": "x".repeat(257) }), "at most 256 bytes"),
        (json!({ "k": "\u{1b}" }), "control characters"),
        (many, "more than 16 labels"),
    ] {
        assert_contains(delegate(&proxy, &parent, labels).json()["error"].as_str().unwrap(), cause);
    }
}

#[test]
fn filters_select_a_job_with_its_sub_agents() {
    let (proxy, _, plain) = start(json!({}));
    let [one, two] =
        [1, 2].map(|job| proxy.token(&format!("--agent a --label job={job} --label team=x")));
    let child = Token::from(&delegate(&proxy, &one, json!({})).json());
    for (token, host) in [(&plain, "plain"), (&one, "one"), (&two, "two"), (&child, "child")] {
        proxy.connect(token, &format!("{host}.test:443"));
    }
    let hosts = |filter: &str| {
        let found = proxy.json_lines(&format!("audit list --decision deny {filter}"));
        found
            .iter()
            .map(|own| own["host"].as_str().unwrap().replace(".test", " "))
            .collect::<String>()
    };
    assert_eq!(hosts("--label job=1"), "one child ");
    assert_eq!(hosts("--label job=1 --label job=2"), "one two child ");
    assert_eq!(hosts("--label team=x --label job=2"), "two ");
    assert_eq!(hosts("--label team=y --label job=2"), "");
    assert_eq!(hosts(&format!("--credential {}", one.id)), "one child ");
    assert_eq!(hosts(&format!("--credential {}", child.id)), "child ");
}

#[test]
fn env_labels_its_token_and_a_malformed_label_is_refused() {
    let dir = TestDir::new(policy_for(&Origin::new()));
    dir.egret("env --agent a --label job=7").succeeded();
    assert_eq!(dir.json("token list")[0]["labels"], json!({ "job": "7" }));
    dir.egret("token create --agent a --label job").failed(2, "KEY=VALUE");
    dir.egret("token create --agent a --label a=1 --label a=2").failed(2, "already has the value");
    dir.egret("env --agent a --label a=1 --format chromium").failed(2, "labels need a token");
}
