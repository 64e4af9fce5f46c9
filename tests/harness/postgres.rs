//! PostgreSQL servers that the tests start themselves, each on a free port.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::{CommandOutput, eventually};

/// The password of the users `guarded` and `encrypted`. The user `open` needs no password.
pub const PASSWORD: &str = "SECRET/of the@store";
pub const PASSWORD_IN_URL: &str = "SECRET%2Fof%20the%40store";

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

const PG_HBA_CONF: &str = "
host    all admin,open 127.0.0.1/32 trust
host    all guarded    127.0.0.1/32 scram-sha-256
hostssl all encrypted  127.0.0.1/32 scram-sha-256
";

/// A static is never dropped, so this shell script stops the server and removes its files when the
/// test process closes the script's standard input or dies.
const CLEANUP_SCRIPT: &str =
    r#"trap '' INT; read -r _; "$0" stop -D "$1/data" -m immediate; rm -r "$1""#;

static SHARED: OnceLock<Cluster> = OnceLock::new();

pub struct Cluster {
    folder: PathBuf,
    cleanup: Child,
    pub port: u16,
    /// Options of the server.
    settings: String,
    /// The CA that signed the server's certificate, which is for `localhost`.
    pub ca_pem: String,
}

/// Creates a database if the current test is in the module `postgres`. The test runner names each
/// thread after its test.
pub(super) fn database_if_wanted() -> Option<String> {
    std::thread::current().name()?.starts_with("postgres::").then(|| Cluster::shared().new_url())
}

impl Cluster {
    /// Returns the cluster shared by all tests that do not stop the server.
    pub fn shared() -> &'static Self {
        SHARED.get_or_init(Self::new)
    }

    pub fn new() -> Self {
        Self::with_max_connections(300)
    }

    pub fn with_max_connections(max_connections: u32) -> Self {
        Self::with_settings(format!("-c fsync=off -c shared_buffers=16MB -N {max_connections}"))
    }

    /// A server that syncs to disk, and has PostgreSQL's default memory.
    pub fn stock() -> Self {
        Self::with_settings(String::new())
    }

    fn with_settings(settings: String) -> Self {
        let pg_ctl = locate("pg_ctl");
        let folder = TempDir::new().unwrap().keep();
        let mut cleanup = as_owner(Command::new("sh"));
        cleanup.args(["-c", CLEANUP_SCRIPT]).args([&pg_ctl, &folder]).stdin(Stdio::piped());
        let cleanup = cleanup.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        chown(&folder, owner(), owner()).unwrap();
        let mut cluster = Self { folder, cleanup, port: 0, settings, ca_pem: String::new() };
        cluster.run("initdb", "-D data --username admin --no-sync --no-locale -E UTF8").succeeded();
        cluster.write("data/pg_hba.conf", PG_HBA_CONF);
        cluster.issue_certificate();
        // Another test may take the port before the server does.
        eventually(ServerLog(cluster.folder.clone()), || {
            cluster.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            cluster.try_start()
        });
        cluster.sql(
            "postgres",
            &format!(
                "CREATE USER open;
                 CREATE USER guarded PASSWORD '{PASSWORD}' IN ROLE open;
                 CREATE USER encrypted PASSWORD '{PASSWORD}' IN ROLE open"
            ),
        );
        cluster
    }

    fn issue_certificate(&mut self) {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "Store authority");
        let [own_key, key] = [(); 2].map(|()| KeyPair::generate().unwrap());
        let ca = CertifiedIssuer::self_signed(ca, own_key).unwrap();
        let leaf = CertificateParams::new(["localhost".to_owned()]).unwrap();
        self.write("data/server.crt", &leaf.signed_by(&key, &ca).unwrap().pem());
        self.write("data/server.key", &key.serialize_pem());
        self.ca_pem = ca.pem();
    }

    pub fn start(&self) {
        eventually(ServerLog(self.folder.clone()), || self.try_start());
    }

    fn try_start(&self) -> Option<()> {
        let settings = format!("-p {} -h 127.0.0.1 -k '' -c ssl=on {}", self.port, self.settings);
        (self.run("pg_ctl", &format!("start -D data -l log -o \"{settings}\"")).code == 0)
            .then_some(())
    }

    /// Stops the server without a clean shutdown, as a crash would.
    pub fn stop(&self) {
        self.run("pg_ctl", "stop -D data -m immediate").succeeded();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap()
    }

    /// Creates an empty database, and returns its name.
    pub fn new_database(&self) -> String {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("store{}", COUNT.fetch_add(1, Relaxed));
        self.sql("postgres", &format!("CREATE DATABASE {name} OWNER open"));
        name
    }

    pub fn new_url(&self) -> String {
        self.url("open", &self.new_database())
    }

    /// `login` is a user name, with or without a password.
    pub fn url(&self, login: &str, database: &str) -> String {
        format!("postgres://{login}@127.0.0.1:{}/{database}", self.port)
    }

    /// Runs statements as the superuser, and returns what they print.
    #[track_caller]
    pub fn sql(&self, database: &str, statements: &str) -> String {
        let (url, statements) = (self.url("admin", database), shlex::try_quote(statements));
        let arguments = format!("-XAtq {url}?sslmode=disable -c {}", statements.unwrap());
        self.run("psql", &arguments).succeeded().stdout.trim().to_owned()
    }

    /// Saves what `pg_dump --clean` prints, and returns the path of that file.
    pub fn dump(&self, database: &str) -> PathBuf {
        let (url, name) = (self.url("open", database), format!("{database}.sql"));
        self.run("pg_dump", &format!("--clean -f {name} {url}?sslmode=disable")).succeeded();
        self.folder.join(name)
    }

    /// Runs the text of a dump.
    #[track_caller]
    pub fn restore(&self, database: &str, dump: &str) {
        let name = format!("{database}-restored.sql");
        self.write(&name, dump);
        self.run_file(database, &self.folder.join(name));
    }

    /// Runs a file of statements, each in a transaction of its own.
    #[track_caller]
    pub fn run_file(&self, database: &str, file: &Path) {
        let (url, file) = (self.url("open", database), file.display());
        self.run("psql", &format!("-Xq -v ON_ERROR_STOP=1 -f {file} {url}?sslmode=disable"))
            .succeeded();
    }

    fn run(&self, program: &str, arguments: &str) -> CommandOutput {
        let mut command = as_owner(Command::new(locate(program)));
        command.args(shlex::split(arguments).unwrap()).current_dir(&self.folder);
        command.output().unwrap().into()
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.folder.join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(path, owner(), owner()).unwrap();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // `wait` first closes the script's standard input, which triggers the clean-up.
        let _ = self.cleanup.wait();
    }
}

struct ServerLog(PathBuf);

impl std::fmt::Display for ServerLog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let log = fs::read_to_string(self.0.join("log")).unwrap_or_default();
        write!(f, "PostgreSQL to start:\n{log:.5000}")
    }
}

fn owner() -> Option<u32> {
    rustix::process::getuid().is_root().then_some(NOBODY)
}

/// Makes `command` run as the user who owns the servers, with a minimal environment.
pub fn as_owner(mut command: Command) -> Command {
    command.env_clear().env("PATH", "/usr/bin:/bin");
    if let Some(user) = owner() {
        command.uid(user).gid(user);
    }
    command
}

/// Debian keeps the server's programs off PATH.
fn locate(program: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap();
    let mut folders = versions.map(|v| v.path().join("bin")).chain(std::env::split_paths(&path));
    let found = folders.find(|folder| folder.join("initdb").is_file());
    found
        .expect("this suite needs PostgreSQL, whose initdb is not found: see .ci/install")
        .join(program)
}
