//! `secrets` and `tools.network.secrets`: the secrets to inject, and which agents may use them.

use std::sync::Arc;

use http::header::{AUTHORIZATION, HeaderName, HeaderValue};

use crate::config::model::credential_source::is_variable_name;
use crate::config::model::definitions::{Definitions, ListPurpose};
use crate::config::model::secret::{SecretConfig, Secrets, ValueSource};
use crate::config::syntax::diagnostic::Severity;
use crate::config::syntax::document::Node;
use crate::policy::{AwsScope, PathPattern, Placement, SecretRule, TextGlob};
use crate::sys::text::unknown;

/// A secret in one of these headers would not reach the origin, or would change how the request is
/// parsed.
const RESERVED_HEADERS: &str = "accept-encoding connection content-length expect host keep-alive \
    proxy-authorization proxy-connection te trailer transfer-encoding upgrade via";

pub(super) const DEFAULT_PLACEHOLDER: &str = "placeholder-replaced-by-egret";

/// The variables in which AWS's SDKs look for a key.
const AWS_VARIABLES: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];

/// Each key, and the keys that would have no effect beside it.
const INCOMPATIBLE_KEYS: [(&str, &[&str]); 3] = [
    ("aws", &["header", "format", "username", "query", "path", "env", "onlyPlaceholder"]),
    ("path", &["header", "format", "username", "query"]),
    ("query", &["header", "format", "username"]),
];

pub(in crate::config) fn read_secrets(section: Node<'_>, definitions: &Definitions) -> Secrets {
    let entries = section.entries().filter_map(|(name, node)| {
        check_name(name, node);
        Some((name.into(), Arc::new(read_secret(name, node, definitions)?)))
    });
    entries.collect()
}

pub(super) fn check_name(name: &str, node: Node<'_>) {
    let is_name_char = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if name.is_empty() || name.len() > 64 || !name.chars().all(is_name_char) {
        node.report_key(Severity::Error, "a name is up to 64 letters, digits, _, - and .");
    }
}

/// Error messages never quote a value here, because it may be a misplaced secret.
fn read_secret(name: &str, node: Node<'_>, definitions: &Definitions) -> Option<SecretConfig> {
    let rule = read_rule(name, node, definitions);
    let username = node.get("username").and_then(|user| {
        user.parse(|text| match text.contains(':') {
            true => Err("a user name cannot contain a colon"),
            false => Ok(text.to_owned()),
        })
    });
    let format = node.get("format").and_then(|format| format.parse(parse_header_format));
    let (source, rule) = (ValueSource::read(node.get("from")?)?, Arc::new(rule?));
    let default_prefix = match (&username, rule.placement.header() == Some(&AUTHORIZATION)) {
        (Some(_), _) => "Basic ",
        (None, true) => "Bearer ",
        (None, false) => "",
    };
    let format = format.unwrap_or((default_prefix.to_owned(), String::new()));
    Some(SecretConfig {
        rule,
        source,
        format,
        username,
        login_user: None,
        text: node.to_json().to_string(),
    })
}

fn read_rule(name: &str, node: Node<'_>, definitions: &Definitions) -> Option<SecretRule> {
    let placement = read_placement(node);
    let is_aws = matches!(placement, Placement::Aws(_));
    let flag = |key| node.get(key).and_then(Node::boolean);
    let (exclusive, only_placeholder) = (flag("exclusive"), flag("onlyPlaceholder") == Some(true));
    if is_aws && exclusive == Some(false) {
        node.get("exclusive")?.error("an aws secret is always exclusive");
    }
    if only_placeholder && exclusive == Some(true) {
        node.get("onlyPlaceholder")?
            .error("this passes other credentials on, and exclusive removes them: choose one");
    }
    let variable = node.get("env").and_then(|variable| {
        variable.parse(|text| match is_variable_name(text.trim()) {
            true => Ok(text.trim().to_owned()),
            false => Err("expected the name of a variable, like \"GITHUB_TOKEN\""),
        })
    });
    let placeholder = node.get("placeholder").and_then(|text| text.parse(parse_word));
    Some(SecretRule {
        name: name.into(),
        paths: node.get("paths").map(|paths| read_paths(paths, &placement)),
        variables: if is_aws {
            AWS_VARIABLES.map(str::to_owned).into()
        } else {
            Vec::from_iter(variable)
        },
        placeholder: placeholder.unwrap_or_else(|| DEFAULT_PLACEHOLDER.to_owned()),
        exclusive: exclusive.unwrap_or(is_aws),
        domains: definitions.read_nonempty_list(node.get("domains")?, ListPurpose::InjectSecret),
        only_placeholder,
        placement,
    })
}

