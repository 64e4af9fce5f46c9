//! `POST /sessions`: a token for a sub-agent, whose rights can only be narrower than its parent's,
//! or for an agent that the caller's `actsFor` names.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::AgentApiError;
use crate::audit::{Change, Event};
use crate::config::{Presets, ProxyUrl, check_label, parse_duration, parse_tool};
use crate::control::{ControlPlane, Role};
use crate::flow_control::IncomingBody;
use crate::identity::{Caller, CredentialKey, ListenerAuth, TokenSecret};
use crate::limits::Direction;
use crate::policy::{Host, Target};
use crate::proxy::conn::ConnectionInfo;
use crate::proxy::exchange::{Exchange, Meter};
use crate::proxy::record::Recorder;
use crate::store::{Delegation, Labels, Token};
use crate::sys::clock;
use crate::sys::text::truncate_str;

const MAX_BODY: usize = 64 << 10;

/// A sub-agent's first request compiles its list, in each process and after each reload.
const MAX_RULES: usize = 256;

const EXAMPLE: &str = r#"{"allowedDomains": ["example.org"], "ttl": "10m", "name": "optional"}"#;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SessionRequest {
    allowed_domains: Option<Vec<String>>,
    agent: Option<String>,
    tool: Option<String>,
    ttl: String,
    name: Option<String>,
    #[serde(default)]
    services: Vec<String>,
    #[serde(default)]
    labels: Labels,
}

pub(crate) struct Sessions {
    pub control: Arc<ControlPlane>,
    pub recorder: Arc<Recorder>,
    pub role: Role,
    /// The first listener that accepts tokens, which is where a sub-agent is sent.
    pub token_listener: Arc<OnceLock<SocketAddr>>,
}

impl Sessions {
    pub(super) async fn create(
        &self,
        exchange: &Arc<Exchange>,
        body: IncomingBody,
    ) -> Result<Value, AgentApiError> {
        let request: SessionRequest = serde_json::from_slice(&read_body(exchange, body).await?)
            .map_err(|error| {
                AgentApiError(StatusCode::BAD_REQUEST, format!("{error}: send JSON like {EXAMPLE}"))
            })?;
        let parent = exchange.caller();
        if matches!(parent.key, CredentialKey::Workload(_)) {
            let error = "first exchange the identity token with POST /token";
            return Err(AgentApiError(StatusCode::FORBIDDEN, error.into()));
        }
        let proxy_limits = &parent.policy.settings.proxy_limits;
        let (max_depth, max_live) = (proxy_limits.sub_agent_depth, proxy_limits.sub_agents);
        if let Some(agent) = &request.agent {
            check_acts_for(&parent, agent)?;
        } else if parent.lineage.len() as u64 >= max_depth {
            let error =
                format!("sub-agents may nest only {max_depth} deep (proxy.limits.subAgentDepth)");
            return Err(AgentApiError(StatusCode::FORBIDDEN, error));
        }
        let secret = TokenSecret::generate().map_err(|_| unavailable("randomness"))?;
        let token = new_token(request, &parent, &secret)
            .map_err(|error| AgentApiError(StatusCode::BAD_REQUEST, error))?;

        let stored = token.clone();
        let added = self.control.with_store(Some(&parent.agent), move |store| {
            store.add_delegated_token(&stored, max_live)
        });
        if !added.await.map_err(|_| unavailable("the store"))? {
            let error = format!(
                "{max_live} sub-agents are live already (proxy.limits.subAgents): wait for one to expire"
            );
            return Err(AgentApiError(StatusCode::TOO_MANY_REQUESTS, error));
        }
        if !token.is_sub_agent()
            && !self.control.snapshot().contains(&CredentialKey::Secret(secret.digest()))
        {
            let error = "this launch follows only its own agent: start `egret run` again, so that actsFor takes effect";
            return Err(AgentApiError(StatusCode::FORBIDDEN, error.into()));
        }
        self.hand_over(exchange, "delegate", &token, &secret).await
    }

    /// Records a new token, and returns the response that reveals it.
    pub(super) async fn hand_over(
        &self,
        exchange: &Exchange,
        action: &'static str,
        token: &Token,
        secret: &TokenSecret,
    ) -> Result<Value, AgentApiError> {
        let parent = exchange.caller();
        // If the record fails, nobody ever learns the token's secret.
        let event = Event::Token(Change { by: &parent.id, ..Change::of_token(action, token) });
        if !self.recorder.record_event(&parent, &event).written().await {
            return Err(unavailable("the audit log"));
        }
        let url = self.url_for_sub_agent(&exchange.connection, &parent);
        Ok(json!({
            "id": token.id,
            "token": secret.reveal(),
            "proxyUrl": secret.proxy_url(&token.agent, &token.id, &url),
            "expires": token.expires,
        }))
    }

    /// This is never the parent's own port, where a sub-agent could become its parent by leaving out
    /// its token.
    fn url_for_sub_agent(&self, connection: &ConnectionInfo, parent: &Caller) -> ProxyUrl {
        let ConnectionInfo { peer, local, .. } = connection;
        let public_url = &parent.policy.settings.public_url;
        if let Some(tls) = peer.tls.get().filter(|_| public_url.is_none()) {
            let host = tls.server.clone().unwrap_or(Host::Address(local.ip()));
            return ProxyUrl { is_tls: true, address: Target::new(host, local.port()) };
        }
        match (&peer.auth, public_url, self.token_listener.get()) {
            (_, Some(public_url), _) if self.role == Role::Serve => public_url.clone(),
            (ListenerAuth::Shared, ..) | (.., None) => (*local).into(),
            (.., Some(shared)) if shared.ip().is_unspecified() => {
                SocketAddr::new(local.ip(), shared.port()).into()
            }
            (.., Some(shared)) => (*shared).into(),
        }
    }
}

