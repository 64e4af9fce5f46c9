//! The check of a request against its [`reference`], and at its limits.

use http::{HeaderMap, HeaderValue};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use super::reference;
use crate::config::Policy;
use crate::policy::{Detail, Overrides, RequestFacts, RequestPath, RequestPattern, Rights};
use crate::steps;
use crate::testing::seeded;

/// The `allow` and `deny` lists of one entry of `requestRules`.
type GeneratedRule = (Option<Vec<String>>, Vec<String>);

const PATTERN: &str =
    r"(GET|PUT|\*|\*) (/(\*\*|\*\*|\*|a|a|b|B|a\*|\*b|\*a\*|a\*b\*a|\*A\*b\*||a%2Fb|a;b|a\.)){1,4}";
const PATH: &str = r"(/(a|a|a|b|b|A|ab|aba|aAbba|)){1,5}|(/(a|a|b|B|%61|%2561|%2F|%252f|\\|%5C|;|%3B|%3F|\.|%20|%ff|é|/){0,4}){1,4}";
const METHOD: &str = "GET|PUT|POST";

fn entries() -> impl Strategy<Value = Vec<GeneratedRule>> {
    let allow = prop::option::weighted(0.7, vec(PATTERN, 0..8));
    vec((allow, vec(PATTERN, 0..3)), 1..3)
}

fn rights(entries: &[GeneratedRule]) -> Rights {
    let rules = entries.iter().map(|(allow, deny)| match allow {
        Some(allow) => json!({ "domains": ["a.test"], "allow": allow, "deny": deny }),
        None if deny.is_empty() => json!({ "domains": ["a.test"], "allow": ["* /**"] }),
        None => json!({ "domains": ["a.test"], "deny": deny }),
    });
    let network = json!({ "requestRules": rules.collect::<Vec<_>>(), "secrets": ["S"] });
    let policy = json!({
        "secrets": { "S": { "from": { "env": "S" }, "domains": ["secret.test"] } },
        "agents": { "a": { "tools": { "allowed": ["web"], "network": network } } },
    });
    Policy::parse(&policy.to_string()).unwrap().rights("a", None).unwrap()
}

fn reference_rules(entries: &[GeneratedRule]) -> Vec<reference::RequestRule> {
    let parse = |texts: &Vec<String>| {
        texts.iter().map(|text| reference::RequestPattern::parse(text).unwrap()).collect()
    };
    let rule = |(allow, deny): &GeneratedRule| reference::RequestRule {
        allow: allow.as_ref().map(parse),
        deny: parse(deny),
    };
    entries.iter().map(rule).collect()
}

/// The detail and the pattern of the refusal. Methods after the first are sent in an override.
fn check(
    rights: &Rights,
    host: &str,
    methods: &[&str],
    path: &RequestPath,
) -> Option<(Detail, Option<String>)> {
    let mut headers = HeaderMap::new();
    if methods.len() > 1 {
        let value = HeaderValue::try_from(methods[1..].join(",")).unwrap();
        headers.insert("x-http-method-override", value);
    }
    let overrides = Overrides::find(&headers, None);
    let request =
        RequestFacts { method: methods[0], path, overrides: overrides.as_ref(), inspected: None };
    let denial = rights.check_request(&host.parse().unwrap(), request).err()?;
    Some((denial.detail.unwrap(), denial.request_rule.as_deref().map(str::to_owned)))
}

