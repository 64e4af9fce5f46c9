//! `egret check`

use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context as _;
use clap::Args;
use http::Method;
use serde::Serialize;
use serde_json::json;

use super::{CommandResult, Context, DENIED, output};
use crate::audit::{CallerFields, Decision, ServiceFields};
use crate::config::{Policy, parse_tool};
use crate::identity::RightsBuilder;
use crate::inspect::{Description, SimulatedRequest};
use crate::policy::{DenyReason, Detail, Facts, Protocol, Rights, Scheme, Target, Tool, Verdict};
use crate::proxy::Refusal;
use crate::sys::interfaces::local_addresses;
use crate::sys::program::is_same_program;

#[derive(Args)]
pub(super) struct CheckArgs {
    /// The agent that makes the request
    #[arg(long)]
    agent: String,
    /// One of the agent's sessions
    #[arg(long)]
    session: Option<String>,
    /// Check as a credential that is bound to this tool
    #[arg(long, value_parser = parse_tool)]
    tool: Option<Tool>,
    /// The request's method [default: GET for a URL whose requests the proxy would see, else CONNECT]
    #[arg(long)]
    method: Option<Method>,
    /// A file that holds the request's body, or - for standard input. The default method becomes POST
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// What the name resolves to [default: its entry in proxy.hosts]
    #[arg(long = "address", value_name = "IP")]
    addresses: Vec<IpAddr>,
    /// Ask instead whether the exec tool may run this command, by its first word
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["target", "method", "body", "addresses"])]
    exec: Option<String>,
    /// A URL, or host:port
    #[arg(required_unless_present = "exec")]
    target: Option<String>,
}

#[derive(Serialize)]
struct Explained<'a> {
    #[serde(flatten)]
    decision: Decision<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

