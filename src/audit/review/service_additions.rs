//! The settings that services would need for the operations that they refused.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::recorded;
use super::recorded_rights::RecordedRights;
use crate::audit::read::Record;

/// More additions than anyone would make by hand. Further ones are only counted.
const MAX_ADDITIONS: usize = 1000;

/// By the name of the service.
#[derive(Default, Serialize)]
pub(crate) struct ServiceAdditions(pub BTreeMap<String, ServiceAddition>);

#[derive(Default, Serialize)]
pub(crate) struct ServiceAddition {
    pub settings: Value,
    pub requests: u64,
    #[serde(skip)]
    changes: usize,
}

pub(super) enum AdditionResult {
    Added,
    AlreadyAllowed,
    NoSetting,
    TooMany,
}

impl ServiceAdditions {
    /// `decision` has the reason `operation_not_allowed`.
    pub(super) fn add(
        &mut self,
        decision: &Record,
        credentials: &mut RecordedRights<'_>,
    ) -> AdditionResult {
        let Some(target) = decision.target() else { return AdditionResult::NoSetting };
        let Some((_, denial)) = credentials.current_denial(decision, &target) else {
            let rights = credentials.get(&credentials.scope_of(decision));
            let is_allowed =
                rights.is_some_and(|rights| recorded::is_allowed_now(decision, &target, &rights));
            return if is_allowed {
                AdditionResult::AlreadyAllowed
            } else {
                AdditionResult::NoSetting
            };
        };
        let Some((service, addition)) =
            denial.service.as_ref().and_then(|own| Some((&own.service, own.addition.as_ref()?)))
        else {
            return AdditionResult::NoSetting;
        };
        let total = self.0.entry(service.to_string()).or_default();
        if total.changes >= MAX_ADDITIONS {
            return AdditionResult::TooMany;
        }
        total.changes += merge(&mut total.settings, addition);
        total.requests += 1;
        AdditionResult::Added
    }
}

/// Lists add up. Returns the number of values that were new.
fn merge(total: &mut Value, addition: &Value) -> usize {
    match (total, addition) {
        (Value::Object(total), Value::Object(addition)) => addition
            .iter()
            .map(|(key, value)| merge(total.entry(key).or_insert(Value::Null), value))
            .sum(),
        (Value::Array(total), Value::Array(addition)) => {
            let new: Vec<_> =
                addition.iter().filter(|item| !total.contains(item)).cloned().collect();
            total.extend_from_slice(&new);
            new.len()
        }
        (total, addition) => usize::from(std::mem::replace(total, addition.clone()) != *addition),
    }
}
