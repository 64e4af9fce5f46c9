//! The `download` services to propose for hosts from which pages only downloaded.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use crate::policy::{Rule, Target};

#[derive(Serialize)]
pub(crate) struct SuggestedDownload {
    /// The name of the new service.
    pub name: String,
    pub domain: String,
    pub query: BTreeSet<String>,
    pub requests: u64,
}

impl SuggestedDownload {
    pub(super) fn new(
        target: &Target,
        rule: &Rule,
        query: BTreeSet<String>,
        requests: u64,
    ) -> Self {
        let port = rule.port().map(|port| format!("-{port}")).unwrap_or_default();
        let name =
            target.host().to_string().replace(|c: char| !c.is_ascii_alphanumeric(), "-") + &port;
        Self { name, domain: rule.to_string(), query, requests }
    }

    pub(super) fn settings(&self) -> Value {
        let mut settings = json!({ "type": "download", "domains": [self.domain] });
        if !self.query.is_empty() {
            settings["query"] = json!(self.query);
        }
        settings
    }
}