fn allowing(pattern: &str) -> [GeneratedRule; 1] {
    [(Some(vec![pattern.to_owned()]), Vec::new())]
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn an_ordinary_request_gets_the_verdict_of_the_reference(
        entries in entries(),
        requests in vec((vec(METHOD, 1..4), PATH), 25),
    ) {
        let (rights, rules) = (rights(&entries), reference_rules(&entries));
        for (methods, path) in &requests {
            let methods: Vec<_> = methods.iter().map(String::as_str).collect();
            let expected = reference::check(&rules, &methods, Some(path));
            let expected = expected.map(|(detail, text)| (detail, text.map(str::to_owned)));
            let verdict = check(&rights, "a.test", &methods, &RequestPath::new(path));
            prop_assert_eq!(verdict, expected, "{:?} {}", methods, path);
        }
    }

    #[test]
    fn what_is_remembered_of_a_path_changes_no_later_verdict(
        policies in vec((entries(), vec(METHOD, 1..4)), 4),
        (start, end) in (PATH, PATH),
    ) {
        let text = format!("{start}/{}{end}", "a".repeat(260));
        let path = RequestPath::new(&text);
        for (entries, methods) in &policies {
            let methods: Vec<_> = methods.iter().map(String::as_str).collect();
            let rights = rights(entries);
            let afresh = check(&rights, "a.test", &methods, &RequestPath::new(&text));
            prop_assert_eq!(check(&rights, "a.test", &methods, &path), afresh);
        }
    }

    #[test]
    fn the_same_patterns_are_valid(text in r"GET (/(\*\*|(a|\.|%2e|%00|%c0|;|\\|%25){0,3}\*?)){1,3}") {
        let is_valid = reference::RequestPattern::parse(&text).is_some();
        prop_assert_eq!(text.parse::<RequestPattern>().is_ok(), is_valid);
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_request_of_any_size_is_allowed_only_if_the_reference_allows_it(
        entries in entries(),
        methods in vec(METHOD, 1..7),
        (start, end) in (PATH, PATH),
        (piece, count) in prop_oneof![(Just("/a"), 0..3000_usize), (Just("a"), 0..20_000_usize)],
    ) {
        let methods: Vec<_> = methods.iter().map(String::as_str).collect();
        let path = format!("{start}{}{end}", piece.repeat(count));
        let (rights, request_path) = (rights(&entries), RequestPath::new(&path));
        if check(&rights, "a.test", &methods, &request_path).is_none() {
            let rules = reference_rules(&entries);
            prop_assert_eq!(reference::check(&rules, &methods, Some(&path)), None);
        }
    }
}

#[test]
fn long_paths_that_clients_really_send_are_allowed() {
    let entries = [(Some(vec!["GET /a/**".to_owned()]), vec!["* /**/.git/**".to_owned()])];
    let (rights, rules) = (rights(&entries), reference_rules(&entries));
    let signature = |bytes: usize, slash: &str| {
        let piece = format!("{}{slash}", "Zm9v".repeat(16));
        piece.repeat(bytes / piece.len())
    };
    for path in [
        // A path with one reading may fill a request head.
        format!("/a/{}", "Zm9v-_".repeat(10_900)),
        format!("/a/{}", "caf%C3%A9%20(1)".repeat(4300)),
        "/a".repeat(32_000),
        // A signature in the path, a path in one segment, and a signed URL in the path.
        format!("/a/{}%3D", signature(60_000, "%2F")),
        format!("/a/{};jsessionid=1", "dir%2Ffile%20".repeat(630)),
        format!("/a/https%3A%2F%2Fb.test%2Fc.png%3Fsig%3D{}%253D", signature(16_000, "%252F")),
    ] {
        let start = &path[..40];
        assert_eq!(reference::check(&rules, &["GET"], Some(&path)), None, "{start}");
        assert_eq!(check(&rights, "a.test", &["GET"], &RequestPath::new(&path)), None, "{start}");
    }
}

#[test]
fn a_path_is_not_read_on_a_host_with_no_request_rules() {
    let rights = rights(&allowing("GET /a/**"));
    let path = RequestPath::new(&format!("/{}%2Fc;d%5Ce/..", "b".repeat(60_000)));
    for host in ["other.test", "secret.test"] {
        let steps = steps::measure(|| assert_eq!(check(&rights, host, &["GET"], &path), None));
        assert!(steps < 100, "{steps} steps");
    }
}

#[test]
fn a_long_query_is_read_once_and_to_its_end() {
    let query = format!("X-Amz-Signature={}&{}", "a%2F".repeat(8000), "ids=1,2,3&".repeat(3000));
    let find = |query: &str| Overrides::find(&HeaderMap::new(), Some(query));
    assert!(steps::measure(|| assert!(find(&query).is_none())) <= query.len());
    assert_eq!(find(&format!("{query}_method=put")).unwrap().methods().unwrap(), ["PUT"]);
}

#[test]
fn a_path_past_the_limits_passes_only_if_every_path_would() {
    let (some, every) = (rights(&allowing("GET /a/**")), rights(&allowing("GET /**")));
    for (path, expected) in [
        // The one lax reading of these paths splits at the slash, and is two bytes shorter.
        (format!("{}%2Fb", "/a".repeat(4095)), None),
        (format!("{}%2Fb", "/a".repeat(4096)), Some(Detail::PathTooLong)),
        (format!("/a/{}%2Fc", "b".repeat((64 << 10) - 5)), None),
        (format!("/a/{}%2Fc", "b".repeat((64 << 10) - 4)), Some(Detail::PathTooLong)),
        (format!("/a/{}%2Fc;d%5Ce", "b".repeat(20_000)), Some(Detail::PathTooLong)),
    ] {
        let path = RequestPath::new(&path);
        let detail = check(&some, "a.test", &["GET"], &path).map(|(detail, _)| detail);
        assert_eq!(detail, expected, "{} bytes", path.as_str().len());
        assert_eq!(check(&every, "a.test", &["GET"], &path), None);
    }
}

#[test]
fn too_many_method_overrides_are_refused_where_methods_matter() {
    let (rights, path) = (rights(&allowing("GET /**")), RequestPath::new("/"));
    let refused = Some((Detail::TooManyMethodOverrides, None));
    assert_eq!(check(&rights, "a.test", &["GET"; 5], &path), None);
    assert_eq!(check(&rights, "a.test", &["GET"; 6], &path), refused);
    let hides_trace = [&["GET"; 8][..], &["TRACE"]].concat();
    assert_eq!(check(&rights, "secret.test", &hides_trace, &path), refused);
    assert_eq!(check(&rights, "other.test", &hides_trace, &path), None);
}

#[test]
fn a_costly_path_is_not_examined_again_even_after_a_reload() {
    let entries = [(Some(vec!["GET /**/a/**".to_owned()]), vec!["* /**/*x*/**".to_owned()])];
    for path in ["/a".repeat(30_000), format!("/a/{}%2F;", "b".repeat(2000)), "/a/b%2Fc;d".into()] {
        let (path, policies) = (RequestPath::new(&path), [rights(&entries), rights(&entries)]);
        let target = "a.test".parse().unwrap();
        let request = RequestFacts::new("GET", &path);
        let [first, second] = policies
            .map(|rights| steps::measure(|| rights.check_request(&target, request).unwrap()));
        assert!(first > path.as_str().len() && second <= "a.test".len(), "{first}, then {second}");
    }
}

#[test]
fn a_result_for_a_deny_pattern_is_not_taken_for_an_allow_pattern() {
    let path = RequestPath::new(&format!("/A/{}", "b".repeat(1000)));
    let denying = [(None, vec!["GET /a/*".to_owned()])];
    let detail =
        |entries: &[GeneratedRule]| check(&rights(entries), "a.test", &["GET"], &path).unwrap().0;
    assert_eq!(detail(&denying), Detail::DenyRuleMatched);
    assert_eq!(detail(&allowing("GET /a/*")), Detail::NoAllowRuleMatched);
}

#[test]
fn a_wildcard_does_not_multiply_the_work_by_the_length_of_the_pattern() {
    let piece = format!("{}b", "a".repeat(50));
    let (entries, path) = (allowing(&format!("GET /*{piece}*")), format!("/{}", "a".repeat(8000)));
    let (rights, rules) = (rights(&entries), reference_rules(&entries));
    let real =
        steps::measure(|| drop(check(&rights, "a.test", &["GET"], &RequestPath::new(&path))));
    let plain =
        steps::measure(|| assert!(reference::check(&rules, &["GET"], Some(&path)).is_some()));
    assert!(real < 5 * path.len() && plain > 40 * path.len(), "{real} and {plain} steps");
}
