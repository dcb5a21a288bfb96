//! A mock of a replica's link to its primary.

use ringside::keyspace::Keyspace;
use ringside::replication::{
    FullSyncData, LinkCommand, LinkMessage, LinkParameters, ReplicatedBatch, ReplicationPosition, SyncResult,
};
use ringside::resp::{Batch, ReplyBuffer};
use ringside::text::split_args;
use ringside::transport::{Address, Peer};

use super::TestEngine;

pub struct MockPrimary {
    pub link: LinkParameters,
    /// The number of stream bytes sent.
    pub offset: u64,
}

impl MockPrimary {
    /// Makes `server` its replica, with an empty dataset.
    pub fn attach_replica(server: &mut TestEngine) -> Self {
        server.run_transcript("REPLICAOF primary 6379 => OK");
        let mut primary = Self { link: server.opened_links.try_recv().unwrap(), offset: 0 };
        primary.send_full_sync(server, Keyspace::new(16));
        primary
    }

    pub fn send_link_message(&self, server: &mut TestEngine, message: LinkMessage) {
        assert!(self.link.messages.try_send(message).is_ok());
        server.run_until_idle();
    }

    pub fn send_full_sync(&mut self, server: &mut TestEngine, keyspace: Keyspace) {
        let position = ReplicationPosition { id: "a".repeat(40), offset: self.offset };
        let sync_result = SyncResult::FullSync(Box::new(FullSyncData {
            position,
            keyspace,
            functions: Vec::new(),
            database: 0,
        }));
        let address = Address::Tcp("10.0.0.1:6379".parse().unwrap());
        let peer = Peer { remote: address.clone(), local: address, descriptor: 9 };
        self.send_link_message(server, LinkMessage::Up { session: 0, peer, sync_result });
    }

    pub fn send_batch(&mut self, server: &mut TestEngine, batch: Batch) {
        let (mut encoded, mut bytes, mut end_offsets) = (ReplyBuffer::default(), Vec::new(), Vec::new());
        for request in batch.iter() {
            encoded.write_bulk_array(request.iter());
            std::iter::from_fn(|| encoded.take_chunk()).for_each(|chunk| bytes.extend_from_slice(&chunk));
            end_offsets.push(bytes.len());
        }
        self.offset += bytes.len() as u64;
        self.send_link_message(
            server,
            LinkMessage::Commands(ReplicatedBatch { batch, bytes: bytes.into(), end_offsets }),
        );
    }

    /// `commands` has one command per line.
    pub fn send_commands<'a>(&mut self, server: &'a mut TestEngine, commands: &str) -> &'a mut TestEngine {
        let mut batch = Batch::default();
        commands.lines().for_each(|line| batch.push_args(split_args(line.as_bytes()).unwrap()));
        self.send_batch(server, batch);
        server
    }

    /// The offset in the latest acknowledgement since the last call.
    pub fn take_acknowledged_offset(&self) -> Option<u64> {
        let get_offset = |command| {
            if let LinkCommand::Acknowledge { applied, .. } = command { Some(applied) } else { None }
        };
        self.link.commands.try_iter().filter_map(get_offset).last()
    }
}
