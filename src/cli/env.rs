//! `egret env`

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::labels::LabelArgs;
use super::output::{self, time};
use super::token::{Create, IssuedToken};
use super::{CommandResult, Context, SUCCESS};
use crate::config::{AgentListKey, AgentPort, Policy, ProxyUrl, parse_duration, parse_tool};
use crate::launch::{chromium_flags, proxy_variables};
use crate::policy::{Host, Target, Tool};
use crate::sys::interfaces::connectable_address;
use crate::sys::text::notice;

/// The internal network of `docker-compose.yml`.
const INTERNAL_NETWORK: &str = "egret-inside";

#[derive(Args)]
pub(super) struct Env {
    /// The agent whose settings to print
    #[arg(long)]
    agent: String,
    /// The agent's session to use
    #[arg(long)]
    session: Option<String>,
    /// Restrict the token to this tool's allowlist
    #[arg(long, value_parser = parse_tool)]
    tool: Option<Tool>,
    /// How long the token is valid
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "24h")]
    ttl: Duration,
    #[command(flatten)]
    labels: LabelArgs,
    /// The name or address at which the client reaches the proxy, if it differs from the default
    #[arg(long, value_parser = parse_host)]
    host: Option<Host>,
    /// The output format [default: shell, or json with --json]
    #[arg(long)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// `export` lines, for `eval`
    Shell,
    /// NAME=value lines
    Dotenv,
    /// A JSON object of variables
    Json,
    /// Chromium flags that use the agent's own port
    Chromium,
    /// The options of Playwright's `launch`, as JSON
    Playwright,
    /// Settings for openclaw.json: for the gateway, or with --tool for a sandbox (exec) or the browser
    Openclaw,
}

