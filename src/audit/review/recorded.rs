//! The facts that a decision record holds about its request, for replay.

use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;

use crate::audit::event::{MAX_ADDRESSES, MAX_PATH};
use crate::audit::read::{Field, Record};
use crate::audit::service_fields::ServiceFields;
use crate::config::Policy;
use crate::policy::{
    Denial, DenyReason, Detail, Facts, Inspected, Layer, Operation, RequestFacts, RequestPath,
    Rights, Scheme, ServiceRequest, Target,
};

/// The addresses that `target` would have under `policy`. They are empty if it was never looked up.
pub(super) fn addresses(decision: &Record, target: &Target, policy: &Policy) -> Vec<IpAddr> {
    let recorded = || {
        let mut addresses: Vec<_> = serde_json::from_str(decision.get(Field::Addresses)?).ok()?;
        // The list is truncated, so the address that was refused may be missing from it.
        if addresses.len() >= MAX_ADDRESSES {
            addresses.extend(UnindexedFields::of(decision).address);
        }
        Some(addresses)
    };
    let fixed = policy.settings.fixed_addresses(target.host());
    fixed.map(Vec::from).or_else(recorded).unwrap_or_default()
}

/// The id of the operator's credential that made the request, or that its sub-agent descends from.
pub(super) fn root_credential(decision: &Record) -> Option<String> {
    let root = decision.parsed::<Vec<String>>(Field::Lineage).into_iter().next();
    root.or_else(|| decision.get(Field::Credential).map(str::to_owned))
}

/// A record does not say whether an absolute URL began with `https`, so its other fields must tell.
pub(crate) fn scheme(decision: &Record, target: &Target, rights: &Rights) -> Scheme {
    let service = rights.services().find(|service| decision.is(Field::Service, &service.name));
    if let Some(service) = service.filter(|_| decision.get(Field::Operation).is_some()) {
        return if service.takes(target, Scheme::Https) { Scheme::Https } else { Scheme::Http };
    }
    let is_secure = match decision.get(Field::Via) {
        Some("http") => target.port() == 443 || decision.get(Field::Secret).is_some(),
        via => via == Some("tls"),
    };
    if is_secure && !matches!(detail(decision), Some(Detail::PinnedHost | Detail::ServiceProtocol))
    {
        Scheme::Https
    } else {
        Scheme::Http
    }
}

/// The reason of a refusal. Returns `None` for an allow, and for a reason from a later version.
pub(super) fn deny_reason(decision: &Record) -> Option<DenyReason> {
    decision.get(Field::Reason)?.parse().ok()
}

/// The reason and the detail of a refusal, and whether a sub-agent's list caused it.
pub(crate) fn denial(decision: &Record) -> Option<Denial> {
    let layer = decision.is(Field::Layer, "delegated").then_some(Layer::Delegated);
    Some(Denial { detail: detail(decision), layer, ..deny_reason(decision)?.into() })
}

/// Whether a `domain_not_listed` refusal came after the request was held. Only then is there a detail.
pub(super) fn was_held(decision: &Record) -> bool {
    UnindexedFields::of(decision).detail.is_some()
}

pub(crate) struct RecordedRequest<'a> {
    method: &'a str,
    path: RequestPath,
    inspected: Inspected,
}

impl RecordedRequest<'_> {
    pub(crate) fn facts(&self) -> RequestFacts<'_> {
        RequestFacts::new(self.method, &self.path).with(&self.inspected)
    }
}

/// The request, without any override in its query or headers. Returns `None` if the record does not
/// hold the whole path. Its operation is known only if `rights` have a service of the recorded name.
pub(crate) fn request<'a>(decision: &'a Record, rights: &Rights) -> Option<RecordedRequest<'a>> {
    let path = decision.get(Field::Path).filter(|path| path.len() < MAX_PATH - 3)?;
    let service = rights.services().find(|service| decision.is(Field::Service, &service.name));
    let recorded =
        service.and_then(|service| Some((service, Arc::new(service_request(decision)?))));
    let readings = recorded.iter().flat_map(|(service, request)| {
        rights.services().filter_map(move |own| {
            Some((Arc::clone(&own.id), own.infer_reading(service, request, path)?))
        })
    });
    let inspected = Inspected { services: readings.collect(), ..Inspected::default() };
    Some(RecordedRequest {
        method: decision.get(Field::Method)?,
        path: RequestPath::new(path),
        inspected,
    })
}

