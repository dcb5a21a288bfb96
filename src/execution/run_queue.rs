//! The requests that wait to run, and the state of the current event-loop iteration.

use std::collections::{HashSet, VecDeque};
use std::mem;
use std::ops::Range;

use crate::client::Client;
use crate::resp::Batch;
use crate::transport::{ConnectionId, Event, Inbound};

#[derive(Default)]
pub struct RunQueue {
    /// The network events that this iteration has not processed. A busy script takes them over.
    events: VecDeque<Event>,
    /// The clients with pending requests that can run, in round-robin order.
    runnable: VecDeque<ConnectionId>,
    /// What has arrived during a busy script, and could not be answered then.
    deferred: Inbound,
    deferred_bytes: usize,
    deferred_connections: HashSet<ConnectionId>,
    iteration: u64,
    iteration_start_ns: u64,
    /// The iteration has enough requests that commands with bounded time are timed by sampling.
    samples_timings: bool,
    is_iteration_requested: bool,
}

impl RunQueue {
    pub fn begin_iteration(&mut self, now_ns: u64) {
        (self.iteration, self.iteration_start_ns, self.is_iteration_requested) =
            (self.iteration + 1, now_ns, false);
    }

    #[inline]
    pub fn get_iteration_start_ns(&self) -> u64 {
        self.iteration_start_ns
    }

    #[inline]
    pub fn get_iteration(&self) -> u64 {
        self.iteration
    }

    /// Makes the next iteration start without sleeping.
    pub fn request_iteration(&mut self) {
        self.is_iteration_requested = true;
    }

    #[inline]
    pub fn has_immediate_work(&self) -> bool {
        self.is_iteration_requested || self.has_runnable_clients()
    }

    #[inline]
    pub fn samples_timings(&self) -> bool {
        self.samples_timings
    }

    #[inline]
    pub fn set_sampling(&mut self, samples_timings: bool) {
        self.samples_timings = samples_timings;
    }

    /// Takes all of `events`.
    #[inline]
    pub fn enqueue_events(&mut self, events: &mut Vec<Event>) {
        if self.events.is_empty() {
            // The two buffers are swapped, so no event is copied.
            *events = mem::replace(&mut self.events, mem::take(events).into()).into();
        } else {
            self.events.extend(events.drain(..));
        }
    }

    #[inline]
    pub fn list_events(&self) -> impl Iterator<Item = &Event> {
        self.events.iter()
    }

    #[inline]
    pub fn take_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    #[inline]
    pub fn has_runnable_clients(&self) -> bool {
        !self.runnable.is_empty()
    }

    #[inline]
    pub fn schedule_client(&mut self, client: &mut Client) {
        if !mem::replace(&mut client.is_scheduled, true) {
            self.runnable.push_back(client.connection);
        }
    }

    #[inline]
    pub fn select_client(&mut self) -> Option<ConnectionId> {
        self.runnable.pop_front()
    }

    pub fn get_deferred_bytes(&self) -> usize {
        self.deferred_bytes
    }

    /// Whether the connection's new requests must wait behind deferred ones.
    pub fn is_deferred(&self, connection: ConnectionId) -> bool {
        self.deferred_connections.contains(&connection)
    }

    pub fn defer_requests(&mut self, connection: ConnectionId, batch: &Batch, indices: Range<usize>) {
        self.deferred_connections.insert(connection);
        let start = self.deferred.batch.len();
        for request in indices.map(|index| batch.get(index)) {
            self.deferred_bytes += request.get_size_bytes();
            self.deferred.batch.push(request);
        }
        self.defer_event(Event::Received {
            connection,
            bytes: 0,
            requests: start..self.deferred.batch.len(),
        });
    }

    pub fn defer_event(&mut self, event: Event) {
        self.deferred.events.push(event);
    }

    #[inline]
    pub fn take_deferred(&mut self) -> Option<Inbound> {
        (!self.deferred.events.is_empty()).then(|| {
            (self.deferred_bytes, self.deferred_connections) = Default::default();
            mem::take(&mut self.deferred)
        })
    }
}