impl Env {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let policy = context.policy()?;
        let agent_listener_url = self.agent_listener_url(&policy)?;
        match self.format.unwrap_or(if context.json { Format::Json } else { Format::Shell }) {
            Format::Chromium => {
                // The flags are unquoted, for use in `$(…)`.
                output::line(self.browser_flags(agent_listener_url)?.join(" "))?;
            }
            Format::Openclaw => {
                output::json(&self.for_openclaw(context, &policy, agent_listener_url)?)?
            }
            Format::Playwright => {
                let mut proxy = json!({ "server": agent_listener_url, "bypass": "<-loopback>" });
                if agent_listener_url.is_none() {
                    let url = self.issue_proxy_url(context, &policy)?;
                    let (server, userinfo) = ProxyUrl::parse(&url).map_err(anyhow::Error::msg)?;
                    let (username, password) =
                        userinfo.as_deref().and_then(|p| p.split_once(':')).unzip();
                    proxy = json!({ "server": server.to_string(), "username": username, "password": password, "bypass": "<-loopback>" });
                }
                // Playwright derives the first two flags from `proxy`.
                output::json(&json!({ "proxy": proxy, "args": chromium_flags("")[2..] }))?;
            }
            Format::Json => {
                output::json(&self.variables(context, &policy)?.into_iter().collect::<Value>())?
            }
            Format::Dotenv => {
                for (name, value) in self.variables(context, &policy)? {
                    let quote = if value.contains(' ') { "\"" } else { "" };
                    output::line(format_args!("{name}={quote}{value}{quote}"))?;
                }
            }
            Format::Shell => {
                for (name, value) in self.variables(context, &policy)? {
                    output::line(format_args!("export {name}={}", shlex::try_quote(&value)?))?;
                }
                output::line("unset XDG_CURRENT_DESKTOP")?;
            }
        }
        SUCCESS
    }

    fn browser_flags(&self, agent_listener_url: Option<String>) -> anyhow::Result<[String; 4]> {
        let server = agent_listener_url.with_context(|| {
            let port = match self.tool {
                Some(tool) => format!(r#"{{ address: "127.0.0.1:3201", tool: "{tool}" }}"#),
                None => r#""127.0.0.1:3201""#.to_owned(),
            };
            format!(
                "Chromium cannot send credentials, so it needs \
                 a dedicated listener for the agent, and no session: \
                 set `listen: {port}` in agent {:?}, or use `egret run`",
                self.agent
            )
        })?;
        Ok(chromium_flags(&server))
    }

    fn for_openclaw(
        &self,
        context: &Context,
        policy: &Policy,
        agent_listener_url: Option<String>,
    ) -> anyhow::Result<Value> {
        Ok(match self.tool {
            None => {
                let url = self.issue_proxy_url(context, policy)?;
                let mut settings = json!({ "proxy": { "enabled": true, "proxyUrl": url } });
                let rights = policy.rights(&self.agent, self.session.as_deref())?;
                if !policy
                    .layers
                    .acted_for(&self.agent, self.session.as_deref(), &rights)
                    .is_empty()
                {
                    // The plugin's `web_fetch` can take that name only while OpenClaw's is off.
                    settings["tools"] = json!({ "web": { "fetch": { "enabled": false } } });
                }
                settings
            }
            // Behind a proxy, OpenClaw navigates only if its own address check is off. Egret's
            // address check still applies.
            Some(Tool::Browser) => json!({ "browser": {
                "extraArgs": self.browser_flags(agent_listener_url)?,
                "ssrfPolicy": { "dangerouslyAllowPrivateNetwork": true },
            } }),
            Some(Tool::Exec) => {
                ensure!(
                    self.host
                        .as_ref()
                        .or(policy.settings.public_url.as_ref().map(|url| url.address.host()))
                        .is_some_and(|host| !host.is_loopback()),
                    "a sandbox has its own loopback interface: use --host to give the address at which it reaches the proxy"
                );
                let env: Value = self.variables(context, policy)?.into_iter().collect();
                let sandbox = json!({ "docker": { "network": INTERNAL_NETWORK, "env": env } });
                if policy.layers.openclaw.spelling == AgentListKey::List {
                    notice(
                        "`openclaw config patch` cannot merge into agents.list: merge these settings \
                         by hand, or run `openclaw doctor --fix` and print them again",
                    );
                }
                // OpenClaw ignores `list` if `entries` is present, so the two must not be mixed.
                json!({ "agents": match policy.layers.openclaw.spelling {
                    AgentListKey::List => json!({ "list": [{ "id": self.agent, "sandbox": sandbox }] }),
                    AgentListKey::Entries => json!({ "entries": { &self.agent: { "sandbox": sandbox } } }),
                } })
            }
            Some(tool) => bail!("OpenClaw has no proxy setting for {tool} alone: leave --tool out"),
        })
    }

    fn with_host_override(&self, url: ProxyUrl) -> ProxyUrl {
        let Some(host) = self.host.clone() else { return url };
        ProxyUrl { address: Target::new(host, url.address.port()), ..url }
    }

    /// The URL of the agent's own listener, if it has one that matches the requested session and
    /// tool.
    fn agent_listener_url(&self, policy: &Policy) -> anyhow::Result<Option<String>> {
        let port = policy.layers.agent(&self.agent)?.1.port.as_ref();
        ensure!(
            self.labels.is_empty() || self.format != Some(Format::Chromium),
            "labels need a token, which Chromium's flags cannot carry: use `egret run --label`"
        );
        let matches_request = |port: &&AgentPort| {
            self.session.is_none()
                && self.labels.is_empty()
                && (self.tool.is_none() || self.tool == port.tool)
        };
        let Some(port) = port.filter(matches_request) else { return Ok(None) };
        ensure!(
            port.address.port() != 0 || self.format != Some(Format::Chromium),
            "the agent's port is 0, so it changes at every start: set a fixed port"
        );
        let url = self.with_host_override(connectable_address(port.address).into());
        Ok((port.address.port() != 0).then(|| url.to_string()))
    }

    /// The variables are for another process, so they do not extend this process's values.
    fn variables(
        &self,
        context: &Context,
        policy: &Policy,
    ) -> anyhow::Result<Vec<(String, String)>> {
        Ok(proxy_variables(&self.issue_proxy_url(context, policy)?, |_| None))
    }

    fn issue_proxy_url(&self, context: &Context, policy: &Policy) -> anyhow::Result<String> {
        let (agent, session, labels) =
            (self.agent.clone(), self.session.clone(), self.labels.clone());
        let issued =
            Create { agent, session, tool: self.tool, ttl: Some(self.ttl), tools: None, labels }
                .issue(context, policy)?;
        notice(format_args!(
            "made token {}, which ends {}",
            issued.token.id,
            output::or_dash(issued.token.expires.map(time))
        ));
        Ok(IssuedToken { proxy: self.with_host_override(issued.proxy), ..issued }.url())
    }
}

fn parse_host(text: &str) -> Result<Host, &'static str> {
    Host::parse(text).or(Err("expected a name or an address, with no port"))
}
