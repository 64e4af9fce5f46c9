//! The parts of the OpenAPI document that all routes share.

use utoipa::OpenApi as _;
use utoipa::openapi::extensions::Extensions;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Paths, Ref, ResponseBuilder};

use super::error::ApiError;
use crate::store::ApiRole;

const ERRORS: [(&str, &str); 9] = [
    ("400", "A parameter or the body is invalid."),
    ("401", "The key is missing, unknown or revoked."),
    ("403", "The key's role or agents do not allow this."),
    ("404", "There is no such thing among the key's agents."),
    ("408", "The body did not arrive in time."),
    ("409", "The approval has no request that this answer would cover."),
    ("413", "The body is over 64 KiB."),
    ("429", "Too many wrong keys came from this address."),
    ("503", "The store, the log or the policy is unavailable, or the API is busy."),
];

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "Egret", description = "Mint tokens for jobs, review what agents did, and control them."),
    components(schemas(ApiError)),
    security(("key" = []))
)]
struct Base;

pub(super) fn base() -> OpenApi {
    let mut document = Base::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("key", bearer);
    document
}

pub(super) fn add_roles_and_errors(paths: &mut Paths, roles: &[ApiRole]) {
    let roles: Vec<_> = roles.iter().map(ApiRole::to_string).collect();
    for (path, item) in &mut paths.paths {
        for operation in [&mut item.get, &mut item.post, &mut item.delete].into_iter().flatten() {
            let description = operation.description.take().unwrap_or_default();
            operation.description =
                Some(format!("Roles: {}.\n\n{description}", roles.join(", ")).trim().to_owned());
            operation.extensions = Some(Extensions::from_iter([("x-roles", roles.clone())]));
            let has_body = operation.request_body.is_some();
            let can_occur = |status: &str| match status {
                "404" => has_body || path.contains('{'),
                "408" | "413" => has_body,
                "409" => path.starts_with("/v1/approvals/"),
                _ => true,
            };
            for (status, meaning) in ERRORS.into_iter().filter(|(status, _)| can_occur(status)) {
                let body = Content::new(Some(Ref::from_schema_name("Error")));
                let response =
                    ResponseBuilder::new().description(meaning).content("application/json", body);
                operation.responses.responses.insert(status.to_owned(), response.build().into());
            }
        }
    }
}
