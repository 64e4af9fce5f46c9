//! `egret audit keys`

use anyhow::ensure;
use serde_json::json;

use crate::audit::verify::signers;
use crate::cli::{CommandResult, Context, SUCCESS, output};

pub(super) fn run(context: &Context) -> CommandResult {
    let keys = context.operator_with_fallback()?.0.read(signers)?;
    ensure!(!keys.is_empty(), "the store knows of no chain yet");
    if context.json {
        let keys =
            keys.iter().map(|(key, machine)| json!({ "key": key.to_string(), "machine": machine }));
        output::json(&keys.collect::<Vec<_>>())?;
    } else {
        keys.iter().try_for_each(|(key, _)| output::line(key))?;
    }
    SUCCESS
}
