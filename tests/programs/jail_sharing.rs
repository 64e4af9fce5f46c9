//! What a jail shares with the host on request, and the hosts that it reaches with no proxy settings.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use crate::harness::postgres::Cluster;
use crate::harness::*;
use crate::jail_runner::JailRunner;

fn with_run(run: Value) -> JailRunner {
    JailRunner::new(tools(json!({ "run": run })))
}

#[test]
fn a_published_port_reaches_a_server_in_the_jail() {
    let runner = JailRunner::new(json!({}));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let line = |port| {
        format!(
            "exec egret run --agent a --publish {port} -- python3 -m http.server -b 127.0.0.1 -d www {port}"
        )
    };
    runner.sh(&line(address.port())).failed(125, "Address already in use");
    runner.sh(&line(63128)).failed(125, "that port leads to the proxy");
    drop(taken);
    let _server = BackgroundCommand::spawn(&mut runner.shell(&line(address.port())));
    let fetch = || {
        let mut client = TcpStream::connect(address).ok()?;
        client.write_all(b"GET /page.html HTTP/1.0\r\n\r\n").ok()?;
        std::io::read_to_string(client).ok().filter(|reply| !reply.is_empty())
    };
    assert_contains(&eventually("the server", fetch), "hello from the origin");
    runner.testbed.dir.record(json!({ "action": "launch", "published": [address.port()] }));
}

#[test]
fn only_a_listed_socket_is_shared_and_only_by_a_policy_that_was_named() {
    let runner = with_run(json!({ "sockets": ["$SSH_AUTH_SOCK"], "inheritEnv": [] }));
    let _other = UnixListener::bind(runner.testbed.dir.path("other")).unwrap();
    let script = "ssh-add -l; ncat -U other < /dev/null || echo refused";
    let run =
        runner.sh(&format!("ssh-agent egret run -c egret.json5 --agent a -- sh -c '{script}'"));
    assert_eq!(run.stdout, "The agent has no identities.\nrefused\n", "{}", run.stderr);
    runner
        .sh("ssh-agent egret run --agent a -- true")
        .failed(125, "may not share sockets or devices");
    runner.sh("egret run -c egret.json5 --agent a -- true").failed(125, "SSH_AUTH_SOCK is not set");
    runner
        .sh("SSH_AUTH_SOCK=/ egret run -c egret.json5 --agent a -- true")
        .failed(125, "is not a socket");
    let report = runner.sh("egret agent exposure a --json").json();
    assert!(
        report["waysOut"]
            .as_array()
            .unwrap()
            .iter()
            .any(|way| has(way, &json!({ "class": "open", "kind": "socket" })))
    );
}

#[test]
fn a_sub_agent_gets_no_socket_and_no_port() {
    let runner = with_run(json!({ "sockets": ["shared"] }));
    let _socket = UnixListener::bind(runner.testbed.dir.path("shared")).unwrap();
    let proxy = Proxy::start(&runner.testbed.dir, runner.shell("exec egret serve"));
    let own = Token::from(&runner.sh("egret token create --agent a --json").json());
    let request = json!({ "allowedDomains": [], "ttl": "1h" }).to_string();
    let sub_agent =
        Token::from(&proxy.post(&own, "http://egret.internal/sessions", &request).json());
    let run = |token, rest| {
        runner.sh(&format!("egret run -c egret.json5 --proxy {} {rest}", proxy.url_for(token)))
    };
    let connect = "-- ncat -U --send-only shared < /dev/null";
    assert_eq!([&own, &sub_agent].map(|token| run(token, connect).code), [0, 1]);
    run(&sub_agent, "--publish 20000 -- true").failed(125, "cannot publish a port");
}

#[test]
fn a_listed_device_is_shared() {
    let runner = JailRunner::new(json!({}));
    // A terminal of this test's own stands in for the device.
    let terminal = nix::pty::openpty(None, None).unwrap();
    let device = std::fs::read_link(format!(
        "/proc/self/fd/{}",
        std::os::fd::AsRawFd::as_raw_fd(&terminal.slave)
    ))
    .unwrap();
    let shared = tempfile::tempdir_in("/dev/shm").unwrap();
    std::fs::set_permissions(&shared, std::fs::Permissions::from_mode(0o755)).unwrap();
    std::fs::set_permissions(&device, std::fs::Permissions::from_mode(0o666)).unwrap();
    std::os::unix::fs::symlink(&device, shared.path().join("gpu0")).unwrap();
    let line = format!(
        "egret run -c egret.json5 --agent a -- sh -c 'printf hello > {}/gpu0'",
        shared.path().display()
    );
    assert_ne!(runner.sh(&line).code, 0);
    runner
        .testbed
        .change_policy(tools(json!({ "run": { "devices": [shared.path().join("gpu*")] } })));
    runner.sh(&line).succeeded();
    let mut written = [0; 5];
    std::fs::File::from(terminal.master).read_exact(&mut written).unwrap();
    assert_eq!(&written, b"hello");
    for (device, cause) in
        [("/dev/absent*", "there is no /dev/absent*"), ("/dev/../etc", "a path in /dev")]
    {
        runner.testbed.change_policy(tools(json!({ "run": { "devices": [device] } })));
        runner.sh(&line).failed(125, cause);
    }
}

