//! Under `egret run`, each unconfigured client trusts Egret's CA. The client fetches one path with
//! an injected secret that it never sees, and is refused another path.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::harness::*;
use crate::jail_runner::JailRunner;

const HELLO: &str = "hello from the origin";

fn policy(level: &str) -> Value {
    let entry = json!({ "domains": ["ok.test"], "deny": ["* /private/**"] });
    let secret = json!({ "from": { "file": "key" }, "domains": ["ok.test"], "env": "API_KEY" });
    let network = json!({ "requestRules": [entry], "secrets": ["KEY"] });
    let root = json!({ "secrets": { "KEY": secret }, "proxy": { "upstreamCaFile": "roots.pem" } });
    merged(root, tools(json!({ "sandbox": level, "network": network })))
}

fn runner_at(level: &str) -> JailRunner {
    let runner = JailRunner::new(policy(level));
    runner.testbed.dir.write("key", SECRET);
    runner
}

fn runner() -> JailRunner {
    runner_at("strict")
}

/// Runs `line` against `path` and against a denied path, replacing `{}` with the URL.
#[track_caller]
fn try_both(runner: &JailRunner, line: &str, path: &str, success: &str) {
    for (path, is_allowed) in [(path, true), ("/private", false)] {
        let [_, url] = runner.testbed.urls("ok.test", path);
        let run = runner.run(&line.replace("{}", &url));
        assert_eq!(run.stdout.contains(success), is_allowed, "{url}: {run:#?}");
        assert_eq!(run.stderr.contains("request_not_allowed"), !is_allowed, "{url}: {run:#?}");
    }
    runner.testbed.dir.record(json!({ "via": "tls", "decision": "allow", "secret": "KEY" }));
}

fn python(code: &str) {
    let runner = runner();
    runner.testbed.dir.write("client.py", format!("import sys\nurl = sys.argv[1]\n{code}"));
    try_both(&runner, "python3 client.py {}", "/page.html", HELLO);
}

#[test]
fn curl_in_both_versions_of_http() {
    let runner = runner();
    for (flags, version) in [("--http2", "2"), ("--http1.1", "1.1"), ("--noproxy '*'", "2")] {
        let line = format!("curl --silent {flags} --write-out '%{{http_version}}' {{}}");
        try_both(&runner, &line, "/page.html", &format!("{HELLO}</p>{version}"));
    }
}

#[test]
fn wget() {
    try_both(&runner(), "wget -O - {}", "/page.html", HELLO);
}

#[test]
fn git() {
    let runner = runner();
    runner.testbed.publish_repository();
    let line = "sh -c 'git clone {} /tmp/copy && git -C /tmp/copy log'";
    try_both(&runner, line, "/repo.git", "first");
}

#[test]
fn pip() {
    let runner = runner();
    runner.testbed.publish_wheel();
    let line = "python3 -m pip download --disable-pip-version-check --retries 0 --dest /tmp --index-url {} sample";
    try_both(&runner, line, "/simple", "Successfully downloaded sample");
}

#[test]
fn npm() {
    let runner = runner();
    runner.testbed.publish_npm_package(HELLO);
    let line = "npm view --no-update-notifier --fetch-retries 0 --registry {} sample description";
    try_both(&runner, line, "/", HELLO);
}

#[test]
fn cargo() {
    let runner = runner();
    runner.install("cargo", env!("CARGO"));
    let [_, api] = runner.testbed.urls("ok.test", "");
    runner.testbed.publish_crate(&api, HELLO);
    try_both(&runner, "cargo search --config net.retry=0 --index sparse+{}/ sample", "", HELLO);
}

#[test]
fn python_urllib_with_strict_checks() {
    python(
        "import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen(url, context=context).read())",
    );
}

#[test]
fn python_requests() {
    python("import requests\nprint(requests.get(url).text)");
}

#[test]
fn python_httpx() {
    python("import httpx\nprint(httpx.get(url).text)");
}

#[test]
fn python_aiohttp() {
    python(
        "import aiohttp, asyncio
async def main():
    async with aiohttp.request('GET', url) as response:
        print(await response.text())
asyncio.run(main())",
    );
}

#[test]
fn node_fetch() {
    let line = "node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' {}";
    try_both(&runner(), line, "/page.html", HELLO);
}

