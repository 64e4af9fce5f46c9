//! Every route, with the roles that may use it.

use std::sync::Arc;

use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Json, Router};
use http::header::CONTENT_TYPE;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use super::auth::authorize;
use super::guard::guard;
use super::handlers::{agents, approvals, grants, log, runs, status, tokens};
use super::openapi;
use super::state::Api;
use crate::console;
use crate::store::ApiRole::{self, Admin, Approve, Mint, Review};

const ANY: &[ApiRole] = &[Review, Approve, Mint, Admin];
const READ: &[ApiRole] = &[Review, Approve, Admin];
const APPROVE: &[ApiRole] = &[Approve, Admin];
const ADMIN: &[ApiRole] = &[Admin];

fn table() -> Vec<(&'static [ApiRole], UtoipaMethodRouter)> {
    vec![
        (ANY, routes!(status::get_me)),
        (READ, routes!(status::get_status)),
        (READ, routes!(status::list_tunnels)),
        (READ, routes!(log::list_decisions)),
        (READ, routes!(log::export_decisions)),
        (READ, routes!(log::list_events)),
        (READ, routes!(log::list_jobs)),
        (READ, routes!(log::get_summary)),
        (READ, routes!(log::get_feed)),
        (READ, routes!(log::explain_decision)),
        (READ, routes!(agents::list_agents)),
        (READ, routes!(agents::get_agent)),
        (APPROVE, routes!(agents::suspend_agent)),
        (ADMIN, routes!(agents::resume_agent)),
        (READ, routes!(approvals::list_approvals)),
        (APPROVE, routes!(approvals::approve)),
        (APPROVE, routes!(approvals::deny)),
        (ANY, routes!(tokens::list_tokens)),
        (ANY, routes!(tokens::get_token)),
        (&[Mint, Admin], routes!(tokens::create_token)),
        (&[Mint, Approve, Admin], routes!(tokens::revoke_token)),
        (READ, routes!(grants::list_grants)),
        (ADMIN, routes!(grants::create_grant)),
        (APPROVE, routes!(grants::revoke_grant)),
        (READ, routes!(runs::list_runs)),
        (READ, routes!(runs::get_run)),
        (APPROVE, routes!(runs::stop_run)),
    ]
}

pub(super) fn router(api: &Arc<Api>) -> Router {
    let mut documented = OpenApiRouter::with_openapi(openapi::base());
    for (roles, (schemas, mut paths, handler)) in table() {
        openapi::add_roles_and_errors(&mut paths, roles);
        let handler = handler.route_layer(from_fn_with_state((Arc::clone(api), roles), authorize));
        documented = documented.routes((schemas, paths, handler));
    }
    let (router, document) = documented.split_for_parts();

    // These hold no data, so they need no key.
    let document = Arc::new(document);
    let mut router =
        router.route("/v1/openapi.json", get(move || std::future::ready(Json(document))));
    for &(path, media_type, text) in console::FILES {
        router = router
            .route(path, get(move || std::future::ready(([(CONTENT_TYPE, media_type)], text))));
    }
    router.layer(from_fn_with_state(api.reach, guard))
}
