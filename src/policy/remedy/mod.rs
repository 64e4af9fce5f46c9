//! The change that would lift a denial.
//!
//! A remedy answers one denial. A later check may still refuse the request, with its own remedy.
//! Finding a remedy reads a bounded part of the request, and never scans a domain list.

mod lists;
mod model;
mod pattern;
mod request_rules;
mod sentence;

pub(crate) use model::{Edit, Remedy, RuleList};
#[cfg(test)]
pub(crate) use model::{Place, PolicyChange};
pub(crate) use sentence::Ascii;

use std::sync::Arc;

use super::authorize::Facts;
use super::check::host::AGENT_API_HOST;
use super::model::detail::Detail;
use super::model::layer_config::Tool;
use super::model::layered::Layer;
use super::model::rights::Rights;
use super::model::rule::Rule;
use super::model::service::definition::ServiceKind;
use super::model::service::operation::Operation;
use super::model::service::request::ServiceDenial;
use super::model::target::{Host, Target};
use super::model::verdict::{Denial, DenyReason};

impl Rights {
    /// The remedy as the operator may see it. Returns `None` if the client must change its request,
    /// or if nothing would lift `denial`.
    pub(crate) fn remedy(&self, denial: &Denial, facts: &Facts<'_>) -> Option<Remedy> {
        use DenyReason::*;
        let target = facts.target;
        let needs_port = matches!(denial.reason, PortNotAllowed | ProtocolNotAllowed)
            || !self.effective.allows_port(target.port());
        let naming = |host: &Host| Rule::naming(host, needs_port.then_some(target.port()));
        let allow_private = |host| self.add_rule(RuleList::AllowPrivate, naming(host), denial);
        let edits = match (denial.reason, denial.detail) {
            (OperationNotAllowed, _) => {
                return self.service_remedy(denial.service.as_ref()?, denial.detail);
            }
            (PortNotAllowed | ProtocolNotAllowed, _) if target.host().is_named(AGENT_API_HOST) => {
                return Some(Remedy::UseAgentApiUrl);
            }
            (_, Some(Detail::NotInJobList)) => return None,
            _ if denial.layer == Some(Layer::Delegated) => {
                return Some(Remedy::Delegate(naming(target.host())));
            }
            (ToolNotAllowed, _) if self.tool == Some(Tool::Filesystem) => {
                return Some(Remedy::UseNetworkCredential);
            }
            (DomainNotListed | IpLiteral | PortNotAllowed, _) | (ProtocolNotAllowed, None) => {
                self.list_host(naming(target.host()), denial)?
            }
            (ToolNotAllowed, _) => self.enable_network(naming(target.host()), denial, target)?,
            (DomainDenied, _) => vec![self.remove_denied(denial)?],
            (PrivateAddress, _) => vec![allow_private(target.host())?],
            (MetadataAddress, _) => vec![allow_private(&Host::Address(denial.address?))?],
            (_, Some(detail)) if detail.is_about_pinned_account() => return None,
            (RequestNotAllowed, Some(detail)) if detail.is_mismatch() => {
                return self.unmet_conditions(denial, target);
            }
            (RequestNotAllowed | ProtocolNotAllowed, Some(_)) => {
                vec![self.change_request_rule(denial, facts)?]
            }
            _ => return None,
        };
        Some(Remedy::Edit(edits))
    }

    fn service_remedy(&self, denial: &ServiceDenial, detail: Option<Detail>) -> Option<Remedy> {
        if let Some(addition) = &denial.addition {
            return Some(Remedy::AddToService(Arc::clone(&denial.service), addition.clone()));
        }
        let service = self.services().find(|service| service.name == denial.service)?;
        match (&service.kind, denial.refused.as_ref()?, detail?) {
            (ServiceKind::Mcp(mcp), Operation::Mcp(_, Some(subject)), Detail::ArgumentMismatch) => {
                let rules = mcp.rules_for(subject.feature, &subject.name);
                let conditions = rules.iter().filter_map(|rule| Some(&*rule.arguments.as_ref()?.1));
                let key = format!("services.{}.{}", service.name, <&str>::from(subject.feature));
                Some(Remedy::MeetArguments {
                    conditions: conditions.collect::<Vec<_>>().join(" and "),
                    key,
                })
            }
            _ => None,
        }
    }

    /// The remedy as the refused client may see it. It never depends on what a name resolved to,
    /// and says nothing of presets or of the entries in `deniedDomains` and `allowPrivate`.
    pub(crate) fn remedy_for_client(&self, denial: &Denial, facts: &Facts<'_>) -> Option<Remedy> {
        if is_confidential(denial, facts.target) {
            return None;
        }
        let mut remedy = self.remedy(denial, facts)?;
        if let Remedy::Edit(edits) = &mut remedy {
            edits.iter_mut().for_each(Edit::redact);
        }
        Some(remedy)
    }
}

/// A deny rule may have matched the name or a resolved address, and the client must not learn which.
fn is_confidential(denial: &Denial, target: &Target) -> bool {
    match denial.reason {
        DenyReason::DomainDenied => true,
        DenyReason::MetadataAddress => matches!(target.host(), Host::Name(_)),
        _ => false,
    }
}
