//! Argument parsing and replies shared by `SCAN`, `HSCAN`, `SSCAN` and `ZSCAN`.

use super::prelude::*;
use crate::glob::KeyPattern;
use crate::text::parse_unsigned;

/// `COUNT` is a hint. It is capped because a larger scan step would delay other clients.
const MAX_COUNT: usize = 10_000;
/// A pattern of at least this length lowers the cap on `COUNT`, because matching is slower.
const TYPICAL_PATTERN_BYTES: usize = 64;

pub struct ScanArgs<'a> {
    pub cursor: u64,
    pub count: usize,
    pattern: Option<KeyPattern<'a>>,
}

impl<'a> ScanArgs<'a> {
    /// Parses the cursor. The options are parsed only after the key is known to exist.
    pub fn parse_cursor(args: &mut Args<'a>) -> Result<Self, CommandError> {
        let cursor = parse_unsigned(args.next_bytes()?).ok_or("ERR invalid cursor")?;
        Ok(Self { cursor, count: 10, pattern: None })
    }

    /// Parses `MATCH` and `COUNT`, and passes any other option to `parse_other_option`.
    pub fn parse_options(
        &mut self,
        args: &mut Args<'a>,
        mut parse_other_option: impl FnMut(&[u8], &mut Args<'a>) -> Result<(), CommandError>,
    ) -> Result<(), CommandError> {
        let mut pattern = None;
        while let Some(option) = args.next_keyword() {
            match &*option {
                b"match" => pattern = Some(check_pattern(args.next_bytes()?)?),
                b"count" => {
                    self.count = args
                        .next_integer()?
                        .try_into()
                        .ok()
                        .filter(|&count| count > 0)
                        .ok_or(CommandError::SYNTAX)?
                }
                option => parse_other_option(option, args)?,
            }
        }
        self.pattern = pattern.map(KeyPattern::new);
        let pattern_bytes = pattern.map_or(0, <[u8]>::len);
        self.count = self.count.min(MAX_COUNT / (1 + pattern_bytes / TYPICAL_PATTERN_BYTES)).max(1);
        Ok(())
    }

    /// The `parse_other_option` callback for a command that has no options of its own.
    pub fn reject_option(option: &[u8], _: &mut Args) -> Result<(), CommandError> {
        Err(if option == b"novalues" {
            "ERR NOVALUES option can only be used in HSCAN".into()
        } else {
            CommandError::SYNTAX
        })
    }

    #[inline]
    pub fn matches_pattern(&self, name: &[u8]) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.matches_key(name))
    }

    pub fn write_reply<T: AsRef<[u8]>>(
        reply: &mut ReplyBuffer,
        next_cursor: u64,
        items: &[T],
    ) -> CommandResult {
        reply.write_array_header(2);
        reply.write_text(itoa::Buffer::new().format(next_cursor));
        reply.write_bulk_array(items);
        Ok(())
    }

    /// Writes the reply for a key that does not exist.
    pub fn write_empty_reply(reply: &mut ReplyBuffer) -> CommandResult {
        Self::write_reply::<&[u8]>(reply, 0, &[])
    }
}
