//! The consumers of keyspace reads and changes: tracking, `WATCH`, blocked clients, `KEYS` scans, keyspace events and
//! the effect stream.
//!
//! They are notified while a handler is writing its reply, so they know a client only by its index. Messages for
//! clients wait in the [`PushQueue`] until the command has finished.

mod blocked_clients;
mod effect_stream;
mod key_scan;
mod notifier;
mod pubsub;
mod push_queue;
mod uncommitted_keys;
mod watchers;

use blocked_clients::BlockedClients;
pub use effect_stream::{EffectStream, TransactionEffects};
use key_scan::KeyScans;
pub use notifier::{ChangeContext, Notifier, PostCommandActions, TrackingContext};
pub use pubsub::{PubSub, SubscriptionKind};
pub use push_queue::{MessageBody, Push, PushQueue};
pub use uncommitted_keys::{ChangedKeys, UncommittedKeys};
use watchers::Watchers;

use crate::background::Freer;
use crate::tracking::Tracker;

pub struct ObserverSet {
    pub tracker: Tracker,
    pub watchers: Watchers,
    pub blocked_clients: BlockedClients,
    pub key_scans: KeyScans,
    pub pubsub: PubSub,
    pub pushes: PushQueue,
    pub effects: EffectStream,
    pub uncommitted_keys: UncommittedKeys,
    pub freer: Freer,
    /// The number of key changes since start-up.
    pub change_count: u64,
}

impl ObserverSet {
    pub fn new(freer: Freer) -> Self {
        Self {
            tracker: Tracker::default(),
            watchers: Watchers::default(),
            blocked_clients: BlockedClients::default(),
            key_scans: KeyScans::default(),
            pubsub: PubSub::default(),
            pushes: PushQueue::default(),
            effects: EffectStream::default(),
            uncommitted_keys: UncommittedKeys::default(),
            freer,
            change_count: 0,
        }
    }

    /// The keyspace observer for the command, or the maintenance step, that `context` belongs to.
    #[inline(always)]
    pub fn create_notifier<'a>(&'a mut self, context: &'a mut ChangeContext) -> Notifier<'a> {
        Notifier { observers: self, context }
    }

    /// Moves the pending `BCAST` invalidations to the push queue.
    #[inline]
    pub fn flush_broadcasts(&mut self) {
        if self.tracker.has_broadcasts_pending() {
            self.tracker.flush_broadcasts(&mut self.pushes);
        }
    }
}
