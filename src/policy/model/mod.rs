//! The values that a policy is made of, the facts that it reads, and the verdicts that it gives.

pub(super) mod address;
pub(super) mod browsing;
pub(super) mod conditions;
pub(super) mod detail;
pub(super) mod effective;
pub(super) mod glob;
pub(super) mod inspection;
pub(super) mod layer_config;
pub(super) mod layered;
pub(super) mod path;
pub(super) mod path_pattern;
pub(super) mod protocol;
pub(super) mod proxy_addresses;
pub(super) mod request;
pub(super) mod request_path;
pub(super) mod request_rule;
pub(super) mod rights;
pub(super) mod rule;
pub(super) mod rule_set;
pub(super) mod run;
pub(super) mod scheme;
pub(super) mod secret;
pub(super) mod service;
pub(super) mod target;
pub(super) mod verdict;
