//! Subscriptions: the *target* connection and push format for invalidations of the keys that *source* connections read.
//!
//! A cache belongs to the target, not to the sources that filled it. So sources with the same target and format
//! share one subscription, which outlives a source that closes.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use slab::Slab;

use super::prefixes::Prefixes;
use super::word::MAX_HANDLES;

/// `NOLOOP` subscriptions cannot be shared. When closed sources have left more than this many, the target's whole
/// cache is invalidated and those subscriptions end.
const MAX_ORPHANS: usize = 1024;

/// Identifies a subscription. Small values take the least space in a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PushFormat {
    Keys,
    Slots,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription {
    pub target: usize,
    pub format: PushFormat,
    pub no_loop: bool,
    /// The subscription matches prefixes, and is never in the slot array.
    pub is_broadcast: bool,
}

struct SubscriptionState {
    /// `None` once the subscription has ended.
    subscription: Option<Subscription>,
    sources: BTreeSet<usize>,
    /// A source has closed, and the keys that it read may still be cached.
    has_closed_source: bool,
    /// The target itself read keys under this subscription, and has changed its tracking options since.
    has_old_target_reads: bool,
    prefixes: BTreeSet<Vec<u8>>,
}

/// The subscriptions that push to one client.
#[derive(Default)]
struct TargetSubscriptions {
    handles: BTreeSet<Handle>,
    /// The subscriptions that a new source can share: at most one for each format, with and without broadcast.
    shared: Vec<Handle>,
    /// The subscriptions that have no source.
    orphans: BTreeSet<Handle>,
}

#[derive(Default)]
pub struct Subscriptions {
    states: Slab<SubscriptionState>,
    by_target: BTreeMap<usize, TargetSubscriptions>,
    pub(super) prefixes: Prefixes,
    /// The number of subscriptions that use the slot array.
    active_count: usize,
    /// The ended subscriptions that no sweep has taken yet.
    ended: Vec<Handle>,
}

impl Subscriptions {
    /// Returns `None` if the subscription has ended.
    #[inline]
    pub fn get(&self, handle: Handle) -> Option<Subscription> {
        self.states.get(handle.0 as usize)?.subscription
    }

    pub fn is_target(&self, client_index: usize) -> bool {
        self.by_target.contains_key(&client_index)
    }

    /// Excludes broadcast subscriptions.
    pub fn get_active_count(&self) -> usize {
        self.active_count
    }

