//! The single-value payload of `DUMP` and `RESTORE`. Function libraries use the same framing.

use super::decode::Decoder;
use super::input::RdbInput;
use super::output::RdbOutput;
use super::{CHECKSUM, Version, code, encode};
use crate::keyspace::{StoredValue, ValueRef};

pub fn dump_value(value: ValueRef) -> Vec<u8> {
    let code = encode::get_type_code(value);
    let mut payload = vec![code];
    encode::write_value(&mut payload, value);
    append_footer(payload, Version::select_for_write(code == code::VOLATILE_HASH))
}

pub fn dump_libraries<'a>(sources: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut payload = Vec::new();
    for source in sources {
        payload.write_byte(code::FUNCTION_LIBRARY);
        payload.write_string(source);
    }
    append_footer(payload, Version::select_for_write(false))
}

fn append_footer(mut payload: Vec<u8>, version: Version) -> Vec<u8> {
    payload.reserve_exact(size_of::<(u16, u64)>());
    payload.extend(version.0.to_le_bytes());
    payload.extend(crc_fast::checksum(CHECKSUM, &payload).to_le_bytes());
    payload
}

#[derive(Clone, Copy)]
pub struct Payload<'a> {
    body: &'a [u8],
    version: Version,
}

impl<'a> Payload<'a> {
    /// Returns `None` if the version is unsupported or the checksum does not match.
    pub fn verify(bytes: &'a [u8]) -> Option<Self> {
        let (checksummed_bytes, checksum) = bytes.split_last_chunk()?;
        let (body, version) = checksummed_bytes.split_last_chunk()?;
        let version = Version(u16::from_le_bytes(*version));
        (version.is_supported()
            && crc_fast::checksum(CHECKSUM, checksummed_bytes) == u64::from_le_bytes(*checksum))
        .then_some(Self { body, version })
    }

    /// Returns whether `bytes` has the string type code. A string decodes much faster than a collection of equal size.
    pub fn is_string(bytes: &[u8]) -> bool {
        bytes.starts_with(&[code::STRING])
    }

    /// Returns the source of each library, or `None` if the payload contains any other record.
    pub fn decode_libraries(mut self, expansion_budget_bytes: usize) -> Option<Vec<Vec<u8>>> {
        let (len, mut sources) = (self.body.len() as u64, Vec::new());
        let mut input = RdbInput::new(&mut self.body, len);
        input.expansion_budget_bytes = expansion_budget_bytes;
        while input.get_offset() < len {
            input.read_byte().ok().filter(|&code| code == code::FUNCTION_LIBRARY)?;
            sources.push(input.read_string().ok()?);
        }
        Some(sources)
    }

    /// Returns `None` if the payload is malformed or empty, or if its strings expand beyond `expansion_budget_bytes`.
    pub fn decode_value(self, expansion_budget_bytes: usize) -> Option<StoredValue<'static>> {
        let Self { mut body, version } = self;
        let len = body.len() as u64;
        let mut input = RdbInput::new(&mut body, len);
        input.expansion_budget_bytes = expansion_budget_bytes;
        let code = input.read_byte().ok()?;
        let mut decoder =
            Decoder { input, version, drop_before_ms: 0, unsupported_counts: Default::default() };
        let value = decoder.read_value(code).ok()?.filter(|_| decoder.input.get_offset() == len)?;
        decoder.unsupported_counts.log_warnings();
        Some(value)
    }
}
