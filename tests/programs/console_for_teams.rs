//! Tests the console at `proxy.api` in Chromium, with API keys and many agents.

use crate::console::assert_clean;
use crate::devtools::Tab;
use crate::harness::*;
use crate::testbed::Testbed;

fn sign_in(tab: &mut Tab, api: &ApiClient) {
    tab.await_text("API key");
    tab.tab_to("key").call("Input.insertText", json!({ "text": format!(" {} ", api.key) }));
    tab.press("Enter");
}

fn open(testbed: &Testbed, api: &ApiClient) -> (Tab, String) {
    let (mut tab, base) = (Tab::open(testbed, ""), format!("http://{}/", api.address));
    tab.visit(&base);
    (tab, base)
}

fn in_both_themes(tab: &mut Tab, name: &str) {
    for scheme in ["dark", "light"] {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        tab.call("Emulation.setEmulatedMedia", json!({ "features": features }));
        tab.screenshot(&format!("{name}-{scheme}"));
    }
    assert_eq!(tab.eval("document.documentElement.scrollWidth <= innerWidth"), true, "{name}");
}

/// A policy with the API, under which an unlisted host is held for approval.
fn asking() -> Value {
    let timeout = json!({ "proxy": { "timeouts": { "ask": "1h" } } });
    with_api(merged(tools(json!({ "network": { "mode": "ask" } })), timeout))
}

fn buttons(tab: &mut Tab) -> Value {
    tab.eval("[...document.querySelectorAll('#view button')].filter(b => b.offsetParent).map(b => b.innerText).join()")
}

#[test]
fn each_role_signs_in_and_gets_its_own_controls() {
    let testbed = Testbed::new(merged(asking(), json!({ "agents": { "hidden": {} } })));
    let proxy = testbed.dir.serve();
    let [review, approve, admin, mint] = ["review", "approve", "admin", "mint"]
        .map(|role| proxy.api(&format!("--name the-{role} --role {role} --agents a")));
    let reason = format!("{} <b>end</b>", "long-".repeat(48));
    let job = mint.mint(json!({ "labels": { "reason": reason, "repo": "acme/app" } }));
    let mut held = proxy.client();
    held.send(job.head("CONNECT", "no.test:443", ""));

    let (mut tab, base) = open(&testbed, &review);
    sign_in(&mut tab, &ApiClient { key: "wrong".into(), ..review.clone() });
    tab.await_text("the key is unknown or revoked");
    in_both_themes(&mut tab, "sign-in");
    for (api, on_approvals, on_agent) in [
        (&review, "", ""),
        (&approve, "Approve once,Approve for 1 hour,Deny", "Suspend,Revoke"),
        (&admin, "Approve once,Approve for 1 hour,Deny", "Suspend,Revoke,Grant"),
    ] {
        sign_in(&mut tab, api);
        tab.await_text(" of a)");
        tab.visit(&format!("{base}#approvals"));
        // The previous view shows the label too, so the text alone does not prove that this one is drawn.
        tab.await_text("no.test");
        eventually(on_approvals, || (buttons(&mut tab) == on_approvals).then_some(()));
        tab.await_text(&format!("reason={reason}"));
        assert_eq!(tab.eval("[...document.querySelectorAll('td, .card')].every(e => e.scrollWidth <= e.clientWidth)"), true);
        in_both_themes(&mut tab, "labels");
        tab.visit(&format!("{base}#agent?name=a"));
        tab.await_text("web.allowedDomains");
        assert_eq!(buttons(&mut tab), on_agent);
        assert_eq!(tab.eval("document.querySelector('#agents').innerText"), "a");
        tab.click("#sign-out");
    }
    sign_in(&mut tab, &mint);
    tab.await_text(&job.id);
    assert_eq!(
        [buttons(&mut tab), tab.eval("document.querySelector('#views').hidden")],
        [json!("Revoke"), json!(true)]
    );
    proxy.json("api-key revoke the-mint");
    tab.await_text("the key is unknown or revoked");
    assert_eq!(
        tab.eval(
            "sessionStorage.length + localStorage.length + document.querySelectorAll('td').length"
        ),
        0
    );
}

