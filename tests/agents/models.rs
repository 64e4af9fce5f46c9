//! Mock model APIs. A model makes the next call of a fixed list, and then says [`DONE`].

use crate::harness::*;

pub const DONE: &str = "That is all done.";

/// A tool's name and its input. For aider, which has no tools, an empty name marks the text of an answer.
pub type Call = (&'static str, Value);

/// Returns `None` if the request is not one for inference.
pub fn respond(request: &Message, calls: &[Call]) -> Option<Reply> {
    // The conversation shows how many calls were made, so the mock needs no state.
    let position = |result: &str| request.body.matches(result).count();
    let next = |result: &str| {
        calls
            .get(position(result))
            .filter(|(name, _)| request.body.contains(&format!("\"{name}\"")))
    };
    match request.path() {
        "/v1/messages" => Some(anthropic(request, calls, next("\"tool_use_id\""))),
        "/v1/responses" => Some(openai(next("\"custom_tool_call_output\""))),
        path if path.ends_with(":streamGenerateContent") => {
            let part = next("\"functionResponse\"")
                .map(|(name, input)| json!({ "functionCall": { "name": name, "args": input } }));
            Some(Reply::events([gemini(part.unwrap_or(json!({ "text": DONE })))]))
        }
        // Gemini CLI asks a small model which model to use, and whether to go on.
        path if path.ends_with(":generateContent") => {
            let answer = json!({ "complexity_reasoning": "", "complexity_score": 1, "next_speaker": "user" });
            Some(Reply::json(gemini(json!({ "text": answer.to_string() }))))
        }
        _ => None,
    }
}

fn anthropic(request: &Message, calls: &[Call], call: Option<&Call>) -> Reply {
    let id = fastrand::u64(..);
    let text = match calls {
        [("", text)] if !request.body.contains("Egret refused") => text.as_str().unwrap(),
        _ => DONE,
    };
    let (block, delta, stop_reason) = match call.filter(|(name, _)| !name.is_empty()) {
        Some((name, input)) => (
            json!({ "type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
            "tool_use",
        ),
        None => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": text }),
            "end_turn",
        ),
    };
    let message = json!({
        "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": request.json()["model"],
        "content": [], "usage": { "input_tokens": 7, "output_tokens": 1 },
    });
    if request.json()["stream"] != true {
        let whole = json!({ "content": [{ "type": "text", "text": "Edit the notes" }], "stop_reason": "end_turn" });
        return Reply::json(merged(message, whole));
    }
    Reply::events([
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": { "output_tokens": 5 } }),
        json!({ "type": "message_stop" }),
    ])
}

fn openai(call: Option<&Call>) -> Reply {
    let id = fastrand::u64(..).to_string();
    let item = match call {
        Some((name, input)) => {
            json!({ "type": "custom_tool_call", "call_id": id, "name": name, "input": input })
        }
        None => {
            json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": DONE }] })
        }
    };
    let usage = json!({ "input_tokens": 7, "output_tokens": 5, "total_tokens": 12 });
    Reply::events([
        json!({ "type": "response.created", "response": { "id": id } }),
        json!({ "type": "response.output_item.done", "item": item }),
        json!({ "type": "response.completed", "response": { "id": id, "usage": usage } }),
    ])
}

fn gemini(part: Value) -> Value {
    json!({
        "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" }],
        "usageMetadata": { "promptTokenCount": 7, "candidatesTokenCount": 5 },
    })
}
