//! A client's `CLIENT TRACKING` options.

use std::collections::BTreeSet;

use super::{Client, ClientFlags};
use crate::tracking::{Handle, PushFormat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrackingOptions {
    /// The id of the client that receives the invalidations, if that was given.
    pub redirect_id: Option<u64>,
    pub format: PushFormat,
    pub no_loop: bool,
    pub mode: TrackingMode,
}

/// Which keys a client gets invalidations for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrackingMode {
    AllReads,
    OptIn,
    OptOut,
    Broadcast,
}

pub struct ClientTracking {
    pub options: TrackingOptions,
    /// `None` once the target of its redirect has closed.
    pub handle: Option<Handle>,
    pub prefixes: BTreeSet<Vec<u8>>,
}

impl Client {
    /// The subscription under which the client may cache the reply to its running command, if that is a read.
    #[inline]
    pub fn get_tracking_reader(&self) -> Option<Handle> {
        let tracking = self.tracking.as_ref()?;
        tracking.handle.filter(|_| match tracking.options.mode {
            TrackingMode::AllReads | TrackingMode::Broadcast => true,
            TrackingMode::OptIn => self.flags.contains(ClientFlags::CACHING_CHOICE),
            TrackingMode::OptOut => !self.flags.contains(ClientFlags::CACHING_CHOICE),
        })
    }

    /// As in `CLIENT GETREDIR`: -1 without tracking, and 0 without a redirect.
    pub fn get_redirect_id(&self) -> i64 {
        self.tracking.as_ref().map_or(-1, |tracking| tracking.options.redirect_id.unwrap_or(0) as i64)
    }
}
