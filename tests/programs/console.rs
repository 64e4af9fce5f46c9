//! Tests the console in Chromium.

use crate::devtools::Tab;
use crate::harness::*;
use crate::testbed::Testbed;

fn log_in(testbed: &Testbed) -> (BackgroundCommand, Tab, String) {
    let ((console, link), mut tab) =
        (BackgroundCommand::console(&testbed.dir), Tab::open(testbed, ""));
    tab.visit(&link);
    tab.await_text("Requests per");
    (console, tab, link.split_once('#').unwrap().0.to_owned())
}

/// Asserts that no script failed, nothing was blocked, and every request went to the console.
#[track_caller]
pub(super) fn assert_clean(tab: &Tab, base: &str) {
    let said =
        |method: &'static str| tab.events.iter().filter(move |event| event["method"] == method);
    assert_eq!(said("Runtime.exceptionThrown").chain(said("Log.entryAdded")).next(), None);
    let urls: Vec<_> =
        said("Network.requestWillBeSent").map(|e| &e["params"]["request"]["url"]).collect();
    assert!(
        urls.len() > 5 && urls.iter().all(|url| url.as_str().unwrap().starts_with(base)),
        "{urls:?}"
    );
}

#[test]
fn an_operator_reviews_approves_and_revokes_by_keyboard_alone() {
    let asking = tools(json!({ "sandbox": "normal", "network": { "mode": "ask" } }));
    let testbed = Testbed::new(merged(asking, json!({ "proxy": { "timeouts": { "ask": "1h" } } })));
    let (a, proxy) = (testbed.dir.token("--agent a"), testbed.dir.serve());
    let (_console, mut tab, base) = log_in(&testbed);
    assert_eq!(tab.eval("location.hash"), "#activity");

    let connect = |host: &str| {
        let mut client = proxy.client();
        client.send(a.head("CONNECT", &format!("{host}:{}", testbed.plain.port), ""));
        client
    };
    let (mut denied, mut approved) = (connect("secret.test"), connect("no.test"));
    tab.await_true("document.title.startsWith('(2)')");
    tab.tab_to("Approvals").press("Enter");
    tab.await_text("secret.test");
    tab.screenshot("approvals");
    tab.tab_to("Deny: secret.test").press("Enter");
    assert_eq!(denied.message().status(), 403);
    tab.tab_to("Approve for 1 hour: no.test").press("Enter");
    assert_eq!(approved.head().verdict(), "200");
    tab.tab_to("Open tunnels").press("Enter");
    tab.await_text("CONNECT no.test");

    tab.tab_to("Activity").press("Enter");
    tab.tab_to("CONNECT no.test").press("ArrowDown");
    proxy.get(&a, &testbed.plain.url("/page.html"));
    tab.await_text("/page.html");
    assert!(tab.focused().starts_with("CONNECT secret.test"), "a new row took the focus");
    tab.press("Enter");
    tab.await_text("not in this agent's allowedDomains");
    tab.await_text("\"secret.test\",");
    tab.press("Escape");
    tab.tab_to("host").call("Input.insertText", json!({ "text": "secret.test" }));
    tab.press("Enter");
    tab.await_true("document.querySelectorAll('tbody tr').length === 1");

    tab.visit(&format!("{base}#agent?name=a"));
    tab.await_text("web.allowedDomains");
    tab.await_text("not_intercepted");
    let mut confirm = |control: &str, verb: &str| {
        tab.tab_to(control).press("Enter");
        tab.tab_to(verb).press("Enter");
    };
    confirm("Revoke no.test", "Revoke");
    approved.expect_end();
    confirm("Suspend a", "Suspend");
    proxy.await_verdict(&a, &testbed.plain.target(), "403 agent_suspended");
    tab.tab_to("Resume").press("Enter");
    proxy.await_verdict(&a, &testbed.plain.target(), "200");
    tab.tab_to("Revoke tok_").press("Enter");
    tab.tab_to("Revoke").press("Enter");
    proxy.await_verdict(&a, &testbed.plain.target(), "407 credentials_invalid");
    assert_clean(&tab, &base);
}

