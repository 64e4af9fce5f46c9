//! The launches of `egret run`.

use axum::Json;
use axum::extract::{Extension, Path};
use serde::Serialize;
use utoipa::ToSchema;

use crate::api::error::{ApiError, ApiResult};
use crate::api::state::Call;
use crate::audit::read::Partial;
use crate::audit::review::{RunSummary, changed_files_line};
use crate::store::RunRecord;

const LISTED_RUNS: u32 = 100;

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct RunList {
    runs: Vec<RunRecord>,
}

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct RunDetails {
    #[serde(flatten)]
    run: RunRecord,
    /// What the launch did, as pairs of a heading and a text.
    #[schema(value_type = Vec<Vec<String>>)]
    lines: Vec<(&'static str, String)>,
    #[schema(value_type = Vec<String>)]
    partial: Partial,
}

/// The launches that are running, and the latest 100, newest first.
#[utoipa::path(get, path = "/v1/runs", responses((status = 200, description = "The launches", body = RunList)))]
pub(in crate::api) async fn list_runs(
    Extension(call): Extension<Call>,
) -> ApiResult<Json<RunList>> {
    call.answer(|call| {
        let is_visible = |run: &RunRecord| call.sees(&run.agent);
        let runs = call.api.read_store(|store| store.latest_runs(LISTED_RUNS, is_visible))?;
        Ok(RunList { runs })
    })
    .await
}

/// One launch, with a summary of what it did.
#[utoipa::path(
    get, path = "/v1/runs/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "The launch", body = RunDetails))
)]
pub(in crate::api) async fn get_run(
    Extension(call): Extension<Call>,
    Path(id): Path<String>,
) -> ApiResult<Json<RunDetails>> {
    call.scan(move |call| {
        let (run, scope) = (visible_run(call, &id)?, call.principal.scope.clone());
        let missing = || vec![("traffic", "the log here has no record of this launch".to_owned())];
        let (summary, partial) = RunSummary::of(&call.api.log, &run.instance, scope)?;
        let mut lines = summary.map_or_else(missing, |summary| summary.lines());
        lines.extend(changed_files_line(&run.changed_files));
        Ok(RunDetails { run, lines, partial })
    })
    .await
}

/// Take away a launch's network, and end its command.
#[utoipa::path(
    post, path = "/v1/runs/{id}/stop", params(("id" = String, Path)),
    responses((status = 200, description = "The launch, which may take a moment to end", body = RunRecord))
)]
pub(in crate::api) async fn stop_run(
    Extension(call): Extension<Call>,
    Path(id): Path<String>,
) -> ApiResult<Json<RunRecord>> {
    call.answer(move |call| {
        call.operator().stop_run(&visible_run(call, &id)?.id)?;
        visible_run(call, &id)
    })
    .await
}

fn visible_run(call: &Call, id: &str) -> ApiResult<RunRecord> {
    let run = call.api.read_store(|store| store.run(id))?;
    run.filter(|run| call.sees(&run.agent)).ok_or_else(|| ApiError::not_found("run", id))
}