#[test]
fn psql_reaches_a_listed_host_and_port_and_no_other_name() {
    let cluster = Cluster::shared();
    let runner =
        JailRunner::new(json!({ "agents": { "a": web([format!("ok.test:{}", cluster.port)]) } }));
    let psql = |host, mode| {
        format!(
            "psql -XAtc 'select 42' 'host={host} port={} user=open dbname=postgres sslmode={mode}'",
            cluster.port
        )
    };
    for mode in ["require", "disable"] {
        assert_eq!(runner.run(&psql("OK.test", mode)).succeeded().stdout, "42\n");
    }
    runner.testbed.dir.record(
        json!({ "decision": "allow", "host": "ok.test", "port": cluster.port, "via": "port" }),
    );
    assert_ne!(runner.run(&psql("no.test", "disable")).code, 0);

    let proxy = Proxy::start(&runner.testbed.dir, runner.shell("exec egret serve"));
    let url = proxy.url_for(&Token::from(&runner.sh("egret token create --agent a --json").json()));
    assert_eq!(
        runner.sh(&format!("egret run --proxy {url} -- {}", psql("ok.test", "require"))).stdout,
        "42\n"
    );
}

#[test]
fn ssh_and_a_server_that_speaks_first_reach_their_own_hosts() {
    let (first, second) = (Origin::new(), Origin::at("127.0.0.2").unwrap());
    for (origin, name) in [(&first, "first"), (&second, "second")] {
        origin.serve_with(move |mut client| {
            let _ = write!(client, "SSH-2.0-{name}\r\n");
            let _ = client.read(&mut [0; 1024]);
        });
    }
    let rules = [format!("ok.test:{}", first.port), format!("127.0.0.2:{}", second.port)];
    let runner = JailRunner::new(json!({ "agents": { "a": web(rules) } }));
    let ssh = |host, port| runner.run(&format!("ssh -v -p {port} {host}")).stderr;
    assert_contains(&ssh("ok.test", first.port), "remote software version first");
    assert_contains(&ssh("127.0.0.2", second.port), "remote software version second");
    let silent = runner.script(&format!("ncat --recv-only -i 1 ok.test {}", first.port));
    assert_eq!(silent.stdout, "SSH-2.0-first\r\n");
}

#[test]
fn a_listed_address_is_the_jails_own() {
    let runner = JailRunner::new(json!({ "agents": { "a": web(["192.0.2.7:5432"]) } }));
    // The address and the port, as the kernel lists a listener. Nothing connects to it.
    assert_contains(&runner.run("cat /proc/net/tcp").succeeded().stdout, "070200C0:1538");
    assert_contains(&runner.run("cat /proc/net/fib_trie").stdout, "192.0.2.7");
}

#[test]
fn ssh_starts_with_an_included_file_that_belongs_to_someone_else() {
    let runner = JailRunner::as_current_user(json!({}));
    assert!(
        rustix::process::getuid().is_root(),
        "this test needs root, to own a file that another user reads"
    );
    let dir = &runner.testbed.dir;
    dir.write("ssh/ssh_config", "Include ssh_config.d/*.conf\n");
    dir.write("ssh/ssh_config.d/site.conf", "Port 2222\n");
    // The user `nobody` would not do, because root's files seem to be that user's in a jail.
    let script = "chmod -R a+rX ssh; mount --bind ssh /etc/ssh; mkdir -m 777 own; cp egret.json5 own; cd own; chmod -R a+rX .. ~
        setpriv --reuid daemon --regid daemon --clear-groups egret run --agent a -- ssh -G ok.test";
    assert_contains(
        &runner.sh(&format!("unshare --mount sh -ec '{script}'")).succeeded().stdout,
        "port 2222",
    );
}
