//! Tests HTTP/2 in intercepted TLS, on the client side, the origin side, or both.

use crate::harness::*;

#[test]
fn a_call_streams_both_ways_with_its_trailers() {
    let mitm = InterceptingProxy::inspected();
    let (client, origin) = mitm.http2();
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
    let trailers = request.body_mut().read_to_end().unwrap().1;
    assert_eq!(trailers.keys().collect::<Vec<_>>(), ["checksum"]);
    reply.end(&[("grpc-status", "0"), ("egret-reason", "forged")]);
    assert_eq!(
        response.body_mut().read_to_end().unwrap().1.keys().collect::<Vec<_>>(),
        ["grpc-status"]
    );
    assert_eq!(mitm.close_of(json!({ "via": "tls" }))["outcome"], "completed");
}

#[test]
fn trailers_follow_a_body_of_known_length() {
    let mitm = InterceptingProxy::inspected();
    let (client, origin) = mitm.http2();
    let mut call = client.begin("GET /", &[]);
    origin.request().1.begin(&[("content-length", "2")]).send("ok").end(&[("grpc-status", "0")]);
    let (body, trailers) = call.response().body_mut().read_to_end().unwrap();
    assert_eq!((&*body, trailers.len()), ("ok", 1));
}

#[test]
fn a_client_is_offered_http_2_whatever_the_origin_speaks() {
    let mitm = InterceptingProxy::inspected();
    let (near, far) = mitm.raw_tunnel();
    let (client, mut origin) = (mitm.http2_client(near), mitm.http1_origin(far));
    let mut call = client
        .begin("POST /a", &[("cookie", "a=1"), ("cookie", "b=2"), ("host", &client.authority)]);
    call.body.send("up").end(&[]);
    let request = origin.answer();
    assert_eq!((&*request.line, &*request.body), ("POST /a HTTP/1.1", "up"));
    assert_eq!(request.header_values("cookie"), ["a=1; b=2"]);
    assert_eq!(request.header_values("host"), [mitm.origin.target()]);
    assert_eq!(call.response().body_mut().read_to_end().unwrap().0, "hello");

    let mut calls = ["GET /1", "GET /2"].map(|line| client.begin(line, &[]));
    mitm.http1_origin(mitm.origin.accept()).answer();
    origin.answer();
    assert_eq!(calls.each_mut().map(|call| call.verdict()), ["200", "200"]);
}

#[test]
fn an_http_1_client_reaches_an_http_2_origin() {
    let mitm = InterceptingProxy::inspected();
    let (near, far) = mitm.raw_tunnel();
    let (mut client, origin) = (mitm.http1_client(near), mitm.http2_origin(far));
    for _ in 0..2 {
        client
            .send(mitm.head("POST /a", "Transfer-Encoding: chunked\r\n") + "2\r\nup\r\n0\r\n\r\n");
        let (mut request, responder) = origin.request();
        assert_eq!(request.uri().authority().unwrap().as_str(), mitm.origin.target());
        assert_eq!(request.body_mut().read_to_end().unwrap().0, "up");
        responder.begin(&[]).send("down").end(&[]);
        assert_eq!(client.message().body, "down");
    }
}

#[test]
fn a_refused_or_aborted_stream_does_not_affect_other_streams() {
    let mitm = InterceptingProxy::inspected();
    let (mut client, origin) = mitm.http2();
    let [mut kept, mut cut] = ["GET /kept", "GET /cut"].map(|line| {
        let mut call = client.begin(line, &[]);
        (origin.request().1.begin(&[]), call.response().into_body())
    });
    let mut waiting = client.begin("GET /cut", &[]);
    let (_request, unanswered) = origin.request();

    let entry = json!({ "domains": ["ok.test"], "deny": ["* /cut"] });
    mitm.change_policy(tools(json!({ "network": { "requestRules": [entry] } })));
    assert!(cut.1.read_to_end().is_err());
    assert_eq!(waiting.verdict(), "403 request_not_allowed");
    unanswered.expect_reset();
    assert_eq!(client.begin("GET /cut", &[]).verdict(), "403 request_not_allowed");
    assert_eq!(client.begin("GET /", &[("host", "no.test")]).verdict(), "403 host_mismatch");
    client.authority = "no.test".into();
    assert_eq!(client.begin("GET /", &[]).verdict(), "403 host_mismatch");

    kept.0.send("still here");
    kept.1.expect("still here");
    mitm.egret(&format!("token revoke {}", mitm.token.id)).succeeded();
    assert!(kept.1.read_to_end().is_err());
    assert_eq!(mitm.close_of(json!({ "path": "/kept" }))["outcome"], "refused");
}

