//! The subcommands of `CLIENT` for client-side caching.

use std::collections::BTreeSet;
use std::ops::Bound;

use super::prelude::*;
use crate::client::{ClientFlags, TrackingMode, TrackingOptions};
use crate::execution::tracking::{start_tracking, stop_tracking};
use crate::tracking::{KeyDigest, PushFormat};

pub const TRACKING: ServerCommand = ServerCommand::server("tracking", -3, client_tracking).with_docs(
    "<ON | OFF> [REDIRECT id] [PREFIX prefix [PREFIX prefix ...]] \
         [BCAST] [OPTIN] [OPTOUT] [NOLOOP] [SLOTS]",
    "Requests invalidations for the keys that this connection reads.",
);
pub const CACHING: ServerCommand = ServerCommand::server("caching", 3, client_caching)
    .with_docs("<YES | NO>", "Under OPTIN or OPTOUT, sets whether the next command is tracked.");
pub const GETREDIR: ServerCommand = ServerCommand::server("getredir", 2, client_getredir)
    .with_docs("", "Returns the id of the connection that gets this one's pushes.");
pub const TRACKINGINFO: ServerCommand = ServerCommand::server("trackinginfo", 2, client_trackinginfo)
    .with_docs("", "Describes this connection's tracking.");
pub const KEYSLOT: ServerCommand =
    ServerCommand::server("keyslot", 3, client_keyslot).with_docs("key", "Returns a key's caching slot.");

fn client_tracking(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let on_off = args.next_keyword().ok_or(CommandError::SYNTAX)?;
    let (mut redirect_id, mut target, mut prefixes) = (None, context.client_index, Vec::new());
    let [mut bcast, mut opt_in, mut opt_out, mut no_loop, mut slots] = [false; 5];
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"redirect" if !args.is_done() => {
                ensure(redirect_id.is_none(), "ERR A client can only redirect to a single other client")?;
                let id = args.next_integer()? as u64;
                let missing_error =
                    CommandError::new("ERR The client ID you want redirect to does not exist");
                (redirect_id, target) =
                    (Some(id), context.state.clients.find_by_id(id).ok_or(missing_error)?);
                let (source, receiver) =
                    (&context.state.clients[context.client_index], &context.state.clients[target]);
                ensure(
                    source.user.name == receiver.user.name
                        && !receiver.flags.contains(ClientFlags::UNAUTHENTICATED),
                    "NOPERM The client ID you want redirect to is not authenticated as the same user",
                )?;
            }
            b"prefix" => prefixes.push(args.next_bytes()?),
            b"bcast" => bcast = true,
            b"optin" => opt_in = true,
            b"optout" => opt_out = true,
            b"noloop" => no_loop = true,
            b"slots" => slots = true,
            _ => return Err(CommandError::SYNTAX.into()),
        }
    }
    if *on_off == *b"off" {
        stop_tracking(&mut context.state.clients[context.client_index], &mut context.state.observers);
        context.reply.write_ok();
        return Ok(());
    }
    ensure(*on_off == *b"on", "ERR syntax error")?;
    ensure(bcast || prefixes.is_empty(), "ERR PREFIX option requires BCAST mode to be enabled")?;
    let old = context.state.clients[context.client_index].tracking.as_deref();
    let had_mode = |mode| old.is_some_and(|old| old.options.mode == mode);
    let format_switch_error = |option| {
        format!(
            "ERR You can't switch {option} before disabling tracking for this client, and then re-enabling it with a different mode."
        )
    };
    if old.is_some() && had_mode(TrackingMode::Broadcast) != bcast {
        return Err(format_switch_error("BCAST mode on/off").into());
    }
    ensure(!bcast || !opt_in && !opt_out, "ERR OPTIN and OPTOUT are not compatible with BCAST")?;
    ensure(!(opt_in && opt_out), "ERR You can't use both OPTIN and OPTOUT")?;
    if opt_in && had_mode(TrackingMode::OptOut) || opt_out && had_mode(TrackingMode::OptIn) {
        return Err(format_switch_error("OPTIN/OPTOUT mode").into());
    }
    ensure(!(bcast && slots), "ERR SLOTS is not compatible with BCAST, which selects keys by name")?;
    let format = if slots { PushFormat::Slots } else { PushFormat::Keys };
    if old.is_some_and(|old| old.options.format != format) {
        return Err(format_switch_error("SLOTS mode on/off").into());
    }
    let choices =
        [(bcast, TrackingMode::Broadcast), (opt_in, TrackingMode::OptIn), (opt_out, TrackingMode::OptOut)];
    let mode = choices.iter().find(|(chosen, _)| *chosen).map_or(TrackingMode::AllReads, |(_, mode)| *mode);
    let mut new_prefixes = check_new_prefixes(&prefixes, old.map(|old| &old.prefixes))?;
    new_prefixes.extend((bcast && prefixes.is_empty()).then(Vec::new));
    start_tracking(
        context.state,
        context.client_index,
        target,
        TrackingOptions { redirect_id, format, no_loop, mode },
        new_prefixes,
    )?;
    context.reply.write_ok();
    Ok(())
}

