//! `LCS`: the longest common subsequence of two strings.

use super::prelude::*;
use crate::types::Str;
use crate::types::subsequence::{Match, find_longest_common_subsequence};

pub const LCS: CommandSpec =
    CommandSpec::read("lcs", -3, KeyPositions::FIRST_TWO, lcs).with_cost(Cost::HandlerEstimate).with_docs(
        "key1 key2 [LEN] [IDX] [MINMATCHLEN min-match-len] [WITHMATCHLEN]",
        "Returns the longest common subsequence of two strings.",
    );

/// The memory that Redis allocates for each pair of positions. Rejecting the same inputs also bounds the run time.
const CELL_BYTES: usize = 4;

fn lcs(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let strings = context.db.read_many::<Str>(&[args.next_key()?, args.next_key()?]);
    let strings =
        strings.map_err(|_| CommandError::new("ERR The specified keys must contain string values"))?;
    let [left, right] = [0, 1].map(|index| strings[index].unwrap_or_default().bytes);
    let (mut returns_len, mut returns_indexes, mut with_lengths, mut min_len) = (false, false, false, 0);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"len" => returns_len = true,
            b"idx" => returns_indexes = true,
            b"withmatchlen" => with_lengths = true,
            b"minmatchlen" => min_len = args.next_integer()?,
            _ => return Err(CommandError::SYNTAX.into()),
        }
    }
    ensure(
        !(returns_len && returns_indexes),
        "ERR If you want both the length and indexes, please just use IDX.",
    )?;
    ensure(
        (left.len() + 1).saturating_mul(right.len() + 1) <= context.config.proto_max_bulk_len / CELL_BYTES,
        "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
    )?;

    context.budget.charge_cost(left.len() * (right.len() / 16 + 8) + 8 * right.len())?;
    let mut matches = find_longest_common_subsequence(left, right);
    let len = matches.iter().map(|matched_range| matched_range.len).sum();
    if returns_indexes {
        matches.retain(|matched_range| matched_range.len as i64 >= min_len);
        context.reply.write_map_header(2);
        context.reply.write_text("matches");
        context.reply.write_array_header(matches.len());
        matches.into_iter().for_each(|matched_range| write_match(context.reply, matched_range, with_lengths));
        context.reply.write_text("len");
        context.reply.write_count(len);
    } else if returns_len {
        context.reply.write_count(len);
    } else {
        let mut subsequence = Vec::with_capacity(len);
        matches.iter().rev().for_each(|found| subsequence.extend(&left[found.starts[0]..][..found.len]));
        context.reply.write_bulk(&subsequence);
    }
    Ok(())
}

fn write_match(reply: &mut ReplyBuffer, Match { starts, len }: Match, with_length: bool) {
    reply.write_array_header(2 + usize::from(with_length));
    for start in starts {
        reply.write_array_header(2);
        reply.write_count(start);
        reply.write_count(start + len - 1);
    }
    if with_length {
        reply.write_count(len);
    }
}
