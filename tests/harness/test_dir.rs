//! A temporary directory with a policy file, and helpers that run `egret` commands in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use tempfile::TempDir;

use super::{MockDns, Proxy, Token, Value, eventually, has, json, merged, postgres};

#[derive(Clone)]
pub struct TestDir {
    folder: Arc<TempDir>,
    pub dns: Arc<MockDns>,
    /// The store URL written into every policy, or `None` for the default store.
    store_url: Option<String>,
    binary: PathBuf,
}

/// The exit code and output of a finished program.
#[derive(Debug)]
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl TestDir {
    pub fn empty() -> Self {
        let (folder, dns) = (Arc::new(TempDir::new().unwrap()), Arc::new(MockDns::new()));
        let binary = env!("CARGO_BIN_EXE_egret").into();
        Self { folder, dns, store_url: postgres::database_if_wanted(), binary }
    }

    pub fn new(policy: Value) -> Self {
        let dir = Self::empty();
        dir.write_policy(policy);
        dir
    }

    /// A copy of a folder in `tests/fixtures`, whose `state` becomes the state folder. A test on PostgreSQL
    /// gets the fixture's `postgres` folder, whose dump is restored by an ordinary role.
    pub fn from_fixture(name: &str) -> Self {
        let dir = Self::empty();
        let mut fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
        if let Some(url) = &dir.store_url {
            fixture.push("postgres");
            dir.write("store.url", url);
            let dump = fs::read_to_string(fixture.join("store.sql")).unwrap();
            postgres::Cluster::shared().restore(url.rsplit('/').next().unwrap(), &dump);
        }
        dir.copy_files(&fixture, "");
        if dir.path("state").exists() {
            fs::rename(dir.path("state"), dir.path(".egret")).unwrap();
        }
        dir
    }

    fn copy_files(&self, from: &Path, prefix: &str) {
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            let name = format!("{prefix}{}", entry.file_name().to_str().unwrap());
            match fs::read(entry.path()) {
                Ok(bytes) => self.write(&name, bytes),
                Err(_) => self.copy_files(&entry.path(), &format!("{name}/")),
            }
        }
    }

    /// Makes every command run `binary` instead of the `egret` that Cargo built.
    pub fn with_binary(self, binary: &Path) -> Self {
        Self { binary: binary.to_owned(), ..self }
    }

    /// Writes the policy file. In every policy, `ok.test` and `no.test` resolve to loopback, which
    /// is exempt from the address guard. Other names go to this directory's mock DNS server.
    pub fn write_policy(&self, policy: Value) {
        let mut base = json!({
            "tools": { "network": { "allowPrivate": ["127.0.0.0/8", "::1"] } },
            "proxy": {
                "listen": "127.0.0.1:0",
                "hosts": { "ok.test": ["127.0.0.1"], "no.test": ["127.0.0.1"] },
                "nameservers": [self.dns.address],
            },
        });
        if let Some(url) = &self.store_url {
            base["store"] = json!({ "url": url });
        }
        self.write("egret.json5", format!("{:#}", merged(base, policy)));
    }

    pub fn policy(&self) -> Value {
        serde_json::from_str(&self.read("egret.json5")).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces the file by renaming a new file over it, as an editor does.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("draft"), content).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `arguments` are split as a shell would split them.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(shlex::split(arguments).unwrap())
            .current_dir(self.path(""))
            .env_clear()
            .env("HOME", self.path("home"))
            .stdin(Stdio::null());
        command
    }

    pub fn egret(&self, arguments: &str) -> CommandOutput {
        self.command(arguments).output().unwrap().into()
    }

    /// Runs a command that must succeed, with `--json`.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.egret(&format!("--json {arguments}")).succeeded().json()
    }

    /// Runs a command that must succeed, with `--json`, and parses its output as JSON Lines.
    #[track_caller]
    pub fn json_lines(&self, arguments: &str) -> Vec<Value> {
        let printed = self.egret(&format!("--json {arguments}")).succeeded().stdout;
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn token(&self, flags: &str) -> Token {
        Token::from(&self.json(&format!("token create {flags}")))
    }

    #[track_caller]
    pub fn serve(&self) -> Proxy {
        Proxy::start(self, self.command("serve"))
    }

    /// Backs the store up. The result restores that backup in place, as the database's own tool does.
    pub fn back_up_store(&self) -> Box<dyn Fn()> {
        if let Some(url) = &self.store_url {
            let (cluster, database) =
                (postgres::Cluster::shared(), url.rsplit('/').next().unwrap());
            let (dump, database) = (cluster.dump(database), database.to_owned());
            return Box::new(move || cluster.run_file(&database, &dump));
        }
        let (store, backup) = (self.path(".egret/store.db"), self.path("backup.db"));
        let open = move || rusqlite::Connection::open(&store).unwrap();
        open().backup("main", &backup, None::<fn(rusqlite::backup::Progress)>).unwrap();
        Box::new(move || {
            open().restore("main", &backup, None::<fn(rusqlite::backup::Progress)>).unwrap()
        })
    }

    /// Returns the audit log's segment files, sorted by name.
    pub fn segments(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(".egret/audit")).into_iter().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        paths.sort();
        paths
    }

    pub fn log(&self) -> String {
        self.segments().iter().flat_map(fs::read_to_string).collect()
    }

    /// Returns the records now on disk that have every field of `pattern`.
    pub fn records(&self, pattern: Value) -> Vec<Value> {
        let log = self.log();
        log.lines().flat_map(serde_json::from_str).filter(|record| has(record, &pattern)).collect()
    }

    /// Waits for a record that has every field of `pattern`, and returns the last match.
    #[track_caller]
    pub fn record(&self, pattern: Value) -> Value {
        eventually(MissingRecord(self, &pattern), || self.records(pattern.clone()).pop())
    }

    /// Waits for the close record of the last allow decision that has every field of `pattern`.
    #[track_caller]
    pub fn close_of(&self, pattern: Value) -> Value {
        let decision = self.record(merged(json!({ "decision": "allow" }), pattern));
        self.record(json!({ "event": "close", "id": decision["id"] }))
    }
}

struct MissingRecord<'a>(&'a TestDir, &'a Value);

impl std::fmt::Display for MissingRecord<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a record with {} in:\n{:.20000}", self.1, self.0.log())
    }
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }
}

impl CommandOutput {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts the exit code, and that standard error contains `words`.
    #[track_caller]
    pub fn failed(self, code: i32, words: &str) -> Self {
        assert!(
            self.code == code && self.stderr.contains(words),
            "expected {code} and {words:?}: {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:#?}"))
    }
}
