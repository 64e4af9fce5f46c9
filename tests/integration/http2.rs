//! HTTP/2 in opened TLS, on either side or both.

use crate::harness::*;

#[test]
fn a_call_streams_both_ways_with_its_trailers() {
    let opened = Opened::inspected();
    let (client, origin) = opened.http2();
    let mut call = client.begin("POST /a.Service/Chat", &[("te", "trailers")]);
    let (mut request, responder) = origin.request();
    assert_eq!(request.uri().to_string(), format!("https://{}/a.Service/Chat", client.authority));
    assert_eq!(request.headers()["te"], "trailers");
    let mut reply = responder.begin(&[]);
    let mut response = call.response();
    for word in ["one", "two"] {
        call.body.send(word);
        request.body_mut().expect(word);
        reply.send(word);
        response.body_mut().expect(word);
    }
    call.body.end(&[
        ("checksum", "1"),
        ("x-http-method-override", "DELETE"),
        ("proxy-authorization", "x"),
    ]);
    let trailers = request.body_mut().rest().unwrap().1;
    assert_eq!(trailers.keys().collect::<Vec<_>>(), ["checksum"]);
    reply.end(&[("grpc-status", "0"), ("egret-reason", "forged")]);
    assert_eq!(response.body_mut().rest().unwrap().1.keys().collect::<Vec<_>>(), ["grpc-status"]);
    assert_eq!(opened.close_of(json!({ "via": "tls" }))["outcome"], "completed");
}

#[test]
fn trailers_follow_a_body_of_known_length() {
    let opened = Opened::inspected();
    let (client, origin) = opened.http2();
    let mut call = client.begin("GET /", &[]);
    origin.request().1.begin(&[("content-length", "2")]).send("ok").end(&[("grpc-status", "0")]);
    let (body, trailers) = call.response().body_mut().rest().unwrap();
    assert_eq!((&*body, trailers.len()), ("ok", 1));
}

#[test]
fn a_client_is_offered_http_2_whatever_the_origin_speaks() {
    let opened = Opened::inspected();
    let (near, far) = opened.ends();
    let (client, mut origin) = (opened.http2_client(near), opened.http1_origin(far));
    let mut call = client
        .begin("POST /a", &[("cookie", "a=1"), ("cookie", "b=2"), ("host", &client.authority)]);
    call.body.send("up").end(&[]);
    let request = origin.answer();
    assert_eq!((&*request.line, &*request.body), ("POST /a HTTP/1.1", "up"));
    assert_eq!(request.all("cookie"), ["a=1; b=2"]);
    assert_eq!(request.all("host"), [opened.origin.target()]);
    assert_eq!(call.response().body_mut().rest().unwrap().0, "hello");

    let mut calls = ["GET /1", "GET /2"].map(|line| client.begin(line, &[]));
    opened.http1_origin(opened.origin.accept()).answer();
    origin.answer();
    assert_eq!(calls.each_mut().map(|call| call.verdict()), ["200", "200"]);
}

#[test]
fn an_http_1_client_reaches_an_http_2_origin() {
    let opened = Opened::inspected();
    let (near, far) = opened.ends();
    let (mut client, origin) = (opened.http1_client(near), opened.http2_origin(far));
    for _ in 0..2 {
        client.send(
            opened.head("POST /a", "Transfer-Encoding: chunked\r\n") + "2\r\nup\r\n0\r\n\r\n",
        );
        let (mut request, responder) = origin.request();
        assert_eq!(request.uri().authority().unwrap().as_str(), opened.origin.target());
        assert_eq!(request.body_mut().rest().unwrap().0, "up");
        responder.begin(&[]).send("down").end(&[]);
        assert_eq!(client.message().body, "down");
    }
}

