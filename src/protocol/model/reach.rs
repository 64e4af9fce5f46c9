//! Finding whatever in a request would make the provider reach out.
//!
//! Every field is visited, in any spelling, except those that hold only a schema or the model's own
//! data. So a URL or a tool is found wherever a later version of an API puts it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::policy::{Detail, Vendor, provider_tool_kind};
use crate::protocol::case_folding::alphanumeric;
use crate::protocol::credential_names::is_credential_parameter;
use crate::protocol::json::{Json, Object};
use crate::sys::text::has_word;

/// Each level reads its part of the body again, and no real request is half as deep.
const MAX_DEPTH: usize = 16;
const MAX_KINDS: usize = 20;

/// The types of tool that the client runs itself, without their dates.
const CLIENT_TOOLS: &str = "apply_patch bash computer computer_toolset computer_use computer_use_preview \
    custom function function_declarations local_shell memory namespace text_editor tool_definition \
    tool_reference";

/// Fields whose content the provider never acts on.
const DATA_FIELDS: [&str; 14] = [
    "action",
    "annotations",
    "args",
    "arguments",
    "citations",
    "inputschema",
    "jsonschema",
    "metadata",
    "parameters",
    "response",
    "responsejsonschema",
    "responseschema",
    "schema",
    "tabs",
];

/// Fields in which a gateway takes a URL, though they are not named for one.
const MEDIA_FIELDS: [&str; 8] =
    ["audio", "data", "file", "filedata", "fileid", "image", "images", "video"];

/// Fields that switch a provider's tool on, or that redirect a gateway, with their kinds.
const SWITCHES: [(&str, &str); 10] = [
    ("mcpservers", "mcp"),
    ("container", "code_execution"),
    ("websearchoptions", "web_search"),
    ("searchparameters", "web_search"),
    ("enablesearch", "web_search"),
    ("plugins", "plugins"),
    ("datasources", "data_sources"),
    ("apibase", "gateway"),
    ("apikey", "gateway"),
    ("extraheaders", "gateway"),
];

/// Models that search the web with no tool have one of these in their names.
const SEARCHING_MODELS: [&str; 5] = ["search", "sonar", "compound", ":online", "@preset"];

/// The types of item that only quote a URL that was fetched before.
const QUOTES: [&str; 2] = ["web_search_result", "web_fetch_result"];

/// The kinds of provider tool that a request with this `body` and these `models` uses.
pub(crate) fn provider_tools(
    vendor: Vendor,
    body: &Object<'_>,
    models: &[String],
) -> Result<Vec<String>, Detail> {
    let mut finder = Finder { vendor, kinds: BTreeSet::new() };
    finder.visit_object(body, 0)?;
    if models
        .iter()
        .any(|model| SEARCHING_MODELS.iter().any(|word| model.to_lowercase().contains(word)))
    {
        finder.add("web_search")?;
    }
    if body.members().any(|(key, value)| !value.is_unset() && redirects_gateway(key)) {
        finder.add("gateway")?;
    }
    // A stored prompt can have tools of its own.
    if body.get("prompt")?.and_then(Json::object).is_some() {
        finder.add("prompt")?;
    }
    Ok(finder.kinds.into_iter().collect())
}

struct Finder {
    vendor: Vendor,
    kinds: BTreeSet<String>,
}

impl Finder {
    fn add(&mut self, kind: &str) -> Result<(), Detail> {
        self.kinds.insert(kind.to_owned());
        if self.kinds.len() > MAX_KINDS { Err(Detail::BodyTooComplex) } else { Ok(()) }
    }

