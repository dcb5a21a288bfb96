//! Memory limits for clients that have not authenticated.
//!
//! The parser runs ahead of the engine, and cannot know whether an earlier `AUTH` succeeded. So at an oversized request
//! it only stops receiving and reports that. After running the earlier requests, the engine has either lifted the limit,
//! or closes the connection.

use super::{Client, ClientFlags, ClientTable};
use crate::resp::ProtocolError;
use crate::transport::{Action, ClientIndex, DisconnectReason, Outbound};

const MAX_UNSENT_BYTES: usize = 128 * 1024;
const MAX_PENDING_BYTES: usize = 1 << 20;

impl Client {
    pub fn set_authenticated(&mut self, is_authenticated: bool, outbound: &mut Outbound) {
        if self.flags.contains(ClientFlags::UNAUTHENTICATED) == is_authenticated {
            self.flags.toggle(ClientFlags::UNAUTHENTICATED);
            self.oversized_error = None;
            outbound.actions.push((self.connection, Action::LimitUnauthenticated(!is_authenticated)));
        }
    }

    pub fn record_oversized_request(&mut self, error: ProtocolError) {
        self.oversized_error = Some(error);
    }
}

impl ClientTable {
    #[cold]
    pub fn enforce_unauthenticated_limits(&mut self, index: ClientIndex) {
        let client = &mut self[index];
        if client.pending_requests.is_empty() {
            client.disconnect_reason =
                client.disconnect_reason.or(client.oversized_error.map(DisconnectReason::Malformed));
        }
        if client.replies.get_unsent_bytes() > MAX_UNSENT_BYTES
            || client.pending_requests.get_size_bytes() > MAX_PENDING_BYTES
        {
            self.abort_client(index, "its buffers exceed the limit for an unauthenticated client");
        }
    }
}
