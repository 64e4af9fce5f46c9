//! One gateway with two agents, beside `egret serve`.

use crate::gateway::{Gateway, check_each_agent_has_its_own_identity};
use crate::harness::*;
use crate::installation::{CONFIG, Installation, with_openclaw};

#[test]
fn each_agent_of_a_gateway_has_its_own_identity() {
    with_openclaw(|claw| {
        let lists = |host: &str| {
            let list = json!({ "allowedDomains": [host] });
            json!({ "tools": { "web": list, "browser": list, "exec": list } })
        };
        let model = format!("model.test:{}", claw.model_port);
        claw.write_policy(json!({
            "openclaw": CONFIG,
            "proxy": { "listen": "127.0.0.1:3128" },
            "agents": {
                "analyst": lists("ok.test"),
                "coder": lists("no.test"),
                "openclaw": { "actsFor": ["analyst", "coder"], "tools": { "network": { "serviceDomains": [model] } } },
            },
        }));
        claw.install_plugin();
        let settings = claw.dir.egret("env --agent openclaw --format openclaw").succeeded().json();
        let plugin = json!({ "egret": { "config": { "hostCommands": ["coder"] } } });
        claw.change_config(merged(settings, json!({ "plugins": { "entries": plugin } })));
        let proxy = claw.dir.serve();
        let gateway = Gateway::start(&claw, "openclaw gateway run");

        check_commands_and_the_browser(&claw, &gateway);
        check_other_ways_to_the_host(&gateway);
        check_each_agent_has_its_own_identity(&gateway);
        check_tokens_are_replaced_while_the_right_lasts(&claw, &proxy, &gateway);

        drop(proxy);
        let touch = ("exec", json!({ "command": format!("touch {:?}", claw.dir.path("ran")) }));
        for result in gateway.turn("coder", [claw.fetch("no.test", "/late"), touch]) {
            assert_contains(&result, "Egret does not answer at 127.0.0.1:3128");
        }
        assert!(!claw.site.contains("/late") && !claw.dir.path("ran").exists());
    });
}

fn check_commands_and_the_browser(claw: &Installation, gateway: &Gateway<'_>) {
    let curl =
        |host| ("exec", json!({ "command": format!("curl -sS {}", claw.url(host, "/command")) }));
    let open = |host| ("browser", json!({ "action": "open", "targetUrl": claw.url(host, "/") }));
    let image = ("view_image", json!({ "path": claw.url("no.test", "/image") }));

    let [command, page, image] = gateway.turn("analyst", [curl("ok.test"), open("no.test"), image]);
    assert_contains(&command, "plugins.entries.egret.config.hostCommands");
    assert_contains(&page, "domain_not_listed");
    assert_contains(&image, "domain_not_listed");
    assert!(claw.site.all().is_empty());

    let [allowed, refused, page] =
        gateway.turn("coder", [curl("no.test"), curl("ok.test"), open("no.test")]);
    assert_contains(&allowed, "hello from");
    assert_contains(&refused, "403");
    assert!(!page.contains("Egret"), "{page}");
    for (agent, tool, host, decision) in [
        ("analyst", "browser", "no.test", "deny"),
        ("coder", "browser", "no.test", "allow"),
        ("coder", "exec", "no.test", "allow"),
        ("coder", "exec", "ok.test", "deny"),
    ] {
        claw.dir
            .record(json!({ "agent": agent, "tool": tool, "host": host, "decision": decision }));
    }
}

fn check_other_ways_to_the_host(gateway: &Gateway<'_>) {
    let job = json!({
        "name": "tailer", "schedule": { "kind": "stream", "command": ["true"] },
        "payload": { "kind": "agentTurn", "message": "hello" },
    });
    let [added, disabled, unplaced, listed] = gateway.turn(
        "analyst",
        [
            ("automations", json!({ "action": "add", "job": job })),
            ("plugins", json!({ "action": "disable", "pluginId": "absent" })),
            ("exec", json!({ "command": "true", "workdir": "/absent" })),
            ("automations", json!({ "action": "list" })),
        ],
    );
    assert_contains(&added, "runs a program on the gateway's host");
    assert_contains(&disabled, "can change the gateway");
    assert_contains(&unplaced, "did not say where it would run");
    assert!(!listed.contains("Egret") && !listed.contains("tailer"), "{listed}");
}

fn check_tokens_are_replaced_while_the_right_lasts(
    claw: &Installation,
    proxy: &Proxy,
    gateway: &Gateway<'_>,
) {
    let used = proxy.record(json!({ "agent": "coder", "tool": "web", "host": "no.test" }));
    proxy.json(&format!("token revoke {}", used["credential"].as_str().unwrap()));
    let [page] = gateway.turn("coder", [claw.fetch("no.test", "/again")]);
    assert_contains(&page, "hello from the site");
    assert_ne!(
        proxy.record(json!({ "tool": "web", "host": "no.test" }))["credential"],
        used["credential"]
    );

    proxy.change_policy(json!({ "agents": { "openclaw": { "actsFor": ["analyst"] } } }));
    let [refused] = gateway.turn("coder", [claw.fetch("no.test", "/late")]);
    assert_contains(&refused, "may not act for agent");
    assert!(!claw.site.contains("/late"));
}
