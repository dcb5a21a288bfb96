//! `MONITOR`.

use std::collections::BTreeSet;
use std::io::Write;

use super::ServerState;
use super::frame::{CommandFrame, RequestSource};
use crate::client::{Client, ClientFlags};
use crate::command_api::RegisteredCommand;
use crate::command_api::flags::ADMIN;
use crate::resp::Request;
use crate::transport::{Address, ClientIndex};

#[derive(Default)]
pub struct Monitors(BTreeSet<ClientIndex>);

impl Monitors {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set_monitoring(&mut self, client: &mut Client, is_monitoring: bool) {
        client.flags.set(ClientFlags::MONITOR, is_monitoring);
        if is_monitoring {
            self.0.insert(client.get_index())
        } else {
            self.0.remove(&client.get_index())
        };
    }
}

/// The arguments of `request`, with credentials replaced.
pub(super) fn redact_args<'a>(
    command: &RegisteredCommand,
    request: Request<'a>,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let is_secret_arg = command.is_secret_arg;
    let is_secret = move |index| is_secret_arg.is_some_and(|is_secret_arg| is_secret_arg(request, index));
    request.iter().enumerate().map(move |(index, arg)| if is_secret(index) { b"(redacted)" } else { arg })
}

#[cold]
pub(super) fn feed_monitors(
    state: &mut ServerState,
    frame: &CommandFrame,
    command: &RegisteredCommand,
    request: Request,
) {
    if command.has_flag(ADMIN) {
        return;
    }
    let (client, unix_us) = (&state.clients[frame.client_index], state.clock.get_unix_ns() / 1000);
    let origin = match &client.peer.remote {
        _ if frame.source == RequestSource::Script => "lua".into(),
        Address::Unix(path) => format!("unix:{path}"),
        address => address.to_string(),
    };
    let mut line =
        format!("+{}.{:06} [{} {origin}]", unix_us / 1_000_000, unix_us % 1_000_000, client.database)
            .into_bytes();
    for arg in redact_args(command, request) {
        line.extend(b" \"");
        for &byte in arg {
            match byte {
                b'\'' => line.push(byte),
                7 => line.extend(b"\\a"),
                8 => line.extend(b"\\b"),
                _ => write!(line, "{}", byte.escape_ascii()).expect("writing to a vector cannot fail"),
            }
        }
        line.push(b'"');
    }
    line.extend(b"\r\n");
    state.observers.pushes.add_encoded(&line, state.monitors.0.iter().copied());
}
