//! `tests`: decisions that must hold for the policy to load.

use std::sync::Arc;

use strum::VariantNames;

use super::agents::Layers;
use super::settings::Settings;
use crate::config::syntax::diagnostic::Severity;
use crate::config::syntax::document::Node;
use crate::inspect::{Description, SimulatedRequest};
use crate::policy::{AllowReason, DenyReason, Facts, ProxyAddresses, Rights, Target, Verdict};
use crate::sys::text::unknown;

/// The parts of a policy that a test's decision depends on.
pub(in crate::config) struct PolicyUnderTest<'a> {
    pub layers: &'a Layers,
    pub settings: &'a Settings,
    pub listeners: &'a Arc<ProxyAddresses>,
}

/// Reports each test that fails, and returns how many passed.
pub(in crate::config) fn run_tests(tests: Node<'_>, policy: &PolicyUnderTest<'_>) -> usize {
    tests.items().filter_map(|test| run_one(test, policy)).count()
}

fn run_one(test: Node<'_>, policy: &PolicyUnderTest<'_>) -> Option<()> {
    let expected = test.get("expect")?.parse(parse_expectation);
    let target: Option<Target> = test.get("target")?.parse(str::parse);
    let session = test.get("session").and_then(Node::text);
    let effective = test.get("agent")?.parse(|agent| policy.layers.effective(agent, session))?;
    let mut rights = Rights::new(Arc::clone(effective), Arc::clone(policy.listeners));
    rights.tool = test.get("tool").and_then(Node::keyword);
    let (expected, target) = (expected?, target?);

    let addresses = policy.settings.fixed_addresses(target.host()).unwrap_or_default();
    let method = test.get("method").and_then(Node::text);
    let body = test
        .get("body")
        .map(|body| body.text().map_or_else(|| body.to_json().to_string(), str::to_owned));
    let description = Description {
        url: test.get("target")?.text()?,
        method,
        body: body.as_deref().map(str::as_bytes),
    };
    let body_limit = policy.settings.proxy_limits.memory.inspected_body;
    let simulated = SimulatedRequest::new(description, &rights, body_limit);
    let verdict = Verdict::from(simulated.authorize(&rights, Ok(&target), Some(addresses)));
    let is_expected =
        |verdict: &Verdict| [verdict.decision(), verdict.reason()].contains(&expected);
    if is_expected(&verdict) {
        return Some(());
    }
    let without_protocol = Facts { addresses: Some(addresses), ..simulated.facts(&target) };
    if !is_expected(&rights.authorize(&without_protocol).into()) {
        let detail = verdict.denial().and_then(|denial| denial.detail);
        let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
        test.error(format!(
            "the test failed: expected {expected} for {target}, but got {verdict}{detail}"
        ));
        return None;
    }
    test.report(
        Severity::Warning,
        format!(
            "the test holds only for TLS or HTTP: the usual protocol of {target} gets {verdict}"
        ),
    );
    Some(())
}

fn parse_expectation(text: &str) -> Result<&'static str, String> {
    let words =
        ["allow", "deny"].iter().chain(AllowReason::VARIANTS).chain(DenyReason::VARIANTS).copied();
    let found = words.clone().find(|word| word.eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| unknown("result", text, words))
}
