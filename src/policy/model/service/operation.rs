//! What a request asks a service to do, and how records spell that.

use std::sync::Arc;

use super::git::{Access, RefUpdate, Repository, WriteKind};
use super::mcp::{McpFeature, McpMethod};
use crate::policy::model::detail::Detail;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Git(Repository, Access),
    /// A read of the account's name, the API's limits or its schema.
    GithubMeta,
    /// The proxy's own request for the repository of a GraphQL node.
    GithubLookup,
    Mcp(McpMethod, Option<McpSubject>),
    Model(ModelCall, ModelUse),
    /// It has the names of the query's parameters.
    Download(Vec<String>),
    /// The download of a URL to which an allowed download was redirected.
    DownloadRedirect,
    /// It has the name of the mutation or the method, where there is one. It is never allowed.
    Unknown(Option<String>),
}

/// The tool, resource or prompt that a message names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct McpSubject {
    pub feature: McpFeature,
    pub name: String,
    /// Whether the arguments meet each set of conditions, by the text of those conditions.
    pub arguments: Vec<(Arc<str>, Result<(), Detail>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ModelCall {
    Inference,
    CountTokens,
    ListModels,
    /// Reads the settings that the account's organization sets for a client.
    ReadSettings,
}

impl ModelCall {
    /// Whether the request has a body that names a model.
    pub(crate) fn uses_model(self) -> bool {
        matches!(self, Self::Inference | Self::CountTokens)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ModelUse {
    /// The model, and then any that the provider may fall back to.
    pub models: Vec<String>,
    /// The kinds of tool with which the provider would reach out.
    pub provider_tools: Vec<String>,
}

impl Operation {
    /// The `operation` of a record.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Git(_, Access::Fetch) => "git.fetch",
            Self::Git(_, Access::PreparePush) => "git.prepare",
            Self::Git(_, Access::Push(_)) => "git.push",
            Self::Git(_, Access::LfsDownload) => "git.lfs_download",
            Self::Git(_, Access::LfsUpload) => "git.lfs_upload",
            Self::Git(_, Access::Read) => "github.read",
            Self::Git(_, Access::Write(WriteKind::Pulls)) => "github.pulls",
            Self::Git(_, Access::Write(WriteKind::Issues)) => "github.issues",
            Self::Git(_, Access::Write(WriteKind::Comments)) => "github.comments",
            Self::GithubMeta => "github.meta",
            Self::GithubLookup => "github.lookup",
            Self::Mcp(method, _) => method.into(),
            Self::Model(ModelCall::Inference, _) => "model.inference",
            Self::Model(ModelCall::CountTokens, _) => "model.count_tokens",
            Self::Model(ModelCall::ListModels, _) => "model.list",
            Self::Model(ModelCall::ReadSettings, _) => "model.settings",
            Self::Download(_) => "download.get",
            Self::DownloadRedirect => "download.redirect",
            Self::Unknown(_) => "unknown",
        }
    }

    /// The `object` of a record. It never holds an argument or a prompt.
    pub(crate) fn object(&self) -> Option<String> {
        let object = match self {
            Self::Git(Repository::OfNode(id), _) => format!("node:{id}"),
            Self::Git(Repository::Named(name), Access::Push(updates)) => updates
                .iter()
                .fold(name.clone(), |object, update| object + " " + &update.to_string()),
            // Like the query of a request, that of a resource may hold a key.
            Self::Mcp(_, Some(McpSubject { feature: McpFeature::Resources, name, .. })) => {
                name.split_inclusive('?').next()?.to_owned()
            }
            Self::Git(Repository::Named(name), _) | Self::Mcp(_, Some(McpSubject { name, .. })) => {
                name.clone()
            }
            Self::Model(_, used) => used.models.join(" "),
            Self::Download(parameters) => parameters.join("&"),
            Self::Unknown(name) => name.clone()?,
            Self::GithubMeta | Self::GithubLookup | Self::Mcp(_, None) | Self::DownloadRedirect => {
                return None;
            }
        };
        (!object.is_empty()).then_some(object)
    }

    /// Whether the object is a repository or a resource, which says as much as a path does.
    pub(crate) fn names_path(&self) -> bool {
        matches!(
            self,
            Self::Git(..) | Self::Mcp(_, Some(McpSubject { feature: McpFeature::Resources, .. }))
        )
    }

    pub(crate) fn provider_tools(&self) -> &[String] {
        if let Self::Model(_, used) = self { &used.provider_tools } else { &[] }
    }

    /// The operation that a record describes, or `None` if the record holds too little.
    pub(crate) fn from_record(
        name: &str,
        object: Option<&str>,
        provider_tools: Option<&str>,
    ) -> Option<Self> {
        let split = |text: Option<&str>, at| {
            Vec::from_iter(text.iter().flat_map(|text| text.split(at)).map(str::to_owned))
        };
        let git = |access| {
            let name = object?.split(' ').next().filter(|name| !name.starts_with("node:"))?;
            Some(Self::Git(Repository::Named(name.to_owned()), access))
        };
        let model = |call| {
            let used =
                ModelUse { models: split(object, ' '), provider_tools: split(provider_tools, ',') };
            Some(Self::Model(call, used))
        };
        match name {
            "git.fetch" => git(Access::Fetch),
            "git.prepare" => git(Access::PreparePush),
            "git.push" => {
                git(Access::Push(object?.split(' ').skip(1).map(RefUpdate::from).collect()))
            }
            "git.lfs_download" => git(Access::LfsDownload),
            "git.lfs_upload" => git(Access::LfsUpload),
            "github.read" => git(Access::Read),
            "github.meta" => Some(Self::GithubMeta),
            "github.lookup" => Some(Self::GithubLookup),
            "model.inference" => model(ModelCall::Inference),
            "model.count_tokens" => model(ModelCall::CountTokens),
            "model.list" => model(ModelCall::ListModels),
            "model.settings" => model(ModelCall::ReadSettings),
            "download.get" => Some(Self::Download(split(object, '&'))),
            "download.redirect" => Some(Self::DownloadRedirect),
            "unknown" => Some(Self::Unknown(object.map(str::to_owned))),
            _ if name.starts_with("github.") => {
                git(Access::Write(name["github.".len()..].parse().ok()?))
            }
            _ => {
                let method: McpMethod = name.parse().ok()?;
                let subject = |name: &str| {
                    Some(McpSubject {
                        feature: method.feature()?,
                        name: name.to_owned(),
                        arguments: Vec::new(),
                    })
                };
                Some(Self::Mcp(
                    method,
                    match object {
                        Some(name) if name.ends_with('?') => return None,
                        Some(name) => Some(subject(name)?),
                        None => None,
                    },
                ))
            }
        }
    }
}
