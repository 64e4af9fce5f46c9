//! The filters of `egret audit`, as query parameters.

use axum::extract::FromRequestParts;
use clap::{ArgAction, Args, Command};
use http::request::Parts;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{ArrayBuilder, Required};
use utoipa::{IntoParams, PartialSchema};

use super::paging::PageParams;
use crate::api::error::{ApiError, ApiResult};
use crate::api::state::Call;
use crate::audit::read::{EventFilter, RecordFilter};

const MAX_PARAMETERS: usize = 256;

/// The only way in which a handler gets a filter, so that each filter keeps to the caller's agents.
pub(in crate::api) struct LogQuery(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for LogQuery {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> ApiResult<Self> {
        let query = request.uri.query().unwrap_or_default();
        let pairs: Vec<_> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        if pairs.len() > MAX_PARAMETERS {
            return Err(ApiError::bad_request(format_args!(
                "there are more than {MAX_PARAMETERS} parameters"
            )));
        }
        let repeats = |name: &&str| pairs.iter().filter(|(own, _)| own == name).count() > 1;
        match ["search", "since", "until", "all", "limit", "cursor"].into_iter().find(repeats) {
            Some(name) => Err(ApiError::bad_request(format_args!("{name} is given twice"))),
            None => Ok(Self(pairs)),
        }
    }
}

impl LogQuery {
    /// Removes `limit` and `cursor`, which are otherwise refused as unknown filters.
    pub(in crate::api) fn take_page(&mut self) -> ApiResult<PageParams> {
        let [limit, cursor] = ["limit", "cursor"].map(|name| {
            let at = self.0.iter().position(|(own, _)| own == name)?;
            Some(self.0.remove(at).1)
        });
        PageParams::parse(limit.as_deref(), cursor.as_deref()).map_err(ApiError::bad_request)
    }

    pub(in crate::api) fn decision_filter(&self, call: &Call) -> ApiResult<RecordFilter> {
        let mut filter = RecordFilter::default();
        filter.scope = call.principal.scope.clone();
        self.apply(|name, value| filter.set(name, value))?;
        filter.check().map_err(ApiError::bad_request)?;
        Ok(filter)
    }

    pub(in crate::api) fn event_filter(&self, call: &Call) -> ApiResult<EventFilter> {
        let mut filter = EventFilter::default();
        filter.subject.scope = call.principal.scope.clone();
        self.apply(|name, value| filter.set(name, value))?;
        Ok(filter)
    }

    /// Equal only for queries that select the same records.
    pub(in crate::api) fn cache_key(&self, call: &Call) -> String {
        format!("{:?} {:?}", call.principal.id, self.0)
    }

    fn apply(&self, mut set: impl FnMut(&str, &str) -> Result<(), String>) -> ApiResult<()> {
        self.0.iter().try_for_each(|(name, value)| set(name, value)).map_err(ApiError::bad_request)
    }
}

/// Documents the flags of `egret audit list`.
pub(in crate::api) struct DecisionFilters;

impl IntoParams for DecisionFilters {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let command = RecordFilter::augment_args(Command::new("filters"));
        let describe = |flag: &clap::Arg| {
            let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
            parameter(flag.get_id().as_str(), &help, flag.get_action())
        };
        command.get_arguments().map(describe).collect()
    }
}

/// Documents the flags of `egret audit events`.
pub(in crate::api) struct EventFilters;

impl IntoParams for EventFilters {
    fn into_params(location: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let own = [
            ("event", "Only this kind of event, such as token, grant or approval"),
            ("action", "Only this action, such as create, revoke or suspend"),
            (
                "approval",
                "Only the request for the approval with this id, its answers and its grant",
            ),
            ("by", "Only what this user, API key or credential did"),
        ];
        let mut shared = DecisionFilters::into_params(location);
        shared.retain(|filter| EventFilter::SUBJECT_FILTERS.contains(&filter.name.as_str()));
        for filter in &mut shared {
            filter.description =
                filter.description.take().map(|help| help.replace("decisions", "events"));
        }
        own.map(|(name, help)| parameter(name, help, &ArgAction::Append))
            .into_iter()
            .chain(shared)
            .collect()
    }
}

fn parameter(name: &str, help: &str, action: &ArgAction) -> Parameter {
    let schema = match action {
        ArgAction::Append => ArrayBuilder::new().items(String::schema()).into(),
        ArgAction::SetTrue => bool::schema(),
        _ => String::schema(),
    };
    let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Query);
    parameter.required(Required::False).description(Some(help)).schema(Some(schema)).build()
}
