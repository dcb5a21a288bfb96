//! Starting and stopping: settings, listeners, the log and signals.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::{Client, PROGRAM, ServerBuilder, declare_backend_tests, run_on_backend, wait_until};

#[test]
fn help_and_version_print_and_exit() {
    let run_with_flag = |flag| {
        let output = Command::new(PROGRAM).arg(flag).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(run_with_flag("--help").contains("--io-backend auto|uring|epoll"));
    assert_eq!(run_with_flag("--version"), format!("ringside {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn flags_override_the_config_file() {
    let builder = ServerBuilder::new().with_config_file("databases 3\nmaxclients 7\n").with_arguments(&[
        "--maxclients",
        "9",
        "--save",
        "",
    ]);
    let server = builder.start();
    let mut client = server.connect();
    assert_eq!(client.run_command("CONFIG GET databases"), "databases 3");
    assert_eq!(client.run_command("CONFIG GET maxclients"), "maxclients 9");
    let directory = builder.get_path("").canonicalize().unwrap();
    assert_eq!(client.run_command("CONFIG GET dir"), format!("dir {}", directory.display()));
}

#[test]
fn invalid_setting_fails_with_a_one_line_error() {
    assert_eq!(
        ServerBuilder::new().with_config_file("port 1\nmaxclents 5\n").expect_startup_error(),
        "ringside: test.conf:2: unknown setting 'maxclents'; did you mean 'maxclients'?"
    );
    for (arguments, expected_error) in [
        (["--appendonly", "maybe"], "command line: appendonly 'maybe': argument must be"),
        (["--dir", "absent"], "command line: dir 'absent': No such file"),
        (["--logfile", "absent/log"], "cannot open the log file absent/log"),
        (["--port", "0"], "no address to listen on"),
    ] {
        let error_message = ServerBuilder::new().with_arguments(&arguments).expect_startup_error();
        assert!(error_message.starts_with(&format!("ringside: {expected_error}")), "{error_message}");
    }
}

#[test]
fn default_bind_is_one_loopback_address() {
    let other = Ipv4Addr::new(127, 0, 0, 2);
    let builder = ServerBuilder::new();
    let server = builder.start();
    assert!(TcpStream::connect((other, builder.port)).is_err());
    drop(server);

    let builder = builder.with_arguments(&["--bind", "127.0.0.2", "--protected-mode", "no"]);
    let _server = builder.start();
    assert_eq!(Client::connect_tcp((other, builder.port)).run_command("PING"), "+PONG");
}

#[test]
fn unavailable_bind_address_is_fatal_unless_optional() {
    // 192.0.2.0/24 is reserved for documentation.
    let error_message =
        ServerBuilder::new().with_arguments(&["--bind", "127.0.0.1", "192.0.2.1"]).expect_startup_error();
    assert!(error_message.starts_with("ringside: cannot listen on 192.0.2.1:"), "{error_message}");
    let server = ServerBuilder::new().with_arguments(&["--bind", "127.0.0.1", "-192.0.2.1"]).start();
    assert_eq!(server.connect().run_command("PING"), "+PONG");
}

#[test]
fn port_in_use_fails_with_a_one_line_error() {
    let builder = ServerBuilder::new();
    let server = builder.start();
    let expected = format!("ringside: cannot listen on 127.0.0.1:{}: Address already in use", builder.port);
    assert!(builder.expect_startup_error().starts_with(&expected));
    assert_eq!(server.connect().run_command("PING"), "+PONG");
}

fn server_restarts_on_the_same_addresses_after_any_exit(backend: &str) {
    run_on_backend(backend, |builder| {
        let builder = builder.with_arguments(&["--unixsocket", "socket"]);
        for signal in [Some(Signal::KILL), Some(Signal::TERM), Some(Signal::INT), None] {
            let mut server = builder.start();
            let mut client = server.connect();
            assert_eq!(client.run_command("PING"), "+PONG");
            assert_eq!(Client::connect_unix(&builder.get_path("socket")).run_command("PING"), "+PONG");
            match signal {
                Some(signal) => server.send_signal(signal),
                None => client.write_bytes(b"SHUTDOWN\r\n"),
            }
            let is_clean_exit = signal != Some(Signal::KILL);
            assert_eq!(server.wait_for_exit().success(), is_clean_exit);
            assert_eq!(builder.get_path("socket").exists(), !is_clean_exit);
        }
    });
}

fn replies_before_a_shutdown_are_delivered(backend: &str) {
    run_on_backend(backend, |builder| {
        let mut server = builder.start();
        let mut client = server.connect();
        client.write_bytes(b"PING\r\nSHUTDOWN NOSAVE\r\n");
        assert_eq!(client.read_to_end(), "+PONG\r\n");
        assert!(server.wait_for_exit().success());
    });
}

fn server_survives_sigpipe_and_sigstop(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let mut client = server.connect();
        server.wait_until_asleep();
        server.send_signal(Signal::PIPE);
        server.send_signal(Signal::STOP);
        wait_until(|| server.get_thread_status("ringside", "State").starts_with('T'));
        server.send_signal(Signal::CONT);
        assert_eq!(client.run_command("PING"), "+PONG");
    });
}

#[test]
fn unix_socket_gets_its_permissions_and_never_replaces_a_file_in_use() {
    let builder = ServerBuilder::new().with_arguments(&[
        "--port",
        "0",
        "--unixsocket",
        "socket",
        "--unixsocketperm",
        "660",
    ]);
    let path = builder.get_path("socket");
    fs::write(&path, "precious").unwrap();
    assert_eq!(
        builder.expect_startup_error(),
        "ringside: cannot listen on socket: the path exists and is not a socket"
    );
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");

    fs::remove_file(&path).unwrap();
    let _server = builder.start();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);
    assert!(builder.expect_startup_error().contains("Address already in use"));
    assert_eq!(Client::connect_unix(&path).run_command("PING"), "+PONG");
}

