//! Tests the store on PostgreSQL. Each `TestDir` created under this module gets its own database,
//! so the files in `tests/integration` that use the store run here again, unchanged.

mod capacity;
mod change_log;
mod compatibility;
mod login;
mod outage;
mod pooler;
mod schema;
mod shared_log;
mod shared_log_upkeep;

#[path = "../../integration/agent_api.rs"]
mod agent_api;
#[path = "../../integration/api.rs"]
mod api;
#[path = "../../integration/api_roles.rs"]
mod api_roles;
#[path = "../../integration/api_tokens.rs"]
mod api_tokens;
#[path = "../../integration/approvals.rs"]
mod approvals;
#[path = "../../integration/audit_partial.rs"]
mod audit_partial;
#[path = "../../integration/audit_retention.rs"]
mod audit_retention;
#[path = "../../integration/audit_verify.rs"]
mod audit_verify;
#[path = "../../integration/authentication.rs"]
mod authentication;
#[path = "../../integration/check.rs"]
mod check;
#[path = "../../integration/compatibility_v2.rs"]
mod compatibility_v2;
#[path = "../../integration/console.rs"]
mod console;
#[path = "../../integration/grants.rs"]
mod grants;
#[path = "../../integration/limits.rs"]
mod limits;
#[path = "../../integration/notify.rs"]
mod notify;
#[path = "../../integration/oidc.rs"]
mod oidc;
#[path = "../../integration/reload.rs"]
mod reload;
#[path = "../../integration/replicas.rs"]
mod replicas;
#[path = "../../integration/revocation.rs"]
mod revocation;
#[path = "../../integration/shutdown.rs"]
mod shutdown;
#[path = "../../integration/store_restore.rs"]
mod store_restore;

use crate::harness::*;

#[test]
fn test_dirs_in_this_module_use_postgresql() {
    let (proxy, ..) = start(json!({}));
    assert_contains(proxy.policy()["store"]["url"].as_str().unwrap(), "postgres://");
    assert!(!proxy.path(".egret/store.db").exists());
}
