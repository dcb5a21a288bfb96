//! A client's line in `CLIENT LIST`, `CLIENT INFO` and `ACL LOG`.

use std::fmt::{Display, Write};

use super::{Client, ClientFlags};
use crate::observers::{ObserverSet, SubscriptionKind};
use crate::resp::CHUNK_BYTES;
use crate::transport::Address;

fn join_letters(letters: &[(char, bool)]) -> String {
    letters.iter().filter_map(|&(letter, is_set)| is_set.then_some(letter)).collect()
}

fn format_flags(client: &Client, observers: &ObserverSet) -> String {
    let tracking = client.tracking.as_deref();
    let letters = join_letters(&[
        ('O', client.flags.contains(ClientFlags::MONITOR)),
        ('S', client.flags.contains(ClientFlags::REPLICA)),
        ('M', client.is_primary()),
        ('P', client.flags.contains(ClientFlags::SUBSCRIBED)),
        ('x', client.transaction.is_some()),
        ('b', client.is_waiting()),
        ('t', tracking.is_some()),
        ('R', tracking.is_some_and(|tracking| tracking.handle.is_none())),
        ('B', tracking.is_some_and(|tracking| !tracking.prefixes.is_empty())),
        ('d', observers.watchers.is_dirty(client.get_index())),
        ('U', matches!(client.peer.remote, Address::Unix(_))),
        ('e', client.labels.no_evict),
        ('T', client.access.no_touch),
    ]);
    if letters.is_empty() { "N".into() } else { letters }
}

/// The fields are those of Redis 7.4, in its order. The result has no line break.
pub fn describe_client(client: &Client, observers: &ObserverSet, now_ms: u64) -> String {
    let (index, replies) = (client.get_index(), &client.replies);
    let query_bytes = client.pending_requests.get_size_bytes() + client.partial_request_bytes;
    let blocked_bytes = observers
        .blocked_clients
        .get_request(index)
        .map_or(0, |blocked| blocked.retry_request.get_size_bytes());
    let transaction_bytes = client.transaction.as_ref().map_or(0, |transaction| transaction.get_size_bytes());
    let (output_bytes, tail) = (replies.get_unsent_bytes(), replies.buffer.get_tail());
    let buffer_bytes = client.memory.get_retained_bytes().max(query_bytes + transaction_bytes + output_bytes);
    let count_names = |kind| observers.pubsub.get_names(index, kind).len();
    let fields: [(&str, &dyn Display); _] = [
        ("id", &client.id),
        ("addr", &client.peer.remote),
        ("laddr", &client.peer.local),
        ("fd", &client.peer.descriptor),
        ("name", &client.labels.name),
        ("age", &((now_ms - client.created_ms) / 1000)),
        ("idle", &((now_ms - client.active_ms) / 1000)),
        ("flags", &format_flags(client, observers)),
        ("db", &client.database),
        ("sub", &count_names(SubscriptionKind::Channel)),
        ("psub", &count_names(SubscriptionKind::Pattern)),
        ("ssub", &count_names(SubscriptionKind::Shard)),
        ("multi", &client.transaction.as_ref().map_or(-1, |transaction| transaction.requests.len() as i64)),
        ("watch", &observers.watchers.get_watched_keys(index).len()),
        ("qbuf", &query_bytes),
        ("qbuf-free", &client.pending_requests.get_overhead_bytes()),
        ("argv-mem", &blocked_bytes),
        ("multi-mem", &transaction_bytes),
        ("rbs", &tail.capacity()),
        ("rbp", &tail.len()),
        ("obl", &tail.len()),
        (
            "oll",
            &(replies.buffer.get_sealed_chunk_count() + replies.get_in_flight_bytes().div_ceil(CHUNK_BYTES)),
        ),
        ("omem", &output_bytes),
        ("tot-mem", &(size_of::<Client>() + blocked_bytes + buffer_bytes)),
        (
            "events",
            &join_letters(&[('r', !client.is_receive_paused), ('w', replies.get_in_flight_bytes() > 0)]),
        ),
        ("cmd", &client.last_command.map_or("NULL", |command| command.full_name)),
        ("user", &client.user.name.escape_ascii()),
        ("redir", &client.get_redirect_id()),
        ("resp", &replies.buffer.protocol.get_version()),
        ("lib-name", &client.labels.library_name),
        ("lib-ver", &client.labels.library_version),
    ];
    let mut line = String::with_capacity(512);
    for (name, value) in fields {
        line.push_str(name);
        line.push('=');
        write!(line, "{value}").expect("writing to a string cannot fail");
        line.push(' ');
    }
    line.pop();
    line
}
