//! Encodes a push for one recipient, according to its protocol and its permissions.

use ringside_resp::{Token, parse_token};

use super::{Client, ClientFlags};
use crate::command_api::KeyRights;
use crate::observers::{MessageBody, Push, PushQueue};
use crate::resp::{Chunk, Protocol, ReplyBuffer};

/// Appends `push` to the client's output. Returns whether that was an invalidation.
#[inline]
pub fn write_push(queue: &PushQueue, push: &Push, client: &mut Client) -> bool {
    let is_restricted = client.flags.intersects(ClientFlags::RESTRICTED | ClientFlags::UNAUTHENTICATED);
    match push {
        Push::Message { element_count, header, body } => client.replies.append_push(|output| {
            output.write_push_header(*element_count);
            output.write_raw(queue.get_bytes(header));
            match body {
                MessageBody::Stored(range) => output.write_raw(queue.get_bytes(range)),
                MessageBody::Shared(bytes) => output.append_chunk(Chunk::Shared(bytes.clone())),
            }
        }),
        Push::Encoded(range) => client.replies.append_push(|output| output.write_raw(queue.get_bytes(range))),
        Push::RedirectBroken { .. } if client.replies.buffer.protocol == Protocol::Resp2 => {}
        Push::RedirectBroken { target_id } => client.replies.append_push(|output| {
            output.write_push_header(2);
            output.write_text("tracking-redir-broken");
            output.write_integer(*target_id as i64);
        }),
        Push::InvalidateKeys(keys) if is_restricted => {
            return write_permitted_keys(queue.get_bytes(keys), client);
        }
        // The reader has been removed from the whole slot, so it must get some invalidation.
        Push::InvalidateSlot { key, .. }
            if is_restricted && !has_key_rights(client, queue.get_bytes(key), KeyRights::READ) =>
        {
            return write_invalidation(client, ReplyBuffer::write_null);
        }
        Push::InvalidateKeys(encoded) | Push::InvalidateSlot { encoded, .. } => {
            return write_invalidation(client, |output| output.write_raw(queue.get_bytes(encoded)));
        }
        Push::InvalidateAll => return write_invalidation(client, ReplyBuffer::write_null),
    }
    false
}

/// Returns false if the client cannot receive pushes.
#[inline]
fn write_invalidation(client: &mut Client, write_payload: impl FnOnce(&mut ReplyBuffer)) -> bool {
    let header: &[u8] = match client.replies.buffer.protocol {
        Protocol::Resp3 => b">2\r\n$10\r\ninvalidate\r\n",
        Protocol::Resp2 if client.flags.contains(ClientFlags::SUBSCRIBED) => {
            b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n"
        }
        Protocol::Resp2 => {
            client.has_missed_invalidations = true;
            return false;
        }
    };
    client.replies.append_push(|output| {
        output.write_raw(header);
        write_payload(output);
    });
    true
}

/// Omits the keys that the client's user cannot access.
#[cold]
fn write_permitted_keys(mut encoded_keys: &[u8], client: &mut Client) -> bool {
    let mut keys = Vec::new();
    while let Ok(token) = parse_token(&mut encoded_keys) {
        if let Token::BulkString(key) = token
            && has_key_rights(client, key, KeyRights::empty())
        {
            keys.push(key);
        }
    }
    // With only write permission it may have cached a key's length or type, but must not learn the name.
    let can_read_all = keys.iter().all(|key| has_key_rights(client, key, KeyRights::READ));
    !keys.is_empty()
        && write_invalidation(client, |output| {
            if can_read_all { output.write_bulk_array(keys) } else { output.write_null() }
        })
}

fn has_key_rights(client: &Client, key: &[u8], rights: KeyRights) -> bool {
    !client.flags.contains(ClientFlags::UNAUTHENTICATED) && client.user.allows_key(key, rights)
}
