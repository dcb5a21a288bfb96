//! An I/O thread. It receives, parses and hashes requests for the core thread, and sends the core thread's replies.

use std::time::Duration;
use std::{io, mem};

use super::Waker;
use super::acceptor::AcceptedConnection;
use super::batch_channel::{Receiver, Sender};
use super::connections::Transport;
use super::reactor::Reactor;
use crate::sys::alloc;
use crate::transport::{Action, ConnectionId, Event, Inbound, NetworkSettings};

/// If this much input is waiting for the core thread, the I/O thread stops receiving, and TCP applies back-pressure.
const MAX_PENDING_BYTES: usize = 256 * 1024;
const MAX_PENDING_EVENTS: usize = 4096;
/// The core thread is not woken for fewer sent bytes than this. Only a throttled client waits for so few.
const WAKE_THRESHOLD_SENT_BYTES: usize = 64 * 1024;

const MAX_IDLE_SPARE_BUFFERS: usize = 16;

pub(super) enum IoCommand {
    ApplyAction(ConnectionId, Action),
    AddConnection(ConnectionId, Transport),
    Configure(NetworkSettings),
    Stop,
}

#[derive(Default)]
pub(super) struct InboundBatch {
    pub inbound: Inbound,
    pub accepted_connections: Vec<AcceptedConnection>,
}

/// Totals for the [`InboundBatch`] that is being filled.
#[derive(Default)]
struct BatchCounters {
    event_count: usize,
    received_bytes: usize,
    is_urgent: bool,
}

pub(super) struct IoThread {
    pub reactor: Reactor,
    pub command_receiver: Receiver<Vec<IoCommand>>,
    pub batch_sender: Sender<InboundBatch>,
    pub waker: Waker,
    pub core_waker: Waker,
}

impl IoThread {
    /// Runs until [`IoCommand::Stop`].
    pub fn run(self) -> io::Result<()> {
        let Self { mut reactor, mut command_receiver, mut batch_sender, waker, core_waker } = self;
        let (mut commands, mut batch, mut counters) =
            (Vec::new(), InboundBatch::default(), BatchCounters::default());
        let (mut unreported_sent_bytes, mut wake_threshold_bytes) = (0, WAKE_THRESHOLD_SENT_BYTES);
        alloc::defer_large_frees();
        loop {
            let mut has_commands = false;
            while command_receiver.receive(&mut commands) {
                has_commands = true;
                for command in commands.drain(..) {
                    match command {
                        IoCommand::ApplyAction(id, action) => {
                            reactor.apply_action(id, action, &mut batch.inbound)
                        }
                        IoCommand::AddConnection(id, transport) => {
                            reactor.add_connection(id, transport, &mut batch.inbound)
                        }
                        IoCommand::Configure(settings) => {
                            wake_threshold_bytes =
                                if settings.has_throttled_clients { 1 } else { WAKE_THRESHOLD_SENT_BYTES };
                            if unreported_sent_bytes >= wake_threshold_bytes {
                                core_waker.wake();
                            }
                            reactor.apply_settings(settings);
                        }
                        IoCommand::Stop => return reactor.shut_down(),
                    }
                }
            }
            match counters.received_bytes > MAX_PENDING_BYTES || counters.event_count > MAX_PENDING_EVENTS {
                // A new TLS connection may already have its first request.
                _ if batch.inbound.events.len() > counters.event_count => {
                    reactor.poll(&mut batch.inbound, Some(Duration::ZERO))?
                }
                false => reactor.poll(&mut batch.inbound, None)?,
                true if has_commands => reactor.poll(&mut batch.inbound, Some(Duration::ZERO))?,
                true => waker.park(None),
            }

            let InboundBatch { inbound, accepted_connections } = &mut batch;
            inbound.resolved.extend(&inbound.batch);
            accepted_connections.append(reactor.get_accepted_connections());
            // A closing connection emits no events, so its buffers might never return to the core thread.
            inbound.spare_buffers.truncate(if inbound.events.is_empty() {
                MAX_IDLE_SPARE_BUFFERS
            } else {
                usize::MAX
            });
            inbound.events.extend(alloc::take_large_frees().map(Event::Discarded));
            for event in &inbound.events[counters.event_count..] {
                match event {
                    Event::Polled { .. } => {}
                    Event::Sent { bytes, .. } => unreported_sent_bytes += bytes,
                    Event::Received { bytes, requests, .. } => {
                        counters.received_bytes += bytes;
                        counters.is_urgent |= !requests.is_empty();
                    }
                    _ => counters.is_urgent = true,
                }
            }
            counters.event_count = inbound.events.len();
            if counters.event_count == 0 && accepted_connections.is_empty() {
                continue;
            }
            counters.is_urgent |=
                !accepted_connections.is_empty() || unreported_sent_bytes >= wake_threshold_bytes;
            if !batch_sender.send(&mut batch) {
                core_waker.wake();
            } else if mem::take(&mut counters).is_urgent {
                unreported_sent_bytes = 0;
                core_waker.wake();
            }
        }
    }
}
