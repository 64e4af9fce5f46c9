//! Starts each proxy. The filtering proxies check credentials and an allowlist, and log every
//! request.

use std::fs::{self, File, Permissions};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Instant;

use crate::clients::Route;
use crate::harness::*;
use crate::origins::Origins;
use crate::process::{Machine, Process};

pub struct Bench {
    pub machine: Machine,
    pub origins: Origins,
    /// The `egret` binary under test.
    pub binary: PathBuf,
    /// The `egret` binary that the `paired` measurements compare against, in place of the other proxies.
    pub baseline: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum ProxyKind {
    Egret,
    /// Another build of Egret.
    Baseline,
    Haproxy,
    Squid,
}

/// The workload that a proxy is configured for.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub origin: u16,
    pub level: &'static str,
    pub is_intercepted: bool,
}

impl Scenario {
    pub fn relayed(origin: u16, level: &'static str) -> Self {
        Self { origin, level, is_intercepted: false }
    }

    pub fn intercepted(origin: u16) -> Self {
        Self { origin, level: "strict", is_intercepted: true }
    }
}

/// The proxy is killed when this is dropped.
pub struct RunningProxy {
    pub route: Route,
    pub process: Process,
    pub egret: Option<Proxy>,
    other_proxy: Option<(Child, TestDir)>,
}

impl RunningProxy {
    /// Returns the CPU seconds per operation, and operations per second, over `count` operations.
    pub async fn cost(&self, count: usize, load: impl AsyncFn(&Route, usize)) -> [f64; 2] {
        let (cpu, began) = (self.process.cpu(), Instant::now());
        load(&self.route, count).await;
        let count = count as f64;
        [(self.process.cpu() - cpu) / count, count / began.elapsed().as_secs_f64()]
    }
}

impl Drop for RunningProxy {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.other_proxy {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn locate(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        std::env::split_paths(&path).chain(["/usr/sbin", "/usr/lib/squid"].map(Into::into));
    let found = folders.map(|folder| folder.join(program)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{program} is not installed: apt install haproxy squid-openssl"))
}

/// Returns the absolute path of the binary that an environment variable names.
fn binary_from(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable)?;
    Some(fs::canonicalize(path).unwrap_or_else(|error| panic!("{variable}: {error}")))
}

impl Bench {
    pub fn new(machine: Machine) -> Self {
        let built = || env!("CARGO_BIN_EXE_egret").into();
        Self {
            machine,
            origins: Origins::start(),
            binary: binary_from("EGRET_BENCH_BINARY").unwrap_or_else(built),
            baseline: binary_from("EGRET_BENCH_BASELINE"),
        }
    }

    pub fn start(&self, kind: ProxyKind, scenario: Scenario) -> RunningProxy {
        let egret =
            |binary| self.serve(&self.dir(scenario, json!({})).with_binary(binary), scenario, 1);
        match kind {
            ProxyKind::Egret => egret(&self.binary),
            ProxyKind::Baseline => egret(self.baseline.as_ref().unwrap()),
            ProxyKind::Haproxy => self.haproxy(scenario),
            ProxyKind::Squid => self.squid(scenario),
        }
    }

    /// Creates a policy under which agent `a` may reach the origin, with `changes` merged in.
    pub fn dir(&self, scenario: Scenario, changes: Value) -> TestDir {
        let intercepted = if scenario.is_intercepted { vec!["ok.test"] } else { Vec::new() };
        let network = json!({ "allowedPorts": [scenario.origin], "inspectDomains": intercepted });
        let policy = json!({
            "tools": { "sandbox": scenario.level, "network": network },
            "agents": { "a": web(["ok.test"]) },
            "proxy": { "upstreamCaFile": "roots.pem", "limits": { "connectionsPerAgent": 65_536 } },
        });
        let dir = TestDir::new(merged(policy, changes)).with_binary(&self.binary);
        dir.write("roots.pem", &self.origins.identity.ca_pem);
        dir.write("key", "the-key-of-every-service");
        dir
    }

    pub fn serve(&self, dir: &TestDir, scenario: Scenario, cores: usize) -> RunningProxy {
        let login = Some(dir.token("--agent a").auth_header_as("a"));
        let authority =
            if scenario.is_intercepted { dir.egret("ca export").stdout } else { String::new() };
        let proxy = self.machine.on_cores(cores, || dir.serve());
        let route = Route { address: proxy.address, origin: scenario.origin, login, authority };
        RunningProxy { route, process: Process(proxy.pid()), egret: Some(proxy), other_proxy: None }
    }

