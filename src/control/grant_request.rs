//! Checks a grant that an operator asks for.

use std::time::Duration;

use crate::config::Policy;
use crate::policy::{DenyReason, Facts, Host, Pattern, Rights, Target};
use crate::store::{Grant, Token, new_id};
use crate::sys::clock;

pub(crate) struct GrantRequest {
    pub agent: String,
    pub session: Option<String>,
    pub rule: String,
    pub ttl: Duration,
}

impl GrantRequest {
    /// Returns the grant, and warnings about it. `tokens` are the agent's live tokens that have
    /// their own `tools`.
    pub(crate) fn check(
        self,
        policy: &Policy,
        tokens: &[Token],
    ) -> Result<(Grant, Vec<String>), String> {
        let Self { agent, session, rule, ttl } = self;
        let (rules, mut warnings) = policy.layers.definitions.read_grant(&rule)?;
        if rules.rules().all(|rule| matches!(rule.pattern(), Pattern::Range(_))) {
            return Err(format!("a grant allows names, not addresses: put {rule:?} in the policy"));
        }
        let rule = rules.to_string();
        match policy.rights(&agent, session.as_deref()) {
            Ok(rights) => warnings.extend(why_without_effect(&rights, &rule).map(str::to_owned)),
            // A token's `--tools` can define a session that the policy does not know.
            Err(_) if session.is_some() && tokens.iter().any(|token| token.session == session) => {}
            Err(error) => return Err(error.to_string()),
        }
        Ok((new_grant(agent, session, rule, ttl), warnings))
    }
}

pub(super) fn new_grant(
    agent: String,
    session: Option<String>,
    rule: String,
    ttl: Duration,
) -> Grant {
    let (id, created, expires) = (new_id("grt"), clock::now(), clock::after(ttl));
    Grant { id, agent, session, rule, created, expires }
}

fn why_without_effect(rights: &Rights, rule: &str) -> Option<&'static str> {
    if rights.network_tools().next().is_none() {
        return Some("the agent has no network tool, so the grant has no effect");
    }
    let target = rule.parse::<Target>().ok().filter(|own| matches!(own.host(), Host::Name(_)))?;
    match rights.authorize(&Facts::new(&target)).err()?.reason {
        DenyReason::DomainDenied => {
            Some("the name is in deniedDomains, which a grant cannot override")
        }
        DenyReason::PortNotAllowed => {
            Some("the name is listed for other ports, and a grant cannot add a port")
        }
        _ => None,
    }
}
