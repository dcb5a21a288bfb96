//! Runs the `ringside-bench` binary against its floor server, and against mock servers with scripted replies.

use std::fmt::Debug;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;

use ringside_resp::read_value;
use rustix::process::Pid;
use serde_json::Value;
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_ringside-bench");

pub struct FloorServer {
    process: Child,
    pub address: String,
}

impl FloorServer {
    pub fn start(args: &[&str]) -> Self {
        let process = Command::new(BINARY).arg("floor").args(args).stdout(Stdio::piped()).spawn().unwrap();
        let mut floor = Self { process, address: String::new() };
        let mut line = String::new();
        BufReader::new(floor.process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        floor.address = line
            .trim()
            .strip_prefix("listening on ")
            .expect("the floor server did not start; it needs io_uring")
            .into();
        floor
    }

    pub fn start_on_tcp() -> Self {
        Self::start(&["--port", "0"])
    }

    pub fn run_load(&self, args: &str) -> RunResult {
        match self.address.strip_prefix("127.0.0.1:") {
            Some(port) => run_load(&format!("--port {port} {args}")),
            None => run_load(&format!("--unix '{}' {args}", self.address)),
        }
    }

    /// Requires a TCP listener.
    pub fn get_port(&self) -> &str {
        self.address.rsplit_once(':').unwrap().1
    }

    pub fn get_pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }
}

impl Drop for FloorServer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// The JSON report of a successful run, or the error message of a failed one.
pub type RunResult = Result<Value, String>;

pub fn run_load(args: &str) -> RunResult {
    run_subcommand("run", args)
}

pub fn run_subcommand(subcommand: &str, args: &str) -> RunResult {
    let json_file = tempfile::NamedTempFile::new().unwrap();
    wait_for_exit(spawn_bench(&format!("{subcommand} --json '{}' {args}", json_file.path().display())))?;
    Ok(read_json(json_file.path()))
}

/// Replaces each `@` in `args` with the path of `directory`.
pub fn run_in_directory(directory: &TempDir, args: &str) -> Result<String, String> {
    wait_for_exit(spawn_bench(&args.replace('@', &format!("'{}'/", directory.path().display()))))
}

pub fn read_file(directory: &TempDir, name: &str) -> String {
    fs::read_to_string(directory.path().join(name)).unwrap()
}

pub fn spawn_bench(args: &str) -> Child {
    let mut command = Command::new(BINARY);
    command.args(shlex::split(args).unwrap()).env_remove("RINGSIDE_BENCH_PASSWORD");
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Returns the process's standard error, as `Ok` or `Err` according to its exit status.
pub fn wait_for_exit(process: Child) -> Result<String, String> {
    let output = process.wait_with_output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    if output.status.success() { Ok(stderr) } else { Err(stderr) }
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Yields the arguments of each request, until the client disconnects.
fn read_requests(stream: &TcpStream) -> impl Iterator<Item = Vec<String>> {
    let mut reader = BufReader::new(stream);
    std::iter::from_fn(move || match read_value(&mut reader).ok()? {
        ringside_resp::Value::Array(args) => {
            Some(args.iter().map(|arg| str::from_utf8(arg.as_bytes().unwrap()).unwrap().into()).collect())
        }
        request => panic!("expected an array, but received {request:?}"),
    })
}

/// Starts a server with a thread for each connection, and returns its port. Each connection has a clone of
/// `handle_command`, which maps a command name to an encoded reply.
pub fn start_mock_server(handle_command: impl FnMut(&str) -> String + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let (stream, mut handle_command) = (stream.unwrap(), handle_command.clone());
            stream.set_nodelay(true).unwrap();
            thread::spawn(move || {
                for args in read_requests(&stream) {
                    (&stream).write_all(handle_command(&args[0]).as_bytes()).unwrap();
                }
            });
        }
    });
    port
}

/// Runs one connection against a mock server that sends `replies` in order and then disconnects. Also returns
/// the requests that the server received.
pub fn run_against_mock(replies: &'static [&str], args: &str) -> (RunResult, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    // `listener` keeps the port reserved until this function returns.
    let acceptor = listener.try_clone().unwrap();
    let server = thread::spawn(move || {
        let (stream, _) = acceptor.accept().unwrap();
        let mut requests = Vec::new();
        for (args, reply) in read_requests(&stream).zip(replies) {
            requests.push(args.join(" "));
            (&stream).write_all(reply.as_bytes()).unwrap();
        }
        requests
    });
    let result = run_load(&format!("--port {port} -c 1 {args}"));
    // Unblocks `accept` if the run never connected.
    drop(TcpStream::connect(("127.0.0.1", port)));
    (result, server.join().unwrap())
}

#[track_caller]
pub fn assert_fails(result: Result<impl Debug, String>, expected_message: &str) {
    let message = result.unwrap_err();
    assert!(message.contains(expected_message), "{message}");
}