fn read_placement(node: Node<'_>) -> Placement {
    if let Some((key, others)) = INCOMPATIBLE_KEYS.iter().find(|(key, _)| node.get(key).is_some()) {
        for other in others.iter().filter_map(|other| node.get(other)) {
            other.report_key(
                Severity::Error,
                format!("a secret cannot have both this key and {key}"),
            );
        }
    }
    let placement = node.entries().find_map(|(key, value)| match key {
        "aws" => Some(Placement::Aws(read_aws_scope(value)?)),
        "path" => value.parse(str::parse).map(Placement::Path),
        "query" => value.parse(parse_word).map(Placement::Query),
        "header" => value.parse(parse_header_name).map(Placement::Header),
        _ => None,
    });
    placement.unwrap_or(Placement::Header(AUTHORIZATION))
}

fn read_paths(list: Node<'_>, placement: &Placement) -> Vec<PathPattern> {
    require_items(list);
    let parse = |text: &str| match (text.trim().parse()?, placement) {
        (pattern, Placement::Path(slot)) if !slot.may_match(&pattern) => {
            Err("this can never match, because the secret's path begins differently")
        }
        (pattern, _) => Ok(pattern),
    };
    list.items().filter_map(|item| item.parse(parse)).collect()
}

fn read_aws_scope(node: Node<'_>) -> Option<AwsScope> {
    let parse = |text: &str| match text.trim().to_ascii_lowercase() {
        name if AwsScope::CREDENTIAL_SERVICES.contains(&&*name) => {
            Err("this service responds with real keys, so it is always refused")
        }
        name if !name.is_empty()
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.*".contains(c)) =>
        {
            Ok(TextGlob::new(&name))
        }
        _ => Err("expected one name, like \"s3\" or \"eu-west-1\""),
    };
    let names = |key| {
        let list = node.get(key).inspect(|list| require_items(*list))?;
        Some(list.items().filter_map(|item| item.parse(parse)).collect())
    };
    Some(AwsScope { services: names("services")?, regions: names("regions")? })
}

pub(super) fn require_items(list: Node<'_>) {
    if list.value.as_array().is_some_and(|list| list.elements.is_empty()) {
        list.error("an empty list can never match");
    }
}

/// Text that is the same in a header, a path and a query.
fn parse_word(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~:$".contains(c);
    match text.trim() {
        word if word.contains(char::is_alphanumeric) && word.chars().all(is_plain) => {
            Ok(word.to_owned())
        }
        _ => Err("expected one word of letters, digits and -._~:$"),
    }
}

fn parse_header_name(text: &str) -> Result<HeaderName, &'static str> {
    let name: HeaderName =
        text.trim().parse().or(Err("expected the name of a header, like \"x-api-key\""))?;
    match RESERVED_HEADERS.split_whitespace().any(|reserved| name == reserved) {
        true => Err("the proxy sets this header itself, so it cannot carry a secret"),
        false => Ok(name),
    }
}

fn parse_header_format(text: &str) -> Result<(String, String), &'static str> {
    match text.trim().split("{}").collect::<Vec<_>>()[..] {
        [before, after] if HeaderValue::from_str(text.trim()).is_ok() => {
            Ok((before.to_owned(), after.to_owned()))
        }
        _ => Err("expected one line with one {} where the value goes, like \"Bearer {}\""),
    }
}

/// Reads `network.secrets`.
pub(in crate::config) fn read_secret_names(
    list: Node<'_>,
    secrets: &Secrets,
) -> Arc<[Arc<SecretRule>]> {
    let find = |name: &str| {
        let names = secrets.keys().map(|name| &**name).filter(|name| !name.contains(':'));
        secrets
            .get(name.trim())
            .filter(|_| !name.contains(':'))
            .ok_or_else(|| unknown("secret", name, names))
    };
    let mut named: Vec<_> =
        list.items().filter_map(|item| Some((&item.parse(find)?.rule, item))).collect();
    named.sort_by_key(|(rule, _)| rule.precedence());
    for (position, (rule, item)) in named.iter().enumerate() {
        let shares_a_rule = |other: &SecretRule| {
            other
                .domains
                .rules()
                .any(|other_rule| rule.domains.rules().any(|own| own == other_rule))
        };
        for (other, _) in named[..position].iter().filter(|(other, _)| shares_a_rule(other)) {
            if other.shadows(rule) {
                let place =
                    rule.placement.header().map_or("the same part of the URL", HeaderName::as_str);
                item.error(format!(
                    "{:?} sets {place} for the same domain: give each its own paths",
                    other.name
                ));
            } else if other.only_placeholder && rule.exclusive {
                item.error(format!(
                    "this removes the credentials that {:?} passes on to the same domain",
                    other.name
                ));
            }
        }
    }
    named.into_iter().map(|(rule, _)| Arc::clone(rule)).collect()
}