    /// A bare TCP relay with splice. If it intercepts, it has haproxy's defaults, by which it resumes
    /// TLS sessions with the origin. Egret does not.
    fn haproxy(&self, scenario: Scenario) -> RunningProxy {
        let (dir, address, origin) = (TestDir::empty(), free_address(), scenario.origin);
        let (connections, identity) =
            (self.machine.max_tunnels.min(20_000), &self.origins.identity);
        let section = if scenario.is_intercepted {
            let protocol = if origin == self.origins.site_http2 { "h2" } else { "http/1.1" };
            format!(
                "mode http\n bind {address} ssl crt both.pem alpn h2,http/1.1\n\
                 server origin 127.0.0.1:{origin} ssl ca-file roots.pem sni str(ok.test) \
                 alpn {protocol}"
            )
        } else {
            format!(
                "mode tcp\n option splice-request\n option splice-response\n\
                 bind {address}\n server origin 127.0.0.1:{origin}"
            )
        };
        let settings = format!(
            "global\n nbthread 1\n maxconn {connections}\n maxpipes 256\n listen relay\n\
             timeout connect 10s\n timeout client 1h\n timeout server 1h\n {section}\n"
        );
        dir.write("haproxy.cfg", settings);
        dir.write("both.pem", identity.pem.concat());
        dir.write("roots.pem", &identity.ca_pem);
        let mut command = Command::new(locate("haproxy"));
        command.args(["-db", "-f", "haproxy.cfg"]);
        let route = Route { address, origin, login: None, authority: identity.ca_pem.clone() };
        self.spawn_other_proxy(command, dir, route)
    }

    /// Squid's authentication helper accepts any password, and its log is not synced. Both favour
    /// Squid.
    fn squid(&self, scenario: Scenario) -> RunningProxy {
        let (dir, address) = (
            TestDir::new(json!({ "tls": { "dir": "." } })).with_binary(&self.binary),
            free_address(),
        );
        let (mut command, helper) = (Command::new(locate("squid")), locate("basic_fake_auth"));
        let (folder, helper) = (dir.path("").display().to_string(), helper.display());
        let mut settings = format!(
            "pid_filename none\n cache deny all\n cache_log /dev/null\n pinger_enable off\n\
             access_log stdio:{folder}access.log\n hosts_file {folder}hosts\n\
             dns_nameservers 127.0.0.1\n visible_hostname squid.test\n max_filedescriptors {}\n\
             auth_param basic program {helper}\n acl known proxy_auth REQUIRED\n\
             acl listed dstdomain -n ok.test\n http_access allow known listed\n\
             http_access deny all\n http_port {address}",
            self.machine.max_tunnels.min(20_000) * 5 / 2
        );
        let authority = dir.egret("ca export").stdout;
        if scenario.is_intercepted {
            settings += &format!(
                " ssl-bump tls-cert={folder}both.pem\n sslcrtd_program {}\n\
                 tls_outgoing_options cafile={folder}roots.pem\n ssl_bump bump all",
                locate("security_file_certgen").display()
            );
        }
        dir.write("squid.conf", settings + "\n");
        dir.write("hosts", "127.0.0.1 ok.test\n");
        dir.write("roots.pem", &self.origins.identity.ca_pem);
        dir.write("both.pem", dir.read("ca.pem") + &dir.read("ca.key"));
        // When root starts Squid, Squid switches to another user.
        fs::set_permissions(Path::new(&folder), Permissions::from_mode(0o777)).unwrap();
        command.args(["-N", "-f", "squid.conf"]);
        let login = Some(Token::of("password").auth_header_as("a"));
        self.spawn_other_proxy(
            command,
            dir,
            Route { address, origin: scenario.origin, login, authority },
        )
    }

    fn spawn_other_proxy(&self, mut command: Command, dir: TestDir, route: Route) -> RunningProxy {
        let output = File::create(dir.path("output")).unwrap();
        command.current_dir(dir.path("")).stdout(output.try_clone().unwrap()).stderr(output);
        let mut child = self.machine.on_cores(1, || command.spawn().unwrap());
        eventually(format_args!("{command:?} to listen"), || {
            assert!(child.try_wait().unwrap().is_none(), "{command:?}: {}", dir.read("output"));
            TcpStream::connect(route.address).ok()
        });
        RunningProxy {
            route,
            process: Process(child.id()),
            egret: None,
            other_proxy: Some((child, dir)),
        }
    }
}

/// Finds a free port, because neither Squid nor haproxy can listen on port 0.
fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}
