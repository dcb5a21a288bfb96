//! Running as a service: the pid file, daemonizing, systemd, signals, and thread panics.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use rustix::process::{Pid, Signal, getsid, kill_process};

use crate::net::epoll_fallback::run_with_failing_syscall;
use crate::support::{ServerBuilder, TIMEOUT, wait_until};

#[test]
fn pid_file_belongs_to_the_running_server() {
    let builder = ServerBuilder::new().with_extra_flags("--pidfile pid");
    let mut server = builder.start();
    assert!(builder.expect_startup_error().contains("Address already in use"));
    assert_eq!(
        fs::read_to_string(builder.get_path("pid")).unwrap(),
        server.connect().get_info_field("process_id") + "\n"
    );
    server.send_signal(Signal::TERM);
    assert!(server.wait_for_exit().success() && !builder.get_path("pid").exists());

    let server = builder.with_extra_flags("--pidfile absent/pid").start();
    assert!(server.read_log().contains("# Cannot write the pid file absent/pid"));
}

/// Stops a server that is not a child of the test, even if the test fails.
struct Daemon(Pid);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::TERM);
    }
}

#[test]
fn daemon_parent_exits_when_the_server_is_ready_or_has_failed() {
    let builder = ServerBuilder::new().with_extra_flags("--daemonize yes --pidfile pid --logfile log");
    let mut parent = builder.spawn();
    assert!(parent.wait_for_exit().success());
    let pid = fs::read_to_string(builder.get_path("pid")).unwrap().trim().parse().unwrap();
    let daemon = Daemon(Pid::from_raw(pid).unwrap());
    assert_eq!(parent.connect().run_command("SET a 1"), "+OK");
    assert_eq!(getsid(Some(daemon.0)), Ok(daemon.0));
    assert_eq!(fs::read_link(format!("/proc/{pid}/fd/1")).unwrap(), Path::new("/dev/null"));

    assert!(builder.expect_startup_error().contains("Address already in use"));
    assert!(fs::read_to_string(builder.get_path("log")).unwrap().contains("# Stopped: cannot listen"));
    drop(daemon);
    wait_until(|| !builder.get_path("pid").exists());
}

#[test]
fn systemd_is_notified_of_each_state_and_daemonize_is_ignored() {
    let builder = ServerBuilder::new().with_extra_flags("--supervised auto --daemonize yes");
    let systemd = UnixDatagram::bind(builder.get_path("notify")).unwrap();
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    let receive_notification = || {
        let (mut message, mut len) = ([0; 256], 0);
        // Another test's SIGCHLD may interrupt `recv`.
        wait_until(|| systemd.recv(&mut message).map(|received| len = received).is_ok());
        String::from_utf8_lossy(&message[..len]).into_owned()
    };
    let mut server = builder.with_environment_variable("NOTIFY_SOCKET", "notify").start();
    assert_eq!(receive_notification(), "STATUS=Loading the data\n");
    assert_eq!(receive_notification(), "READY=1\nSTATUS=Ready to accept connections\n");
    server.send_signal(Signal::TERM);
    assert_eq!([receive_notification(), receive_notification()], ["STATUS=Stopping\n", "STOPPING=1\n"]);
    assert!(server.wait_for_exit().success());
}

#[test]
fn only_sigint_interrupts_a_pending_shutdown() {
    let mut server = ServerBuilder::new().with_extra_flags("--busy-reply-threshold 1").start();
    let (caller, mut other) = (server.connect(), server.connect());
    caller.write_bytes(b"EVAL 'while true do end' 0\r\n");
    wait_until(|| other.run_command("PING").starts_with("-BUSY"));
    for signal in [Signal::HUP, Signal::TERM, Signal::TERM] {
        server.send_signal(signal);
        assert!(other.run_command("PING").starts_with("-BUSY"));
    }
    server.send_signal(Signal::INT);
    assert_eq!(server.wait_for_exit().code(), Some(1));
}

#[test]
fn sigint_after_a_failed_shutdown_retries_the_save() {
    let builder = ServerBuilder::new();
    let mut server = builder.start();
    let mut client = server.connect();
    fs::create_dir(builder.get_path("dump.rdb")).unwrap();
    server.send_signal(Signal::INT);
    wait_until(|| server.read_log().contains("Not stopping"));
    assert_eq!(client.run_command("DBSIZE"), ":0");
    fs::remove_dir(builder.get_path("dump.rdb")).unwrap();
    server.send_signal(Signal::INT);
    assert!(server.wait_for_exit().success() && builder.get_path("dump.rdb").is_file());
}

#[test]
fn thread_panic_is_logged_and_aborts_the_process() {
    // Only the I/O threads wait with epoll, and the system call that they use depends on the timeout.
    run_with_failing_syscall(libc::SYS_epoll_pwait, libc::EIO, || {
        run_with_failing_syscall(libc::SYS_epoll_pwait2, libc::EIO, || {
            let mut server = ServerBuilder::new()
                .with_extra_flags("--io-backend epoll --io-threads 2")
                .with_ulimit("-c 0")
                .spawn();
            assert_eq!(server.wait_for_exit().signal(), Some(libc::SIGABRT));
            let log = server.read_log();
            assert!(log.contains("# Aborting: thread io") && log.contains("the network failed"), "{log}");
        });
    });
}

#[test]
fn each_signal_has_its_own_shutdown_options() {
    for (signal, expects_dump) in [(Signal::TERM, false), (Signal::INT, true)] {
        let builder = ServerBuilder::new().with_extra_flags("--shutdown-on-sigterm nosave now");
        let mut server = builder.start();
        server.send_signal(signal);
        assert!(server.wait_for_exit().success());
        assert_eq!(builder.get_path("dump.rdb").exists(), expects_dump);
    }
}