impl CheckArgs {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let policy = context.policy()?;
        let effective = Arc::clone(policy.layers.effective(&self.agent, self.session.as_deref())?);
        let stored = context.state(&policy).read(|store| store.read_agent(&self.agent))?;
        let builder = RightsBuilder::new(&policy, &stored, &[], &local_addresses()?);
        let rights = Rights {
            tool: self.tool,
            ..builder.rights(&self.agent, self.session.as_deref(), effective)
        };
        let allowed = match &self.exec {
            Some(command) => self.explain_command(context, &rights, command)?,
            None => self.explain_target(context, &policy, &rights)?,
        };
        Ok(if allowed { ExitCode::SUCCESS } else { DENIED.into() })
    }

    fn explain_target(
        &self,
        context: &Context,
        policy: &Policy,
        rights: &Rights,
    ) -> anyhow::Result<bool> {
        let text = self.target.as_deref().unwrap_or_default().trim();
        let parsed = text.parse::<Target>();
        let target = parsed.as_ref().ok();
        let known = target.and_then(|target| policy.settings.fixed_addresses(target.host()));
        let addresses = Some(&self.addresses[..]).filter(|given| !given.is_empty()).or(known);
        let body_limit = policy.settings.proxy_limits.memory.inspected_body;
        let body = self
            .body
            .as_deref()
            .map(|path| read_body(path).with_context(|| format!("cannot read {}", path.display())));
        let (method, body) = (self.method.as_ref().map(Method::as_str), body.transpose()?);
        let description = Description { url: text, method, body: body.as_deref() };
        let simulated = SimulatedRequest::new(description, rights, body_limit);
        let authorize = |addresses| simulated.authorize(rights, parsed.as_ref(), addresses);
        let would_resolve = authorize(None).is_ok();
        let result = authorize(Some(addresses.unwrap_or_default()));
        let obligations = result.as_ref().ok().map(|allow| allow.obligations.clone());
        let service = ServiceFields::of(result.as_ref(), true);
        let verdict = Verdict::from(result);
        let denial = verdict.denial();
        let explanation = denial.cloned().map(Refusal::from).map(|refusal| match target {
            Some(target) => refusal.explain_to_operator(rights, &simulated.facts(target)),
            None => refusal.explain(None),
        });
        let detail = denial.and_then(|denial| match denial.askable {
            true => Some(Detail::ApprovalRequired),
            false => denial.detail,
        });

        let request = simulated.request();
        let secrets = obligations.iter().flat_map(|obligations| &obligations.inject);
        let secrets = secrets.map(|secret| &*secret.name).collect::<Vec<_>>().join(",");
        let decision = Decision {
            caller: CallerFields {
                agent: Some(&self.agent),
                session: self.session.as_deref(),
                tool: self.tool.map(Into::into),
                ..CallerFields::default()
            },
            secret: Some(&*secrets).filter(|names| !names.is_empty() && request.is_some()),
            method: Some(&simulated.method),
            host: target.map(Target::host),
            port: target.map(Target::port),
            path: request.map(|request| request.path.as_str()),
            decision: verdict.decision(),
            reason: verdict.reason(),
            detail: detail.map(Detail::message),
            code: detail.map(Detail::code),
            rule: verdict.rule(),
            request_rule: denial.and_then(|denial| denial.request_rule.as_deref()),
            layer: verdict.layer(),
            sandbox: Some(rights.effective.sandbox.value),
            addresses: addresses.filter(|_| would_resolve),
            address: denial.and_then(|denial| denial.address),
            policy: &policy.digest,
            ..Decision::default()
        };
        let decision = decision.with_service(service.as_ref());
        if context.json {
            output::json(&Explained { decision, remedy: explanation.map(|e| e.remedy) })?;
            return Ok(verdict.is_allowed());
        }
        let unresolved = "not looked up, so not checked: give one with --address";
        let addresses =
            decision.addresses.map(output::joined).unwrap_or_else(|| unresolved.to_owned());
        let broke_rule = denial.is_some_and(|denial| {
            use DenyReason::*;
            matches!(denial.reason, RequestNotAllowed | BodyTooLarge | ProtocolNotAllowed)
        });
        let protocols = target
            .filter(|_| verdict.is_allowed() && request.is_none())
            .and_then(|target| describe_protocols(rights, &simulated.facts(target)));
        let entries = target.filter(|_| would_resolve || broke_rule);
        let entries = entries.into_iter().flat_map(|target| rights.request_rules(target));
        let entries = entries.map(|(layer, entry)| {
            ("requestRules", Some(format!("{} ({layer})", serde_json::Value::from(entry))))
        });
        let over_tls = obligations.filter(|_| simulated.scheme == Scheme::Https);
        let tls = over_tls.map(|tls| if tls.intercept { "intercepted" } else { "passed through" });
        let fields = [
            ("decision", Some(verdict.to_string())),
            ("target", target.map(Target::to_string)),
            ("request", request.map(|facts| format!("{} {}", facts.method, facts.path.as_str()))),
            ("service", decision.service.map(str::to_owned)),
            ("operation", decision.operation.map(str::to_owned)),
            ("object", decision.object.map(str::to_owned)),
            ("why", explanation.as_ref().map(|explanation| explanation.why.to_owned())),
            ("detail", decision.detail.map(str::to_owned)),
            ("rule", decision.rule.map(ToString::to_string)),
            ("requestRule", decision.request_rule.map(str::to_owned)),
            ("layer", decision.layer.map(|layer| layer.to_string())),
            ("sandbox", Some(rights.effective.sandbox.value.to_string())),
            ("addresses", would_resolve.then_some(addresses)),
            ("protocols", protocols),
            ("tls", tls.filter(|_| rights.intercepts_any()).map(str::to_owned)),
            ("secret", Some(secrets.clone()).filter(|names| !names.is_empty())),
            ("remedy", explanation.map(|explanation| explanation.remedy)),
        ];
        show(fields.into_iter().chain(entries))?;
        Ok(verdict.is_allowed())
    }

    fn explain_command(
        &self,
        context: &Context,
        rights: &Rights,
        command: &str,
    ) -> anyhow::Result<bool> {
        let program = shlex::Shlex::new(command).next();
        let program = program.context("--exec needs a command, with its quotes closed")?;
        let policy_folder = context.policy_file().parent().unwrap_or(Path::new(""));
        let workdir = rights.effective.workdir.value.as_deref().unwrap_or(Path::new(""));
        let verdict = rights.check_command(|entry| {
            is_same_program(entry, policy_folder, program.as_ref(), workdir)
        });
        let decision = if verdict.allowed { "allow" } else { "deny" };
        if context.json {
            let mut fields = json!({
                "agent": self.agent,
                "session": self.session,
                "tool": Tool::Exec,
                "command": program,
                "decision": decision,
                "reason": verdict.reason,
                "rule": verdict.rule,
                "layer": verdict.layer,
            });
            fields
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|_, v| !v.is_null()));
            output::json(&fields)?;
        } else {
            show([
                ("decision", Some(format!("{decision} ({})", verdict.reason))),
                ("command", Some(program.clone())),
                ("layer", verdict.layer.map(|layer| layer.to_string())),
            ])?;
        }
        Ok(verdict.allowed)
    }
}

fn read_body(path: &Path) -> anyhow::Result<Vec<u8>> {
    const MAX: u64 = 1 << 30;
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut body = Vec::new();
    anyhow::ensure!(source.take(MAX + 1).read_to_end(&mut body)? as u64 <= MAX, "it is over 1 GiB");
    Ok(body)
}

/// Says so if an allowed tunnel may carry only TLS and HTTP, unless its port is meant for those.
fn describe_protocols(rights: &Rights, facts: &Facts<'_>) -> Option<String> {
    if matches!(facts.target.port(), 80 | 443) {
        return None;
    }
    let denial = rights.authorize(&Facts { protocol: Some(&Protocol::Other), ..*facts }).err()?;
    let remedy = Refusal::from(denial).explain_to_operator(rights, facts).remedy;
    Some(format!("only TLS and HTTP. For any other: {remedy}"))
}

fn show<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> io::Result<()> {
    output::columns(fields.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])))
}
