//! The arguments that `LMPOP` and `ZMPOP` have in common.

use super::prelude::*;

/// `numkeys key [key ...] end [COUNT count]`
pub struct MultiPopArgs<'a, End> {
    pub keys: Vec<Key<'a>>,
    pub end: End,
    pub count: usize,
}

impl<'a, End> MultiPopArgs<'a, End> {
    pub fn parse(args: &mut Args<'a>, ends: [(&str, End); 2]) -> Result<Self, CommandError> {
        let key_count = args.next_at_least(1, CommandError::new("ERR numkeys should be greater than 0"))?;
        let keys = args.take_keys().take(key_count).collect();
        let (_, end) =
            ends.into_iter().find(|(name, _)| args.consume_keyword(name)).ok_or(CommandError::SYNTAX)?;
        let count = if args.consume_keyword("count") {
            args.next_at_least(1, CommandError::new("ERR count should be greater than 0"))?
        } else {
            1
        };
        args.ensure_done().map(|()| Self { keys, end, count })
    }
}
