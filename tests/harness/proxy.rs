//! A running `egret serve` process, and helpers that send requests to it.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::ops::Deref;
use std::process::{Child, Command};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{Message, Origin, RawConn, TestDir, Value, eventually, json, merged};

/// The process is killed when this value is dropped.
pub struct Proxy {
    dir: TestDir,
    child: Child,
    output: [NamedTempFile; 2],
    pub address: SocketAddr,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub id: String,
    pub secret: String,
}

impl From<&Value> for Token {
    fn from(created: &Value) -> Self {
        let [id, secret] = ["id", "token"].map(|key| created[key].as_str().unwrap().to_owned());
        Self { id, secret }
    }
}

impl Token {
    pub fn of(secret: &str) -> Self {
        Self { id: String::new(), secret: secret.to_owned() }
    }

    /// Returns the `Proxy-Authorization` line that presents this token with the user name `user`.
    pub fn auth_header_as(&self, user: &str) -> String {
        let pair = BASE64_STANDARD.encode(format!("{user}:{}", self.secret));
        format!("Proxy-Authorization: Basic {pair}\r\n")
    }

    /// Builds a request head. Each line of `headers` must end with CRLF.
    pub fn head(&self, method: &str, target: &str, headers: &str) -> String {
        format!("{method} {target} HTTP/1.1\r\n{}{headers}\r\n", self.auth_header_as("anyone"))
    }
}

impl Proxy {
    #[track_caller]
    pub fn start(dir: &TestDir, mut command: Command) -> Self {
        let output = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [stdout, stderr] =
            output.each_ref().map(|file| File::options().append(true).open(file).unwrap());
        let child = command.stdout(stdout).stderr(stderr).spawn().unwrap();
        let mut proxy = Self { dir: dir.clone(), child, output, address: ([0; 4], 0).into() };
        eventually("the proxy to listen", || {
            assert!(proxy.child.try_wait().unwrap().is_none(), "{}", proxy.stderr());
            proxy.stderr().contains("listening on").then_some(())
        });
        proxy.address = proxy.address_after("listening on ");
        proxy
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.output[0]).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.output[1]).unwrap()
    }

    #[track_caller]
    pub fn await_stderr(&self, text: &str) {
        eventually(text, || self.stderr().contains(text).then_some(()));
    }

    /// Returns the address that follows `text` in the proxy's start-up messages.
    #[track_caller]
    pub fn address_after(&self, text: &str) -> SocketAddr {
        self.stderr()
            .split_once(text)
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn url_for(&self, token: &Token) -> String {
        format!("http://anyone:{}@{}", token.secret, self.address)
    }

    pub fn client(&self) -> RawConn {
        RawConn::new(TcpStream::connect(self.address).unwrap())
    }

    /// Sends `bytes` on a new connection, and returns the response.
    #[track_caller]
    pub fn send_raw(&self, bytes: impl AsRef<[u8]>) -> Message {
        self.client().send(bytes).message()
    }

    #[track_caller]
    pub fn get(&self, token: &Token, url: &str) -> Message {
        self.send_raw(token.head("GET", url, ""))
    }

    #[track_caller]
    pub fn post(&self, token: &Token, url: &str, body: &str) -> Message {
        self.send_raw(
            token.head("POST", url, &format!("Content-Length: {}\r\n", body.len())) + body,
        )
    }

    /// Sends a CONNECT, and returns its verdict, such as `200` or `403 domain_not_listed`.
    #[track_caller]
    pub fn connect(&self, token: &Token, target: &str) -> String {
        self.send_raw(token.head("CONNECT", target, "")).verdict()
    }

    /// Waits until a CONNECT gets this verdict.
    #[track_caller]
    pub fn await_verdict(&self, token: &Token, target: &str, verdict: &str) {
        eventually(verdict, || (self.connect(token, target) == verdict).then_some(()));
    }

    /// Opens a tunnel to `ok.test`, and returns the client's and the origin's end.
    #[track_caller]
    pub fn tunnel(&self, token: &Token, origin: &Origin) -> (RawConn, RawConn) {
        self.tunnel_to("ok.test", token, origin)
    }

    #[track_caller]
    pub fn tunnel_to(&self, host: &str, token: &Token, origin: &Origin) -> (RawConn, RawConn) {
        let mut client = self.client();
        let head = token.head("CONNECT", &format!("{host}:{}", origin.port), "");
        assert_eq!(client.send(head).head().verdict(), "200");
        (client, origin.accept())
    }

    #[track_caller]
    pub fn admin(&self, path: &str) -> Message {
        let stream = TcpStream::connect(self.address_after("metrics at ")).unwrap();
        RawConn::new(stream).send(format!("GET {path} HTTP/1.1\r\n\r\n")).message()
    }

    /// The value of a series, such as `egret_store_up`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> u64 {
        let page = self.admin("/metrics").body;
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("there is no {series} in:\n{page}")).parse().unwrap()
    }

    /// Kills the process, as a crash would.
    pub fn kill(self) -> TestDir {
        self.dir.clone()
    }

    /// Merges `changes` into the policy file, and waits until the proxy has reloaded the file.
    #[track_caller]
    pub fn change_policy(&self, changes: Value) {
        let reloads = || self.records(json!({ "event": "reload", "result": "loaded" })).len();
        let before = reloads();
        self.write_policy(merged(self.policy(), changes));
        eventually("a reload", || (reloads() > before).then_some(()));
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the proxy to exit", || self.child.try_wait().unwrap()).code()
    }

    #[track_caller]
    pub fn stop(mut self) -> TestDir {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code(), Some(0), "{}", self.stderr());
        self.dir.clone()
    }
}

impl Deref for Proxy {
    type Target = TestDir;

    fn deref(&self) -> &TestDir {
        &self.dir
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Returns a process's anonymous resident memory, which excludes the program's code. Linux only.
pub fn resident_kib(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}
