//! The type `download`.

use super::parts::ServiceSettings;
use crate::config::model::definitions::{Definitions, ListPurpose};
use crate::config::sections::secrets::require_items;
use crate::config::syntax::document::Node;
use crate::policy::{DownloadService, ServiceKind};
use crate::protocol::credential_names::is_credential_parameter;

pub(super) fn read(node: Node<'_>, definitions: &Definitions) -> Option<ServiceSettings> {
    let Some(domains) = node.get("domains") else {
        node.error("\"domains\" is missing: add a list like [\"packages.example.org\"]");
        return None;
    };
    let has_key = node.get("key").is_some_and(|key| key.text().is_none());
    let is_pinned = has_key || node.get("key").is_none();
    let hosts = definitions.read_nonempty_list(
        domains,
        if has_key { ListPurpose::InjectSecret } else { ListPurpose::Allow },
    );
    let paths = node.get("paths").inspect(|list| require_items(*list));
    let paths = paths.map(|list| {
        list.items().filter_map(|item| item.parse(|text| text.trim().parse())).collect()
    });
    let name = |text: &str| match text.trim() {
        name if name.is_empty() || name.contains(['*', '=', '&', ';']) => {
            Err("expected the name of one parameter, like \"page\"")
        }
        name if is_pinned && is_credential_parameter(name) => {
            Err("this parameter holds a credential, so it is removed unless key is \"agent\"")
        }
        name => Ok(name.to_owned()),
    };
    let query = node
        .get("query")
        .into_iter()
        .flat_map(Node::items)
        .filter_map(|item| item.parse(name))
        .collect();
    Some(ServiceSettings::new(ServiceKind::Download(DownloadService { paths, query }), hosts))
}
