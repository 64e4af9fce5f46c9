//! A model that makes the tool calls that its prompt lists, and then repeats their results.

use crate::harness::*;

const MARKER: &str = "CALLS ";

/// A prompt that asks for these calls, each a tool's name and its arguments.
pub fn prompt(calls: &[(&str, Value)]) -> String {
    format!("{MARKER}{}", json!(calls))
}

/// Answers a streamed chat completion. The last answer is the JSON list of the results.
pub fn respond(request: &Message) -> Reply {
    let request = request.json();
    let messages = request["messages"].as_array().unwrap();
    let is_prompt = |message: &Value| message["role"] == "user" && text(message).contains(MARKER);
    let turn = &messages[messages.iter().rposition(is_prompt).unwrap()..];
    let results: Vec<_> =
        turn.iter().filter(|message| message["role"] == "tool").map(text).collect();
    let prompt = text(&turn[0]);
    let mut calls =
        serde_json::Deserializer::from_str(prompt.rsplit(MARKER).next().unwrap()).into_iter();
    let calls: Vec<(String, Value)> = calls.next().unwrap().unwrap();

    let (delta, end) = match calls.get(results.len()) {
        None => (json!({ "content": json!(results).to_string() }), "stop"),
        Some((name, arguments)) => {
            // OpenClaw offers most tools only through `tool_call`.
            let tools = request["tools"].as_array().unwrap();
            let function = match tools.iter().any(|tool| tool["function"]["name"] == **name) {
                true => json!({ "name": name, "arguments": arguments.to_string() }),
                false => {
                    json!({ "name": "tool_call", "arguments": json!({ "id": name, "args": arguments }).to_string() })
                }
            };
            let id = format!("call{}", messages.len());
            let call = json!({ "index": 0, "id": id, "type": "function", "function": function });
            (json!({ "tool_calls": [call] }), "tool_calls")
        }
    };
    let chunk = json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": end }] });
    Reply::new(200, format!("data: {chunk}\n\ndata: [DONE]\n\n"))
        .with("Content-Type", "text/event-stream")
}

fn text(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        content => content.as_str().unwrap_or_default().to_owned(),
    }
}