#[test]
fn a_refused_or_cut_stream_leaves_the_others_alone() {
    let opened = Opened::inspected();
    let (mut client, origin) = opened.http2();
    let [mut kept, mut cut] = ["GET /kept", "GET /cut"].map(|line| {
        let mut call = client.begin(line, &[]);
        (origin.request().1.begin(&[]), call.response().into_body())
    });
    let mut waiting = client.begin("GET /cut", &[]);
    let (_request, unanswered) = origin.request();

    let entry = json!({ "domains": ["ok.test"], "deny": ["* /cut"] });
    opened.change_policy(tools(json!({ "network": { "requestRules": [entry] } })));
    assert!(cut.1.rest().is_err());
    assert_eq!(waiting.verdict(), "403 request_not_allowed");
    unanswered.expect_reset();
    assert_eq!(client.begin("GET /cut", &[]).verdict(), "403 request_not_allowed");
    assert_eq!(client.begin("GET /", &[("host", "no.test")]).verdict(), "403 host_mismatch");
    client.authority = "no.test".into();
    assert_eq!(client.begin("GET /", &[]).verdict(), "403 host_mismatch");

    kept.0.send("still here");
    kept.1.expect("still here");
    opened.egret(&format!("token revoke {}", opened.token.id)).succeeded();
    assert!(kept.1.rest().is_err());
    assert_eq!(opened.close_of(json!({ "path": "/kept" }))["outcome"], "refused");
}

#[test]
fn a_stream_that_nobody_reads_holds_up_no_other_and_is_not_buffered_whole() {
    let opened = Opened::inspected();
    let (client, origin) = opened.http2();
    let mut stalled = client.begin("PUT /stalled", &[]);
    stalled.body.send(vec![b'u'; 16 << 20]);
    let held = origin.request();
    let mut call = client.begin("GET /", &[]);
    let bulk = "d".repeat(4 << 20);
    origin.request().1.begin(&[]).send(&bulk).end(&[]);
    call.response().body_mut().expect(&bulk);
    drop((stalled, held));
    let close = opened.close_of(json!({ "path": "/stalled" }));
    assert!(close["bytesUp"].as_u64().unwrap() < 2 << 20, "{close}");
}

#[test]
fn a_stream_that_one_side_gives_up_is_reset_on_the_other() {
    let opened = Opened::inspected();
    let (client, origin) = opened.http2();
    let call = client.begin("GET /left", &[]);
    let (_request, responder) = origin.request();
    drop(call);
    responder.expect_reset();
    assert_eq!(opened.close_of(json!({ "path": "/left" }))["outcome"], "client_aborted");

    let mut call = client.begin("GET /broken", &[]);
    let reply = origin.request().1.begin(&[]);
    let mut response = call.response();
    drop(reply);
    assert!(response.body_mut().rest().is_err());
    assert_eq!(opened.close_of(json!({ "path": "/broken" }))["outcome"], "origin_aborted");

    let mut call = client.begin("PUT /half", &[]);
    call.body.send("half");
    let (mut request, _responder) = origin.request();
    request.body_mut().expect("half");
    drop(call);
    assert!(request.body_mut().rest().is_err());
}

#[test]
fn streams_count_against_the_agents_connections() {
    let limits = json!({ "connections": 2 });
    let opened = Opened::under(json!({ "inspectDomains": ["ok.test"], "limits": limits }));
    let (client, origin) = opened.http2();
    let _open = [(); 2].map(|()| (client.begin("GET /", &[]), origin.request()));
    assert_eq!(client.begin("GET /", &[]).verdict(), "429 too_many_connections");
}

#[test]
fn an_upload_goes_again_if_the_origin_declined_it_and_not_if_it_may_have_acted() {
    let opened = Opened::inspected();
    let (client, origin) = opened.http2();
    let mut call = client.begin("POST /", &[("content-length", "6")]);
    call.body.send("one");
    let (mut request, responder) = origin.request();
    request.body_mut().expect("one");
    responder.reset(h2::Reason::REFUSED_STREAM);

    let second = opened.http2_origin(opened.origin.accept());
    let (mut request, responder) = second.request();
    call.body.send("two").end(&[]);
    assert_eq!(request.body_mut().rest().unwrap().0, "onetwo");
    drop((request, responder));
    assert_eq!(call.verdict(), "502 upstream_error");
    opened.origin.assert_untouched();
    assert_eq!(opened.records(json!({ "method": "POST" })).len(), 1);
}

