//! The types `anthropic`, `openai` and `gemini`.

use crate::harness::*;

const START: &str = "data: {\"message\":{\"usage\":{\"input_tokens\":5,\"cache_read_input_tokens\":2,\"output_tokens\":1}}}\n\n";

fn usage_of(mitm: &InterceptingProxy) -> Value {
    mitm.close_of(json!({ "operation": "model.inference", "decision": "allow" }))
}

#[test]
fn only_inference_with_listed_models_and_no_provider_tool_passes() {
    let search = json!([{ "type": "web_search_20250305" }]);
    for (kind, line, body, code) in [
        (
            "anthropic",
            "POST /v1/messages?beta=true",
            json!({ "model": "small-1", "tools": search }),
            "ok",
        ),
        ("anthropic", "POST /v1/messages/count_tokens", json!({ "model": "small-1" }), "ok"),
        ("anthropic", "POST /v1/messages", json!({ "model": "large" }), "model_not_listed"),
        (
            "anthropic",
            "POST /v1/messages",
            json!({ "model": "small-1", "fallbacks": [{ "model": "large" }] }),
            "model_not_listed",
        ),
        (
            "anthropic",
            "POST /v1/messages",
            json!({ "model": "small-1", "mcp_servers": [{}] }),
            "provider_tool_not_listed",
        ),
        ("anthropic", "POST /v1/messages/batches", json!({}), "unknown_operation"),
        ("anthropic", "POST /v1/messages/../files", json!({}), "unknown_operation"),
        ("openai", "POST /v1/responses", json!({ "model": "small-1" }), "ok"),
        ("openai", "POST /v1/responses", json!({}), "model_not_listed"),
        (
            "openai",
            "POST /v1/responses",
            json!({ "model": "small-1", "background": true }),
            "usage_not_reported",
        ),
        (
            "gemini",
            "POST /v1beta/models/small-1:streamGenerateContent?alt=sse",
            json!({ "tools": [{ "googleSearch": {} }] }),
            "ok",
        ),
        (
            "gemini",
            "POST /v1beta/models/large:generateContent",
            json!({ "model": "small-1" }),
            "model_not_listed",
        ),
        (
            "gemini",
            "POST /v1beta/models/small-1:generateContent?fields=candidates",
            json!({}),
            "unknown_operation",
        ),
    ] {
        let mitm = InterceptingProxy::with_service(
            json!({ "type": kind, "url": "/v1", "models": ["small-*"], "providerTools": ["web_search_*"] }),
        );
        mitm.mock(|_| Reply::json(json!({})));
        let response = mitm.call(line, body.clone());
        assert_eq!(mitm.code_of(&response), code, "{line} {body}");
        assert!(code == "ok" || response.json()["error"]["message"].is_string());
    }
}

#[test]
fn claude_code_may_read_the_settings_of_its_organization() {
    let mitm = InterceptingProxy::with_service(json!({ "type": "anthropic", "models": ["m"] }));
    mitm.mock(|_| Reply::json(json!({})));
    for (line, code) in [
        ("GET /api/claude_code/settings", "ok"),
        ("GET /api/claude_code/policy_limits", "ok"),
        ("GET /api/claude_code/settings?note=data", "unknown_operation"),
        ("PUT /api/claude_code/settings", "unknown_operation"),
        ("GET /api/claude_code/metrics", "unknown_operation"),
    ] {
        assert_eq!(mitm.code_of(&mitm.request(line, "", "")), code, "{line}");
    }
    mitm.record(json!({ "decision": "allow", "operation": "model.settings" }));
}

#[test]
fn a_websocket_is_refused_so_that_the_client_falls_back() {
    let mitm = InterceptingProxy::with_service(json!({ "type": "openai" }));
    let response =
        mitm.request("GET /v1/responses", "Connection: Upgrade\r\nUpgrade: websocket\r\n", "");
    assert_eq!(response.verdict(), "426 operation_not_allowed");
}