#[test]
fn the_approve_button_covers_only_the_requests_that_the_page_showed() {
    let asking = tools(json!({ "sandbox": "normal", "network": { "mode": "ask" } }));
    let testbed = Testbed::new(merged(asking, json!({ "proxy": { "timeouts": { "ask": "1h" } } })));
    let (a, proxy) = (testbed.dir.token("--agent a"), testbed.dir.serve());
    let (_console, mut tab, _) = log_in(&testbed);
    let connect = || {
        let mut client = proxy.client();
        client.send(a.head("CONNECT", &format!("no.test:{}", testbed.plain.port), ""));
        client
    };
    let shown = [(); 2].map(|()| connect());
    eventually("two requests", || (proxy.json("approvals list")[0]["requests"] == 2).then_some(()));
    tab.await_true("document.title.startsWith('(1)')");
    // From here on, the page's polls get the same answer, as if the click came before the next one.
    tab.eval(
        r#"{
            const realFetch = fetch;
            window.fetch = async (url, options) => {
                if (!String(url).includes("status")) return realFetch(url, options);
                window.frozen ??= await (await realFetch(url, options)).text();
                return new Response(window.frozen);
            };
            true
        }"#,
    );
    tab.await_true("window.frozen !== undefined");
    tab.tab_to("Approvals").press("Enter");
    tab.await_text("Approve 2 times");

    let later = [(); 3].map(|()| connect());
    let id = eventually("five requests", || {
        let approval = proxy.json("approvals list")[0].take();
        (approval["requests"] == 5).then(|| approval["id"].clone())
    });
    tab.tab_to("Approve 2 times: no.test").press("Enter");
    assert_eq!(shown.map(|mut client| client.head().verdict()), ["200"; 2]);
    proxy.json(&format!("approvals deny {id}"));
    assert_eq!(later.map(|mut client| client.message().status()), [403; 3]);
}

#[test]
fn hostile_text_is_escaped() {
    let markup = "<img src=x onerror=\"document.title='pwned'\"><b>";
    let testbed = Testbed::new(json!({ "agents": { markup: web(["ok.test"]) } }));
    let path = format!("/{markup}\u{202e}{}", "x".repeat(2000));
    LogBuilder::new(&testbed.dir, "aa").deny(
        markup,
        "no.test",
        json!({ "path": path, "subagent": markup }),
    );
    let (_console, mut tab, base) = log_in(&testbed);
    tab.await_text(&format!("/{markup}\\u{{202e}}xxx"));
    let is_intact = "!document.querySelector('b, img[onerror]') && document.documentElement.scrollWidth <= innerWidth";
    tab.click("tbody td");
    tab.await_text("This rule would allow it");
    assert_eq!(tab.eval(is_intact), true);
    tab.press("Escape");
    tab.click("#agents a");
    tab.await_text("web.allowedDomains");
    assert_eq!(
        [tab.eval("document.querySelector('h1').innerText"), tab.eval(is_intact)],
        [json!(markup), json!(true)]
    );
    assert_clean(&tab, &base);
}

#[test]
fn another_site_gets_nothing_from_a_logged_in_browser() {
    let testbed = Testbed::new(json!({}));
    let (_console, mut tab, base) = log_in(&testbed);
    let secret = tab.eval("localStorage.login");
    tab.visit(&format!("http://127.0.0.1:{}/page.html", testbed.plain.port));
    tab.await_text("hello from the origin");
    assert_eq!(tab.eval("document.cookie + localStorage.length"), "0");
    for options in [
        "mode: 'no-cors', credentials: 'include'".to_owned(),
        format!("headers: {{ Authorization: 'Bearer ' + {secret} }}"),
    ] {
        let attempt =
            format!("fetch('{base}v1/agents/a/suspend', {{ method: 'POST', {options} }})");
        assert_eq!(tab.eval(&format!("{attempt}.then(r => r.ok, () => false)")), false);
    }
    assert_eq!(testbed.dir.json("agent list")[0]["suspended"], false);

    tab.visit(&base.replace("127.0.0.1", "rebound.test"));
    tab.await_text("answers only to a loopback address");
    tab.visit(&format!("{base}#login=wrong"));
    tab.await_text("Not signed in: the key is unknown or revoked");
}