#[test]
fn an_unread_stream_blocks_no_other_and_is_not_buffered_whole() {
    let mitm = InterceptingProxy::inspected();
    let (client, origin) = mitm.http2();
    let mut stalled = client.begin("PUT /stalled", &[]);
    stalled.body.send(vec![b'u'; 16 << 20]);
    let held = origin.request();
    let mut call = client.begin("GET /", &[]);
    let bulk = "d".repeat(4 << 20);
    origin.request().1.begin(&[]).send(&bulk).end(&[]);
    call.response().body_mut().expect(&bulk);
    drop((stalled, held));
    let close = mitm.close_of(json!({ "path": "/stalled" }));
    assert!(close["bytesUp"].as_u64().unwrap() < 2 << 20, "{close}");
}

#[test]
fn a_stream_cancelled_on_one_side_is_reset_on_the_other() {
    let mitm = InterceptingProxy::inspected();
    let (client, origin) = mitm.http2();
    let call = client.begin("GET /left", &[]);
    let (_request, responder) = origin.request();
    drop(call);
    responder.expect_reset();
    assert_eq!(mitm.close_of(json!({ "path": "/left" }))["outcome"], "client_aborted");

    let mut call = client.begin("GET /broken", &[]);
    let reply = origin.request().1.begin(&[]);
    let mut response = call.response();
    drop(reply);
    assert!(response.body_mut().read_to_end().is_err());
    assert_eq!(mitm.close_of(json!({ "path": "/broken" }))["outcome"], "origin_aborted");

    let mut call = client.begin("PUT /half", &[]);
    call.body.send("half");
    let (mut request, _responder) = origin.request();
    request.body_mut().expect("half");
    drop(call);
    assert!(request.body_mut().read_to_end().is_err());
}

#[test]
fn streams_count_against_the_agents_connections() {
    let limits = json!({ "connections": 2 });
    let mitm =
        InterceptingProxy::with_network(json!({ "inspectDomains": ["ok.test"], "limits": limits }));
    let (client, origin) = mitm.http2();
    let _open = [(); 2].map(|()| (client.begin("GET /", &[]), origin.request()));
    assert_eq!(client.begin("GET /", &[]).verdict(), "429 too_many_connections");
}

#[test]
fn an_upload_is_retried_if_the_origin_refused_it_but_not_if_it_may_have_been_processed() {
    let mitm = InterceptingProxy::inspected();
    let (client, origin) = mitm.http2();
    let mut call = client.begin("POST /", &[("content-length", "6")]);
    call.body.send("one");
    let (mut request, responder) = origin.request();
    request.body_mut().expect("one");
    responder.reset(h2::Reason::REFUSED_STREAM);

    let second = mitm.http2_origin(mitm.origin.accept());
    let (mut request, responder) = second.request();
    call.body.send("two").end(&[]);
    assert_eq!(request.body_mut().read_to_end().unwrap().0, "onetwo");
    drop((request, responder));
    assert_eq!(call.verdict(), "502 upstream_error");
    mitm.origin.assert_no_connection();
    assert_eq!(mitm.records(json!({ "method": "POST" })).len(), 1);
}

#[test]
fn a_request_is_retried_over_http_1_1_if_the_origin_requires_it() {
    let mitm = InterceptingProxy::inspected();
    let (client, origin) = mitm.http2();
    let mut call = client.begin("POST /", &[]);
    call.body.send("up").end(&[]);
    origin.request().1.reset(h2::Reason::HTTP_1_1_REQUIRED);
    let either = mitm.identity.server_config("h2,http/1.1");
    assert_eq!(tls::accept(mitm.origin.accept().0.into_inner(), either).answer().body, "up");
    assert_eq!(call.verdict(), "200");
}

