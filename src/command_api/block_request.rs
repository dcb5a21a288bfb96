//! What a blocking command waits for. When a key changes and meets its condition, the request runs again.

use std::sync::Arc;

use super::{CommandError, ensure};
use crate::keyspace::Entry;
use crate::resp::Batch;
use crate::table::Key;
use crate::text::parse_integer;
use crate::types::extended::ExtendedFloat;
use crate::types::stream::StreamId;
use crate::types::{Kind, Stream};

#[derive(Clone, Copy, Debug)]
pub struct Timeout(Option<u64>);

impl Timeout {
    pub fn parse_seconds(arg: &[u8], now_ms: u64) -> Result<Self, CommandError> {
        if let Some(timeout_ms) = parse_integer(arg).and_then(|seconds| seconds.checked_mul(1000)) {
            return Self::from_ms(timeout_ms, now_ms);
        }
        let seconds = ExtendedFloat::parse(arg).ok_or("ERR timeout is not a float or out of range")?;
        Self::from_ms(seconds.to_thousandths().ok_or("ERR timeout is out of range")?, now_ms)
    }

    pub fn parse_milliseconds(arg: &[u8], now_ms: u64) -> Result<Self, CommandError> {
        Self::from_ms(parse_integer(arg).ok_or("ERR timeout is not an integer or out of range")?, now_ms)
    }

    fn from_ms(timeout_ms: i64, now_ms: u64) -> Result<Self, CommandError> {
        ensure(timeout_ms >= 0, "ERR timeout is negative")?;
        ensure(timeout_ms.checked_add_unsigned(now_ms).is_some(), "ERR timeout is out of range")?;
        Ok(Self((timeout_ms > 0).then_some(timeout_ms as u64)))
    }

    /// The monotonic time at which it expires. A timeout of zero never does.
    pub fn get_deadline_ns(self, now_ns: u64) -> Option<u64> {
        self.0.map(|timeout_ms| now_ns.saturating_add(timeout_ms.saturating_mul(1_000_000)))
    }
}

/// What a key must hold for a retry to succeed. The variants are in the order in which waiters are served.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum WakeCondition {
    /// A value of this [`Kind`].
    HasKind(u8),
    /// A stream with an entry that this group has not delivered, or no such group.
    GroupCanRead(Arc<[u8]>),
    /// A stream with a later entry.
    HasEntryAfter(StreamId),
}

impl WakeCondition {
    pub const MIN: Self = Self::HasKind(0);

    pub fn is_met(&self, entry: Option<Entry>) -> bool {
        let get_stream = || entry?.get_view::<Stream>().ok();
        match self {
            Self::HasKind(kind) => entry.is_some_and(|entry| entry.get_kind() as u8 == *kind),
            Self::GroupCanRead(name) => get_stream()
                .and_then(|stream| Some(stream.has_entry_after(stream.get_group(name)?.last_delivered_id)))
                .unwrap_or(true),
            Self::HasEntryAfter(id) => get_stream().is_some_and(|stream| stream.has_entry_after(*id)),
        }
    }
}

pub struct BlockRequest {
    pub keys: Vec<(Vec<u8>, WakeCondition)>,
    pub timeout: Timeout,
    /// The request to retry. If this is empty, it is the original one.
    pub retry_request: Batch,
}

impl BlockRequest {
    pub fn new<'a>(keys: impl IntoIterator<Item = (Key<'a>, WakeCondition)>, timeout: Timeout) -> Self {
        let keys = keys.into_iter().map(|(key, condition)| (key.bytes.to_vec(), condition)).collect();
        Self { keys, timeout, retry_request: Batch::default() }
    }

    /// Waits until one of `keys` holds a value of `kind`.
    pub fn for_kind<'a>(kind: Kind, keys: impl IntoIterator<Item = Key<'a>>, timeout: Timeout) -> Self {
        Self::new(keys.into_iter().map(|key| (key, WakeCondition::HasKind(kind as u8))), timeout)
    }

    /// Waits for no key. The request is retried after each acknowledgement, and a last time at the timeout.
    pub fn for_acknowledgements(timeout: Timeout) -> Self {
        Self::new([], timeout)
    }

    /// Retries with `args`, for a request with an argument such as `$` whose meaning changes over time.
    pub fn with_retry_args(mut self, args: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.retry_request.push_args(args);
        self
    }
}
