//! A blocking RESP client with direct access to its socket.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::path::Path;

use ringside_resp::{Value, read_value};
use socket2::{SockAddr, Socket, Type};

use super::TIMEOUT;

pub struct Client(BufReader<Socket>);

pub fn encode_command(args: &[&[u8]]) -> Vec<u8> {
    let mut request = Vec::new();
    ringside_resp::encode_command(&mut request, args);
    request
}

pub fn encode_bulk(bytes: &[u8]) -> Vec<u8> {
    [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

/// A bulk string's text, a collection's items joined by spaces, or otherwise the encoded line.
fn format_reply(reply: Value) -> String {
    let join_items = |items: Vec<Value>| items.into_iter().map(format_reply).collect::<Vec<_>>().join(" ");
    let format_line = |prefix: &str, text: Vec<u8>| format!("{prefix}{}", String::from_utf8_lossy(&text));
    match reply {
        Value::BulkString(text) => format_line("", text),
        Value::Array(items) => join_items(items),
        Value::Map(pairs) => join_items(pairs.into_iter().flat_map(<[_; 2]>::from).collect()),
        Value::SimpleString(text) => format_line("+", text),
        Value::SimpleError(text) => format_line("-", text),
        Value::Integer(number) => format!(":{number}"),
        Value::NullBulkString => "$-1".into(),
        Value::NullArray => "*-1".into(),
        Value::Null => "_".into(),
        other => panic!("no test expects {other:?}"),
    }
}

impl Client {
    pub fn connect_tcp(address: impl Into<SocketAddr>) -> Self {
        let client = Self::connect(&address.into().into());
        client.get_socket().set_tcp_nodelay(true).unwrap();
        client
    }

    pub fn connect_unix(path: &Path) -> Self {
        Self::connect(&SockAddr::unix(path).unwrap())
    }

    fn connect(address: &SockAddr) -> Self {
        let socket = Socket::new(address.domain(), Type::STREAM, None).unwrap();
        // Connects before setting the timeouts, with which another test's SIGCHLD would make `connect` fail with
        // `EINTR`.
        socket.connect(address).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(TIMEOUT)).unwrap();
        Self(BufReader::new(socket))
    }

    pub fn get_socket(&self) -> &Socket {
        self.0.get_ref()
    }

    pub fn write_bytes(&self, bytes: &[u8]) {
        self.get_socket().write_all(bytes).unwrap();
    }

    /// Sends an inline command and returns its reply.
    pub fn run_command(&mut self, command: &str) -> String {
        self.write_bytes(format!("{command}\r\n").as_bytes());
        self.read_reply()
    }

    pub fn read_reply(&mut self) -> String {
        format_reply(read_value(&mut self.0).expect("the server sent a reply"))
    }

    /// It needs a temporary directory on ext4, XFS or tmpfs.
    pub fn wait_for_journal(&mut self) {
        super::wait_until(|| self.run_command("INFO persistence").contains("aof_journal_enabled:1"));
    }

    pub fn get_info_field(&mut self, field: &str) -> String {
        let info = self.run_command("INFO all");
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("INFO has no {field}")).into()
    }

    #[track_caller]
    pub fn expect_bytes(&mut self, bytes: &[u8]) {
        let actual = self.read_bytes(bytes.len());
        assert!(actual == bytes, "got {}", actual[..actual.len().min(200)].escape_ascii());
    }

    fn read_bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Everything that is received until the server closes the connection.
    pub fn read_to_end(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        String::from_utf8_lossy(&bytes).into()
    }
}