#[test]
fn a_budget_holds_at_once_across_processes_and_tells_the_sdk_not_to_retry() {
    let mitm = InterceptingProxy::with_service(
        json!({ "type": "anthropic", "limits": { "outputTokens": 15, "per": "1000d" } }),
    );
    mitm.mock(|request| match &*request.body {
        r#"{"model":"broken"}"# => Reply::new(500, ""),
        _ => Reply::json(json!({ "usage": { "input_tokens": 3, "output_tokens": 10 } })),
    });
    let call = |model| mitm.call("POST /v1/messages", json!({ "model": model }));
    assert_eq!(["m", "broken", "m"].map(|model| call(model).status()), [200, 500, 200]);
    let refused = call("m");
    assert_eq!(
        (refused.verdict(), refused.header("x-should-retry")),
        ("429 budget_exceeded".into(), Some("false"))
    );
    assert_has(
        &mitm.refusal_of(&refused),
        json!({ "code": "output_token_limit", "service": "s", "object": "m" }),
    );
    assert_has(
        &usage_of(&mitm),
        json!({ "tokensIn": 3, "tokensCached": 0, "tokensOut": 10, "tokensEstimated": null }),
    );
    assert_eq!(mitm.request("GET /v1/models", "", "").header("egret-reason"), None);

    let InterceptingProxy { proxy, token, .. } = mitm;
    let policy = proxy.stop().serve().get(&token, "http://egret.internal/policy").json();
    assert_has(
        &policy["services"][0],
        json!({ "name": "s", "key": true, "used": { "inputTokens": 6, "outputTokens": 20 } }),
    );
}

#[test]
fn events_arrive_as_they_are_sent_and_a_cut_stream_is_charged_an_estimate() {
    let mitm = InterceptingProxy::with_service(json!({ "type": "anthropic" }));
    let (mut client, mut origin) = mitm.http1();
    client.send(mitm.head("POST /v1/messages", "Content-Length: 2\r\n") + "{}");
    origin.message();
    origin.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n");
    client.head();
    for event in
        [START.to_owned(), format!("data: {}\n\n", json!({ "delta": { "text": "x".repeat(400) } }))]
    {
        origin.send(&event);
        client.expect(format!("{:X}\r\n{event}\r\n", event.len()));
    }
    drop(client);
    assert_has(
        &usage_of(&mitm),
        json!({ "tokensIn": 7, "tokensCached": 2, "tokensOut": 4096, "tokensEstimated": true }),
    );
}

#[test]
fn a_request_that_gets_no_response_is_charged_an_estimate() {
    let mitm = InterceptingProxy::with_service(json!({ "type": "anthropic" }));
    let (mut client, mut origin) = mitm.http1();
    client.send(mitm.head("POST /v1/messages", "Content-Length: 17\r\n") + r#"{"max_tokens":50}"#);
    origin.message();
    drop(origin);
    assert_has(
        &usage_of(&mitm),
        json!({ "tokensIn": 5, "tokensOut": 50, "tokensEstimated": true }),
    );
}

#[test]
fn under_a_budget_a_chat_stream_is_made_to_report_its_usage() {
    const CHOICE: &str = "data: {\"choices\":[{}],\"usage\":null}\n\n";
    for options in [json!({}), json!({ "stream_options": { "include_usage": false } })] {
        let mitm = InterceptingProxy::with_service(
            json!({ "type": "openai", "limits": { "inputTokens": 100 } }),
        );
        let received = mitm.mock(|_| {
            let usage =
                json!({ "choices": [], "usage": { "prompt_tokens": 3, "completion_tokens": 9 } });
            Reply::new(200, format!("{CHOICE}data: {usage}\n\ndata: [DONE]\n\n"))
                .with("Content-Type", "text/event-stream")
        });
        let response =
            mitm.call("POST /v1/chat/completions", merged(options, json!({ "stream": true })));
        assert_eq!(
            received.last().json(),
            json!({ "stream_options": { "include_usage": true }, "stream": true })
        );
        assert_eq!(response.body, format!("{CHOICE}data: [DONE]\n\n"));
        assert_has(&usage_of(&mitm), json!({ "tokensIn": 3, "tokensOut": 9 }));
    }
}

#[test]
fn no_header_or_parameter_selects_an_account_or_hides_the_usage() {
    let mitm = InterceptingProxy::with_service(json!({ "type": "gemini" }));
    let received = mitm.mock(|_| Reply::json(json!({})));
    let names = ["X-Goog-FieldMask", "X-Goog-User-Project", "OpenAI-Project", "X-Forwarded-Host"];
    let headers = names.map(|name| format!("{name}: MARKER\r\n")).concat()
        + "Content-Type: application/json\r\nX-Goog-Api-Client: own\r\n";
    let post = |format| {
        let line = format!("POST /v1beta/models/m:generateContent?alt={format}");
        mitm.code_of(&mitm.request(&line, &headers, "{}"))
    };
    assert_eq!(["proto", "sse"].map(post), ["unknown_operation", "ok"]);
    assert!(!received.contains("MARKER"));
    assert_eq!(received.last().header("x-goog-api-client"), Some("own"));
}
