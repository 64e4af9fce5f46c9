//! The vendors' own SDKs, streamed and not, against mocks.

use crate::harness::*;
use crate::jail_runner::JailRunner;

/// Each client defines `plain`, `streamed` and `reaching`. The budget has room for two answers.
const CALLS: &str = r#"
def refusal(call):
    try: call()
    except Exception as error: return getattr(error, "status_code", None) or error.code, "Egret refused" in str(error)
print(*refusal(reaching), plain(), streamed(), *refusal(plain))
"#;

/// Every answer is `hi`, for 7 tokens of input and 5 of output.
fn try_sdk(vendor: &str, key_header: &str, client: &str, respond: fn(&Message) -> Reply) {
    let runner = JailRunner::new(json!({}));
    let (url, received) = runner.testbed.mock(respond);
    let limits = json!({ "outputTokens": 10, "per": "1000d" });
    runner
        .testbed
        .add_service(json!({ "type": vendor, "url": url, "models": ["m"], "limits": limits }));
    runner.testbed.dir.write("client.py", format!("import sys\nurl = sys.argv[1]{client}{CALLS}"));
    let run = runner.run(&format!("python3 client.py {url}")).succeeded();
    assert_eq!(run.stdout, "403 True hi hi 429 True\n");

    let has_key = |request: &Message| request.header(key_header).unwrap().ends_with(SECRET);
    assert_eq!(Vec::from_iter(received.all().iter().map(has_key)), [true, true]);
    let count = |fields| runner.testbed.dir.records(fields).len();
    assert_eq!(count(json!({ "tokensIn": 7, "tokensOut": 5, "tokensEstimated": null })), 2);
    assert_eq!(count(json!({ "reason": "budget_exceeded" })), 1, "the SDK tried again");
}

#[test]
fn anthropic() {
    let client = r#"
import anthropic
messages = anthropic.Anthropic(base_url=url).messages
ask = dict(model="m", max_tokens=9, messages=[{"role": "user", "content": "hello"}])
plain = lambda: messages.create(**ask, tools=[{"name": "own", "input_schema": {"type": "object"}}]).content[0].text
reaching = lambda: messages.create(**ask, tools=[{"type": "web_fetch_20250910", "name": "web_fetch"}])
def streamed():
    with messages.stream(**ask) as stream: return stream.get_final_text()"#;
    try_sdk("anthropic", "x-api-key", client, |request| {
        let message = |content, output| json!({ "type": "message", "role": "assistant", "content": content, "usage": { "input_tokens": 7, "output_tokens": output } });
        if request.json()["stream"] != true {
            return Reply::json(message(json!([{ "type": "text", "text": "hi" }]), 5));
        }
        Reply::events([
            json!({ "type": "message_start", "message": message(json!([]), 1) }),
            json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "text", "text": "" } }),
            json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": "hi" } }),
            json!({ "type": "content_block_stop", "index": 0 }),
            json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": 5 } }),
            json!({ "type": "message_stop" }),
        ])
    });
}

#[test]
fn openai_chat() {
    let client = r#"
import openai
create = openai.OpenAI(base_url=url + "/v1").chat.completions.create
ask = lambda content="hello", **more: create(model="m", messages=[{"role": "user", "content": content}], **more)
plain = lambda: ask().choices[0].message.content
reaching = lambda: ask([{"type": "image_url", "image_url": {"url": "https://no.test/data"}}])
streamed = lambda: "".join(choice.delta.content for chunk in ask(stream=True) for choice in chunk.choices)"#;
    try_sdk("openai", "authorization", client, |request| {
        let (asked, usage) =
            (request.json(), json!({ "prompt_tokens": 7, "completion_tokens": 5 }));
        if asked["stream"] != true {
            return Reply::json(
                json!({ "choices": [{ "message": { "content": "hi" } }], "usage": usage }),
            );
        }
        let last = (asked["stream_options"]["include_usage"] == true)
            .then(|| json!({ "choices": [], "usage": usage }));
        Reply::events(
            [json!({ "choices": [{ "delta": { "content": "hi" } }] })].into_iter().chain(last),
        )
    });
}

#[test]
fn openai_responses() {
    let client = r#"
import openai
ask = lambda **more: openai.OpenAI(base_url=url + "/v1").responses.create(model="m", input="hello", **more)
plain = lambda: ask().output_text
reaching = lambda: ask(tools=[{"type": "mcp", "server_label": "a", "server_url": "https://no.test"}])
streamed = lambda: "".join(getattr(event, "delta", "") for event in ask(stream=True))"#;
    try_sdk("openai", "authorization", client, |request| {
        let output =
            json!([{ "type": "message", "content": [{ "type": "output_text", "text": "hi" }] }]);
        let response =
            json!({ "output": output, "usage": { "input_tokens": 7, "output_tokens": 5 } });
        if request.json()["stream"] != true {
            return Reply::json(response);
        }
        Reply::events([
            json!({ "type": "response.output_text.delta", "delta": "hi" }),
            json!({ "type": "response.completed", "response": response }),
        ])
    });
}

#[test]
fn gemini() {
    let client = r#"
from google import genai
client = genai.Client(http_options={"base_url": url})
ask = dict(model="m", contents="hello")
plain = lambda: client.models.generate_content(**ask).text
reaching = lambda: client.models.generate_content(**ask, config={"tools": [{"url_context": {}}]})
streamed = lambda: "".join(chunk.text for chunk in client.models.generate_content_stream(**ask))"#;
    try_sdk("gemini", "x-goog-api-key", client, |request| {
        let part = |text, output, end: Option<&str>| {
            json!({
                "candidates": [{ "content": { "parts": [{ "text": text }] }, "finishReason": end }],
                "usageMetadata": { "promptTokenCount": 7, "candidatesTokenCount": output },
            })
        };
        if request.path().ends_with(":generateContent") {
            return Reply::json(part("hi", 5, Some("STOP")));
        }
        Reply::events([part("h", 2, None), part("i", 5, Some("STOP"))])
    });
}
