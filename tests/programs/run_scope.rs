//! Tests which of the store's changes reach the proxy inside `egret run`.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use crate::harness::*;

/// A launch of agent `a` that waits for its standard input to close.
struct Launch {
    child: Child,
    address: String,
    token: Token,
    /// A destination that agent `a` may not reach.
    target: String,
}

impl Launch {
    fn start(dir: &TestDir, origin: &Origin) -> Self {
        let mut command =
            dir.command("run --agent a --no-jail -- /bin/sh -c 'echo $http_proxy; read line'");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (login, address) = url.trim_end_matches('/').rsplit_once('@').unwrap();
        let token = Token::of(login.rsplit(':').next().unwrap());
        Self {
            child,
            address: address.to_owned(),
            token,
            target: format!("no.test:{}", origin.port),
        }
    }

    fn send(&self, text: String) -> Message {
        RawConn::new(TcpStream::connect(&self.address).unwrap()).send(text).message()
    }

    fn post_session(&self, body: &str) -> Message {
        let length = format!("Content-Length: {}\r\n", body.len());
        self.send(self.token.head("POST", "http://egret.internal/sessions", &length) + body)
    }

    #[track_caller]
    fn await_verdict(&self, token: &Token, verdict: &str) {
        let connect = token.head("CONNECT", &self.target, "");
        eventually(verdict, || (self.send(connect.clone()).verdict() == verdict).then_some(()));
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

#[test]
fn a_launch_follows_its_agent_and_its_own_sub_agents_and_knows_no_other_token() {
    let origin = Origin::new();
    let dir = TestDir::new(policy_for(&origin));
    let other = dir.token("--agent a");
    let launch = Launch::start(&dir, &origin);
    let created = launch.post_session(r#"{ "allowedDomains": ["no.test"], "ttl": "1h" }"#);
    let child = Token::from(&created.json());

    launch.await_verdict(&other, "407 credentials_invalid");
    launch.await_verdict(&child, "403 domain_not_listed");
    dir.json("grant add --agent a no.test --ttl 1h");
    launch.await_verdict(&child, "200");
    dir.json(&format!("token revoke {}", child.id));
    launch.await_verdict(&child, "407 credentials_invalid");
    dir.json("agent suspend a");
    launch.await_verdict(&launch.token, "403 agent_suspended");
}

#[test]
fn a_launch_follows_the_agents_that_it_acts_for_if_it_had_the_right_at_the_start() {
    const FOR_B: &str = r#"{ "agent": "b", "ttl": "1h" }"#;
    let origin = Origin::new();
    let dir =
        TestDir::new(merged(policy_for(&origin), json!({ "agents": { "b": web(["ok.test"]) } })));
    let (other, earlier) = (dir.token("--agent b"), Launch::start(&dir, &origin));
    dir.write_policy(merged(dir.policy(), json!({ "agents": { "a": { "actsFor": ["b"] } } })));
    eventually("advice to start again", || {
        earlier.post_session(FOR_B).body.contains("start `egret run` again").then_some(())
    });

    let mut launch = Launch::start(&dir, &origin);
    let b = Token::from(&launch.post_session(FOR_B).json());
    launch.await_verdict(&other, "407 credentials_invalid");
    launch.await_verdict(&b, "403 domain_not_listed");
    dir.json("grant add --agent b no.test --ttl 1h");
    launch.await_verdict(&b, "200");
    dir.json("agent suspend b");
    launch.await_verdict(&b, "403 agent_suspended");
    launch.await_verdict(&launch.token, "403 domain_not_listed");

    let runs = dir.json("runs list");
    for run in runs.as_array().unwrap() {
        dir.json(&format!("runs stop {}", run["id"].as_str().unwrap()));
    }
    eventually("the launch to end", || launch.child.try_wait().unwrap());
    assert!(!dir.json("token list --all").to_string().contains(&b.id));
}
