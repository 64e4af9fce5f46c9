//! Measures what `browser.linkedAssets` adds to the load time of a page: `cargo bench --bench browser`.
//! The benchmark needs Chromium and Playwright, which `.ci/install` installs.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stdout,
    missing_docs
)]

#[path = "../tests/harness/mod.rs"]
mod harness;
#[path = "../tests/programs/browsers/shop.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod shop;

use std::process::Command;

use harness::*;

const ROUNDS: usize = 60;

/// Loads the page through each proxy in turn, with an empty cache, and prints each load's milliseconds.
const LOAD: &str = r#"
import shutil, sys
from playwright.sync_api import sync_playwright
url, rounds, *proxies = sys.argv[1:]
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which('chromium'), args=['--disable-background-networking'], proxy={'server': proxies[0]})
    for proxy in proxies * int(rounds):
        context = browser.new_context(proxy={'server': proxy}, ignore_https_errors=True)
        page = context.new_page()
        page.goto(url)
        assert page.evaluate('[...document.images].every(image => image.naturalWidth)') and '7 in stock' in page.content()
        print(page.evaluate('performance.getEntriesByType("navigation")[0].loadEventStart'))
        context.close()
"#;

fn main() {
    let site = shop::serve();
    let own_port = json!({ "agents": { "a": { "listen": "127.0.0.1:0" } } });
    let intercepted =
        merged(own_port.clone(), tools(json!({ "network": { "inspectDomains": site::HOSTS } })));
    let settings = [
        (
            "every host listed and intercepted",
            json!({ "allowedDomains": site::HOSTS }),
            intercepted,
        ),
        (
            "linkedAssets",
            json!({ "allowedDomains": ["ok.test", "api.test"], "linkedAssets": true }),
            own_port.clone(),
        ),
        ("every host listed, none intercepted", json!({ "allowedDomains": site::HOSTS }), own_port),
    ];
    let visitors = settings
        .each_ref()
        .map(|(_, browser, changes)| site.proxy(browser.clone(), changes.clone()));
    let proxies =
        visitors.iter().map(|own| format!("http://{}", own.proxy.address_after("own port at ")));
    let mut command = Command::new("/opt/egret-tests/bin/python3");
    command.args(["-c", LOAD, &site.url("ok.test/"), &ROUNDS.to_string()]).args(proxies);
    let output =
        CommandOutput::from(command.output().expect("Playwright: see .ci/install")).succeeded();
    let times: Vec<f64> = output.stdout.lines().map(|line| line.parse().unwrap()).collect();

    let median = |value: &dyn Fn(&[f64]) -> f64| {
        let mut values: Vec<_> = times.chunks(settings.len()).map(value).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    println!("| Setting | Median load | Median ratio to the first |\n|---|---|---|");
    for (index, (name, ..)) in settings.iter().enumerate() {
        let (time, ratio) =
            (median(&|round| round[index]), median(&|round| round[index] / round[0]));
        println!("| {name} | {time:.0} ms | {ratio:.2} |");
    }
}
