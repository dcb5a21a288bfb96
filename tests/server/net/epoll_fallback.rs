//! Start-up where io_uring is unavailable.
//!
//! A seccomp filter or a dropped capability applies to one thread and is inherited by its children, so each test
//! restricts a new thread and starts the server from it.

use std::thread;

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::ServerBuilder;

pub fn run_with_failing_syscall(syscall: libc::c_long, errno: i32, test: impl FnOnce() + Send + 'static) {
    let (rules, fail_action) = ([(syscall, Vec::new())].into(), SeccompAction::Errno(errno as u32));
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        fail_action,
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    let restricted = thread::spawn(move || {
        seccompiler::apply_filter(&program).unwrap();
        test();
    });
    restricted.join().unwrap();
}

mod io_uring {
    #[test]
    fn is_the_default_backend() {
        assert_eq!(
            super::ServerBuilder::new().start().connect().get_info_field("multiplexing_api"),
            "io_uring"
        );
    }
}

#[test]
fn unavailable_io_uring_falls_back_to_epoll_and_logs_the_cause_once() {
    for (syscall, errno, cause) in [
        (libc::SYS_io_uring_setup, libc::EPERM, "seccomp"),
        (libc::SYS_io_uring_setup, libc::ENOSYS, "lacks it"),
        (libc::SYS_io_uring_setup, libc::ENOMEM, "ulimit -l"),
        (libc::SYS_io_uring_setup, libc::EINVAL, "Linux 6.1"),
        (libc::SYS_io_uring_register, libc::EPERM, "io_uring is unavailable"),
        (libc::SYS_io_uring_enter, libc::EPERM, "io_uring is unavailable"),
    ] {
        run_with_failing_syscall(syscall, errno, move || {
            let server = ServerBuilder::new().start();
            assert_eq!(server.connect().get_info_field("multiplexing_api"), "epoll");
            let log = server.read_log();
            assert_eq!(
                log.lines().filter(|line| line.contains("Using epoll") && line.contains(cause)).count(),
                1
            );
        });
    }
}

#[test]
fn explicit_uring_backend_fails_instead_of_falling_back() {
    run_with_failing_syscall(libc::SYS_io_uring_setup, libc::EPERM, || {
        let error_message =
            ServerBuilder::new().with_arguments(&["--io-backend", "uring"]).expect_startup_error();
        assert!(
            error_message.starts_with("ringside: io_uring is unavailable: Operation not permitted"),
            "{error_message}"
        );
    });
}

#[test]
fn low_memlock_limit_does_not_stop_the_server() {
    let restricted = thread::spawn(|| {
        // Root ignores the limit unless it drops this capability. For other users the call fails, and is not needed.
        let _ = remove_capability_from_bounding_set(CapabilitySet::IPC_LOCK);
        let server = ServerBuilder::new().with_ulimit("-l 4").start();
        // Not every kernel charges rings to the limit.
        let fell_back = server.connect().get_info_field("multiplexing_api") == "epoll";
        assert_eq!(server.read_log().contains("Using epoll"), fell_back);
    });
    restricted.join().unwrap();
}