/// Among prefixes that do not overlap, only a neighbour in their order can overlap with a new one.
fn find_overlapping_prefix<'a>(prefixes: &'a BTreeSet<Vec<u8>>, new: &[u8]) -> Option<&'a [u8]> {
    let before = prefixes.range::<[u8], _>((Bound::Unbounded, Bound::Included(new))).next_back();
    let after = prefixes.range::<[u8], _>((Bound::Included(new), Bound::Unbounded)).next();
    before
        .filter(|before| new.starts_with(before))
        .or(after.filter(|after| after.starts_with(new)))
        .map(Vec::as_slice)
}

fn check_new_prefixes(
    prefixes: &[&[u8]],
    existing: Option<&BTreeSet<Vec<u8>>>,
) -> Result<BTreeSet<Vec<u8>>, CommandError> {
    let reject_overlap = |first: &[u8], description: &str, second: &[u8]| {
        let (first, second) = (escape_arg(first), escape_arg(second));
        Err(format!("ERR Prefix '{first}' overlaps with {description} prefix '{second}'. Prefixes for a single client must not overlap.").into())
    };
    let mut distinct = BTreeSet::new();
    for prefix in prefixes {
        if let Some(old) = existing.and_then(|existing| find_overlapping_prefix(existing, prefix)) {
            return reject_overlap(prefix, "an existing", old);
        }
        if let Some(earlier) = find_overlapping_prefix(&distinct, prefix) {
            return reject_overlap(earlier, "another provided", prefix);
        }
        distinct.insert(prefix.to_vec());
    }
    Ok(distinct)
}

fn client_caching(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let client = context.get_client();
    let not_tracking_error = "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled";
    let mode = client.tracking.as_ref().ok_or(not_tracking_error)?.options.mode;
    match args.next_keyword().as_deref() {
        Some(b"yes") => ensure(
            mode == TrackingMode::OptIn,
            "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.",
        )?,
        Some(b"no") => ensure(
            mode == TrackingMode::OptOut,
            "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.",
        )?,
        _ => return Err(CommandError::SYNTAX.into()),
    }
    client.flags |= ClientFlags::CACHING_CHOICE;
    context.reply.write_ok();
    Ok(())
}

fn client_getredir(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.reply.write_integer(context.state.clients[context.client_index].get_redirect_id());
    Ok(())
}

fn client_trackinginfo(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    let (client, reply) = (&context.state.clients[context.client_index], &mut context.reply);
    let (tracking, has_chosen) =
        (client.tracking.as_deref(), client.flags.contains(ClientFlags::CACHING_CHOICE));
    let has_mode = |mode| tracking.is_some_and(|tracking| tracking.options.mode == mode);
    let flags = [
        ("off", tracking.is_none()),
        ("on", tracking.is_some()),
        ("bcast", has_mode(TrackingMode::Broadcast)),
        ("optin", has_mode(TrackingMode::OptIn)),
        ("caching-yes", has_mode(TrackingMode::OptIn) && has_chosen),
        ("optout", has_mode(TrackingMode::OptOut)),
        ("caching-no", has_mode(TrackingMode::OptOut) && has_chosen),
        ("noloop", tracking.is_some_and(|tracking| tracking.options.no_loop)),
        ("slots", tracking.is_some_and(|tracking| tracking.options.format == PushFormat::Slots)),
        ("broken_redirect", tracking.is_some_and(|tracking| tracking.handle.is_none())),
    ];
    reply.write_map_header(3);
    reply.write_text("flags");
    reply.write_set_header(flags.iter().filter(|(_, set)| *set).count());
    flags.iter().filter(|(_, set)| *set).for_each(|(name, _)| reply.write_text(name));
    reply.write_text("redirect");
    reply.write_integer(client.get_redirect_id());
    reply.write_text("prefixes");
    reply.write_bulk_array(tracking.map_or(&BTreeSet::new(), |tracking| &tracking.prefixes));
    Ok(())
}

fn client_keyslot(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    context.reply.write_integer(KeyDigest::from_key(args.next_bytes()?).get_slot().into());
    Ok(())
}
