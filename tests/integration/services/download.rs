//! The type `download`.

use crate::harness::*;

fn start_download() -> (InterceptingProxy, Received) {
    let service = json!({ "type": "download", "domains": ["ok.test"], "paths": ["/acme/**"], "query": ["page"] });
    let mitm = InterceptingProxy::with_service(service);
    let received = mitm.mock(|request| match request.path() {
        "/acme/moved" => Reply::new(307, "").with("Location", "/cache/1?signature=given"),
        _ => Reply::range_of(b"content", request).with("ETag", "\"given\""),
    });
    (mitm, received)
}

#[test]
fn only_a_get_or_head_of_a_listed_path_and_query_passes() {
    let (mitm, _received) = start_download();
    for (line, body, code) in [
        ("GET /acme/a?page=2", "", "ok"),
        ("PUT /acme/a", "data", "unknown_operation"),
        ("GET /acme/a", "data", "body_not_allowed"),
        ("GET /other/a", "", "path_not_listed"),
        ("GET /acme/../other/a", "", "path_not_listed"),
        ("GET /acme/a?action=edit", "", "parameter_not_listed"),
        ("GET /acme/a?page=2;action=edit", "", "parameter_not_listed"),
        ("GET /acme/a?&&;&", "", "parameter_not_listed"),
        ("GET /cache/1?signature=given", "", "path_not_listed"),
        ("GET /acme/moved", "", "ok"),
        ("GET /cache/1?signature=given", "", "ok"),
        ("GET /cache/1?signature=other", "", "path_not_listed"),
    ] {
        assert_eq!(mitm.code_of(&mitm.request(line, "", body)), code, "{line}");
    }
}

#[test]
fn no_header_carries_data_and_ranges_and_validators_still_work() {
    let (mitm, received) = start_download();
    let names = "X-Data User-Agent Accept Accept-Encoding Accept-Language Cookie Referer Via Range If-Range If-None-Match If-Modified-Since Cache-Control";
    let marked: String = names.split(' ').map(|name| format!("{name}: MARKER\r\n")).collect();
    assert_eq!(mitm.request("GET /acme/a", &marked, "").body, "content");

    let headers = "Range: bytes=1-2\r\nIf-Range: \"given\"\r\nIf-None-Match: \"given\"\r\nAccept: a/MARKER, text/html;MARKER\r\n";
    assert_eq!(mitm.request("GET /acme/a", headers, "").body, "on");
    let kept =
        ["if-none-match", "accept"].map(|name| received.last().header(name).map(str::to_owned));
    assert_eq!(kept.map(Option::unwrap), ["\"given\"", "text/html"]);
    mitm.request("GET /acme/a", "If-Modified-Since: Sun, 06 Nov 1994 08:49:37 GMT\r\n", "");
    mitm.request("GET /acme/a", "uSeR-aGeNt: any\r\n", "");
    assert!(!received.contains("uSeR-aGeNt"));
    assert!(!received.contains("MARKER") && !received.contains("1994"));
}
