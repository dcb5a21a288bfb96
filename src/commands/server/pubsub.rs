//! Pub/Sub.

use super::prelude::*;
use crate::client::ClientFlags;
use crate::command_api::{ChannelSpec, ReplayMode};
use crate::execution::effects::send_to_replicas;
use crate::execution::tracking::resend_missed_invalidations;
use crate::glob;
use crate::observers::SubscriptionKind::{self, Channel, Pattern, Shard};

pub const FAMILY: ServerFamily = Family::new("pubsub", "Pub/Sub", Categories::empty(), COMMANDS);

const COMMANDS: &[ServerCommand] = &[
    declare_subscription("subscribe", -2, |context, args| change_subscriptions(context, args, Channel, true))
        .with_channels(ChannelSpec::All)
        .with_docs("channel [channel ...]", "Subscribes to channels."),
    declare_subscription("psubscribe", -2, |context, args| {
        change_subscriptions(context, args, Pattern, true)
    })
    .with_channels(ChannelSpec::AllPatterns)
    .with_docs("pattern [pattern ...]", "Subscribes to the channels that match."),
    declare_subscription("ssubscribe", -2, |context, args| change_subscriptions(context, args, Shard, true))
        .with_channels(ChannelSpec::All)
        .with_docs("channel [channel ...]", "Subscribes to shard channels."),
    declare_subscription("unsubscribe", -1, |context, args| {
        change_subscriptions(context, args, Channel, false)
    })
    .with_docs("[channel [channel ...]]", "Unsubscribes from some channels, or from all."),
    declare_subscription("punsubscribe", -1, |context, args| {
        change_subscriptions(context, args, Pattern, false)
    })
    .with_docs("[pattern [pattern ...]]", "Unsubscribes from some patterns, or from all."),
    declare_subscription("sunsubscribe", -1, |context, args| {
        change_subscriptions(context, args, Shard, false)
    })
    .with_docs("[channel [channel ...]]", "Unsubscribes from some shard channels, or from all."),
    declare_publication("publish", |context, args| publish(context, args, Channel))
        .with_docs("channel message", "Sends a message to a channel's subscribers."),
    declare_publication("spublish", |context, args| publish(context, args, Shard))
        .with_docs("channel message", "Sends a message to a shard channel's subscribers."),
    ServerCommand::container("pubsub", SUBCOMMANDS)
        .with_flags(&[ALLOW_IN_SCRIPT])
        .with_docs("", "Describes the subscriptions."),
];

const SUBCOMMANDS: &[ServerCommand] = &[
    declare_command("channels", -2, |context, args| pubsub_channels(context, args, Channel))
        .with_docs("[pattern]", "Lists the channels that have subscribers."),
    declare_command("shardchannels", -2, |context, args| pubsub_channels(context, args, Shard))
        .with_docs("[pattern]", "Lists the shard channels that have subscribers."),
    declare_command("numsub", -2, |context, args| pubsub_numsub(context, args, Channel))
        .with_docs("[channel [channel ...]]", "Counts the subscribers of channels."),
    declare_command("shardnumsub", -2, |context, args| pubsub_numsub(context, args, Shard))
        .with_docs("[channel [channel ...]]", "Counts the subscribers of shard channels."),
    declare_command("numpat", 2, pubsub_numpat).with_docs("", "Counts the patterns that have subscribers."),
];

/// The category is not the family's, because `PUBSUB HELP` does not have it.
const fn declare_command(name: &'static str, arity: i32, handler: ServerHandler) -> ServerCommand {
    ServerCommand::server(name, arity, handler).with_categories(Categories::PUBSUB)
}

const fn declare_subscription(name: &'static str, arity: i32, handler: ServerHandler) -> ServerCommand {
    declare_command(name, arity, handler).with_flags(&[REPLIES_WITH_PUSH, ALLOW_SUBSCRIBED])
}

const fn declare_publication(name: &'static str, handler: ServerHandler) -> ServerCommand {
    declare_command(name, 3, handler)
        .with_flags(&[FAST, MAY_REPLICATE, ALLOW_IN_SCRIPT])
        .with_channels(ChannelSpec::First)
        .with_replay(ReplayMode::Skip)
}

fn change_subscriptions(
    context: &mut ServerContext,
    args: &mut Args,
    kind: SubscriptionKind,
    subscribes: bool,
) -> CommandResult {
    if subscribes && kind == Pattern {
        args.clone().try_for_each(|pattern| check_pattern(pattern).map(drop))?;
    }
    let ServerContext { state, client_index, reply, .. } = context;
    let (pubsub, client_index, command_name) =
        (&mut state.observers.pubsub, *client_index, args.get_command_name());
    let mut write_confirmation = |name: Option<&[u8]>, subscription_count: usize| {
        reply.write_push_header(3);
        reply.write_text(command_name);
        reply.write_bulk_or_null(name);
        reply.write_count(subscription_count);
    };
    let names: Vec<_> = if args.is_done() {
        pubsub.get_names(client_index, kind).iter().cloned().collect()
    } else {
        args.map(<[u8]>::to_vec).collect()
    };
    if names.is_empty() {
        write_confirmation(None, pubsub.count_subscriptions(client_index, kind));
    }
    for name in &names {
        if subscribes {
            pubsub.add_subscription(client_index, kind, name)
        } else {
            pubsub.remove_subscription(client_index, kind, name)
        }
        write_confirmation(Some(name), pubsub.count_subscriptions(client_index, kind));
    }
    let client = &mut state.clients[client_index];
    client.flags.set(ClientFlags::SUBSCRIBED, pubsub.is_subscribed(client_index));
    resend_missed_invalidations(client, &mut state.observers);
    Ok(())
}

fn publish(context: &mut ServerContext, args: &mut Args, kind: SubscriptionKind) -> CommandResult {
    send_to_replicas(context.state, Some(context.frame), args.list_canonical_args());
    let observers = &mut context.state.observers;
    context.reply.write_count(observers.pubsub.publish_message(
        kind,
        args.next_key()?,
        args.next_bytes()?,
        &mut observers.pushes,
    ));
    Ok(())
}

fn pubsub_channels(context: &mut ServerContext, args: &mut Args, kind: SubscriptionKind) -> CommandResult {
    args.ensure_at_most(1)?;
    let pattern = check_pattern(args.next().unwrap_or(b"*"))?;
    let names = context.state.observers.pubsub.get_subscribers(kind).iter().map(|(name, _)| name);
    context.reply.write_bulk_array(names.filter(|name| glob::matches(pattern, name)).collect::<Vec<_>>());
    Ok(())
}

fn pubsub_numsub(context: &mut ServerContext, args: &mut Args, kind: SubscriptionKind) -> CommandResult {
    let subscribers = context.state.observers.pubsub.get_subscribers(kind);
    context.reply.write_array_header(2 * args.len());
    for channel in args.take_keys() {
        context.reply.write_bulk(channel.bytes);
        context.reply.write_count(subscribers.get(channel).map_or(0, |clients| clients.len()));
    }
    Ok(())
}

fn pubsub_numpat(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.reply.write_count(context.state.observers.pubsub.get_subscribers(Pattern).len());
    Ok(())
}