#[test]
fn a_refused_head_has_a_length_and_no_body() {
    let mitm = InterceptingProxy::with_network(
        json!({ "requestRules": [{ "domains": ["ok.test"], "allow": ["POST /"] }] }),
    );
    let (client, _origin) = mitm.http2();
    let mut response = client.begin("HEAD /", &[]).response();
    assert_eq!(response.headers()["egret-reason"], "request_not_allowed");
    assert_ne!(response.headers()["content-length"], "0");
    assert_eq!(response.body_mut().read_to_end().unwrap().0, "");
}

#[test]
fn content_lengths_that_only_http_1_clients_tolerate_are_normalized() {
    let mitm = InterceptingProxy::inspected();
    let (near, far) = mitm.raw_tunnel();
    let (client, mut origin) = (mitm.http2_client(near), mitm.http1_origin(far));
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
        assert_eq!(response.body_mut().read_to_end().unwrap().0, body);
    }
}

#[test]
fn a_url_with_a_query_and_no_path_gets_its_slash() {
    let mitm = InterceptingProxy::inspected();
    let mut client = mitm.client();
    client.send(mitm.token.head("GET", &format!("https://{}?x=1", mitm.origin.target()), ""));
    let (request, _responder) = mitm.http2_origin(mitm.origin.accept()).request();
    assert_eq!(request.uri().path_and_query().unwrap().as_str(), "/?x=1");
}

#[test]
fn an_early_response_to_an_upload_arrives_whole() {
    let mitm = InterceptingProxy::inspected();
    for _ in 0..10 {
        let (near, far) = mitm.raw_tunnel();
        let (client, mut origin) = (mitm.http2_client(near), mitm.http1_origin(far));
        let mut call = client.begin("PUT /", &[]);
        call.body.send(vec![b'u'; 4 << 20]);
        origin.head();
        origin.send("HTTP/1.1 401 No\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno");
        drop(origin);
        call.response().body_mut().expect("no");
    }
}

#[test]
fn the_end_of_an_accepted_upload_waits_for_the_origins_window_after_the_client_has_left() {
    let mitm = InterceptingProxy::inspected();
    let (client, origin) = mitm.http2();
    let (mut call, body) = (client.begin("PUT /", &[]), "u".repeat(65_535 + 1000));
    call.body.send(&body).end(&[]);
    let (mut request, responder) = origin.request();
    responder.begin(&[]).end(&[]);
    call.response().body_mut().read_to_end().unwrap();
    drop((call, client));
    mitm.close_of(json!({ "via": "connect" }));
    assert_eq!(request.body_mut().read_to_end().unwrap().0.len(), body.len());
    assert_has(&mitm.close_of(json!({ "method": "PUT" })), json!({ "outcome": "completed" }));
}

#[test]
fn a_drain_refuses_new_streams_and_lets_open_ones_finish() {
    let mut mitm = InterceptingProxy::inspected();
    let (client, origin) = mitm.http2();
    let mut call = client.begin("GET /", &[]);
    let (_request, responder) = origin.request();
    mitm.signal(rustix::process::Signal::TERM);
    eventually("a GOAWAY", || (!client.is_ready()).then_some(()));
    responder.begin(&[]).send("late").end(&[]);
    assert_eq!(call.response().body_mut().read_to_end().unwrap().0, "late");
    assert_eq!(mitm.proxy.exit_code(), Some(0));
}

#[test]
fn an_idle_connection_is_closed_gracefully() {
    let idle = json!({ "proxy": { "timeouts": { "keepAlive": "300ms" } } });
    let inspected = tools(json!({ "network": { "inspectDomains": ["ok.test"] } }));
    let mitm = InterceptingProxy::start(merged(idle, inspected), tls::Identity::new());
    let (client, _origin) = mitm.http2();
    mitm.close_of(json!({ "via": "connect" }));
    assert!(!client.is_ready());
}
