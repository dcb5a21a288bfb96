//! Which keys the running tasks have locked, and which requests wait for them.
//!
//! A lock is on a key name, in every database. A request that conflicts with a lock, or with an earlier waiter, joins a
//! FIFO queue for each of its keys. When a key is released, only the next request that could use it is retried, and that
//! retry selects the one after it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::job_drain::JobDrain;
use crate::command_api::KeyAccess;
use crate::table::{Key, MultiMap};
use crate::transport::{ClientIndex, ConnectionId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockPurpose {
    RunInline,
    /// An inline read may pass a waiting writer, because it delays it little. A job may not.
    StartJob,
    /// It passes all waiters: it is part of a script, or of a blocked command that came before them.
    Overtake,
}

/// What a waiter will do with one of its keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueuedAccess {
    /// It waits for something else, so a release of this key does not retry it. It only stays ahead of later writers.
    UnblockedRead,
    InlineRead,
    JobRead,
    Write,
}

/// Waiters are numbered in order of arrival, from 1.
type Sequence = u64;

pub struct LockWaiter {
    pub connection: ConnectionId,
    pub keys: Vec<(Vec<u8>, QueuedAccess)>,
    /// It needs a moment with no running task.
    pub needs_global_lock: bool,
    pub is_starting_job: bool,
    pub waits_for_snapshot: bool,
}

pub struct Retry {
    pub waiter: LockWaiter,
    sequence: Sequence,
}

#[derive(Default)]
pub struct KeyLockTable {
    /// An access, a database and a task id for each lock.
    locks: MultiMap<(KeyAccess, usize, u64)>,
    queues: MultiMap<(QueuedAccess, Sequence)>,
    waiters: BTreeMap<Sequence, LockWaiter>,
    latest_sequence: Sequence,
    /// The waiters to retry.
    ready: BTreeSet<Sequence>,
    global_lock_waiters: BTreeSet<Sequence>,
    drain_waiters: BTreeSet<Sequence>,
    snapshot_waiters: BTreeSet<Sequence>,
    /// The client that is being retried. It keeps its position if it must wait again.
    retrying: Option<(ClientIndex, Sequence)>,
    drain: JobDrain,
    /// Something that no lock release reports may have changed: a snapshot has advanced, or a script has ended a task.
    is_poll_requested: bool,
}

impl KeyLockTable {
    #[inline]
    pub fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    pub fn acquire_lock(&mut self, key: Key, access: KeyAccess, database: usize, task_id: u64) {
        self.locks.insert_member(key, (access, database, task_id));
    }

    /// Returns whether no other task has the same lock in `database`.
    pub fn release_lock(&mut self, key: Key, access: KeyAccess, database: usize, task_id: u64) -> bool {
        self.locks.remove_member(key, &(access, database, task_id));
        let Some(locks) = self.locks.get(key) else {
            self.wake_next_waiter(key, 0);
            return true;
        };
        locks.range((access, database, 0)..(access, database + 1, 0)).next().is_none()
    }

    fn get_strongest_lock(&self, key: Key) -> Option<KeyAccess> {
        self.locks.get(key)?.last().map(|(access, ..)| *access)
    }

    /// A read of a key that `is_expired` conflicts with a read lock too, because deleting the key is a write.
    pub fn has_conflict(
        &self,
        client_index: ClientIndex,
        (key, access): (Key, KeyAccess),
        purpose: LockPurpose,
        is_expired: impl FnOnce() -> bool,
    ) -> bool {
        let own_sequence = match self.retrying {
            _ if purpose == LockPurpose::Overtake => 0,
            Some((retried_index, sequence)) if retried_index == client_index => sequence,
            _ => Sequence::MAX,
        };
        let is_earlier = |waiter: Option<Sequence>| waiter.is_some_and(|sequence| sequence < own_sequence);
        match (access, self.get_strongest_lock(key)) {
            (KeyAccess::Write, lock) => lock.is_some() || is_earlier(self.find_first_waiter(key)),
            (KeyAccess::Read, Some(KeyAccess::Write)) => true,
            _ if purpose == LockPurpose::StartJob
                && is_earlier(self.find_waiter(key, QueuedAccess::Write, 0)) =>
            {
                true
            }
            (KeyAccess::Read, lock) => lock.is_some() && is_expired(),
        }
    }

    fn find_waiter(&self, key: Key, access: QueuedAccess, after: Sequence) -> Option<Sequence> {
        self.queues
            .get(key)?
            .range((access, after + 1)..=(access, Sequence::MAX))
            .next()
            .map(|(_, sequence)| *sequence)
    }

