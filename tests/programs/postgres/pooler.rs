//! Tests the store behind PgBouncer in transaction mode. The pool has a single server session, so
//! every client finds whatever an earlier client left there.

use std::fs::{self, File, Permissions};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command};

use tempfile::TempDir;

use crate::harness::postgres::{Cluster, as_owner};
use crate::harness::*;

/// Everything that a client can leave in a session. PgBouncer itself sets `application_name` for
/// each client.
const SESSION_STATE: &str = "
    SELECT name || '=' || setting FROM pg_settings
        WHERE source = 'session' AND name <> 'application_name'
    UNION ALL SELECT 'LISTEN ' || pg_listening_channels()
    UNION ALL SELECT 'PREPARE ' || name FROM pg_prepared_statements
    UNION ALL SELECT 'lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";

struct PgBouncer {
    process: Child,
    url: String,
    _folder: TempDir,
}

impl PgBouncer {
    fn start(database: &str, mode: &str) -> Self {
        eventually("PgBouncer to find a free port", || Self::try_start(database, mode))
    }

    fn try_start(database: &str, mode: &str) -> Option<Self> {
        let (folder, server_port) = (TempDir::new().unwrap(), Cluster::shared().port);
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let settings = format!(
            "[databases]\n\
             store = host=127.0.0.1 port={server_port} dbname={database} user=open\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = {mode}\ndefault_pool_size = 1\n"
        );
        let (file, log) = (folder.path().join("pgbouncer.ini"), folder.path().join("log"));
        fs::write(&file, settings).unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
        let mut command = as_owner(Command::new("pgbouncer"));
        command.env("PATH", "/usr/sbin:/usr/bin").arg(file).stderr(File::create(log).unwrap());
        let process = command.spawn().expect("this suite needs pgbouncer: see .ci/install");
        let url = format!("postgres://open@127.0.0.1:{port}/store");
        let mut pooler = Self { process, url, _folder: folder };
        let is_listening = eventually("PgBouncer to start", || match pooler.process.try_wait() {
            Ok(None) => TcpStream::connect(("127.0.0.1", port)).ok().map(|_| true),
            _ => Some(false),
        });
        is_listening.then_some(pooler)
    }

    /// Runs statements as another program that shares the pool.
    fn sql(&self, statements: &str) -> String {
        let mut psql = Command::new("psql");
        let output = psql.args(["-XAtq", &self.url, "-c", statements]).output().unwrap();
        CommandOutput::from(output).succeeded().stdout.trim().to_owned()
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn egret_works_in_transaction_mode_and_leaves_nothing_in_the_session() {
    let pooler = PgBouncer::start(&Cluster::shared().new_database(), "transaction");
    let session = pooler.sql("CREATE TABLE theirs AS SELECT 7 AS n; SELECT pg_backend_pid()");
    let limits =
        tools(json!({ "network": { "limits": { "uploadBytes": "1MiB", "per": "90years" } } }));
    let (first, origin, a) =
        start(merged(merged(normal(), limits), json!({ "store": { "url": pooler.url } })));
    let second = first.serve();
    let (mut client, mut server) = first.tunnel(&a, &origin);
    client.send([0; 700]);
    server.expect([0; 700]);
    eventually("the other replica to learn of the bytes", || {
        (second.get(&a, "http://egret.internal/policy").json()["uploadedBytes"] == 700)
            .then_some(())
    });
    assert_eq!(pooler.sql(SESSION_STATE), "");
    assert_eq!(pooler.sql("SELECT n FROM theirs"), "7");

    // Egret does not depend on the session either.
    pooler.sql("SET search_path = public; SET default_transaction_isolation = serializable");
    first.json(&format!("token revoke {}", a.id));
    client.expect_end();
    second.await_verdict(&a, &origin.target(), "407 credentials_invalid");
    for proxy in [&first, &second] {
        assert!(!proxy.stderr().contains("cannot use the store"), "{}", proxy.stderr());
    }
    assert_eq!(pooler.sql("SELECT pg_backend_pid()"), session);
}

#[test]
fn the_shared_log_works_in_transaction_mode() {
    let pooler = PgBouncer::start(&Cluster::shared().new_database(), "transaction");
    let settings = json!({ "store": { "url": pooler.url }, "audit": { "shared": true } });
    let (proxy, _, a) = start(settings.clone());
    proxy.connect(&a, "no.test:443");
    proxy.stop();
    let elsewhere = TestDir::new(settings);
    assert_eq!(elsewhere.json_lines("audit list --host no.test").len(), 1);
    elsewhere.json("audit verify --complete");
    assert_eq!(pooler.sql(SESSION_STATE), "");
}

#[test]
fn statement_mode_is_refused_with_the_poolers_reason() {
    let pooler = PgBouncer::start(&Cluster::shared().new_database(), "statement");
    let dir = TestDir::new(json!({ "store": { "url": pooler.url } }));
    dir.egret("serve").failed(2, "statement pooling mode");
}

#[test]
fn a_direct_connection_listens_for_changes() {
    let (cluster, database) = (Cluster::shared(), Cluster::shared().new_database());
    cluster.sql("postgres", &format!("ALTER DATABASE {database} SET log_statement = 'all'"));
    let _proxy =
        TestDir::new(json!({ "store": { "url": cluster.url("open", &database) } })).serve();
    assert_contains(&cluster.log(), "statement: LISTEN egret");
}
