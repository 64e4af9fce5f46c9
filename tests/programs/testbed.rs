//! A test directory, and an HTTP and an HTTPS origin that serve one folder as `ok.test` and
//! `no.test`.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::*;

/// The folder into which `.ci/install` puts the packages for Node.js.
const NODE_PACKAGES: &str = "/opt/egret-tests/node";

pub struct Testbed {
    pub dir: TestDir,
    pub plain: Origin,
    pub secure: Origin,
    identity: tls::Identity,
}

impl Testbed {
    /// Agent `a` may reach `ok.test` at both origins. `changes` are merged into that policy.
    pub fn new(changes: Value) -> Self {
        let (plain, secure, identity) = (Origin::new(), Origin::new(), tls::Identity::new());
        let ports = json!({ "tools": { "network": { "allowedPorts": [80, 443, plain.port, secure.port] } } });
        let dir = TestDir::new(merged(merged(policy_for(&plain), ports), changes));
        dir.write("roots.pem", &identity.ca_pem);
        dir.write("www/page.html", "<p>hello from the origin</p>");
        let (folder, server) = (dir.path("www"), identity.clone());
        secure.serve_with(move |stream| serve_files(server.accept(stream), &folder));
        let folder = dir.path("www");
        plain.serve_with(move |stream| serve_files(RawConn::new(stream), &folder));
        Self { dir, plain, secure, identity }
    }

    /// Starts another HTTPS origin that agent `a` may reach as `ok.test`, and returns its URL.
    pub fn mock(
        &self,
        respond: impl Fn(&Message) -> Reply + Send + Sync + 'static,
    ) -> (String, Received) {
        let origin = Origin::new();
        (self.allow_origin(origin.port), origin.mock(&self.identity, respond))
    }

    /// Lets agent `a` reach `ok.test` at `port`, where a server has this testbed's certificate.
    /// Returns the server's URL.
    pub fn allow_origin(&self, port: u16) -> String {
        let mut policy = self.dir.policy();
        policy["tools"]["network"]["allowedPorts"].as_array_mut().unwrap().push(port.into());
        self.dir
            .write_policy(merged(policy, json!({ "proxy": { "upstreamCaFile": "roots.pem" } })));
        format!("https://ok.test:{port}")
    }

    /// Merges `changes` into the policy.
    pub fn change_policy(&self, changes: Value) {
        self.dir.write_policy(merged(self.dir.policy(), changes));
    }

    /// Gives agent `a` the service `s`, whose key is [`SECRET`].
    pub fn add_service(&self, service: Value) {
        self.dir.write("key", SECRET);
        let services =
            json!({ "services": { "s": merged(json!({ "key": { "file": "key" } }), service) } });
        self.change_policy(merged(services, tools(json!({ "network": { "services": ["s"] } }))));
    }

    /// Writes the origins' certificate and key to `cert.pem` and `cert.key`, for another server.
    pub fn write_certificate(&self) {
        self.dir.write("cert.pem", &self.identity.pem[0]);
        self.dir.write("cert.key", &self.identity.pem[1]);
    }

    /// Returns the HTTP and HTTPS URLs of `path` on `host`.
    pub fn urls(&self, host: &str, path: &str) -> [String; 2] {
        [
            format!("http://{host}:{}{path}", self.plain.port),
            format!("https://{host}:{}{path}", self.secure.port),
        ]
    }

    /// Builds a command whose environment has only `PATH`, `HOME` and the variables that trust the
    /// test CA.
    #[track_caller]
    pub fn command(&self, line: &str) -> Command {
        let words = shlex::split(line).unwrap();
        let mut command = Command::new(locate(&words[0]));
        command.args(&words[1..]).current_dir(self.dir.path("")).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.dir.path(""));
        for variable in
            ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "REQUESTS_CA_BUNDLE"]
        {
            command.env(variable, self.dir.path("roots.pem"));
        }
        command
    }

    /// Returns a command line for headless Chromium that disables background networking and trusts
    /// the test origin.
    pub fn chromium(&self) -> String {
        let key = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &self.identity.public_key);
        format!(
            "chromium --headless --disable-gpu --no-first-run --disable-background-networking \
             --disable-component-update --ignore-certificate-errors-spki-list={}",
            BASE64_STANDARD.encode(key)
        )
    }

    pub fn publish_repository(&self) {
        for line in [
            "git init --initial-branch main source",
            "git -C source -c user.name=test -c user.email=test@ok.test commit --allow-empty -m first",
            "git clone --bare source www/repo.git",
            "git -C www/repo.git update-server-info",
        ] {
            run_to_completion(&mut self.command(line)).succeeded();
        }
    }

    pub fn publish_npm_package(&self, description: &str) {
        let release = json!({ "name": "sample", "version": "1.0.0", "description": description });
        let package = json!({ "name": "sample", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": release } });
        self.dir.write("www/sample", package.to_string());
    }

    /// Serves a Cargo registry whose search API, at the URL `api`, finds one crate.
    pub fn publish_crate(&self, api: &str, description: &str) {
        self.dir.write("www/config.json", json!({ "dl": api, "api": api }).to_string());
        let found = json!({ "crates": [{ "name": "sample", "max_version": "1.0.0", "description": description }], "meta": { "total": 1 } });
        self.dir.write("www/api/v1/crates", found.to_string());
    }

    pub fn publish_wheel(&self) {
        let wheel = "sample-1.0-py3-none-any.whl";
        self.dir.write(
            "sample-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n",
        );
        self.dir.write("sample-1.0.dist-info/RECORD", "");
        self.dir.write(
            "sample-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        );
        self.dir.write(
            "www/simple/sample/index.html",
            format!("<!DOCTYPE html><a href='/{wheel}'>{wheel}</a>"),
        );
        run_to_completion(
            &mut self.command(&format!("python3 -m zipfile -c www/{wheel} sample-1.0.dist-info")),
        )
        .succeeded();
    }

    /// Checks that the log shows `ok.test` allowed and `no.test` refused, at each of `origins`.
    #[track_caller]
    pub fn assert_decisions_logged(&self, origins: &[&Origin]) {
        for origin in origins {
            let request = |host, reason| json!({ "agent": "a", "host": host, "port": origin.port, "reason": reason });
            self.dir.record(request("ok.test", "domain_listed"));
            self.dir.record(request("no.test", "domain_not_listed"));
        }
    }
}

#[track_caller]
pub fn locate(program: &str) -> PathBuf {
    let folders = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<_>>();
    let found = folders.into_iter().map(|folder| folder.join(program)).find(|path| path.is_file());
    found.unwrap_or_else(|| {
        panic!("this suite needs {program}, which is not on PATH: see .ci/install")
    })
}

/// The folder of a package for Node.js.
#[track_caller]
pub fn locate_package(name: &str) -> String {
    let folder = format!("{NODE_PACKAGES}/node_modules/{name}");
    assert!(Path::new(&folder).is_dir(), "this suite needs the package {name}: see .ci/install");
    folder
}

fn serve_files(mut conn: RawConn<impl Read + Write>, folder: &Path) {
    while let Some(request) = conn.try_message() {
        let path = request.line.split([' ', '?']).nth(1).unwrap().trim_start_matches('/');
        let file = if path.ends_with('/') {
            folder.join(path).join("index.html")
        } else {
            folder.join(path)
        };
        let kind =
            if file.extension().is_some_and(|e| e == "html") { "text/html" } else { "text/plain" };
        let (status, body) =
            fs::read(file).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        if conn.try_send([head.as_bytes(), &body].concat()).is_err() {
            return;
        }
    }
}
