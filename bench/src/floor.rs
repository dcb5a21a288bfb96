//! The floor server, a baseline that does no work, so that its cost per request is the kernel's.
//!
//! Every request is a RESP array, so it starts with `*`. The server counts those bytes and sends one fixed
//! bulk string for each. A `*` inside an argument therefore causes an extra reply.

use anyhow::Context;

use crate::endpoint::Address;
use crate::sys::ring::{Event, Ring};

const REPLY: &[u8] = b"$32\r\nxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\r\n";
const EXPECTED_CONNECTION_COUNT: usize = 256;
/// Bounds the memory used for a client that does not read. Further pending replies are only counted.
const MAX_REPLIES_PER_SEND: usize = 4096;

pub fn run_server(address: &Address) -> anyhow::Result<()> {
    let mut ring = Ring::new(EXPECTED_CONNECTION_COUNT)?;
    let (listener, bound_address) =
        address.listen().with_context(|| format!("cannot listen on {address}"))?;
    ring.accept_from(listener.into())?;
    println!("listening on {bound_address}");

    let replies = REPLY.repeat(MAX_REPLIES_PER_SEND);
    let mut pending_reply_counts: Vec<usize> = Vec::new();
    loop {
        ring.wait_for_events(None)?;
        while let Some(event) = ring.next_event()? {
            let socket_id = match event {
                Event::Accepted(socket_id) => {
                    pending_reply_counts.resize(pending_reply_counts.len().max(socket_id + 1), 0);
                    socket_id
                }
                Event::Received(socket_id, bytes) => {
                    pending_reply_counts[socket_id] += memchr::memchr_iter(b'*', bytes).count();
                    socket_id
                }
                Event::Sent(socket_id) => socket_id,
                Event::Closed(socket_id, _) => {
                    pending_reply_counts[socket_id] = 0;
                    continue;
                }
            };
            let reply_count = pending_reply_counts[socket_id].min(MAX_REPLIES_PER_SEND);
            if reply_count > 0 && ring.can_send(socket_id) {
                pending_reply_counts[socket_id] -= reply_count;
                let len = reply_count * REPLY.len();
                ring.send_output(socket_id, |output| {
                    // `output` still holds the previous send, a prefix of `replies`, so a steady load copies
                    // nothing.
                    output.truncate(len);
                    output.extend_from_slice(&replies[output.len()..len]);
                })?;
            }
        }
    }
}
