//! Finds the model providers that OpenClaw's file uses, for `egret init`.

use std::collections::{BTreeMap, BTreeSet};

use url::Url;

use super::tree::{EnvLookup, Item, ItemValue};
use crate::config::syntax::diagnostic::Diagnostic;

/// The keys that choose a model, at the top of the file, in `agents.defaults` or in an agent.
const MODEL_KEYS: [&str; 19] = [
    "model",
    "utilityModel",
    "imageModel",
    "voiceModel",
    "pdfModel",
    "mediaModels.image",
    "mediaModels.video",
    "mediaModels.music",
    "heartbeat.model",
    "subagents.model",
    "compaction.model",
    "compaction.memoryFlush.model",
    "tools.exec.reviewer.model",
    "tools.media.image.preferredModel",
    "tools.media.audio.preferredModel",
    "tools.media.video.preferredModel",
    "tts.summaryModel",
    "hooks.gmail.model",
    "channels.modelByChannel",
];

pub(crate) enum ProviderServer {
    /// The file gives no URL, so OpenClaw uses the one that it knows for this name.
    BuiltIn,
    Url(Url),
    /// `baseUrl` is not a URL, or it uses a variable that is not set.
    Unreadable,
}

#[derive(Default)]
pub(crate) struct Providers {
    /// Each provider that has a server or that a model names.
    pub servers: BTreeMap<String, ProviderServer>,
    /// The keys with a model whose provider cannot be told from the file.
    pub unclear_keys: BTreeSet<&'static str>,
}

impl Providers {
    /// `owners` are the agents and `agents.defaults`.
    pub(super) fn read(
        root: &Item,
        owners: &[&Item],
        env: EnvLookup<'_>,
    ) -> Result<Self, Diagnostic> {
        // As in OpenClaw, the file's own `env` supplies the variables that are not set.
        let env: EnvLookup<'_> = &|name| {
            let written = || find(root, "env.vars").and_then(|vars| find(vars, name));
            env(name).or_else(|| written()?.text(env).ok())
        };
        let mut providers = Self::default();
        let mut aliases = BTreeSet::new();
        for (model, settings) in owners.iter().flat_map(|&owner| entries(owner, "models")) {
            providers.add_model(model);
            let alias = find(settings, "alias").and_then(|alias| alias.text(env).ok());
            aliases.extend(alias.map(|alias| alias.trim().to_lowercase()));
        }
        for owner in owners.iter().copied().chain([root]) {
            for key in MODEL_KEYS {
                for model in find(owner, key).map(strings).unwrap_or_default() {
                    let is_clear = model.text(env).is_ok_and(|model| {
                        let model = model.trim().to_lowercase();
                        model.is_empty() || aliases.contains(&model) || providers.add_model(&model)
                    });
                    if !is_clear {
                        providers.unclear_keys.insert(key);
                    }
                }
            }
        }
        for (name, provider) in entries(root, "models.providers") {
            let Some(url) = provider.at("baseUrl")? else { continue };
            providers.servers.insert(name.to_lowercase(), server(url, env));
        }
        Ok(providers)
    }

    /// Returns whether the model has the form `PROVIDER/MODEL`.
    fn add_model(&mut self, model: &str) -> bool {
        let Some((provider, _)) = model.split_once('/') else { return false };
        self.servers.insert(provider.trim().to_lowercase(), ProviderServer::BuiltIn);
        true
    }
}

fn server(base_url: &Item, env: EnvLookup<'_>) -> ProviderServer {
    let Ok(text) = base_url.text(env) else { return ProviderServer::Unreadable };
    match Url::parse(&text) {
        Ok(url) if url.has_host() => ProviderServer::Url(url),
        _ if text.trim().is_empty() => ProviderServer::BuiltIn,
        _ => ProviderServer::Unreadable,
    }
}

/// A value of the wrong type counts as absent, which can only leave a host out of the policy.
fn find<'a>(owner: &'a Item, path: &str) -> Option<&'a Item> {
    owner.at(path).ok().flatten()
}

fn entries<'a>(owner: &'a Item, path: &str) -> Vec<(&'a String, &'a Item)> {
    find(owner, path).and_then(|item| item.fields().ok()).into_iter().flatten().collect()
}

/// A model is a string, or an object with `primary` and `fallbacks`, or with one for each channel.
fn strings(item: &Item) -> Vec<&Item> {
    match &item.content {
        ItemValue::Text(_) => vec![item],
        ItemValue::List(items) => items.iter().flat_map(strings).collect(),
        ItemValue::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}
