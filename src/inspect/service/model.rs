//! A request to the API of a model provider.

use std::ops::Range;

use http::Method;

use crate::inspect::content::{Content, Unanswered};
use crate::policy::{
    Detail, Inference, ModelCall, ModelService, ModelUse, Operation, ServiceRequest, Vendor,
};
use crate::protocol::credential_names::is_credential_parameter;
use crate::protocol::json::{Json, Object};
use crate::protocol::{model, query};

const VERSIONS: [&str; 3] = ["/v1/", "/v1beta/", "/v1alpha/"];

/// The parameters of a query, apart from keys. Others could change what is done or reported.
const PARAMETERS: [&str; 8] = [
    "after_id",
    "api-version",
    "before_id",
    "beta",
    "client_version",
    "limit",
    "pageSize",
    "pageToken",
];

/// Claude Code reads its organization's restrictions here, and would otherwise run without them.
const ANTHROPIC_SETTINGS: [&str; 2] =
    ["/api/claude_code/policy_limits", "/api/claude_code/settings"];

const MAX_MODELS: usize = 10;
const MAX_MODEL_NAME: usize = 200;

pub(super) fn read(
    service: &ModelService,
    content: &Content<'_>,
) -> Result<ServiceRequest, Unanswered> {
    let is_known = |(name, value): query::Parameter<'_>| match &*name {
        // No tokens could be read from a response in another format.
        "alt" => matches!(&*value, "json" | "sse"),
        name => PARAMETERS.contains(&name) || is_credential_parameter(name),
    };
    let route =
        route(service, content).filter(|_| query::lax_parameters(content.query()).all(is_known));
    let Some((call, route)) = route else { return Ok(Operation::Unknown(None).into()) };
    if !call.uses_model() {
        content.require_no_body()?;
        return Ok(Operation::Model(call, ModelUse::default()).into());
    }
    let body = content.object(&["model", "tools", "messages", "input", "stream"])?;
    let models = match route.strip_prefix("models/").and_then(|rest| rest.split_once(':')) {
        Some((model, _)) => vec![model.to_owned()],
        None => models_in(&body)?,
    };
    let used =
        ModelUse { provider_tools: model::provider_tools(service.vendor, &body, &models)?, models };
    let mut request = ServiceRequest::from(Operation::Model(call, used));
    if call == ModelCall::Inference {
        let needs_option =
            service.limits.is_some() && route.ends_with("completions") && is_set(&body, "stream")?;
        let usage_option =
            if needs_option { usage_option(&body, content.decoded()?)? } else { None };
        let is_compressed = content.decoded()?.as_ptr() != content.raw()?.as_ptr();
        // A response in the background reports its usage to a later request.
        if is_set(&body, "background")? || usage_option.is_some() && is_compressed {
            request.fault = Some(Detail::UsageNotReported);
        }
        let max_output_tokens = max_output_tokens(&body);
        request.inference =
            Some(Inference { size: content.decoded()?.len(), max_output_tokens, usage_option });
    }
    Ok(request)
}

/// The call, and the path after the version of the API.
fn route<'a>(service: &ModelService, content: &Content<'a>) -> Option<(ModelCall, &'a str)> {
    let path = service.url.rest_of(content.head.uri.path())?;
    if service.vendor == Vendor::Anthropic && ANTHROPIC_SETTINGS.contains(&path) {
        return (content.head.method == Method::GET).then_some((ModelCall::ReadSettings, path));
    }
    // Some compatible servers have no version in their paths.
    let unversioned = || path.strip_prefix('/').filter(|_| service.vendor == Vendor::Openai);
    let route =
        VERSIONS.iter().find_map(|version| path.strip_prefix(version)).or_else(unversioned)?;
    let is_model = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.len() <= MAX_MODEL_NAME
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    };
    let named =
        route.strip_prefix("models/").map(|rest| rest.split_once(':').unwrap_or((rest, "")));
    let verb = named.filter(|(model, _)| is_model(model)).map(|(_, verb)| verb);
    let call = match (&content.head.method, service.vendor, route, verb) {
        (&Method::GET, _, "models", _) | (&Method::GET, _, _, Some("")) => ModelCall::ListModels,
        (&Method::POST, Vendor::Anthropic, "messages", _)
        | (
            &Method::POST,
            Vendor::Openai,
            "chat/completions" | "completions" | "embeddings" | "responses" | "responses/compact",
            _,
        )
        | (
            &Method::POST,
            Vendor::Gemini,
            _,
            Some(
                "generateContent" | "streamGenerateContent" | "embedContent" | "batchEmbedContents",
            ),
        ) => ModelCall::Inference,
        (&Method::POST, Vendor::Anthropic, "messages/count_tokens", _)
        | (&Method::POST, Vendor::Openai, "responses/input_tokens", _)
        | (&Method::POST, Vendor::Gemini, _, Some("countTokens")) => ModelCall::CountTokens,
        _ => return None,
    };
    Some((call, route))
}

/// The model, and those in the lists from which a provider or a gateway picks another.
fn models_in(body: &Object<'_>) -> Result<Vec<String>, Detail> {
    let mut names = Vec::from_iter(body.get("model")?);
    for key in ["models", "fallbacks"] {
        let Some(list) = body.get(key)?.filter(|list| !list.is_unset()) else { continue };
        for item in list.items().map_or(vec![list], |items| items.take(MAX_MODELS + 1).collect()) {
            names.push(item.get("model")?.unwrap_or(item));
        }
    }
    let is_name = |name: &String| {
        (1..=MAX_MODEL_NAME).contains(&name.len())
            && name.bytes().all(|b| b.is_ascii_graphic() && b != b',')
    };
    let names = names.into_iter().map(|name| Some(name.text()?.into_owned()).filter(is_name));
    names
        .collect::<Option<Vec<_>>>()
        .filter(|names| names.len() <= MAX_MODELS)
        .ok_or(Detail::UnknownOperation)
}

fn is_set(body: &Object<'_>, key: &str) -> Result<bool, Detail> {
    Ok(body.get(key)?.is_some_and(|value| !value.is_unset()))
}

/// The edit that makes a stream of chat completions report its usage, unless it already does.
fn usage_option(
    body: &Object<'_>,
    text: &[u8],
) -> Result<Option<(Range<usize>, &'static str)>, Detail> {
    match body.get("stream_options")? {
        Some(options) if options.get("include_usage")?.map(Json::source) == Some("true") => {
            Ok(None)
        }
        Some(options) => Ok(Some((options.span_in(text), r#"{"include_usage":true}"#))),
        None => {
            let start = memchr::memchr(b'{', text).ok_or(Detail::InvalidJson)? + 1;
            Ok(Some((start..start, r#""stream_options":{"include_usage":true},"#)))
        }
    }
}

fn max_output_tokens(body: &Object<'_>) -> Option<u64> {
    let keys = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
    keys.iter().filter_map(|key| body.get(key).ok()??.source().parse().ok()).max()
}