    /// Calls `visit` with the object that `value` is, or with each object in it.
    fn each_object(
        &mut self,
        value: Json<'_>,
        depth: usize,
        visit: fn(&mut Self, &Object<'_>, usize) -> Result<(), Detail>,
    ) -> Result<(), Detail> {
        if depth > MAX_DEPTH {
            return Err(Detail::BodyTooComplex);
        }
        if let Some(object) = value.object() {
            return visit(self, &object, depth + 1);
        }
        let Some(mut items) = value.items() else { return Ok(()) };
        loop {
            match items.next_object() {
                Some(_) if depth == MAX_DEPTH => return Err(Detail::BodyTooComplex),
                Some(object) => visit(self, &object, depth + 2)?,
                None => match items.next() {
                    Some(item) => self.each_object(item, depth + 1, visit)?,
                    None => return Ok(()),
                },
            }
        }
    }

    fn visit_object(&mut self, object: &Object<'_>, depth: usize) -> Result<(), Detail> {
        self.visit_members(object, depth, None)
    }

    /// Anthropic reads a block of content by its type. Elsewhere, a server may ignore a `type`.
    fn visit_block(&mut self, block: &Object<'_>, depth: usize) -> Result<(), Detail> {
        let data_field = match &*block.text("type")?.unwrap_or_default() {
            kind if kind.ends_with("tool_use") => Some("input"),
            kind if QUOTES.contains(&kind) => Some("url"),
            _ => None,
        };
        self.visit_members(block, depth, data_field)
    }

    fn visit_members(
        &mut self,
        object: &Object<'_>,
        depth: usize,
        data_field: Option<&str>,
    ) -> Result<(), Detail> {
        for (key, value) in object.members().filter(|(_, value)| !value.is_unset()) {
            let key = normalize_key(key);
            match &*key {
                key if DATA_FIELDS.contains(&key) || data_field == Some(key) => {}
                "content" if self.vendor == Vendor::Anthropic => {
                    self.each_object(value, depth, Self::visit_block)?
                }
                "tools" | "tool" => self.visit_tools(value, depth)?,
                _ => {
                    if let Some((_, kind)) = SWITCHES.iter().find(|(switch, _)| *switch == key) {
                        self.add(kind)?;
                        continue;
                    }
                    if names_remote_content(&key, value) {
                        self.add("url")?;
                    }
                    self.each_object(value, depth, Self::visit_object)?;
                }
            }
        }
        Ok(())
    }

    fn visit_tools(&mut self, tools: Json<'_>, depth: usize) -> Result<(), Detail> {
        let is_object = |tool: Json<'_>| tool.source().starts_with('{');
        if !tools.items().map_or(is_object(tools), |mut items| items.all(is_object)) {
            self.add("unknown")?;
        }
        self.each_object(tools, depth, Self::visit_tool)
    }

    fn visit_tool(&mut self, tool: &Object<'_>, depth: usize) -> Result<(), Detail> {
        if self.vendor == Vendor::Gemini {
            let mut kinds = tool.members().filter(|(_, value)| !value.is_null());
            return kinds.try_for_each(|(kind, _)| self.add_unless_client(kind));
        }
        let kind = match tool.get("type")?.filter(|kind| !kind.is_null()) {
            Some(kind) => kind.text().unwrap_or_default(),
            // Some compatible servers take a tool in Gemini's form, which has no name.
            None if tool.get("name")?.or(tool.get("function")?).is_none() => "unknown".into(),
            None => "custom".into(),
        };
        let environment =
            tool.get("environment")?.map(|own| own.get("type")).transpose()?.flatten();
        match &*kind {
            "shell" if environment.and_then(Json::text).as_deref() == Some("local") => {}
            "tool_search" if tool.text("execution")?.as_deref() == Some("client") => {}
            _ => self.add_unless_client(&kind)?,
        }
        let mut nested = tool
            .members()
            .filter(|(key, _)| matches!(&*normalize_key(key), "tools" | "definition"));
        nested.try_for_each(|(_, tools)| self.visit_tools(tools, depth))
    }

    fn add_unless_client(&mut self, name: &str) -> Result<(), Detail> {
        let kind = provider_tool_kind(name);
        if has_word(CLIENT_TOOLS, &kind) { Ok(()) } else { self.add(&kind) }
    }
}

/// A field that is named for a URL may hold only a `data:` URL. Gateways also take one in a few others.
fn names_remote_content(key: &str, value: Json<'_>) -> bool {
    let is_for_url = ["url", "urls", "uri", "uris"].iter().any(|ending| key.ends_with(ending));
    if !is_for_url && !MEDIA_FIELDS.contains(&key) {
        return false;
    }
    let is_remote = |value: Json<'_>| match value.text() {
        Some(text) if is_for_url => !text.starts_with("data:"),
        Some(text) => begins_with_url(&text),
        None => value.items().is_some(),
    };
    value.items().map_or_else(|| is_remote(value), |mut items| items.any(is_remote))
}

/// A parser of URLs skips leading controls and spaces, and any tab or line break.
fn begins_with_url(text: &str) -> bool {
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || c.is_control());
    let start: String = text.chars().filter(|c| !c.is_control()).take(16).collect();
    start.split_once(':').is_some_and(|(scheme, rest)| {
        let is_web = scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
        is_web || rest.starts_with("//") && !scheme.contains(' ')
    })
}

/// Whether a field at the root gives a gateway another host or account, for the request or its log.
fn redirects_gateway(key: &str) -> bool {
    let normalized = normalize_key(key);
    ["endpoint", "host", "userconfig"].iter().any(|ending| normalized.ends_with(ending))
        || is_credential_parameter(key)
}