#[test]
fn log_file_is_in_dir_and_survives_rotation() {
    let builder = ServerBuilder::new().with_arguments(&["--dir", "data", "--logfile", "log"]);
    fs::create_dir(builder.get_path("data")).unwrap();
    let log = || fs::read_to_string(builder.get_path("data/log")).unwrap_or_default();
    let mut server = builder.spawn();
    wait_until(|| log().contains(" * Ready to accept connections"));

    fs::rename(builder.get_path("data/log"), builder.get_path("data/log.1")).unwrap();
    server.send_signal(Signal::TERM);
    assert!(server.wait_for_exit().success());
    assert!(log().contains("Received SIGTERM") && !log().contains("Ready"));
    assert_eq!(server.read_log(), "");
}

#[test]
fn loglevel_can_change_at_run_time() {
    let mut server = ServerBuilder::new().start();
    assert_eq!(server.connect().run_command("CONFIG SET loglevel nothing"), "+OK");
    server.send_signal(Signal::TERM);
    assert!(server.wait_for_exit().success());
    assert!(!server.read_log().contains("SIGTERM"));
}

#[test]
fn ignored_setting_is_logged_once() {
    let server =
        ServerBuilder::new().with_config_file("hz 10\nHZ 20\nrdbchecksum yes\ncluster-enabled no\n").start();
    let mut client = server.connect();
    for _ in 0..2 {
        assert_eq!(client.run_command("CONFIG SET hz 30 list-max-ziplist-size 4"), "+OK");
    }
    assert_eq!(client.run_command("CONFIG GET hz cluster-enabled"), "cluster-enabled no hz 30");
    let log = server.read_log();
    let logged_names: Vec<_> =
        log.lines().filter_map(|line| Some(line.split_once("no effect: ")?.1)).collect();
    assert_eq!(logged_names, ["hz, rdbchecksum", "list-max-listpack-size"]);
}

#[test]
fn unimplemented_behaviour_is_a_warning_and_the_server_starts() {
    let server =
        ServerBuilder::new().with_extra_flags("--aof-timestamp-enabled yes --oom-score-adj no").start();
    assert_eq!(server.connect().run_command("CONFIG SET aof-timestamp-enabled yes"), "+OK");
    let log = server.read_log();
    assert_eq!(log.matches("# aof-timestamp-enabled 'yes' is ignored: the AOF has no timestamps").count(), 1);
    assert!(!log.contains("oom-score-adj"));
}

#[test]
fn settings_are_read_from_standard_input() {
    let mut child =
        Command::new(PROGRAM).arg("-").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"maxclients 5\nport none\n").unwrap();
    let error_message = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(error_message.starts_with("ringside: /dev/stdin:2: port 'none'"), "{error_message}");
}

#[test]
fn unknown_unix_socket_group_stops_startup() {
    let builder = ServerBuilder::new().with_extra_flags("--unixsocket socket");
    assert!(
        builder
            .with_extra_flags("--unixsocketgroup no-such-group")
            .expect_startup_error()
            .contains("there is no group named")
    );
}

#[test]
#[ignore = "needs root"]
fn unix_socket_gets_the_named_group() {
    let builder = ServerBuilder::new().with_extra_flags("--unixsocket socket");
    // Linux distributions give `daemon` a group that no process has by default.
    let group_id = ringside::sys::groups::find_group_id("daemon");
    chown(builder.get_path(""), None, Some(group_id.unwrap())).unwrap();
    let _server = builder.with_extra_flags("--unixsocketgroup daemon").start();
    let [socket_group, expected_group] =
        ["socket", ""].map(|name| fs::metadata(builder.get_path(name)).unwrap().gid());
    assert_eq!(socket_group, expected_group);
}

#[test]
fn replica_connects_from_the_source_address() {
    let builder = ServerBuilder::new();
    let primary = builder.start();
    let _replica = ServerBuilder::new()
        .with_extra_flags(&format!("--replicaof 127.0.0.1 {} --bind-source-addr 127.0.0.3", builder.port))
        .start();
    let mut client = primary.connect();
    wait_until(|| client.run_command("INFO replication").contains("slave0:ip=127.0.0.3,"));
}

#[test]
fn hide_user_data_from_log_omits_key_names() {
    let builder = ServerBuilder::new().with_extra_flags("--appendonly no");
    // A dump of version 9 with the same string twice, and no checksum.
    let dump = [&b"REDIS0009"[..], &b"\0\x06secret\x01v".repeat(2), b"\xff", &[0; 8]].concat();
    fs::write(builder.get_path("dump.rdb"), dump).unwrap();
    assert!(builder.expect_startup_error().contains("the key \"secret\" comes twice"));
    assert!(
        builder
            .with_extra_flags("--hide-user-data-from-log yes")
            .expect_startup_error()
            .contains("the key (hidden) comes twice")
    );
}

declare_backend_tests!(
    server_restarts_on_the_same_addresses_after_any_exit,
    replies_before_a_shutdown_are_delivered,
    server_survives_sigpipe_and_sigstop,
);
