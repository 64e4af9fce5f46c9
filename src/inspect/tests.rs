use super::{Body, Request, inspect};
use crate::config::Policy;
use crate::policy::{Detail, Facts, RequestFacts, RequestPath};
use crate::protocol::coding::Coding;

const LIMIT: usize = 1000;
const JSON: (&str, &str) = ("content-type", "application/json");

/// The detail code with which an entry with these `keys` refuses a request, or `ok`.
fn verdict(
    keys: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: impl AsRef<[u8]>,
) -> &'static str {
    let policy = format!(
        "{{ agents: {{ a: {{ tools: {{ allowed: ['web'], network: {{ requestRules: [
            {{ domains: ['a.test'], allow: [{{ request: 'POST /', {keys} }}] }}] }} }} }} }} }}"
    );
    let rights = Policy::parse(&policy).unwrap().rights("a", None).unwrap();
    let request = headers.iter().fold(http::Request::post(url), |r, (k, v)| r.header(*k, *v));
    let head = &request.body(()).unwrap().into_parts().0;
    let (target, path) = ("a.test".parse().unwrap(), RequestPath::new(head.uri.path()));
    let request = RequestFacts::new("POST", &path);
    let facts = Facts { request: Some(request), ..Facts::new(&target) };
    assert!(rights.authorize(&facts).unwrap_err().needs_inspection());

    let body = Body { bytes: body.as_ref(), length: Some(body.as_ref().len() as u64) };
    let content =
        Request { head, target: &target, link: &|_| None, body, limit: LIMIT, reserve: &|_| true };
    let findings = inspect(&rights.inspection(&facts), content);
    let result = rights.authorize(&Facts { request: Some(request.with(&findings.facts)), ..facts });
    result.err().map_or("ok", |denial| denial.detail.map_or("", Detail::code))
}

#[test]
fn a_query_may_have_only_the_listed_parameters() {
    let keys = "query: { q: '*', lang: ['en', 'de'], page: 1 }";
    for (url, expected) in [
        ("/", "ok"),
        ("/?q=a+b&lang=%64e&page=1&q=c", "ok"),
        ("/?q=a&x=", "query_mismatch"),
        ("/?Q=a", "query_mismatch"),
        ("/?lang=fr", "query_mismatch"),
        ("/?lang", "query_mismatch"),
        ("/?lang=en&lang=de", "ambiguous_query"),
        ("/?q=a;action=edit", "ambiguous_query"),
    ] {
        assert_eq!(verdict(keys, url, &[], ""), expected, "{url}");
    }
    assert_eq!(verdict("query: {}", "/", &[], ""), "ok");
    assert_eq!(verdict("query: {}", "/?&&", &[], ""), "query_mismatch");
}

