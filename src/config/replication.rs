//! The values of the replication settings.

use std::fmt;

use super::syntax::Syntax;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// Whether `host` and `port` are `NO ONE`, which means that there is no primary.
    pub fn is_no_one(host: &[u8], port: &[u8]) -> bool {
        host.eq_ignore_ascii_case(b"no") && port.eq_ignore_ascii_case(b"one")
    }

    /// Restricts the characters, because the host appears in `INFO` and the log, where commas and newlines delimit.
    pub fn parse_host(arg: &[u8]) -> Result<String, &'static str> {
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(byte);
        let is_host = (1..256).contains(&arg.len()) && arg.iter().all(is_allowed);
        is_host.then(|| arg.escape_ascii().to_string()).ok_or("the host must be a name or an IP address")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

pub(super) struct Primary;

impl Syntax<Option<Endpoint>> for Primary {
    fn parse(&self, text: &str, _: &Option<Endpoint>) -> Result<Option<Endpoint>, String> {
        match text.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [host, port] if Endpoint::is_no_one(host.as_bytes(), port.as_bytes()) => Ok(None),
            [host, port] => {
                let port = port.parse().map_err(|_| "the port must be a number from 0 to 65535")?;
                Ok(Some(Endpoint { host: Endpoint::parse_host(host.as_bytes())?, port }))
            }
            _ => Err("argument must be a host and a port".into()),
        }
    }

    fn format_value(&self, primary: &Option<Endpoint>) -> String {
        primary.as_ref().map(|Endpoint { host, port }| format!("{host} {port}")).unwrap_or_default()
    }

    fn get_usage(&self) -> String {
        "<host> <port>".into()
    }

    fn accepts_multiple_args(&self) -> bool {
        true
    }
}