/// The name without case or punctuation, and without what follows a NUL.
fn normalize_key(key: &str) -> Cow<'_, str> {
    match key.bytes().all(|byte| byte.is_ascii_lowercase()) {
        true => key.into(),
        false => alphanumeric(key.split('\0').next().unwrap_or(key)).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(vendor: Vendor, body: &str) -> String {
        let body = body.replace('\'', "\"");
        let body = Json::parse(body.as_bytes()).unwrap().object().unwrap();
        provider_tools(vendor, &body, &[])
            .map_or_else(|detail| detail.code().to_owned(), |kinds| kinds.join(" "))
    }

    #[test]
    fn anthropic() {
        let in_result = "{'messages':[{'content':[{'type':'tool_result','content':[{'type':'image','source':{'type':'url','url':'https://a'}}]}]}]}";
        let added = "{'messages':[{'content':[{'type':'tool_addition','tool':{'type':'tool_definition','definition':{'type':'web_fetch_20260318'}}}]}]}";
        for (body, expected) in [
            (
                "{'tools':[{'name':'a','input_schema':{'url':'x'}},{'type':'bash_20250124'}],'mcp_servers':[]}",
                "",
            ),
            (
                "{'messages':[{'content':[{'type':'tool_use','input':{'url':'https://a','tools':1}},{'type':'text','text':'https://a'}]}]}",
                "",
            ),
            (
                "{'tools':[{'type':'web_search_20250305'},{'type':'code_execution_20260120'}]}",
                "code_execution web_search",
            ),
            (
                "{'tools':[{'type':'teleport_20300101'}],'mcp_servers':[{'url':'https://a'}]}",
                "mcp teleport",
            ),
            ("{'TOOLS':[{'type':['web_search']}]}", "unknown"),
            ("{'tools':[{'type':'custom','Type':'web_search'}]}", "ambiguous_key"),
            (in_result, "url"),
            ("{'content':[{'type':'web_search_result','url':'https://a'}]}", ""),
            ("{'content':[{'source':{'type':'web_search_result','url':'https://a'}}]}", "url"),
            (added, "web_fetch"),
        ] {
            assert_eq!(kinds(Vendor::Anthropic, body), expected, "{body}");
        }
    }

    #[test]
    fn openai() {
        for (body, expected) in [
            (
                "{'messages':[{'content':[{'type':'image_url','image_url':{'url':'data:image/png;base64,AA'}}]}]}",
                "",
            ),
            (
                "{'prompt':'text','tools':[{'type':'function'},{'type':'shell','environment':{'type':'local'}}]}",
                "",
            ),
            ("{'messages':[{'content':[{'image_url':{'url':' https://a'}}]}]}", "url"),
            ("{'input':[{'content':[{'type':'input_file','file_url':'https://a'}]}]}", "url"),
            ("{'messages':[{'content':[{'file':{'file_data':'HTTPS://a'}}]}]}", "url"),
            (
                "{'tools':[{'type':'shell','environment':{'type':'container_auto'}},{'type':'mcp'}]}",
                "code_execution mcp",
            ),
            (
                "{'input':[{'type':'additional_tools','tools':[{'type':'namespace','tools':[{'type':'web_search_preview_2025_03_11'}]}]}]}",
                "web_search",
            ),
            (
                "{'web_search_options':{},'prompt':{'id':'p'},'api_base':'https://a'}",
                "gateway prompt web_search",
            ),
            ("{'tools':[{'googleSearch':{}}]}", "unknown"),
            ("{'content':[{'type':'web_search_result','url':'https://a'}]}", "url"),
            ("{'type':'tool_use','input':[{'image_url':'https://a'}]}", "url"),
            ("{'image_url':[['https://a']]}", "url"),
            ("{'file_data':'\\u0001 ht\\ttps:a'}", "url"),
            ("{'data':'see https://a','max_tokens':1,'prompt_cache_key':'a'}", ""),
            ("{'langfuse_host':'a'}", "gateway"),
            ("{'aws_secret_access_key':'a'}", "gateway"),
        ] {
            assert_eq!(kinds(Vendor::Openai, body), expected, "{body}");
        }
    }

    #[test]
    fn gemini() {
        for (body, expected) in [
            (
                "{'tools':[{'function_declarations':[]}],'contents':[{'parts':[{'functionResponse':{'response':{'url':'https://a'}}}]}]}",
                "",
            ),
            (
                "{'tools':{'functionDeclarations':[],'google_search':{},'urlContext':{}}}",
                "web_fetch web_search",
            ),
            (
                "{'generateContentRequest':{'contents':{'parts':[{'file_data':{'file_uri':'https://a'}}]}}}",
                "url",
            ),
        ] {
            assert_eq!(kinds(Vendor::Gemini, body), expected, "{body}");
        }
    }
}
