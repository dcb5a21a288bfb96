//! Passwords, which are stored only as SHA-256 hashes.

use std::fmt;

use constant_time_eq::constant_time_eq_32;
use sha2::{Digest, Sha256};

use super::syntax::Syntax;

/// Marks a value of `requirepass` that is already hashed.
const HASH_PREFIX: &str = "sha256:";

#[derive(Clone, Copy, Debug)]
pub struct PasswordHash([u8; 32]);

impl PasswordHash {
    pub fn from_password(password: &[u8]) -> Self {
        Self(Sha256::digest(password).into())
    }

    /// Accepts only the [`Display`](fmt::Display) format: 64 lower-case hexadecimal digits.
    pub fn from_hex(text: &[u8]) -> Option<Self> {
        let parse_byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let hash = Self(text.chunks(2).filter_map(parse_byte).collect::<Vec<_>>().try_into().ok()?);
        (hash.to_string().as_bytes() == text).then_some(hash)
    }
}

impl PartialEq for PasswordHash {
    fn eq(&self, other: &Self) -> bool {
        constant_time_eq_32(&self.0, &other.0)
    }
}

impl fmt::Display for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|parse_byte| write!(f, "{parse_byte:02x}"))
    }
}

/// A password, its hash, or the empty string for none.
pub(super) struct Password;

impl Syntax<Option<PasswordHash>> for Password {
    fn parse(&self, text: &str, _: &Option<PasswordHash>) -> Result<Option<PasswordHash>, String> {
        let parsed_hash =
            text.strip_prefix(HASH_PREFIX).and_then(|hex| PasswordHash::from_hex(hex.as_bytes()));
        Ok(parsed_hash.or_else(|| (!text.is_empty()).then(|| PasswordHash::from_password(text.as_bytes()))))
    }

    fn format_value(&self, hash: &Option<PasswordHash>) -> String {
        hash.map(|hash| format!("{HASH_PREFIX}{hash}")).unwrap_or_default()
    }

    fn get_usage(&self) -> String {
        "<password>".into()
    }
}
