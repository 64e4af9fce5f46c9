//! `egret presets`

use anyhow::anyhow;
use clap::Subcommand;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::output::{self, or_dash};
use super::{CommandResult, Context, SUCCESS};
use crate::config::{Preset, Presets};
use crate::policy::Rule;

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the built-in presets and the policy's own
    List,
    /// Print a preset's rules
    Show {
        /// The preset's name
        name: String,
    },
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PresetView<'a> {
    name: &'a str,
    built_in: bool,
    about: Option<&'a str>,
    /// How data can leave through these hosts. Unknown for a preset that the operator defined.
    uploads: Option<&'a str>,
    /// An entry of `services` to use in place of the preset.
    service: Option<&'a str>,
    source: Option<&'a str>,
    rules: Vec<&'a Rule>,
}

impl<'a> From<&'a Preset> for PresetView<'a> {
    fn from(preset: &'a Preset) -> Self {
        Self {
            name: &preset.name,
            built_in: preset.built_in.is_some(),
            about: preset.built_in.map(|built_in| built_in.about),
            uploads: preset.built_in.map(|built_in| built_in.uploads),
            service: preset.built_in.and_then(|built_in| built_in.service()),
            source: preset.built_in.map(|built_in| built_in.source),
            rules: preset.rules.rules().collect(),
        }
    }
}

impl Command {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        // The built-in presets can be listed before a policy exists.
        let presets = if context.policy_file().exists() {
            context.policy()?.layers.definitions.presets
        } else {
            Presets::default()
        };
        let Self::Show { name } = self else {
            let all: Vec<_> = presets.iter().map(PresetView::from).collect();
            return context.list(
                "presets",
                &all,
                ["NAME", "RULES", "UPLOADS", "ABOUT"],
                |preset| {
                    let uploads = or_dash(preset.uploads.map(|_| "yes"));
                    let about = preset.about.unwrap_or("defined in the policy");
                    [
                        preset.name.to_owned(),
                        preset.rules.len().to_string(),
                        uploads,
                        about.to_owned(),
                    ]
                },
            );
        };
        let name = Presets::referenced_name(&name).unwrap_or(name.trim());
        let preset = PresetView::from(presets.get(name).map_err(|error| anyhow!(error))?);
        if context.json {
            output::json(&preset)?;
            return SUCCESS;
        }
        // The output has the format of a preset file, so that it can be saved and edited.
        for (label, text) in [
            ("", preset.about),
            ("Uploads: ", preset.uploads),
            ("To stop those, use an entry of services instead: ", preset.service),
            ("Source: ", preset.source),
        ] {
            text.map(|text| output::line(format_args!("# {label}{text}"))).transpose()?;
        }
        preset.rules.iter().try_for_each(output::line)?;
        SUCCESS
    }
}
