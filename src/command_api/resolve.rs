//! The part of a request's work that needs no keyspace: finding its command and hashing its keys.
//! An I/O thread does it if there is one. Otherwise the core thread does it while prefetching.

use std::fmt;

use super::{RegisteredCommand, get_command_table};
use crate::resp::{Batch, Request};
use crate::table::Key;

/// Prefetching more keys or members of one request would overflow the second-level cache.
pub const MAX_PREFETCHED_KEYS: usize = 1024;

#[derive(Clone, Copy)]
pub struct ResolvedRequest {
    /// `None` if the command is unknown or the arity is wrong.
    pub command: Option<&'static RegisteredCommand>,
    /// The hash of argument one, if that is a key.
    pub first_key_hash: Option<u64>,
}

/// Passes the hash of each key to `visit_hash`.
#[inline(always)]
pub fn resolve_request(request: Request, mut visit_hash: impl FnMut(u64)) -> ResolvedRequest {
    let command =
        get_command_table().resolve_command(request).filter(|command| command.accepts_arity(request));
    let mut first_key_hash = None;
    if let Some(command) = command {
        command.keys.positions.for_each(
            request,
            MAX_PREFETCHED_KEYS,
            #[inline(always)]
            |index, key| {
                let hash = Key::new(key).hash;
                first_key_hash = if index == 1 { Some(hash) } else { first_key_hash };
                visit_hash(hash);
            },
        );
    }
    ResolvedRequest { command, first_key_hash }
}

/// The results for a prefix of a batch.
#[derive(Default)]
pub struct ResolvedRequests {
    /// Each with the start and the end of its keys in `hashes`.
    requests: Vec<(ResolvedRequest, u32, u32)>,
    hashes: Vec<u64>,
}

impl ResolvedRequests {
    /// Resolves the requests that `batch` has gained since the last call.
    pub fn extend(&mut self, batch: &Batch) {
        for request in (self.requests.len()..batch.len()).map(|index| batch.get(index)) {
            let start = self.hashes.len() as u32;
            let resolved = resolve_request(request, |hash| self.hashes.push(hash));
            self.requests.push((resolved, start, self.hashes.len() as u32));
        }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<(ResolvedRequest, &[u64])> {
        let &(resolved, start, end) = self.requests.get(index)?;
        Some((resolved, &self.hashes[start as usize..end as usize]))
    }

    #[inline]
    pub fn get_allocated_bytes(&self) -> usize {
        self.requests.capacity() * size_of::<(ResolvedRequest, u32, u32)>()
            + self.hashes.capacity() * size_of::<u64>()
    }

    pub fn clear(&mut self) {
        const MAX_RETAINED_CAPACITY: usize = 64 * 1024;
        if self.requests.capacity() + self.hashes.capacity() > MAX_RETAINED_CAPACITY {
            *self = Self::default();
        }
        self.requests.clear();
        self.hashes.clear();
    }
}

impl fmt::Debug for ResolvedRequests {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} resolved requests", self.requests.len())
    }
}
