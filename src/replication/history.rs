//! The id and the offset of the history of writes, and its latest bytes.

use fastrand::Rng;

use super::ReplicationPosition;
use super::backlog::Backlog;
use crate::background::{FreeJob, Freer};
use crate::resp::Chunk;

/// Trimming more blocks than this is left to the freer.
const MAX_INLINE_BLOCKS: usize = 32;

/// Forty hexadecimal digits, as in Redis's run ids and replication ids.
pub fn generate_id(random: &mut Rng) -> String {
    (0..40).map(|_| random.digit(16)).collect()
}

pub struct ReplicationHistory {
    position: ReplicationPosition,
    /// The history that this one continues, and the offset at which it did.
    previous_position: Option<ReplicationPosition>,
    /// `None` while no other server can resume from this history.
    backlog: Option<Backlog>,
}

impl ReplicationHistory {
    pub(super) fn new(id: String) -> Self {
        Self { position: ReplicationPosition { id, offset: 0 }, previous_position: None, backlog: None }
    }

    pub fn get_position(&self) -> &ReplicationPosition {
        &self.position
    }

    #[inline]
    pub fn get_offset(&self) -> u64 {
        self.position.offset
    }

    pub fn get_previous_position(&self) -> Option<&ReplicationPosition> {
        self.previous_position.as_ref()
    }

    #[inline]
    pub fn get_backlog(&self) -> Option<&Backlog> {
        self.backlog.as_ref()
    }

    pub fn get_backlog_bytes(&self) -> usize {
        self.backlog.as_ref().map_or(0, Backlog::get_size_bytes)
    }

    /// Returns the same bytes, for the AOF.
    pub fn append_chunk(&mut self, chunk: Chunk) -> Chunk {
        self.position.offset += chunk.len() as u64;
        match &mut self.backlog {
            Some(backlog) => backlog.append_chunk(chunk),
            None => chunk,
        }
    }

    /// Continues under `id`. Replicas of the old id can still resume up to the current offset.
    pub fn shift_replication_id(&mut self, id: String) {
        self.previous_position = self.backlog.is_some().then(|| self.position.clone());
        self.position.id = id;
    }

    /// Takes a new id and drops the backlog, so that no server can resume from the old history.
    pub fn discard_history(&mut self, random: &mut Rng, freer: &mut Freer) {
        if let Some(backlog) = self.backlog.take() {
            freer.submit(FreeJob::from_contents(backlog));
        }
        self.shift_replication_id(generate_id(random));
    }

    /// Starts an empty backlog at `position`. Call it after [`discard_history`](Self::discard_history).
    pub fn start_backlog(&mut self, position: ReplicationPosition) {
        self.backlog = Some(Backlog::with_start_offset(position.offset));
        (self.position, self.previous_position) = (position, None);
    }

    pub fn can_resume(&self, ReplicationPosition { id, offset }: &ReplicationPosition) -> bool {
        let contains_position =
            |end: &ReplicationPosition| end.id.eq_ignore_ascii_case(id) && *offset <= end.offset;
        (contains_position(&self.position) || self.previous_position.as_ref().is_some_and(contains_position))
            && self.backlog.as_ref().is_some_and(|backlog| backlog.get_start_offset() <= *offset)
    }

    /// Keeps the latest `retained_bytes`, and everything from each of `needed_offsets` on.
    pub fn trim_backlog(
        &mut self,
        retained_bytes: usize,
        needed_offsets: impl Iterator<Item = u64>,
        freer: &mut Freer,
    ) {
        let Some(backlog) = &mut self.backlog else { return };
        let blocks = backlog.trim_before(
            needed_offsets.fold(self.position.offset.saturating_sub(retained_bytes as u64), u64::min),
        );
        if blocks.len() > MAX_INLINE_BLOCKS {
            freer.submit(FreeJob::from_contents(blocks.collect::<Vec<_>>()));
        }
    }
}
