//! Explains a recorded refusal, and what would allow the request under the present policy.

use serde::Serialize;
use utoipa::ToSchema;

use crate::audit::read::{Field, Record};
use crate::audit::review::{RecordedRights, Suggestion, recorded};
use crate::config::Policy;
use crate::policy::Facts;
use crate::proxy::Refusal;
use crate::store::Token;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(in crate::api) struct Explanation {
    why: Option<&'static str>,
    remedy: Option<String>,
    /// Why no rule is suggested.
    withheld: Option<String>,
    allowed_now: bool,
    /// The addition to the policy that would allow the request.
    snippet: Option<String>,
}

/// `policy` is `None` if the policy does not load.
pub(in crate::api) fn explain(
    record: &Record,
    policy: Option<&Policy>,
    tokens: &[Token],
) -> Explanation {
    let as_recorded = recorded::denial(record).map(|denial| Refusal::from(denial).explain(None));
    let known = policy.zip(record.get(Field::Agent));
    let remedy = known.and_then(|(policy, agent)| current_remedy(record, policy, tokens, agent));
    let suggestion = known.and_then(|(policy, agent)| {
        Suggestion::from_decisions(policy, tokens, agent, [record.clone()]).ok()
    });
    let skipped = suggestion.iter().flat_map(|s| s.flagged.iter().chain(&s.left_out)).next();
    let with_rule = suggestion.as_ref().filter(|suggestion| !suggestion.is_empty());
    // An operator should not be led to allow a name that looks like encoded data.
    let is_flagged = suggestion.as_ref().is_some_and(|suggestion| !suggestion.flagged.is_empty());
    Explanation {
        why: as_recorded.as_ref().map(|explanation| explanation.why),
        remedy: remedy.or(as_recorded.map(|e| e.remedy)).filter(|_| !is_flagged),
        withheld: skipped.map(|skipped| skipped.why.to_string()),
        allowed_now: suggestion.as_ref().is_some_and(|s| s.allowed_by_now > 0),
        snippet: with_rule.map(ToString::to_string),
    }
}

fn current_remedy(
    record: &Record,
    policy: &Policy,
    tokens: &[Token],
    agent: &str,
) -> Option<String> {
    let target = record.target()?;
    let mut credentials = RecordedRights::new(policy, tokens, agent).ok()?;
    let (rights, denial) = credentials.current_denial(record, &target)?;
    let request = recorded::request(record, &rights);
    let facts =
        Facts { request: request.as_ref().map(|request| request.facts()), ..Facts::new(&target) };
    Some(Refusal::from(denial).explain_to_operator(&rights, &facts).remedy)
}