pub(super) fn unavailable(what: &str) -> AgentApiError {
    AgentApiError(StatusCode::SERVICE_UNAVAILABLE, format!("{what} is unavailable"))
}

pub(super) async fn read_body(
    exchange: &Arc<Exchange>,
    body: IncomingBody,
) -> Result<Vec<u8>, AgentApiError> {
    // The chunks are copied as they arrive, because each may keep a whole read buffer alive.
    let (mut chunks, mut body) = (Limited::new(body, MAX_BODY), Vec::new());
    while let Some(frame) = chunks.frame().await {
        let frame = frame.map_err(|error| match error.is::<LengthLimitError>() {
            true => AgentApiError(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 64 KiB".into()),
            false => AgentApiError(StatusCode::BAD_REQUEST, "the body is cut short".into()),
        })?;
        body.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
    }
    let _ = Meter::new(exchange).add(Direction::Up, body.len());
    Ok(body)
}

fn check_acts_for(caller: &Caller, agent: &str) -> Result<(), AgentApiError> {
    if caller.acts_for().iter().any(|name| **name == *agent) {
        return Ok(());
    }
    let error = format!(
        "this credential may not act for agent {:?}. The operator could add that agent to \
         agents.{}.actsFor, which holds for a credential with no session, tool, tools or parent",
        truncate_str(agent, 100),
        caller.agent
    );
    Err(AgentApiError(StatusCode::FORBIDDEN, error))
}

fn new_token(
    request: SessionRequest,
    parent: &Caller,
    secret: &TokenSecret,
) -> Result<Token, String> {
    let SessionRequest { allowed_domains, agent, tool, ttl, name, services, labels } = request;
    let ttl = parse_duration(&ttl).map_err(|error| format!("ttl: {error}"))?;
    let token = Token {
        labels: parent.labels.with(labels.iter()).map_err(|error| format!("labels: {error}"))?,
        expires: parent.expires.into_iter().chain([clock::after(ttl)]).min(),
        ..Token::new("tok", secret.digest(), &parent.agent)
    };
    let delegation = Delegation {
        parent: parent.id.to_string(),
        parent_key: parent.key.to_stored(),
        root: parent.root.to_stored(),
        name,
        domains: Vec::new(),
        services,
        actor: None,
    };
    match (agent, allowed_domains) {
        (Some(agent), None) if delegation.name.is_none() && delegation.services.is_empty() => {
            let tool = tool.as_deref().map(parse_tool).transpose();
            let tool = tool.map_err(|error| format!("tool: {error}"))?;
            Ok(Token {
                agent,
                tool: tool.map(|tool| tool.to_string()),
                delegation: Some(Delegation {
                    actor: Some(parent.agent.to_string()),
                    ..delegation
                }),
                ..token
            })
        }
        (Some(_), _) => Err("agent: it cannot go with allowedDomains, name or services".into()),
        (None, _) if tool.is_some() => Err("tool: a sub-agent keeps its parent's tool".into()),
        (None, None) => Err(format!("missing field `allowedDomains`: send JSON like {EXAMPLE}")),
        (None, Some(domains)) => Ok(Token {
            session: parent.session.as_deref().map(str::to_owned),
            tool: parent.rights.tool.map(|tool| tool.to_string()),
            delegation: Some(check_sub_agent(Delegation { domains, ..delegation }, parent)?),
            ..token
        }),
    }
}

fn check_sub_agent(mut delegation: Delegation, parent: &Caller) -> Result<Delegation, String> {
    let Delegation { name, domains, services, .. } = &mut delegation;
    name.as_deref().map(check_label).transpose().map_err(|error| format!("name: {error}"))?;
    if domains.len() > MAX_RULES {
        return Err(format!("allowedDomains: there are more than {MAX_RULES} rules"));
    }
    let definitions = &parent.policy.layers.definitions;
    if let Some(name) = domains
        .iter()
        .filter_map(|rule| Presets::referenced_name(rule))
        .find(|name| !may_cite(parent, name))
    {
        return Err(format!("allowedDomains: you have no preset {:?}", truncate_str(name, 100)));
    }
    definitions.read_delegated(domains).map_err(|error| format!("allowedDomains: {error}"))?;
    let rights = &parent.rights;
    let is_own =
        |name: &&String| rights.services().any(|own| *own.name == **name && rights.has_key_of(own));
    if let Some(name) = services.iter().find(|name| !is_own(name)) {
        return Err(format!("services: you have no service {:?} to give", truncate_str(name, 100)));
    }
    services.sort();
    services.dedup();
    Ok(delegation)
}

/// An agent may cite a built-in preset, or an operator's preset that its own lists cite.
fn may_cite(caller: &Caller, name: &str) -> bool {
    caller.policy.layers.definitions.presets.get(name).is_ok_and(|preset| {
        let mut sets = caller.rights.lists().flat_map(|list| &list.parts);
        preset.built_in.is_some() || sets.any(|(_, set)| set.cites(&preset.name))
    })
}