#[test]
fn among_200_agents_an_operator_finds_a_job_exports_it_and_revokes_it() {
    let names: Vec<_> = (0..200)
        .map(|n| format!("{}-{n:03}", ["build", "crawl", "review", "triage"][n % 4]))
        .collect();
    let agents: serde_json::Map<_, _> =
        names.iter().map(|name| (name.clone(), web(["ok.test"]))).collect();
    let testbed = Testbed::new(with_api(json!({ "agents": agents })));
    let (mut log, mut random) =
        (LogBuilder::new(&testbed.dir, "aa").ago(55), fastrand::Rng::with_seed(5));
    for number in 0..3000 {
        log.now += jiff::SignedDuration::from_secs(1);
        let (agent, host) = (
            &names[random.usize(..200)],
            format!("{}.example.org", ["git", "api", "docs"][number % 3]),
        );
        match number % 40 {
            0 => log.deny("crawl-117", "paste.example.com", json!({})),
            1..4 => log.deny(agent, "tracker.example.com", json!({})),
            4 => log.allow("build-044", &host, 90_000),
            _ => log.allow(agent, &host, random.u64(400..90_000)),
        };
    }
    drop(log);
    let proxy = testbed.dir.serve();
    let request = json!({ "agent": "triage-199", "labels": { "ticket": "OPS-41" }, "allowedDomains": ["ok.test"], "limits": { "uploadBytes": "5MiB" } });
    let job = proxy.api("--name scheduler --role mint").mint(request);
    proxy.get(&job, &testbed.plain.url("/page.html"));
    proxy.connect(&job, "no.test:443");
    let api = proxy.api("--name dana --role approve");
    let (mut tab, base) = open(&testbed, &api);
    sign_in(&mut tab, &api);

    tab.await_text("The latest 100 of 3,002");
    in_both_themes(&mut tab, "activity");
    let first_row = "document.querySelector('tbody tr').innerText";
    let newest = tab.eval(first_row);
    tab.click(".card header button:last-child");
    tab.await_text("Page 2");
    assert_ne!(tab.eval(first_row), newest);

    tab.click("[href='#overview']");
    tab.await_true("[...document.querySelectorAll('.pair tbody tr:first-child a')].map(a => a.innerText).join() === 'crawl-117,build-044'");
    in_both_themes(&mut tab, "overview");
    tab.click("[href='#agents']");
    tab.await_text("1 to 50 of 201");
    in_both_themes(&mut tab, "agents");
    tab.click("[href='#events']");
    tab.await_text("api_key create dana");
    in_both_themes(&mut tab, "events");

    tab.click("#search input");
    tab.call("Input.insertText", json!({ "text": "-199" }));
    tab.await_true("document.querySelector('#agents').innerText === 'triage-199'");
    tab.call("Input.insertText", json!({ "text": " ops-41" }));
    tab.press("Enter");
    tab.await_true(
        "location.hash.includes('search') && document.querySelectorAll('tbody tr').length === 2",
    );
    tab.click("tbody a");
    tab.await_text("scheduler key_");
    tab.await_text("token create");
    tab.await_text("CONNECT no.test");
    tab.resize(1280, 1000);
    in_both_themes(&mut tab, "job");

    let downloads = testbed.dir.path("downloads");
    tab.call(
        "Browser.setDownloadBehavior",
        json!({ "behavior": "allow", "downloadPath": downloads }),
    );
    tab.tab_to("Export CSV").press("Enter");
    let csv = eventually("the file", || {
        std::fs::read_to_string(downloads.join("decisions.csv"))
            .ok()
            .filter(|text| !text.is_empty())
    });
    assert_eq!(csv, proxy.egret(&format!("audit list --csv --credential {}", job.id)).stdout);
    tab.tab_to("Revoke tok_").press("Enter");
    tab.click("dialog .danger");
    tab.await_text("revoked at");
    assert_eq!(proxy.json_lines("audit events --by dana")[0]["credential"], job.id);
    assert_clean(&tab, &base);
}

#[test]
fn an_approver_on_a_small_screen_sees_every_answer_and_the_job_shows_who_gave_it() {
    let testbed = Testbed::new(asking());
    let proxy = testbed.dir.serve();
    let job = testbed.dir.token("--agent a --label ticket=OPS-41");
    let mut held = proxy.client();
    held.send(job.head("CONNECT", "no.test:443", ""));
    let api = proxy.api("--name dana --role approve");
    let (mut tab, base) = open(&testbed, &api);
    sign_in(&mut tab, &api);
    tab.await_text("dana (approve)");
    tab.visit(&format!("{base}#approvals"));
    tab.await_text("Approve once");
    for width in [390, 900, 1024, 1201] {
        tab.resize(width, 900);
        tab.await_true(
            "[...document.querySelectorAll('.card')].every(e => e.scrollWidth <= e.clientWidth)",
        );
        in_both_themes(&mut tab, &format!("approvals-{width}"));
    }
    assert_contains(
        tab.eval("document.querySelector('tbody a').hash").as_str().unwrap(),
        "label=ticket%3DOPS-41",
    );
    tab.click("tbody .danger");
    assert_eq!(held.message().status(), 403);

    tab.visit(&format!("{base}#job?id=tok_unknown"));
    tab.await_text("No record of this job");
    tab.visit(&format!("{base}#job?id={}", job.id));
    tab.await_text("approval deny no.test:443");
    tab.await_text("dana key_");
    in_both_themes(&mut tab, "answered");
    tab.click("tbody .link");
    tab.await_text("Refused because");
    proxy.json("api-key revoke dana");
    tab.await_text("the key is unknown or revoked");
    assert_eq!(tab.eval("document.querySelector('dialog').open"), false);
}

#[test]
fn each_view_of_the_log_says_when_it_is_partial() {
    let testbed = Testbed::new(with_api(json!({})));
    let proxy = testbed.dir.serve();
    let job = testbed.dir.token("--agent a");
    let lost = proxy.record(json!({ "credential": job.id }))["instance"].take();
    let is_lost =
        |file: &std::path::PathBuf| file.to_str().unwrap().contains(lost.as_str().unwrap());
    std::fs::remove_file(proxy.segments().into_iter().find(is_lost).unwrap()).unwrap();
    let api = proxy.api("--name dana --role review");
    let (mut tab, base) = open(&testbed, &api);
    sign_in(&mut tab, &api);
    for view in
        ["activity", "overview", "agents", "events", "agent?name=a", &format!("job?id={}", job.id)]
    {
        tab.visit(&format!("{base}#tokens"));
        tab.await_true(
            "document.title.startsWith('Tokens') && !document.body.innerText.includes('Partial')",
        );
        tab.visit(&format!("{base}#{view}"));
        tab.await_text("Partial: records from");
    }
    in_both_themes(&mut tab, "partial");
}
