//! The JSON-RPC messages of the Model Context Protocol.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::json::Json;
use crate::policy::{Detail, McpFeature, McpMethod};

const MAX_BATCH: usize = 50;
const MAX_NAME: usize = 1000;

/// One message from a client.
pub(crate) struct McpMessage<'a> {
    /// The JSON of a request's id.
    pub id: Option<&'a str>,
    /// It is `None` for a response.
    pub method: Option<Cow<'a, str>>,
    params: Option<Json<'a>>,
}

pub(crate) type Subject<'a> = (McpFeature, Cow<'a, str>);

pub(crate) fn messages(body: Json<'_>) -> Result<Vec<McpMessage<'_>>, Detail> {
    let batch: Vec<_> =
        body.items().map_or(vec![body], |items| items.take(MAX_BATCH + 1).collect());
    if batch.len() > MAX_BATCH {
        return Err(Detail::BodyTooComplex);
    }
    batch.into_iter().map(McpMessage::read).collect()
}

impl<'a> McpMessage<'a> {
    fn read(message: Json<'a>) -> Result<Self, Detail> {
        let message = message.object().ok_or(Detail::UnknownOperation)?;
        let (id, method) = (message.get("id")?, message.text("method")?);
        let keys = if method.is_some() { ["method", "params"] } else { ["result", "error"] };
        let is_known = |key| ["jsonrpc", "id"].contains(&key) || keys.contains(&key);
        let is_sound = message.members().all(|(key, _)| is_known(key))
            && (id.is_some() || method.is_some())
            && id.is_none_or(|id| id.source().len() <= MAX_NAME && id.scalar().is_some())
            && method.as_ref().is_none_or(|method| method.len() <= MAX_NAME);
        let id = id.filter(|_| method.is_some()).map(Json::source);
        is_sound
            .then_some(Self { id, method, params: message.get("params")? })
            .ok_or(Detail::UnknownOperation)
    }

    pub(crate) fn param(&self, name: &str) -> Result<Option<Json<'a>>, Detail> {
        self.params.map_or(Ok(None), |params| params.get(name))
    }

    /// The tools, resources and prompts that the message names.
    pub(crate) fn subjects(&self, method: McpMethod) -> Result<Vec<Subject<'a>>, Detail> {
        let named = |feature, value: Option<Json<'a>>| {
            let name =
                value.and_then(Json::text).filter(|name| (1..=MAX_NAME).contains(&name.len()));
            Ok((feature, name.ok_or(Detail::UnknownOperation)?))
        };
        match (method, method.feature()) {
            (_, Some(feature @ McpFeature::Resources)) => {
                Ok(vec![named(feature, self.param("uri")?)?])
            }
            (_, Some(feature)) => Ok(vec![named(feature, self.param("name")?)?]),
            (McpMethod::Complete, _) => {
                let reference =
                    self.param("ref")?.and_then(Json::object).ok_or(Detail::UnknownOperation)?;
                Ok(vec![match reference.text("type")?.as_deref() {
                    Some("ref/prompt") => named(McpFeature::Prompts, reference.get("name")?)?,
                    Some("ref/resource") => named(McpFeature::Resources, reference.get("uri")?)?,
                    _ => return Err(Detail::UnknownOperation),
                }])
            }
            (McpMethod::Listen, _) => {
                let uris = self.param("notifications")?.map(|own| own.get("resourceSubscriptions"));
                let Some(uris) = uris.transpose()?.flatten().filter(|uris| !uris.is_null()) else {
                    return Ok(Vec::new());
                };
                let uris: Vec<_> =
                    uris.items().ok_or(Detail::UnknownOperation)?.take(MAX_BATCH + 1).collect();
                if uris.len() > MAX_BATCH {
                    return Err(Detail::BodyTooComplex);
                }
                uris.into_iter().map(|uri| named(McpFeature::Resources, Some(uri))).collect()
            }
            _ => Ok(Vec::new()),
        }
    }
}

/// The text of `Mcp-Method` or `Mcp-Name`, which may be written as `=?base64?…?=`.
pub(crate) fn decode_header(value: &str) -> Option<String> {
    match value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(value.to_owned()),
    }
}

/// A list in a result, by its key and the key that identifies each of its items.
#[derive(Clone, Copy)]
pub(crate) enum ResultList {
    Of(McpFeature),
    Templates,
}

const LISTS: [(&str, &str, ResultList); 4] = [
    ("tools", "name", ResultList::Of(McpFeature::Tools)),
    ("prompts", "name", ResultList::Of(McpFeature::Prompts)),
    ("resources", "uri", ResultList::Of(McpFeature::Resources)),
    ("resourceTemplates", "uriTemplate", ResultList::Templates),
];

/// A server's message without the items of lists that are not `is_kept`. Returns `None` if it has no list.
pub(crate) fn filter_lists(
    message: &[u8],
    is_kept: impl Fn(ResultList, &str) -> bool,
) -> Result<Option<Vec<u8>>, Detail> {
    let mentions = |key| memchr::memmem::find(message, format!("\"{key}\"").as_bytes()).is_some();
    if !LISTS.iter().any(|(key, ..)| mentions(key)) {
        return Ok(None);
    }
    let (body, mut edits) = (Json::parse(message)?, Vec::new());
    for response in body.items().map_or(vec![body], Iterator::collect) {
        let Some(result) = response.get("result")?.and_then(Json::object) else { continue };
        for (key, id_key, kind) in LISTS {
            let Some(list) = result.get(key)? else { continue };
            let Some(items) = list.items() else { continue };
            let id = |item: &Json<'_>| Some(item.get(id_key).ok()??.text()?.into_owned());
            let kept = items
                .filter(|item| id(item).is_some_and(|id| is_kept(kind, &id)))
                .map(Json::source);
            edits
                .push((list.span_in(message), format!("[{}]", kept.collect::<Vec<_>>().join(","))));
        }
    }
    edits.sort_by_key(|(span, _)| span.start);
    let (mut filtered, mut copied) = (Vec::new(), 0);
    for (span, list) in &edits {
        filtered.extend([&message[copied..span.start], list.as_bytes()].concat());
        copied = span.end;
    }
    Ok((!edits.is_empty()).then(|| [&filtered, &message[copied..]].concat()))
}