#[test]
fn each_dotted_path_must_be_present_and_match() {
    let keys = "json: { 'meta.kind': ['note', 'a*'], 'to.*.id': [1, true] }";
    for (meta, to, expected) in [
        (r#"{"kind":"note","other":[]}"#, r#"[{"id":1},{"id":true}]"#, "ok"),
        (r#"{"\u006bind":"\u0061lert"}"#, r#"[{"id":1}]"#, "ok"),
        (r#"{"kind":"Note"}"#, r#"[{"id":1}]"#, "json_mismatch"),
        (r#"{"kind":["note"]}"#, r#"[{"id":1}]"#, "json_mismatch"),
        ("{}", r#"[{"id":1}]"#, "json_mismatch"),
        (r#"{"kind":"note"}"#, r#"[{"id":1},{"id":"1"}]"#, "json_mismatch"),
        (r#"{"kind":"note"}"#, "[]", "json_mismatch"),
        (r#"{"kind":"note","KIND":"x"}"#, r#"[{"id":1}]"#, "ambiguous_key"),
        (r#"{"kind":"x","kind":"note"}"#, r#"[{"id":1}]"#, "repeated_key"),
    ] {
        let body = format!(r#"{{"meta":{meta},"to":{to}}}"#);
        assert_eq!(verdict(keys, "/", &[JSON], &body), expected, "{body}");
    }
}

#[test]
fn a_body_that_a_server_could_read_in_another_way_is_refused() {
    let (good, form) = (r#"{"to":"me"}"#, r#"{"to":"me","x":"&to=you&"}"#);
    let typed = |value| [("content-type", value)];
    for (url, headers, body, expected) in [
        ("/", &[][..], good, "ok"),
        ("/", &typed("text/plain"), good, "ok"),
        ("/", &typed("text/plain"), r#"{"to":"you"}"#, "json_mismatch"),
        ("/", &typed("Application/JSON; charset=\"UTF-8\""), form, "ok"),
        ("/", &typed("application/x-www-form-urlencoded"), form, "parameter_in_two_places"),
        ("/?to=you", &[JSON], good, "parameter_in_two_places"),
        ("/", &typed("application/json; charset=utf-7"), good, "unsupported_content_type"),
        ("/", &typed("multipart/form-data; boundary=x"), good, "unsupported_content_type"),
        ("/", &[JSON, JSON], good, "unsupported_content_type"),
        ("/", &[JSON, ("connection", "content-type")], form, "unsupported_content_type"),
        ("/", &[("content-encoding", "compress")], good, "unsupported_content_coding"),
        ("/", &[("content-encoding", "gzip")], good, "invalid_content_coding"),
        ("/", &[("upgrade", "websocket")], good, "unreadable_upgrade"),
        ("/", &[JSON], "", "invalid_json"),
    ] {
        assert_eq!(
            verdict("json: { to: 'me' }", url, headers, body),
            expected,
            "{url} {headers:?}"
        );
    }
}

#[test]
fn sizes_are_limited_before_and_after_decoding() {
    let body = |size| format!(r#"{{"a":"{}"}}"#, "x".repeat(size - 8));
    let gzip = [JSON, ("content-encoding", "gzip")];
    for (keys, size, expected) in [
        ("json: { a: '*' }", LIMIT, "ok"),
        ("json: { a: '*' }", LIMIT + 1, "inspected_body_limit"),
        ("json: { a: '*' }, maxBody: 500", 500, "ok"),
        ("json: { a: '*' }, maxBody: 500", 501, "max_body"),
    ] {
        assert_eq!(verdict(keys, "/", &[JSON], body(size)), expected, "{keys} {size}");
        let compressed = Coding::Gzip.encode(body(size).as_bytes());
        assert_eq!(verdict(keys, "/", &gzip, compressed), expected, "{keys} {size}");
    }
    assert_eq!(verdict("maxBody: 5000", "/", &[], body(5000)), "ok");
}

#[test]
fn every_graphql_document_of_a_request_is_checked() {
    let keys = "graphql: { query: ['*'], mutation: ['add*'] }";
    let stored = r#"{"query":"{a}","extensions":{"persistedQuery":{"sha256Hash":"00"}}}"#;
    for (url, body, expected) in [
        ("/", r#"{"query":"mutation { addComment { id } __typename }","variables":{}}"#, "ok"),
        ("/?query=%7Ba%7D", "", "ok"),
        ("/?query=mutation%7Bdrop%7D", "", "graphql_mismatch"),
        ("/", r#"{"query":"mutation { addComment: drop }"}"#, "graphql_mismatch"),
        ("/", r#"{"query":"subscription { a }"}"#, "graphql_mismatch"),
        ("/", r#"[{"query":"{a}"},{"query":"mutation { drop }"}]"#, "graphql_mismatch"),
        ("/?query=mutation%7Bdrop%7D", r#"{"query":"{a}"}"#, "parameter_in_two_places"),
        ("/", r#"{"query":"{a}","documentId":"1"}"#, "stored_graphql"),
        ("/", stored, "stored_graphql"),
        ("/", "{}", "invalid_graphql"),
    ] {
        assert_eq!(verdict(keys, url, &[JSON], body), expected, "{url} {body}");
    }
    let text = [("content-type", "application/graphql")];
    assert_eq!(verdict(keys, "/", &text, "mutation { drop }"), "graphql_mismatch");
}
