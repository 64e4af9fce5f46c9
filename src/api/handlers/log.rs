//! What the audit log says. Each answer has the machines whose records it lacks.

use axum::Json;
use axum::extract::Extension;
use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, HeaderName};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde::Serialize;
use utoipa::ToSchema;

use crate::api::error::{ApiError, ApiResult};
use crate::api::log::{
    DecisionFilters, EventFilters, Explanation, Feed, LogQuery, LogRecord, PageParams, Summary,
    explain,
};
use crate::api::request::JsonObject;
use crate::api::state::Call;
use crate::audit::read::{
    Field, JoinedEntries, LogSource, Partial, Record, RecordFilter, write_csv_header, write_csv_row,
};
use crate::audit::review::JobReport;

const MAX_JOBS: usize = 50;

/// An export is held whole, because only its end shows whether it is partial.
const MAX_CSV: usize = 32 << 20;

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct DecisionPage {
    decisions: Vec<LogRecord>,
    /// The `cursor` of the next page.
    next: Option<String>,
    /// The machines whose records are missing.
    #[schema(value_type = Vec<String>)]
    partial: Partial,
    /// The number of refusals that may match but are not listed, because the log only counted them.
    suppressed: u64,
}

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct EventPage {
    events: Vec<LogRecord>,
    /// The `cursor` of the next page.
    next: Option<String>,
    /// The machines whose records are missing.
    #[schema(value_type = Vec<String>)]
    partial: Partial,
}

/// Decisions, newest first.
///
/// A record whose `event` is `suppressed` counts refusals that were too many to record.
#[utoipa::path(
    get, path = "/v1/decisions", params(DecisionFilters, PageParams),
    responses((status = 200, description = "A page of decisions", body = DecisionPage))
)]
pub(in crate::api) async fn list_decisions(
    Extension(call): Extension<Call>,
    mut query: LogQuery,
) -> ApiResult<Json<DecisionPage>> {
    let (page, mut filter) = (query.take_page()?, query.decision_filter(&call)?);
    filter.until = page.until(filter.until);
    call.scan(move |call| {
        let (latest, partial) = call.api.log.latest_decisions(&filter, page.needed())?;
        let (entries, next) = page.select(latest, |entry| entry.decision.ts);
        Ok(DecisionPage {
            decisions: entries.iter().map(LogRecord::of_entry).collect(),
            next,
            suppressed: partial.suppressed,
            partial,
        })
    })
    .await
}

/// Decisions as CSV, oldest first, up to 32 MiB.
#[utoipa::path(
    get, path = "/v1/decisions.csv", params(DecisionFilters),
    responses((
        status = 200, description = "What `egret audit list --csv` prints", body = String, content_type = "text/csv",
        headers(
            ("Egret-Partial" = String, description = "A JSON list of the machines whose records are missing"),
            ("Egret-Suppressed" = u64, description = "The number of refusals that may match but have no row, because the log only counted them")
        )
    ))
)]
pub(in crate::api) async fn export_decisions(
    Extension(call): Extension<Call>,
    query: LogQuery,
) -> ApiResult<Response> {
    let filter = query.decision_filter(&call)?;
    let Json((csv, partial)) = call.scan(move |call| to_csv(&call.api.log, &filter)).await?;
    let name = if partial.is_whole() { "decisions.csv" } else { "decisions-partial.csv" };
    let machines = serde_json::json!(partial).to_string();
    let headers = [
        (CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
        (
            HeaderName::from_static("egret-partial"),
            utf8_percent_encode(&machines, CONTROLS).to_string(),
        ),
        (HeaderName::from_static("egret-suppressed"), partial.suppressed.to_string()),
    ];
    Ok((headers, csv).into_response())
}

fn to_csv(log: &LogSource, filter: &RecordFilter) -> ApiResult<(Vec<u8>, Partial)> {
    let (mut entries, mut csv, mut suppressed) = (JoinedEntries::open(log, filter)?, Vec::new(), 0);
    write_csv_header(&mut csv).map_err(ApiError::unavailable)?;
    for entry in &mut entries {
        if entry.decision.is_suppressed() {
            suppressed = entry.decision.request_count().saturating_add(suppressed);
            continue;
        }
        write_csv_row(&mut csv, &entry).map_err(ApiError::unavailable)?;
        if csv.len() > MAX_CSV {
            return Err(ApiError::bad_request(
                "the export is over 32 MiB: narrow the filters, or use `egret audit list --csv`",
            ));
        }
    }
    Ok((csv, entries.partial().with_suppressed(suppressed)))
}

/// What operators and programs did, newest first.
#[utoipa::path(
    get, path = "/v1/events", params(EventFilters, PageParams),
    responses((status = 200, description = "A page of events", body = EventPage))
)]
pub(in crate::api) async fn list_events(
    Extension(call): Extension<Call>,
    mut query: LogQuery,
) -> ApiResult<Json<EventPage>> {
    let (page, mut filter) = (query.take_page()?, query.event_filter(&call)?);
    filter.subject.until = page.until(filter.subject.until);
    call.scan(move |call| {
        let (latest, partial) = call.api.log.latest_events(&filter, page.needed())?;
        let (events, next) = page.select(latest, |event| event.ts);
        Ok(EventPage { events: events.iter().map(LogRecord::of_event).collect(), next, partial })
    })
    .await
}