#[test]
fn an_origin_that_requires_http_1_1_is_asked_again_in_it() {
    let opened = Opened::inspected();
    let (client, origin) = opened.http2();
    let mut call = client.begin("POST /", &[]);
    call.body.send("up").end(&[]);
    origin.request().1.reset(h2::Reason::HTTP_1_1_REQUIRED);
    let either = opened.identity.speaking("h2,http/1.1");
    assert_eq!(tls::accept(opened.origin.accept().0.into_inner(), either).answer().body, "up");
    assert_eq!(call.verdict(), "200");
}

#[test]
fn a_refused_head_has_a_length_and_no_body() {
    let opened =
        Opened::under(json!({ "requestRules": [{ "domains": ["ok.test"], "allow": ["POST /"] }] }));
    let (client, _origin) = opened.http2();
    let mut response = client.begin("HEAD /", &[]).response();
    assert_eq!(response.headers()["egret-reason"], "request_not_allowed");
    assert_ne!(response.headers()["content-length"], "0");
    assert_eq!(response.body_mut().rest().unwrap().0, "");
}

#[test]
fn lengths_that_only_http_1_clients_put_up_with_are_mended() {
    let opened = Opened::inspected();
    let (near, far) = opened.ends();
    let (client, mut origin) = (opened.http2_client(near), opened.http1_origin(far));
    for (line, rest, lengths, body) in [
        ("GET /", "200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok", &["2"][..], "ok"),
        ("GET /", "200 OK\r\nContent-Length: 2, 2\r\n\r\nok", &["2"], "ok"),
        ("GET /", "204 Done\r\nContent-Length: 2\r\n\r\n", &[], ""),
        ("HEAD /", "200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\n", &["2"], ""),
        ("HEAD /", "200 OK\r\nContent-Length: unknown\r\n\r\n", &[], ""),
    ] {
        let mut call = client.begin(line, &[]);
        origin.head();
        origin.send(format!("HTTP/1.1 {rest}"));
        let mut response = call.response();
        assert_eq!(
            response.headers().get_all("content-length").iter().collect::<Vec<_>>(),
            lengths,
            "{rest}"
        );
        assert_eq!(response.body_mut().rest().unwrap().0, body);
    }
}

#[test]
fn a_url_with_a_query_and_no_path_gets_its_slash() {
    let opened = Opened::inspected();
    let mut client = opened.client();
    client.send(opened.token.head("GET", &format!("https://{}?x=1", opened.origin.target()), ""));
    let (request, _responder) = opened.http2_origin(opened.origin.accept()).request();
    assert_eq!(request.uri().path_and_query().unwrap().as_str(), "/?x=1");
}

#[test]
fn an_answer_that_cuts_an_upload_short_arrives_whole() {
    let opened = Opened::inspected();
    for _ in 0..10 {
        let (near, far) = opened.ends();
        let (client, mut origin) = (opened.http2_client(near), opened.http1_origin(far));
        let mut call = client.begin("PUT /", &[]);
        call.body.send(vec![b'u'; 4 << 20]);
        origin.head();
        origin.send("HTTP/1.1 401 No\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno");
        drop(origin);
        call.response().body_mut().expect("no");
    }
}

#[test]
fn a_drain_turns_new_streams_away_and_lets_open_ones_finish() {
    let mut opened = Opened::inspected();
    let (client, origin) = opened.http2();
    let mut call = client.begin("GET /", &[]);
    let (_request, responder) = origin.request();
    opened.signal(rustix::process::Signal::TERM);
    eventually("a GOAWAY", || (!client.takes_requests()).then_some(()));
    responder.begin(&[]).send("late").end(&[]);
    assert_eq!(call.response().body_mut().rest().unwrap().0, "late");
    assert_eq!(opened.proxy.exit_code(), Some(0));
}

#[test]
fn an_idle_connection_is_closed_in_good_order() {
    let idle = json!({ "proxy": { "timeouts": { "keepAlive": "300ms" } } });
    let inspected = tools(json!({ "network": { "inspectDomains": ["ok.test"] } }));
    let opened = Opened::start(merged(idle, inspected), tls::Identity::new());
    let (client, _origin) = opened.http2();
    opened.close_of(json!({ "via": "connect" }));
    assert!(!client.takes_requests());
}
