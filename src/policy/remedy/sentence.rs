//! A [`Remedy`] as a sentence. The sentence is always printable ASCII.

use std::fmt::{self, Display, Formatter, Write};

use super::model::{Edit, Place, PolicyChange, Remedy};
use crate::policy::check::host::AGENT_API_HOST;
use crate::policy::model::layered::Layer;

impl Display for Remedy {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Edit(edits) => {
                let clauses: Vec<_> = edits.iter().map(Edit::to_string).collect();
                write!(f, "The operator could {}.", clauses.join(", and "))?;
                if edits.iter().any(|edit| edit.would_replace) {
                    f.write_str(" A new list must repeat the entries that are inherited now.")?;
                }
                Ok(())
            }
            Self::MeetConditions(entry) => write!(
                f,
                "Send a request that meets {}, or the operator could change that entry in \
                 network.requestRules.",
                Ascii(entry)
            ),
            Self::AddToService(service, addition) => {
                write!(
                    f,
                    "The operator could add {} to services.{service}.",
                    Ascii(&addition.to_string())
                )
            }
            Self::MeetArguments { conditions, key } => write!(
                f,
                "Send arguments that meet {}, or the operator could change {key}.",
                Ascii(conditions)
            ),
            Self::Delegate(rule) => write!(
                f,
                "The parent could start a sub-agent that has {}. \
                 A parent that is a sub-agent itself needs that rule too.",
                Quoted(rule)
            ),
            Self::UseAgentApiUrl => write!(f, "Use http://{AGENT_API_HOST}/, on port 80."),
            Self::UseNetworkCredential => {
                f.write_str("Use a credential that is not bound to the filesystem tool.")
            }
        }
    }
}

impl Display for Edit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let at = |key: &str| locate(self.place, key);
        let request_rules = || at("network.requestRules");
        match &self.change {
            PolicyChange::EnableTool(tool) => {
                write!(f, "add {} to {}", Quoted(tool), at("allowed"))
            }
            PolicyChange::AddRule(list, rule) => {
                let (block, key) = list.keys();
                write!(f, "add {} to {}", Quoted(rule), at(&format!("{block}.{key}")))
            }
            PolicyChange::RemoveDenied(entry) if self.place == Place::Layer(Layer::Deploy) => {
                write!(f, "remove {} from the deployment file's deniedDomains", Quoted(entry))
            }
            PolicyChange::RemoveDenied(entry) => {
                write!(f, "remove {} from {}", Quoted(entry), at("network.deniedDomains"))
            }
            PolicyChange::AllowRequest { domain, pattern } => {
                let (pattern, domain) = (Quoted(pattern), Quoted(domain));
                write!(f, "add {pattern} to the allow list for {domain} in {}", request_rules())
            }
            PolicyChange::RemoveDenyPattern { domain, pattern } => {
                let (pattern, domain) = (Quoted(pattern), Quoted(domain));
                write!(f, "remove {pattern} from the deny list for {domain} in {}", request_rules())
            }
            PolicyChange::NarrowRequestRule { domain, narrowed, preset } => {
                if let Some(preset) = preset {
                    write!(f, "write out the rules of {} and ", Quoted(preset))?;
                }
                let narrowed: Vec<_> = narrowed.iter().map(|r| Quoted(r).to_string()).collect();
                let (domain, narrowed) = (Quoted(domain), narrowed.join(", "));
                write!(f, "replace {domain} with {narrowed} in {}", request_rules())
            }
        }
    }
}

/// Names `key` of a `tools` block, with the block's owner.
fn locate(place: Place, key: &str) -> String {
    match place {
        Place::Token => format!("{key} in the --tools of a new token"),
        Place::Layer(Layer::Session) => format!("this session's tools.{key}"),
        Place::Layer(Layer::Agent) => format!("this agent's tools.{key}"),
        Place::Layer(_) => format!("the top-level tools.{key}"),
    }
}

/// A string as a policy file could spell it in ASCII.
struct Quoted<T>(T);

impl<T: Display> Display for Quoted<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Ascii(&serde_json::Value::from(self.0.to_string()).to_string()).fmt(f)
    }
}

/// Text with JSON's escapes for all that is not printable ASCII.
pub(crate) struct Ascii<'a>(pub &'a str);

impl Display for Ascii<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => f.write_char(byte.into()),
            _ => write!(f, "\\u{unit:04x}"),
        })
    }
}