/// The jobs behind the matching decisions: who started each, and all that it did.
///
/// The 50 that sent the most are listed.
#[utoipa::path(
    get, path = "/v1/jobs", params(DecisionFilters),
    responses((status = 200, description = "The jobs", body = JobReport))
)]
pub(in crate::api) async fn list_jobs(
    Extension(call): Extension<Call>,
    query: LogQuery,
) -> ApiResult<Json<JobReport>> {
    let filter = query.decision_filter(&call)?;
    call.scan(move |call| Ok(JobReport::of(&call.api.log, &filter, MAX_JOBS)?)).await
}

/// The totals of the matching decisions, by agent, by host and over time.
#[utoipa::path(
    get, path = "/v1/summary", params(DecisionFilters),
    responses((status = 200, description = "The totals", body = Summary))
)]
pub(in crate::api) async fn get_summary(
    Extension(call): Extension<Call>,
    query: LogQuery,
) -> ApiResult<Json<Summary>> {
    let filter = query.decision_filter(&call)?;
    call.scan(move |call| Ok(Summary::of(&call.api.log, filter)?)).await
}

/// A summary and the latest decisions, for a client that polls.
///
/// Each call reads on from where the same key's last call with the same filters stopped, for a
/// quarter of a second at most. Until `progress` is null, the answer covers only part of the period.
#[utoipa::path(
    get, path = "/v1/feed", params(DecisionFilters),
    responses((status = 200, description = "The feed", body = Feed))
)]
pub(in crate::api) async fn get_feed(
    Extension(call): Extension<Call>,
    query: LogQuery,
) -> ApiResult<Json<Feed>> {
    let (key, filter) = (query.cache_key(&call), query.decision_filter(&call)?);
    call.poll(move |call| Ok(call.api.feeds.poll(&call.api.log, key, filter)?)).await
}

/// Why a decision was a refusal, and what would allow the request under the present policy.
#[utoipa::path(
    post, path = "/v1/explain", request_body = LogRecord,
    responses((status = 200, description = "The explanation", body = Explanation))
)]
pub(in crate::api) async fn explain_decision(
    Extension(call): Extension<Call>,
    JsonObject(decision): JsonObject<LogRecord>,
) -> ApiResult<Json<Explanation>> {
    let record = serde_json::to_vec(&decision).ok().and_then(|line| Record::parse(&line));
    let record = record.ok_or_else(|| ApiError::bad_request("the body is not a record"))?;
    call.answer(move |call| {
        let agent = record.get(Field::Agent);
        agent.map(|agent| call.check_sees(agent)).transpose()?;
        let policy = agent.and_then(|agent| call.policy_of(agent).ok());
        let tokens = match agent.filter(|_| policy.is_some()) {
            Some(agent) => call.api.read_store(|store| store.tokens_with_tools(agent))?,
            None => Vec::new(),
        };
        Ok(explain(&record, policy.as_deref(), &tokens))
    })
    .await
}
