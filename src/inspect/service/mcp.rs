//! A request to an MCP server over Streamable HTTP, in any revision.

use http::{HeaderName, Method};

use crate::inspect::content::{Content, Unanswered};
use crate::inspect::json_condition;
use crate::policy::{
    Detail, McpMethod, McpService, McpSubject, Operation, ReplyFormat, ServiceRequest,
};
use crate::protocol::json::Json;
use crate::protocol::mcp::{self, McpMessage, Subject};

const METHOD: HeaderName = HeaderName::from_static("mcp-method");
const NAME: HeaderName = HeaderName::from_static("mcp-name");
const PARAMETER_PREFIX: &str = "mcp-param-";

pub(super) fn read(
    service: &McpService,
    content: &Content<'_>,
) -> Result<ServiceRequest, Unanswered> {
    let url = &content.head.uri;
    let is_endpoint = matches!(service.url.rest_of(url.path()), Some("" | "/"))
        && url.query() == service.url.query.as_deref();
    let method = match content.head.method {
        Method::POST if is_endpoint => return read_messages(service, content),
        Method::GET if is_endpoint => McpMethod::Stream,
        Method::DELETE if is_endpoint => McpMethod::Close,
        _ => return Ok(Operation::Unknown(None).into()),
    };
    content.require_no_body()?;
    check_header(content, METHOD, None).and(check_header(content, NAME, None))?;
    Ok(Operation::Mcp(method, None).into())
}

fn read_messages(
    service: &McpService,
    content: &Content<'_>,
) -> Result<ServiceRequest, Unanswered> {
    let body = content.json()?;
    content.require_only_in_json(&["method", "params"])?;
    let messages = mcp::messages(body)?;
    let requests = messages.iter().filter_map(|message| {
        Some((message.id?.to_owned(), message.method.as_deref() == Some("tools/call")))
    });
    let format =
        ReplyFormat::JsonRpc { requests: requests.collect(), is_batch: body.items().is_some() };
    let mut request = ServiceRequest::default().in_format(format);
    for message in &messages {
        if let Err(fault) = add_operations(service, content, message, &mut request.operations) {
            request.fault.get_or_insert(fault);
        }
    }
    Ok(request)
}

fn add_operations(
    service: &McpService,
    content: &Content<'_>,
    message: &McpMessage<'_>,
    operations: &mut Vec<Operation>,
) -> Result<(), Detail> {
    let Some(method) =
        message.method.as_deref().map_or(Some(McpMethod::Response), McpMethod::named)
    else {
        operations.push(Operation::Unknown(message.method.as_deref().map(str::to_owned)));
        return Ok(());
    };
    let subjects = message.subjects(method)?;
    if subjects.is_empty() {
        operations.push(Operation::Mcp(method, None));
    }
    for subject in &subjects {
        operations.push(Operation::Mcp(method, Some(check_arguments(service, message, subject))));
    }
    // A gateway may route by these headers, so they must say what the body says.
    let task = message.param("taskId")?.and_then(|id| id.text());
    let name = subjects.first().map(|(_, name)| &**name).or(task.as_deref());
    check_header(content, METHOD, message.method.as_deref())?;
    check_header(content, NAME, name)?;
    for header in content.head.headers.keys() {
        let Some(name) = header.as_str().strip_prefix(PARAMETER_PREFIX) else { continue };
        // Only the tool's schema says which argument a header repeats, but it usually has the same name.
        let arguments = message.param("arguments")?.and_then(Json::object);
        let mut members = arguments.iter().flat_map(|arguments| arguments.members());
        if let Some((_, value)) = members.find(|(key, _)| key.eq_ignore_ascii_case(name)) {
            check_header(
                content,
                header.clone(),
                Some(&value.text().unwrap_or(value.source().into())),
            )?;
        }
    }
    Ok(())
}

fn check_arguments(
    service: &McpService,
    message: &McpMessage<'_>,
    (feature, name): &Subject<'_>,
) -> McpSubject {
    let rules = service.rules_for(*feature, name);
    let results =
        rules.iter().filter_map(|rule| rule.arguments.as_ref()).map(|(condition, text)| {
            let holds = message
                .param("arguments")
                .and_then(|own| own.map_or(Ok(false), |own| json_condition::holds(condition, own)));
            (
                text.clone(),
                holds.and_then(|holds| if holds { Ok(()) } else { Err(Detail::ArgumentMismatch) }),
            )
        });
    McpSubject { feature: *feature, name: name.to_string(), arguments: results.collect() }
}

fn check_header(
    content: &Content<'_>,
    name: HeaderName,
    in_body: Option<&str>,
) -> Result<(), Detail> {
    let is_absent = !content.head.headers.contains_key(&name);
    let value = content.single(name).and_then(mcp::decode_header);
    if is_absent || value.is_some() && value.as_deref() == in_body {
        Ok(())
    } else {
        Err(Detail::McpHeaderMismatch)
    }
}
