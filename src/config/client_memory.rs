//! The value of `maxmemory-clients`.

use super::syntax::{Syntax, parse_bytes};

/// A quarter of a small `maxmemory` would be too little for ordinary pipelines.
const MIN_AUTO_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientMemoryLimit {
    Auto,
    Bytes(usize),
    Percent(u8),
}

impl ClientMemoryLimit {
    /// `maxmemory_bytes` is 0 if there is no such limit. Returns `None` if client buffers have no limit.
    pub fn to_bytes(self, maxmemory_bytes: usize, host_memory_bytes: usize) -> Option<usize> {
        let limit_bytes = match self {
            Self::Auto if maxmemory_bytes == 0 => MIN_AUTO_BYTES.max(host_memory_bytes / 4),
            Self::Auto => MIN_AUTO_BYTES.max(maxmemory_bytes / 4),
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => maxmemory_bytes / 100 * usize::from(percent),
        };
        (limit_bytes > 0).then_some(limit_bytes)
    }
}

pub(super) struct BytesOrPercent;

impl Syntax<ClientMemoryLimit> for BytesOrPercent {
    fn parse(&self, text: &str, _: &ClientMemoryLimit) -> Result<ClientMemoryLimit, String> {
        match text.strip_suffix('%').map(str::parse::<u64>) {
            Some(Ok(percent @ 0..=100)) => Ok(ClientMemoryLimit::Percent(percent as u8)),
            Some(Ok(_)) => Err("percentage argument must be less or equal to 100".into()),
            _ if text.eq_ignore_ascii_case("auto") => Ok(ClientMemoryLimit::Auto),
            _ => Ok(ClientMemoryLimit::Bytes(
                parse_bytes(text).ok_or("argument must be a memory or percent value")?,
            )),
        }
    }

    fn format_value(&self, limit: &ClientMemoryLimit) -> String {
        match limit {
            ClientMemoryLimit::Auto => "auto".into(),
            ClientMemoryLimit::Bytes(bytes) => bytes.to_string(),
            ClientMemoryLimit::Percent(percent) => format!("{percent}%"),
        }
    }

    fn get_usage(&self) -> String {
        "auto|<size>|<percent>%".into()
    }
}
