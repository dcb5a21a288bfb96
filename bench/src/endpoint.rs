//! A server's address (TCP or Unix socket) and credentials. All clients connect and authenticate here.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use ringside_resp::encode_command;
use socket2::Socket;

use crate::stream::{Stream, TlsOptions};

const LISTEN_BACKLOG: i32 = 4096;
const AUTH_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_AUTH_REPLY_BYTES: u64 = 1024;

#[derive(Clone, clap::Args)]
pub struct Endpoint {
    #[command(flatten)]
    address: Address,
    /// Send AUTH with this password. The environment variable keeps it out of the process list
    #[arg(short = 'a', long, env = "RINGSIDE_BENCH_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// The ACL user to authenticate as
    #[arg(long, requires = "password")]
    user: Option<String>,
    #[command(flatten)]
    tls: TlsOptions,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Address")]
pub struct Address {
    /// Host name or IP address
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// TCP port
    #[arg(short, long, default_value_t = 6379)]
    port: u16,
    /// Use this Unix socket instead of TCP
    #[arg(long, value_name = "PATH", conflicts_with_all = ["host", "port"])]
    unix: Option<PathBuf>,
}

impl Endpoint {
    /// Returns the endpoint for `port` on the same host. It omits the credentials, which belong to another
    /// server.
    pub fn with_port(&self, port: u16) -> Self {
        Self {
            address: Address { port, unix: None, ..self.address.clone() },
            password: None,
            user: None,
            tls: TlsOptions::default(),
        }
    }

    pub fn connect_without_tls(&self) -> anyhow::Result<Socket> {
        ensure!(!self.tls.is_enabled, "--tls is supported only by run and sweep");
        Ok(self.open_stream()?.socket)
    }

    pub fn open_stream(&self) -> anyhow::Result<Stream> {
        let describe_failure = || format!("cannot connect to {self}");
        let socket = self.address.connect().with_context(describe_failure)?;
        socket.set_read_timeout(Some(AUTH_TIMEOUT))?;
        let mut stream = self.tls.wrap_socket(socket, &self.address.host).with_context(describe_failure)?;
        if let Some(password) = &self.password {
            self.authenticate(&mut stream, password)
                .with_context(|| format!("cannot authenticate to {self}"))?;
        }
        stream.socket.set_read_timeout(None)?;
        Ok(stream)
    }

    fn authenticate(&self, stream: &mut Stream, password: &str) -> anyhow::Result<()> {
        let (mut request, mut reply) = (Vec::new(), String::new());
        let args = ["AUTH"].into_iter().chain(self.user.as_deref()).chain([password]);
        encode_command(&mut request, args);
        stream.write_all(&request)?;
        // No data follows this reply, so dropping the `BufReader` loses none.
        BufReader::new(stream.take(MAX_AUTH_REPLY_BYTES))
            .read_line(&mut reply)
            .context("cannot read the reply to AUTH")?;
        ensure!(!reply.is_empty(), "the server closed the connection");
        // A server without AUTH quotes the arguments in its error.
        let redact_reply =
            || reply.trim_start_matches('-').trim_end().replace(&format!("'{password}'"), "(password)");
        ensure!(reply.starts_with('+'), redact_reply());
        Ok(())
    }
}

impl Address {
    fn connect(&self) -> io::Result<Socket> {
        if let Some(path) = &self.unix {
            return UnixStream::connect(path).map(Socket::from);
        }
        let stream = TcpStream::connect((self.host.as_str(), self.port))?;
        stream.set_nodelay(true)?;
        Ok(stream.into())
    }

    /// Returns the listener and its address, which names the port that the kernel chose for port 0.
    pub fn listen(&self) -> io::Result<(Socket, Self)> {
        let mut bound_address = self.clone();
        let listener = if let Some(path) = &self.unix {
            Socket::from(UnixListener::bind(path)?)
        } else {
            let listener = TcpListener::bind((self.host.as_str(), self.port))?;
            bound_address.port = listener.local_addr()?.port();
            let listener = Socket::from(listener);
            // Accepted sockets inherit this.
            listener.set_tcp_nodelay(true)?;
            listener
        };
        listener.listen(LISTEN_BACKLOG)?;
        Ok((listener, bound_address))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.unix {
            Some(path) => path.display().fmt(f),
            None if self.host.contains(':') => write!(f, "[{}]:{}", self.host, self.port),
            None => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
