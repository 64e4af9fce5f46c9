//! What people do to a SQLite store's files, some of it while a proxy runs.

use std::fs;

use rusqlite::Connection;

use crate::harness::*;

const STORE: &str = ".egret/store.db";

#[test]
fn a_proxy_whose_write_ahead_log_is_deleted_refuses_and_spoils_no_later_revocation() {
    let site =
        Site::new(json!({ "agents": { "a": web(["ok.test"]) }, "store": { "maxStale": "1s" } }));
    let token = site.token("--agent a");
    restore_a_backup(&site);
    let proxy = site.serve();
    for suffix in ["-wal", "-shm"] {
        fs::remove_file(site.path(&format!("{STORE}{suffix}"))).unwrap();
    }
    site.egret(&format!("token revoke {}", token.id)).succeeded();
    proxy.await_notice("its -wal file was deleted");
    proxy.await_verdict(&token, "no.test:1", "503 store_unavailable");
    assert_eq!(proxy.stop().serve().connect(&token, "no.test:1"), "407 credentials_invalid");
}

#[test]
fn in_a_restored_store_a_reader_holds_up_no_revocation() {
    let site = Site::new(json!({ "agents": { "a": {} } }));
    let token = site.token("--agent a");
    restore_a_backup(&site);
    site.egret("token list").succeeded();
    let reader = Connection::open(site.path(STORE)).unwrap();
    reader.execute_batch("BEGIN; SELECT * FROM tokens WHERE id = ''").unwrap();
    site.egret(&format!("token revoke {}", token.id)).succeeded();
}

/// One made so has no write-ahead log.
fn restore_a_backup(site: &Site) {
    let backup = [site.path("backup.db").display().to_string()];
    Connection::open(site.path(STORE)).unwrap().execute("VACUUM INTO ?", backup).unwrap();
    fs::rename(site.path("backup.db"), site.path(STORE)).unwrap();
}