/// This test takes the screenshots that the manual uses.
#[test]
fn an_hour_of_traffic_is_rendered_in_light_and_dark_and_on_a_narrow_screen() {
    let limits = json!({ "limits": { "uploadBytes": "50MiB", "requestsPerMinute": 600 }, "serviceDomains": ["api.example.com"] });
    let testbed = Testbed::new(json!({}));
    let agents = json!({
        "builder": merged(web(["git.example.org", "*.example.net"]), json!({ "tools": { "network": limits } })),
        "crawler": web([".example.org"]),
        "reviewer": web(["git.example.org"]),
    });
    testbed.dir.write(
        "egret.json5",
        json!({ "agents": agents, "proxy": { "listen": "127.0.0.1:0" } }).to_string(),
    );
    let (mut log, mut random) =
        (LogBuilder::new(&testbed.dir, "aa").ago(59), fastrand::Rng::with_seed(5));
    let hosts = [
        ("builder", "git.example.org"),
        ("builder", "api.example.com"),
        ("crawler", "docs.example.org"),
        ("reviewer", "git.example.org"),
    ];
    let mut refused = 0;
    for minute in 0..59 {
        let count =
            8 + random.i64(..).rem_euclid(14) + if (24..38).contains(&minute) { 16 } else { 0 };
        for _ in 0..count {
            log.now += jiff::SignedDuration::from_millis(60_000 / count - 2);
            let (agent, host) = hosts[random.usize(..hosts.len())];
            if random.u8(..if (30..34).contains(&minute) || minute == 58 { 3 } else { 16 }) == 0 {
                log.deny(
                    agent,
                    ["paste.example.com", "tracker.example.com"][refused % 2],
                    json!({}),
                );
                refused += 1;
            } else {
                log.allow(agent, host, random.u64(400..90_000));
            }
        }
    }
    drop(log);
    testbed.dir.token("--agent builder --ttl 8h");
    let _proxy = testbed.dir.serve();
    let (_console, mut tab, base) = log_in(&testbed);
    tab.await_text(&format!("Refused\n{refused}\n"));
    let mut backgrounds = ["light", "dark"].map(|scheme| {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        tab.call("Emulation.setEmulatedMedia", json!({ "features": features }));
        tab.screenshot(scheme);
        tab.eval("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);
    tab.click("tr:has(.bad) .link");
    tab.await_text("This rule would allow it");
    tab.screenshot("refusal");
    tab.press("Escape");
    tab.click("#theme");
    backgrounds[1] = tab.eval("getComputedStyle(document.body).backgroundColor");
    assert_eq!(backgrounds[0], backgrounds[1]);

    tab.click("#agents a");
    tab.await_text("0 B of 50.0 MiB");
    tab.resize(1280, 1000);
    tab.screenshot("agent");
    tab.resize(420, 1000);
    tab.screenshot("narrow");
    assert_eq!(tab.eval("document.documentElement.scrollWidth <= innerWidth"), true);
    assert_clean(&tab, &base);
}

#[test]
fn an_operator_finds_a_run_and_stops_it() {
    let testbed = Testbed::new(tools(json!({ "sandbox": "none" })));
    let script = "curl -s https://no.test; echo started; exec sleep 600";
    let line = format!("run --agent a --label 'job=<b>7</b>' -- sh -c '{script}'");
    let mut run = BackgroundCommand::spawn(
        testbed.dir.command(&line).env("PATH", std::env::var_os("PATH").unwrap()),
    );
    run.await_output("started");
    let id = testbed.dir.json("runs list")[0]["id"].as_str().unwrap().to_owned();
    let (_console, mut tab, base) = log_in(&testbed);
    tab.tab_to("Runs").press("Enter");
    tab.await_text("job=<b>7</b>");
    tab.screenshot("runs");
    tab.tab_to(&format!("Stop {id}")).press("Enter");
    tab.click("dialog .danger");
    tab.await_text("stopped (143)");
    assert_eq!(run.exit_code(), None);
    tab.tab_to(&id).press("Enter");
    tab.await_text("1 request to no.test");
    tab.screenshot("run");
    tab.tab_to("Show its decisions").press("Enter");
    tab.await_text("CONNECT no.test");
    assert_clean(&tab, &base);
}