#[test]
fn java() {
    let runner = runner();
    let fetch = "class Fetch { public static void main(String[] arguments) throws Exception {
        java.net.URI.create(arguments[0]).toURL().openStream().transferTo(System.out); } }";
    runner.testbed.dir.write("Fetch.java", fetch);
    try_both(&runner, "java Fetch.java {}", "/page.html", HELLO);
}

#[test]
fn chromium_in_a_jail_and_without() {
    let line = "chromium --headless --disable-gpu --no-first-run --disable-background-networking \
                --disable-component-update --dump-dom {}";
    for level in ["strict", "none"] {
        try_both(&runner_at(level), line, "/page.html", HELLO);
    }
}

#[test]
fn playwright() {
    python(
        "import shutil
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which('chromium'), args=['--disable-background-networking'])
    page = browser.new_page()
    page.goto(url)
    print(page.content())",
    );
}

#[test]
fn the_jail_contains_neither_the_secret_nor_the_ca_key() {
    let runner = JailRunner::new(merged(policy("normal"), json!({ "tls": { "dir": "certs" } })));
    runner.testbed.dir.write("key", SECRET);
    runner.testbed.dir.write("www/echo", SECRET);
    let [_, url] = runner.testbed.urls("ok.test", "/echo");
    let run = runner.script(&format!("env; cat key certs/*; curl --silent {url}"));
    assert_contains(&run.stdout, "API_KEY=placeholder");
    assert_contains(&run.stdout, &"*".repeat(SECRET.len()));
    assert!(!run.stdout.contains(SECRET) && !run.stdout.contains("PRIVATE KEY"), "{run:#?}");
}

#[test]
fn a_jail_attached_to_another_proxy_trusts_that_proxys_ca() {
    let runner = runner();
    let proxy = Proxy::start(&runner.testbed.dir, runner.shell("exec egret serve"));
    let token = Token::from(&runner.sh("egret token create --agent a --json").json());
    let [_, url] = runner.testbed.urls("ok.test", "/page.html");
    let script = format!("echo $API_KEY; curl --silent {url}");
    let line = format!("egret run --proxy {} -- sh -c '{script}'", proxy.url_for(&token));
    let shown = runner.sh(&line).succeeded().stdout;
    assert!(shown.starts_with("placeholder") && shown.contains(HELLO), "{shown}");
}

#[test]
fn grpc_with_streams_and_a_status() {
    const SERVER: &str = "import concurrent.futures, grpc, sys
def chat(messages, context):
    yield from messages
    context.abort(grpc.StatusCode.NOT_FOUND, dict(context.invocation_metadata())['authorization'])
server = grpc.server(concurrent.futures.ThreadPoolExecutor())
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler('a', {'Chat': grpc.stream_stream_rpc_method_handler(chat)})])
pair = (open('leaf.key', 'rb').read(), open('leaf.pem', 'rb').read())
print(server.add_secure_port('127.0.0.1:0', grpc.ssl_server_credentials([pair])), flush=True)
server.start()
sys.stdin.read()";
    const CLIENT: &str = "import grpc, sys
channel = grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials())
for method in ['/a/Chat', '/private/Chat']:
    try:
        for message in channel.stream_stream(method)(iter([b'one', b'2' * 3000000])):
            print(len(message))
    except grpc.RpcError as error:
        print(error.code().name, error.details())";
    let (runner, identity) = (runner(), tls::Identity::new());
    let dir = &runner.testbed.dir;
    let [certificate, key] = &identity.pem;
    for (name, text) in [
        ("server.py", SERVER),
        ("client.py", CLIENT),
        ("leaf.pem", certificate),
        ("leaf.key", key),
        ("roots.pem", &identity.ca_pem),
    ] {
        dir.write(name, text);
    }
    // The server exits when its standard input is closed.
    let mut server = runner.shell("exec python3 server.py");
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let port = BufReader::new(server.stdout.take().unwrap()).lines().next();
    let target = format!("ok.test:{}", port.expect("this suite needs grpcio").unwrap());
    dir.write_policy(merged(dir.policy(), tools(json!({ "web": { "allowedDomains": [target] } }))));

    let shown = runner.run(&format!("python3 client.py {target}")).succeeded().stdout;
    let blank = "*".repeat(SECRET.len());
    assert_contains(&shown, &format!("3\n3000000\nNOT_FOUND Bearer {blank}\nPERMISSION_DENIED"));
    server.wait().unwrap();
}
