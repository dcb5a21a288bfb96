//! Starts the server program, each time with its own directory and port.

mod client;
mod dataset;

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

pub use client::{Client, encode_bulk, encode_command};
pub use dataset::Dataset;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ringside");
/// Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition was not met within the timeout");
        thread::sleep(Duration::from_millis(2));
    }
}

pub fn copy_recursively(from: &Path, to: &Path) {
    if from.is_dir() {
        fs::create_dir(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            copy_recursively(&entry.path(), &to.join(entry.file_name()));
        }
    } else {
        fs::copy(from, to).unwrap();
    }
}

/// Declares two tests for each listed function, which takes the value of `io-backend`. On a host without io_uring,
/// `cargo test -- --skip io_uring::` skips the second.
macro_rules! declare_backend_tests {
    ($($name:ident),+ $(,)?) => {
        mod epoll {
            $(#[test] fn $name() { super::$name("epoll"); })+
        }
        mod io_uring {
            $(#[test] fn $name() { super::$name("uring"); })+
        }
    };
}
pub(crate) use declare_backend_tests;

/// Runs `test` without I/O threads, and with them.
pub fn run_on_backend(backend: &str, test: impl Fn(ServerBuilder)) {
    for thread_count in ["1", "3"] {
        println!("with {thread_count} threads");
        test(ServerBuilder::new().with_arguments(&["--io-backend", backend, "--io-threads", thread_count]));
    }
}

/// A server's start-up options. Several servers may be started from one, on the same port and in the same directory.
#[derive(Clone)]
pub struct ServerBuilder {
    pub port: u16,
    /// Bound but not listening, which reserves the port for a server that binds it explicitly.
    _reservation: Arc<Socket>,
    directory: Arc<TempDir>,
    arguments: Vec<String>,
    ulimit: Option<&'static str>,
    environment_variable: Option<(&'static str, &'static str)>,
}

impl ServerBuilder {
    pub fn new() -> Self {
        let reservation = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        reservation.set_reuse_address(true).unwrap();
        reservation.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        let port = reservation.local_addr().unwrap().as_socket().unwrap().port();
        let directory = Arc::new(tempfile::tempdir().unwrap());
        Self {
            port,
            _reservation: reservation.into(),
            directory,
            arguments: Vec::new(),
            ulimit: None,
            environment_variable: None,
        }
        .with_arguments(&[
            "--port",
            &port.to_string(),
            "--server-cpulist",
            "none",
            "--io-threads",
            "1",
            "--maxclients",
            "500",
        ])
    }

    pub fn with_arguments(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(|&argument| argument.into()));
        self
    }

    /// A copy with the same port and directory, and additional `flags`.
    pub fn with_extra_flags(&self, flags: &str) -> Self {
        self.clone().with_arguments(&flags.split_whitespace().collect::<Vec<_>>())
    }

    pub fn with_config_file(mut self, text: &str) -> Self {
        fs::write(self.get_path("test.conf"), text).unwrap();
        self.arguments.insert(0, "test.conf".into());
        self
    }

    /// `options` are those of the shell's `ulimit`.
    pub fn with_ulimit(self, options: &'static str) -> Self {
        Self { ulimit: Some(options), ..self }
    }

    pub fn with_environment_variable(self, name: &'static str, value: &'static str) -> Self {
        Self { environment_variable: Some((name, value)), ..self }
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn spawn(&self) -> ServerProcess {
        let limit = self.ulimit.map(|options| format!("ulimit {options} && ")).unwrap_or_default();
        let output = tempfile::tempdir().unwrap();
        let create_file = |name| File::create(output.path().join(name)).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{limit}exec \"$@\""), "sh", PROGRAM]).args(&self.arguments);
        command
            .current_dir(self.directory.path())
            .envs(self.environment_variable)
            .stdin(Stdio::null())
            .stdout(create_file("stdout"))
            .stderr(create_file("stderr"));
        ServerProcess {
            child: command.spawn().unwrap(),
            port: self.port,
            output,
            _directory: self.directory.clone(),
        }
    }

    pub fn start(&self) -> ServerProcess {
        let mut server = self.spawn();
        wait_until(|| {
            assert_eq!(server.child.try_wait().unwrap(), None, "{}", server.read_output("stderr"));
            server.read_log().contains("Ready to accept connections")
        });
        server
    }

    /// Asserts that start-up fails with a one-line error, and returns that line.
    pub fn expect_startup_error(&self) -> String {
        let mut server = self.spawn();
        assert_eq!(server.wait_for_exit().code(), Some(1));
        let error_message = server.read_output("stderr");
        assert_eq!(error_message.lines().count(), 1, "{error_message}");
        error_message.trim_end().into()
    }
}

/// A running server. Dropping it kills it.
pub struct ServerProcess {
    child: Child,
    port: u16,
    output: TempDir,
    _directory: Arc<TempDir>,
}

impl ServerProcess {
    pub fn connect(&self) -> Client {
        Client::connect_tcp((Ipv4Addr::LOCALHOST, self.port))
    }

    pub fn read_log(&self) -> String {
        self.read_output("stdout")
    }

    fn read_output(&self, stream: &str) -> String {
        fs::read_to_string(self.output.path().join(stream)).unwrap()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn limit_open_files(&self, count: u64) {
        let limit = Rlimit { current: Some(count), maximum: Some(count) };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Nofile, limit).unwrap();
    }

    pub fn limit_file_size(&self, bytes: Option<u64>) {
        prlimit(
            Some(Pid::from_child(&self.child)),
            Resource::Fsize,
            Rlimit { current: bytes, maximum: None },
        )
        .unwrap();
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    pub fn get_proc_path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.child.id()).into()
    }

    /// A field of the named thread's `status` file. The core thread is called `ringside`.
    pub fn get_thread_status(&self, thread: &str, field: &str) -> String {
        let find_field = |status: &str, field: &str| {
            status
                .lines()
                .find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
        };
        let tasks = fs::read_dir(self.get_proc_path("task")).unwrap();
        let mut statuses = tasks.map(|task| fs::read_to_string(task.unwrap().path().join("status")).unwrap());
        find_field(&statuses.find(|status| find_field(status, "Name").unwrap() == thread).unwrap(), field)
            .unwrap()
    }

    /// Waits until the core thread is asleep in many consecutive samples, which never happens if it spins.
    pub fn wait_until_asleep(&self) {
        let mut asleep_sample_count = 0;
        wait_until(|| {
            asleep_sample_count = if self.get_thread_status("ringside", "State").starts_with('S') {
                asleep_sample_count + 1
            } else {
                0
            };
            asleep_sample_count == 10
        });
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            println!("{}{}", self.read_log(), self.read_output("stderr"));
        }
    }
}