    pub fn get_ended_count(&self) -> usize {
        self.ended.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

    pub(super) fn iter_targets(&self) -> impl Iterator<Item = usize> {
        self.by_target.keys().copied()
    }

    /// Returns `None` if all `MAX_HANDLES` handles are in use.
    pub fn add_source(&mut self, source: usize, subscription: Subscription) -> Option<Handle> {
        let mut shared = self
            .by_target
            .get(&subscription.target)
            .into_iter()
            .flat_map(|target| target.shared.iter().copied());
        let handle = shared
            .find(|&handle| self.get(handle) == Some(subscription))
            .or_else(|| self.create_subscription(subscription))?;
        self.states[handle.0 as usize].sources.insert(source);
        self.by_target.entry(subscription.target).or_default().orphans.remove(&handle);
        Some(handle)
    }

    fn create_subscription(&mut self, subscription: Subscription) -> Option<Handle> {
        if self.states.len() == MAX_HANDLES {
            // A handle reused before its sweep receives spurious invalidations, but misses none.
            self.states.remove(self.ended.pop()?.0 as usize);
        }
        let state = SubscriptionState {
            subscription: Some(subscription),
            sources: BTreeSet::new(),
            has_closed_source: false,
            has_old_target_reads: false,
            prefixes: BTreeSet::new(),
        };
        let handle = Handle(self.states.insert(state) as u32);
        let target = self.by_target.entry(subscription.target).or_default();
        target.handles.insert(handle);
        target.shared.extend((!subscription.no_loop).then_some(handle));
        self.active_count += usize::from(!subscription.is_broadcast);
        Some(handle)
    }

    pub fn add_prefix(&mut self, handle: Handle, prefix: &[u8]) {
        if self.states[handle.0 as usize].prefixes.insert(prefix.to_vec()) {
            self.prefixes.add_subscriber(prefix, handle);
        }
    }

    /// Called when `source` disables tracking.
    pub fn remove_source(&mut self, handle: Handle, source: usize) {
        let state = &mut self.states[handle.0 as usize];
        state.sources.remove(&source);
        match state.subscription.filter(|_| state.sources.is_empty()) {
            Some(Subscription { target, .. }) if state.has_closed_source || state.has_old_target_reads => {
                self.by_target.entry(target).or_default().orphans.insert(handle);
            }
            Some(_) => self.end_subscription(handle),
            None => {}
        }
    }

    /// Called when `target` disables tracking, which also ends the tracking of keys that it read under earlier options.
    pub fn release_old_target_reads(&mut self, target: usize) {
        for handle in self.by_target.get(&target).map(|target| target.handles.clone()).unwrap_or_default() {
            if mem::take(&mut self.states[handle.0 as usize].has_old_target_reads) {
                self.remove_source(handle, target);
            }
        }
    }

    /// Called when `source` leaves without disabling tracking, so the target keeps the subscription. Returns the
    /// target if it exceeds `MAX_ORPHANS` and its whole cache must be invalidated.
    pub fn transfer_subscription(&mut self, handle: Handle, source: usize) -> Option<usize> {
        let target = self.get(handle)?.target;
        let state = &mut self.states[handle.0 as usize];
        state.has_old_target_reads |= source == target;
        state.has_closed_source |= source != target;
        self.remove_source(handle, source);
        let orphans = Some(&self.by_target[&target].orphans).filter(|orphans| orphans.len() > MAX_ORPHANS)?;
        orphans.clone().into_iter().for_each(|orphan| self.end_subscription(orphan));
        Some(target)
    }

    /// Passes the changed keys of each prefix to `send`, with their targets.
    pub(super) fn flush_prefixes(&mut self, mut send: impl FnMut(&[&[u8]], &[usize])) {
        let get_target = |handle: &Handle| Some(self.states[handle.0 as usize].subscription?.target);
        self.prefixes.flush(|keys, subscribers| {
            send(keys, &subscribers.iter().filter_map(get_target).collect::<Vec<_>>())
        });
    }

    /// Ends the subscriptions of a target that has closed, and returns their sources.
    pub fn close_target(&mut self, target: usize) -> Vec<usize> {
        let mut sources = Vec::new();
        for handle in self.by_target.remove(&target).unwrap_or_default().handles {
            sources.extend(mem::take(&mut self.states[handle.0 as usize].sources));
            self.end_subscription(handle);
        }
        sources
    }

    fn end_subscription(&mut self, handle: Handle) {
        let subscription =
            self.states[handle.0 as usize].subscription.take().expect("a subscription ends once");
        if let Some(TargetSubscriptions { handles, shared, orphans }) =
            self.by_target.get_mut(&subscription.target)
        {
            handles.remove(&handle);
            orphans.remove(&handle);
            shared.retain(|&other| other != handle);
            if handles.is_empty() {
                self.by_target.remove(&subscription.target);
            }
        }
        if subscription.is_broadcast {
            self.states
                .remove(handle.0 as usize)
                .prefixes
                .iter()
                .for_each(|prefix| self.prefixes.remove_subscriber(prefix, handle));
        } else {
            self.active_count -= 1;
            self.ended.push(handle);
        }
    }

    /// Takes the handles that a sweep starting now will remove.
    pub fn take_ended_handles(&mut self) -> Vec<Handle> {
        mem::take(&mut self.ended)
    }

    /// Makes the `swept` handles available for reuse, smallest first.
    pub fn recycle_handles(&mut self, mut swept: Vec<Handle>) {
        swept.sort_unstable();
        swept.iter().rev().for_each(|handle| drop(self.states.remove(handle.0 as usize)));
        if self.states.is_empty() {
            self.states.clear();
        }
    }
}
