//! Whether a model service allows the models and the provider's tools that a request uses.

use serde_json::json;

use super::outcome::Refused;
use crate::policy::model::detail::Detail;
use crate::policy::model::glob::TextGlob;
use crate::policy::model::service::model::ModelService;
use crate::policy::model::service::operation::{ModelCall, ModelUse};

pub(super) fn check(
    service: &ModelService,
    call: ModelCall,
    used: &ModelUse,
) -> Result<(), Refused> {
    if let Some(models) = service.models.as_ref().filter(|_| call.uses_model()) {
        if used.models.is_empty() {
            return Err(Detail::ModelNotListed.into());
        }
        require_listed(&used.models, models, "models", Detail::ModelNotListed)?;
    }
    require_listed(
        &used.provider_tools,
        &service.provider_tools,
        "providerTools",
        Detail::ProviderToolNotListed,
    )
}

fn require_listed(
    names: &[String],
    listed: &[TextGlob],
    key: &str,
    detail: Detail,
) -> Result<(), Refused> {
    let is_missing = |name: &&str| !listed.iter().any(|glob| glob.matches(name));
    let missing: Vec<_> = names.iter().map(String::as_str).filter(is_missing).collect();
    match missing.is_empty() {
        true => Ok(()),
        false => {
            Err(Refused::unless_added(detail, missing.iter().copied(), json!({ key: missing })))
        }
    }
}
