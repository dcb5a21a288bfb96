//! Commands that other servers propagate instead of ones that Ringside implements. An AOF or a replication stream may
//! contain them, but no client can send them.

use super::expiry::TimeFormat;
use super::field_expiry::MAX_EXPIRE_AT_MS;
use super::prelude::*;
use crate::table::NEVER;
use crate::types::Hash;

pub const FAMILY: Family = Family::new("generic", "Replay", Categories::empty(), COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::write("hsetex", -2, KeyPositions::First, hsetex).with_flags(&[REPLAY_ONLY, FAST]),
    // A cluster node propagates this command for each key that it receives from `MIGRATE`.
    CommandSpec::write("restore-asking", -4, KeyPositions::First, super::dump::restore)
        .with_flags(&[REPLAY_ONLY])
        .with_cost(Cost::HandlerEstimate),
];

/// Redis 8 and Valkey 9 propagate `HSETEX` for a change to a field that keeps its expiry time. The conditions (`NX`,
/// `XX`, `FNX`, `FXX`) are ignored, because the command is propagated only if they were met.
fn hsetex(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, mut expire_at_ms) = (args.next_key()?, Some(NEVER));
    loop {
        match &*args.next_keyword().ok_or(CommandError::SYNTAX)? {
            b"fields" => break,
            b"keepttl" => expire_at_ms = None,
            b"nx" | b"xx" | b"fnx" | b"fxx" => {}
            option => {
                let time_format = TimeFormat::from_option(option).ok_or(CommandError::SYNTAX)?;
                let requested_ms =
                    time_format.to_expire_at_ms(args.next_integer()?, context.db.get_now_ms(), "hsetex")?;
                expire_at_ms = Some(requested_ms.clamp(0, MAX_EXPIRE_AT_MS) as u64);
            }
        }
    }
    let field_count = args.next_at_least(1, CommandError::SYNTAX)?;
    ensure(
        field_count == args.len() / 2,
        "ERR The `numfields` parameter must match the number of arguments",
    )?;
    let (pairs, mut hash) = (args.take_pairs()?, context.db.get_or_create_mut::<Hash>(key)?);
    for (field, value) in pairs {
        let expire_at_ms = expire_at_ms.or_else(|| Some(hash.find_field(field)?.expire_at_ms));
        hash.insert(field, value, expire_at_ms.unwrap_or(NEVER));
    }
    Ok(())
}