/// Whether `rights` are known to allow a request to a service that was refused.
pub(super) fn is_allowed_now(decision: &Record, target: &Target, rights: &Rights) -> bool {
    let Some(request) = request(decision, rights) else { return false };
    let scheme = scheme(decision, target, rights);
    rights
        .authorize(&Facts { scheme, request: Some(request.facts()), ..Facts::new(target) })
        .is_ok()
}

fn service_request(decision: &Record) -> Option<ServiceRequest> {
    let names: Vec<_> = decision.get(Field::Operation)?.split(',').collect();
    let objects = decision.get(Field::Object).unwrap_or_default();
    let objects = match names.len() {
        _ if objects.len() >= ServiceFields::MAX_OBJECT - 3 => return None,
        1 => vec![objects],
        count if objects.is_empty() => vec![""; count],
        count => {
            Some(Vec::from_iter(objects.split(','))).filter(|objects| objects.len() == count)?
        }
    };
    let operations = names.into_iter().zip(objects).map(|(name, object)| {
        Operation::from_record(
            name,
            Some(object).filter(|own| !own.is_empty()),
            decision.get(Field::ProviderTools),
        )
    });
    let fault = detail(decision).filter(|detail| detail.is_fault_of_operation());
    Some(ServiceRequest {
        operations: operations.collect::<Option<_>>()?,
        fault,
        ..Default::default()
    })
}

/// Whether a request may have been refused for an override, which its record does not show.
pub(super) fn may_have_had_override(decision: &Record) -> bool {
    let is_shown = |detail: Detail| {
        matches!(detail, Detail::DenyRuleMatched | Detail::NoAllowRuleMatched)
            || detail.is_mismatch()
    };
    deny_reason(decision) == Some(DenyReason::RequestNotAllowed)
        && !detail(decision).is_some_and(is_shown)
}

/// Older records have no `code`. The two sentences here are the ones that replay needs from them.
/// They are part of a released format, and do not follow the present wording.
fn detail(decision: &Record) -> Option<Detail> {
    let fields = UnindexedFields::of(decision);
    match (fields.code, fields.detail.as_deref()) {
        (Some(code), _) => code.parse().ok(),
        (None, Some("it matches a deny rule")) => Some(Detail::DenyRuleMatched),
        (None, Some("it matches no allow rule")) => Some(Detail::NoAllowRuleMatched),
        (None, _) => None,
    }
}

/// The fields that `Record` does not index, because scans never need them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct UnindexedFields {
    address: Option<IpAddr>,
    detail: Option<String>,
    code: Option<String>,
}

impl UnindexedFields {
    fn of(decision: &Record) -> Self {
        serde_json::from_str(decision.json()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_is_read_by_its_code_or_else_by_its_released_sentence() {
        for (detail, code, may_have_had) in [
            ("any wording", Some("no_allow_rule_matched"), false),
            ("it matches no allow rule", Some("method_override"), true),
            ("any wording", Some("a_later_code"), true),
            ("it matches a deny rule", None, false),
            ("it matches no allow rule", None, false),
            ("it asks to be taken for another method, which is not allowed", None, true),
        ] {
            let line = json!({
                "seq": 1, "ts": "2026-01-01T00:00:00Z", "event": "decision",
                "reason": "request_not_allowed", "detail": detail, "code": code,
            });
            let record = Record::parse(line.to_string().as_bytes()).unwrap();
            assert_eq!(may_have_had_override(&record), may_have_had, "{line}");
        }
    }
}
