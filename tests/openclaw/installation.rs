//! A home folder with OpenClaw's settings, a mock model, and a site that is `ok.test` and `no.test`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::*;
use crate::model;
use crate::namespaces::in_namespaces;
use crate::testbed::locate;

/// Where `.ci/install` puts Node.js and OpenClaw.
const PREFIX: &str = "/opt/egret-openclaw";

pub const PLUGIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/integrations/openclaw");

pub const CONFIG: &str = "home/.openclaw/openclaw.json";

/// The plugin's packed archive. The run outside the namespaces makes it, once.
pub const ARCHIVE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/egret-openclaw.tgz");

static PACKED: LazyLock<()> = LazyLock::new(|| {
    let mut npm = Command::new(format!("{PREFIX}/bin/npm"));
    npm.args(["pack", "--silent", "--offline", "--pack-destination", env!("CARGO_TARGET_TMPDIR")]);
    npm.current_dir(PLUGIN);
    let name = run_to_completion(npm.env("PATH", search_path())).succeeded().stdout;
    fs::rename(Path::new(ARCHIVE).with_file_name(name.trim()), ARCHIVE).unwrap();
});

pub struct Installation {
    pub dir: TestDir,
    pub site: Received,
    pub site_port: u16,
    pub model_port: u16,
}

/// Runs `test` with no network but loopback. Every process that it starts ends with it.
pub fn with_openclaw(test: impl FnOnce(Installation)) {
    let configure = |bwrap: &mut Command| {
        let program = Path::new(PREFIX).join("node_modules/.bin/openclaw");
        assert!(program.exists(), "this suite needs {}: see .ci/install", program.display());
        locate("curl");
        LazyLock::force(&PACKED);
        // Bubblewrap's own `--proc` would stop a jail from mounting another one.
        bwrap.args(["--cap-add", "ALL"]).arg(locate("unshare"));
        bwrap.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
    };
    in_namespaces(configure, || test(Installation::new()));
}

fn search_path() -> String {
    format!("{PREFIX}/bin:{PREFIX}/node_modules/.bin:/usr/bin:/bin")
}

impl Installation {
    fn new() -> Self {
        let names = ["model.test", "localhost"]
            .map(|name| rcgen::SanType::DnsName(name.try_into().unwrap()));
        let identity = tls::Identity::with(|leaf| leaf.subject_alt_names.extend(names));
        let (dir, model, origin) = (TestDir::empty(), Origin::new(), Origin::new());
        let (site_port, model_port) = (origin.port, model.port);
        model.mock(&identity, model::respond);
        let site = origin.mock(&identity, move |request| match request.line.contains("/away") {
            true => {
                Reply::new(302, "").with("Location", format!("https://no.test:{site_port}/moved"))
            }
            false => Reply::new(200, "<p>hello from <b>the site</b></p>")
                .with("Content-Type", "text/html"),
        });
        dir.write("home/.openclaw/roots.pem", &identity.ca_pem);
        let provider = |host: &str| {
            json!({
                "baseUrl": format!("https://{host}:{model_port}/v1"), "api": "openai-completions",
                "apiKey": "made-up", "models": [{ "id": "m", "name": "m", "input": ["text", "image"], "contextWindow": 200_000 }],
            })
        };
        let config = json!({
            "gateway": {
                "mode": "local", "bind": "loopback", "auth": { "mode": "token", "token": "made-up" },
                "http": { "endpoints": { "chatCompletions": { "enabled": true } } },
            },
            "update": { "checkOnStart": false },
            "telemetry": { "enabled": false },
            "discovery": { "mdns": { "mode": "off" } },
            "logging": { "file": dir.path("home/.openclaw/openclaw.log") },
            "browser": { "executablePath": "/bin/false" },
            "plugins": { "allow": ["browser"] },
            "models": { "catalogRefresh": { "enabled": false }, "providers": { "mock": provider("model.test"), "near": provider("localhost") } },
            "agents": {
                "ownership": "explicit",
                "defaults": { "model": "mock/m", "skipBootstrap": true, "heartbeat": { "every": "0m" } },
                // Outside a jail, OpenClaw reaches the second agent's model without the proxy.
                "entries": { "analyst": {}, "coder": { "model": "near/m" } },
            },
        });
        dir.write(CONFIG, config.to_string());
        Self { dir, site, site_port, model_port }
    }

    pub fn change_config(&self, changes: Value) {
        let config = serde_json::from_str(&self.dir.read(CONFIG)).unwrap();
        self.dir.write(CONFIG, merged(config, changes).to_string());
    }

    /// Writes a policy under which the three names resolve, merged with `changes`.
    pub fn write_policy(&self, changes: Value) {
        let base = json!({
            "tools": { "network": { "allowedPorts": [self.site_port] } },
            "proxy": { "hosts": { "model.test": ["127.0.0.1"] }, "upstreamCaFile": "home/.openclaw/roots.pem" },
        });
        self.dir.write_policy(merged(base, changes));
    }

    pub fn install_plugin(&self) {
        self.sh(&format!("openclaw plugins install --force --accept-capabilities {ARCHIVE}"))
            .succeeded();
    }

    pub fn url(&self, host: &str, path: &str) -> String {
        format!("https://{host}:{}{path}", self.site_port)
    }

    pub fn fetch(&self, host: &str, path: &str) -> (&'static str, Value) {
        ("web_fetch", json!({ "url": self.url(host, path) }))
    }

    /// A shell command with a clean environment, in which `$EGRET` is the binary under test.
    pub fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", line]).current_dir(self.dir.path("")).env_clear();
        command.env("PATH", search_path()).env("HOME", self.dir.path("home"));
        command
            .env("EGRET", env!("CARGO_BIN_EXE_egret"))
            .env("EGRET_CONFIG", self.dir.path("egret.json5"));
        command.envs(["OPENCLAW_SKIP_CHANNELS", "DO_NOT_TRACK"].map(|name| (name, "1")));
        let roots = self.dir.path("home/.openclaw/roots.pem");
        command.envs(["NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE"].map(|name| (name, &roots)));
        command
    }

    #[track_caller]
    pub fn sh(&self, line: &str) -> CommandOutput {
        run_to_completion(&mut self.shell(line))
    }
}
