//! Real browsers in a jail, on a site of which only the page's own host is listed. The screenshots are left
//! in cargo's `target/tmp`, for a person to look at.

mod shop;

use crate::harness::site::Site;
use crate::harness::*;
use crate::jail_runner::JailRunner;
use crate::testbed::locate_package;

const CHROMIUM_FLAGS: &str = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update --window-size=900,600";

/// Prints the text of the page, and saves its picture.
const PLAYWRIGHT: &str = r#"
import shutil, sys
from playwright.sync_api import sync_playwright
url, picture, *flags = sys.argv[1:]
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which('chromium'), args=['--disable-background-networking', *flags])
    page = browser.new_page(viewport={'width': 900, 'height': 600})
    page.goto(url)
    page.screenshot(path=picture)
    print(page.inner_text('body'))
"#;

/// Prints what Playwright's MCP server, whose command follows the URLs, shows a model of each URL.
const MCP_CLIENT: &str = r#"
import json, subprocess, sys
server = subprocess.Popen(sys.argv[3:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
def call(method, **params):
    print(json.dumps({'jsonrpc': '2.0', 'id': 1, 'method': method, 'params': params}), file=server.stdin, flush=True)
    return next(reply for reply in map(json.loads, server.stdout) if 'method' not in reply)['result']
call('initialize', protocolVersion='2025-06-18', capabilities={}, clientInfo={'name': 'test', 'version': '1'})
for url in sys.argv[1:3]:
    call('tools/call', name='browser_navigate', arguments={'url': url})
    print(call('tools/call', name='browser_snapshot', arguments={})['content'][0]['text'])
server.stdin.close()
server.wait()
"#;

struct Fixture {
    site: Site,
    runner: JailRunner,
}

impl Fixture {
    fn new() -> Self {
        let site = shop::serve();
        let quiet = json!({ "quietDomains": ["preset:browser-background"] });
        let block = json!({ "allowed": ["browser", "filesystem"], "filesystem": { "writable": ["out"] }, "network": quiet });
        let runner = JailRunner::new(merged(
            site.policy(json!({ "linkedAssets": true, "blockPage": true })),
            tools(block),
        ));
        let dir = &runner.testbed.dir;
        dir.write("site.pem", &site.identity.ca_pem);
        dir.write("out/playwright_client.py", PLAYWRIGHT);
        Self { site, runner }
    }

    fn picture(&self, browser: &str, name: &str) -> Vec<u8> {
        let image =
            std::fs::read(self.runner.testbed.dir.path(&format!("out/{name}.png"))).unwrap();
        std::fs::write(
            format!("{}/shop-{browser}-{name}.png", env!("CARGO_TARGET_TMPDIR")),
            &image,
        )
        .unwrap();
        image
    }

    /// `line` takes a URL and the path of a picture, and gives the browser's command line. `direct` turns that
    /// into one that reaches the site, and only loopback, with no proxy.
    fn compare(
        &self,
        browser: &str,
        line: impl Fn(&str, &str) -> String,
        direct: impl Fn(String) -> String,
    ) {
        let (runner, dir) = (&self.runner, &self.runner.testbed.dir);
        let line = |place, name| {
            line(&self.site.url(place), &dir.path(&format!("out/{name}.png")).display().to_string())
        };
        let visit = |place, name| {
            runner.run(&line(place, name)).succeeded();
            self.picture(browser, name)
        };
        let first = visit("ok.test/", "first");
        let refused =
            dir.records(json!({ "decision": "deny", "via": "tls", "referrer": "ok.test" }));
        assert!(refused.iter().all(|record| record["host"] == "api.test"), "{refused:#?}");
        let is_unlisted =
            |request: &Message| !request.header("host").unwrap().starts_with("ok.test");
        for request in self.site.received.all().into_iter().filter(is_unlisted) {
            assert_eq!(["cookie", "origin", "referer"].map(|name| request.header(name)), [None; 3]);
        }
        let suggested =
            runner.sh("egret audit suggest --agent a --host api.test --host ok.test --json").json();
        assert_eq!(suggested["pages"], json!([{ "page": "ok.test/", "hosts": ["api.test"] }]));
        runner.testbed.change_policy(suggested["policy"].clone());
        let second = visit("ok.test/", "second");
        runner.sh(&direct(line("ok.test/", "direct"))).succeeded();
        assert!(
            second == self.picture(browser, "direct") && first != second,
            "see shop-{browser}-*.png"
        );

        visit("no.test/<b>", "refused");
        dir.record(json!({ "host": "no.test", "navigation": true, "decision": "deny" }));
    }

    fn direct_chromium(&self, line: String) -> String {
        format!("{line} {}", shop::direct_chromium_flags(&self.site))
    }
}

#[test]
fn chromium_shows_the_page_as_it_does_with_no_proxy() {
    let fixture = Fixture::new();
    let line = |url: &str, picture: &str| {
        format!(
            "chromium {CHROMIUM_FLAGS} --user-data-dir=$(mktemp -u) --screenshot={picture} '{url}'"
        )
    };
    fixture.compare("chromium", line, |line| fixture.direct_chromium(line));
}

#[test]
fn playwright_shows_the_page_as_it_does_with_no_proxy() {
    let fixture = Fixture::new();
    let line =
        |url: &str, picture: &str| format!("python3 out/playwright_client.py '{url}' {picture}");
    fixture.compare("playwright", line, |line| fixture.direct_chromium(line));
}

#[test]
fn firefox_trusts_the_proxy_and_shows_the_page_as_it_does_without_it() {
    let fixture = Fixture::new();
    let dir = &fixture.runner.testbed.dir;
    fixture.runner.require("certutil");
    dir.write("firefox/profile/user.js", r#"user_pref("network.dns.forceResolve", "127.0.0.1");"#);
    let line = |url: &str, picture: &str| {
        format!("firefox-esr --headless --window-size 900,600 --screenshot {picture} '{url}'")
    };
    fixture.compare("firefox", line, |line| {
        format!("certutil -A -d firefox/profile -n site -t C,, -i site.pem && {line} --profile firefox/profile")
    });
}

#[test]
fn a_model_reads_the_page_and_the_refusal_through_playwrights_mcp_server() {
    let (site, runner) = (shop::serve(), JailRunner::new(json!({})));
    let dir = &runner.testbed.dir;
    let server =
        format!("#!/bin/sh\nexec node {}/cli.js \"$@\"", locate_package("@playwright/mcp"));
    runner.write_in_home("bin/playwright-mcp", &server);
    dir.write("client.py", MCP_CLIENT);
    dir.write("site.pem", &site.identity.ca_pem);
    dir.write(
        "mcp.json",
        json!({ "browser": { "launchOptions": { "args": ["--disable-background-networking"] } } })
            .to_string(),
    );
    dir.write_policy(site.policy(json!({})));
    let said = runner
        .sh("egret init -c egret.json5 --for browser && sed -i s/example.com/ok.test/ egret.json5")
        .succeeded()
        .stderr;
    let (command, urls) = (
        said.trim().rsplit(": ").next().unwrap(),
        ["ok.test/", "no.test/"].map(|place| site.url(place)).join(" "),
    );
    let shown = runner
        .sh(&format!("PLAYWRIGHT_MCP_CONFIG=$PWD/mcp.json python3 client.py {urls} {command}"))
        .succeeded()
        .stdout;
    for text in [
        "The script ran",
        "The module ran",
        "Egret refused this page",
        "domain_not_listed",
        "allowedDomains",
    ] {
        assert_contains(&shown, text);
    }
}
