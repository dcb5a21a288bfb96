//! The TLS sessions that clients can resume, each for `tls-session-cache-timeout`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::server::{ServerSessionMemoryCache, StoresServerSessions};

const MAX_SESSION_COUNT: usize = 256;

/// Each stored value starts with its expiry time, in milliseconds since `created_at`.
#[derive(Debug)]
pub(super) struct SessionCache {
    sessions: Arc<ServerSessionMemoryCache>,
    created_at: Instant,
    timeout: Duration,
}

impl SessionCache {
    pub fn new(timeout: Duration) -> Self {
        Self {
            sessions: ServerSessionMemoryCache::new(MAX_SESSION_COUNT),
            created_at: Instant::now(),
            timeout,
        }
    }

    fn get_unexpired_session(&self, stored: &[u8]) -> Option<Vec<u8>> {
        let (expiry_ms, session) = stored.split_first_chunk()?;
        (self.created_at.elapsed().as_millis() < u128::from_ne_bytes(*expiry_ms)).then(|| session.to_vec())
    }
}

impl StoresServerSessions for SessionCache {
    fn put(&self, key: Vec<u8>, session: Vec<u8>) -> bool {
        let expiry_ms = (self.created_at.elapsed() + self.timeout).as_millis();
        self.sessions.put(key, [&expiry_ms.to_ne_bytes(), &session[..]].concat())
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.get_unexpired_session(&self.sessions.get(key)?)
    }

    fn take(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.get_unexpired_session(&self.sessions.take(key)?)
    }

    fn can_cache(&self) -> bool {
        !self.timeout.is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn session_expires_after_the_timeout() {
        let mut cache = SessionCache::new(Duration::from_secs(300));
        assert!(cache.put(b"id".into(), b"session".into()));
        assert_eq!(cache.get(b"id").unwrap(), b"session");
        cache.created_at -= Duration::from_secs(301);
        assert_eq!((cache.get(b"id"), cache.take(b"id")), (None, None));
    }
}
