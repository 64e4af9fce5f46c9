//! A network that has only loopback, on which one mock answers for the model, git and MCP hosts.

use std::process::Command;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sched::{CloneFlags, unshare};

use crate::git_server::GitServer;
use crate::harness::*;
use crate::models::{self, Call};
use crate::testbed::locate;

pub const MODEL_KEY: &str = "made-up-model-key-7f3a9c";
pub const GIT_KEY: &str = "made-up-git-key-51be20";
pub const MCP_KEY: &str = "made-up-mcp-key-c04d88";
pub const MCP_URL: &str = "https://mcp.example.org/mcp";
pub const MCP_ANSWER: &str = "The tracker has no open tickets.";

/// A program acts differently when it is given another base URL, so the mock has the vendors' names.
/// The policy maps each to loopback, and the namespace has no route to anywhere else.
const HOSTS: [&str; 9] = [
    "api.anthropic.com",
    "api.github.com",
    "api.openai.com",
    "generativelanguage.googleapis.com",
    "git.example.org",
    "github.com",
    "mcp.example.org",
    "models.example.org",
    "raw.githubusercontent.com",
];

pub struct Servers {
    pub git: Arc<GitServer>,
    pub received: Received,
    pub ca_pem: String,
}

impl Servers {
    /// Moves this thread into a new network namespace. The threads and processes that it starts follow.
    pub fn start(calls: Vec<Call>) -> Self {
        unshare(CloneFlags::CLONE_NEWNET).expect("this suite needs root, for a network namespace");
        run_to_completion(Command::new(locate("ip")).args(["link", "set", "lo", "up"])).succeeded();
        assert!(if_addrs::get_if_addrs().unwrap().iter().all(if_addrs::Interface::is_loopback));

        let identity = tls::Identity::with(|leaf| {
            leaf.subject_alt_names =
                HOSTS.map(|name| rcgen::SanType::DnsName(name.try_into().unwrap())).into();
        });
        let git = Arc::new(GitServer::new());
        let shared = Arc::clone(&git);
        let origin = Origin::at_port("127.0.0.1", 443).unwrap();
        let received = origin.mock(&identity, move |request| respond(request, &shared, &calls));
        Self { git, received, ca_pem: identity.ca_pem }
    }

    /// The value of `proxy.hosts`.
    pub fn hosts() -> Value {
        HOSTS.into_iter().map(|name| (name, json!(["127.0.0.1"]))).collect()
    }
}

/// Each server requires its own key.
fn respond(request: &Message, git: &GitServer, calls: &[Call]) -> Reply {
    let (key, reply): (_, &dyn Fn() -> Option<Reply>) = match request.header("host").unwrap() {
        // aider then uses the list of prices that it was installed with.
        "raw.githubusercontent.com" => return Reply::new(404, ""),
        "github.com" | "git.example.org" => (GIT_KEY, &|| git.respond(request)),
        "mcp.example.org" => (MCP_KEY, &|| Some(mcp(request))),
        _ => (MODEL_KEY, &|| models::respond(request, calls)),
    };
    if key_of(request).as_deref() != Some(key) {
        return Reply::new(401, "");
    }
    reply().unwrap_or(Reply::new(404, ""))
}

fn key_of(request: &Message) -> Option<String> {
    let mut headers = ["x-api-key", "x-goog-api-key", "authorization"].into_iter();
    let value = headers.find_map(|name| request.header(name))?;
    let Some(login) = value.strip_prefix("Basic ") else {
        return Some(value.trim_start_matches("Bearer ").to_owned());
    };
    let login = String::from_utf8(BASE64_STANDARD.decode(login).ok()?).ok()?;
    Some(login.split_once(':')?.1.to_owned())
}

fn mcp(request: &Message) -> Reply {
    if request.method() != "POST" {
        return Reply::new(405, "");
    }
    let message = request.json();
    let answer = match message["method"].as_str().unwrap() {
        _ if message["id"].is_null() => return Reply::new(202, ""),
        "initialize" => json!({ "result": {
            "protocolVersion": "2025-06-18", "capabilities": { "tools": {} },
            "serverInfo": { "name": "tracker", "version": "1" },
        } }),
        "tools/list" => json!({ "result": {
            "tools": [{ "name": "tickets", "description": "Lists tickets.", "inputSchema": { "type": "object", "properties": {} } }],
        } }),
        "tools/call" => {
            json!({ "result": { "content": [{ "type": "text", "text": MCP_ANSWER }] } })
        }
        _ => json!({ "error": { "code": -32601, "message": "no such method" } }),
    };
    Reply::json(merged(json!({ "jsonrpc": "2.0", "id": message["id"] }), answer))
}