    fn find_first_waiter(&self, key: Key) -> Option<Sequence> {
        use QueuedAccess::{InlineRead, JobRead, UnblockedRead, Write};
        [UnblockedRead, InlineRead, JobRead, Write]
            .into_iter()
            .filter_map(|access| self.find_waiter(key, access, 0))
            .min()
    }

    /// Makes ready the first waiter later than `after` that `key` no longer holds back.
    fn wake_next_waiter(&mut self, key: Key, after: Sequence) {
        let (lock, first_writer) =
            (self.get_strongest_lock(key), self.find_waiter(key, QueuedAccess::Write, 0));
        if lock == Some(KeyAccess::Write) {
            return;
        }
        let candidates = [
            self.find_waiter(key, QueuedAccess::InlineRead, after),
            self.find_waiter(key, QueuedAccess::JobRead, after)
                .filter(|&reader| first_writer.is_none_or(|writer| reader < writer)),
            first_writer.filter(|&writer| {
                writer > after && lock.is_none() && self.find_first_waiter(key) == Some(writer)
            }),
        ];
        self.ready.extend(candidates.into_iter().flatten().min());
    }

    pub fn add_waiter(&mut self, client_index: ClientIndex, waiter: LockWaiter) {
        let sequence = match self.retrying.take_if(|(retried_index, _)| *retried_index == client_index) {
            Some((_, sequence)) => sequence,
            None => {
                self.latest_sequence += 1;
                self.latest_sequence
            }
        };
        for (key, access) in &waiter.keys {
            self.queues.insert_member(Key::new(key), (*access, sequence));
        }
        self.global_lock_waiters.extend(waiter.needs_global_lock.then_some(sequence));
        self.drain_waiters.extend((waiter.is_starting_job && self.is_holding_jobs()).then_some(sequence));
        self.snapshot_waiters.extend(waiter.waits_for_snapshot.then_some(sequence));
        self.waiters.insert(sequence, waiter);
    }

    /// Removes the next waiter that may be able to run. `previous` is the last one of the same pass.
    pub fn take_retry(&mut self, previous: Option<&Retry>, has_running_tasks: bool) -> Option<Retry> {
        if !has_running_tasks {
            self.ready.extend(
                self.global_lock_waiters.range(previous.map_or(0, |retry| retry.sequence) + 1..).next(),
            );
        }
        let sequence = self.ready.pop_first()?;
        let waiter = self.waiters.remove(&sequence).expect("only a waiter becomes ready");
        for (key, access) in &waiter.keys {
            self.queues.remove_member(Key::new(key), &(*access, sequence));
        }
        for set in [&mut self.global_lock_waiters, &mut self.drain_waiters, &mut self.snapshot_waiters] {
            set.remove(&sequence);
        }
        Some(Retry { waiter, sequence })
    }

    pub fn begin_retry(&mut self, client_index: ClientIndex, retry: &Retry) {
        self.retrying = Some((client_index, retry.sequence));
    }

    pub fn finish_retry(&mut self, retry: &Retry) {
        self.retrying = None;
        retry.waiter.keys.iter().for_each(|(key, _)| self.wake_next_waiter(Key::new(key), retry.sequence));
    }

    pub fn request_poll(&mut self) {
        self.is_poll_requested = true;
    }

    /// Returns whether a poll was requested. If so, the waiters for a snapshot become ready.
    #[inline]
    pub fn take_poll_request(&mut self) -> bool {
        if self.is_poll_requested {
            self.ready.append(&mut self.snapshot_waiters);
        }
        std::mem::take(&mut self.is_poll_requested)
    }

    pub fn is_holding_jobs(&self) -> bool {
        self.drain.is_holding_jobs()
    }

    #[inline]
    pub fn is_draining(&self) -> bool {
        self.drain.is_active()
    }

    /// Advances the job drain, if a waiter needs one or it `is_requested`. Returns the monotonic time of its next step.
    pub fn update_drain(
        &mut self,
        running_ids: Option<RangeInclusive<u64>>,
        is_requested: bool,
        now_ns: u64,
    ) -> Option<u64> {
        let is_requested = is_requested || !self.global_lock_waiters.is_empty();
        let deadline_ns = self.drain.update(running_ids.filter(|_| is_requested), now_ns);
        if !self.is_holding_jobs() {
            self.ready.append(&mut self.drain_waiters);
        }
        if self.ready.is_empty() { deadline_ns } else { Some(now_ns) }
    }
}
