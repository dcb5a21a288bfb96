//! Connects clients' tracking options to the tracker's subscriptions.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use super::ServerState;
use crate::background::FreeJob;
use crate::client::{Client, ClientFlags, ClientTracking, TrackingMode, TrackingOptions};
use crate::command_api::flags::READ_ONLY;
use crate::command_api::{CommandError, RegisteredCommand};
use crate::observers::{ChangeContext, ObserverSet, TrackingContext};
use crate::resp::{Protocol, Request};
use crate::tracking::{Handle, Subscription};
use crate::transport::ClientIndex;

/// A smaller database is freed in less time than it takes to wake the freer.
const MAX_INLINE_FLUSH_KEYS: usize = 64;
const MAX_INLINE_FLUSH_BYTES: usize = 64 * 1024;

#[inline]
pub(super) fn create_tracking_context(
    client: &Client,
    command: &RegisteredCommand,
    request: Request,
) -> TrackingContext {
    let Some(tracking) = &client.tracking else { return TrackingContext::default() };
    TrackingContext {
        reader: client.get_tracking_reader().filter(|_| command.has_flag(READ_ONLY)),
        is_broadcast: tracking.options.mode == TrackingMode::Broadcast,
        no_loop_writer: tracking.handle.filter(|_| tracking.options.no_loop),
        request_addresses: request.get_address_range(),
        has_read_undeclared_key: false,
    }
}

/// `target` receives the invalidations. For `BCAST`, `new_prefixes` are added to those that the client has.
pub fn start_tracking(
    state: &mut ServerState,
    source: ClientIndex,
    target: ClientIndex,
    options: TrackingOptions,
    new_prefixes: BTreeSet<Vec<u8>>,
) -> Result<(), CommandError> {
    let (tracker, is_broadcast) = (&mut state.observers.tracker, options.mode == TrackingMode::Broadcast);
    if is_broadcast {
        state.clients[target].flags |= ClientFlags::BCAST_TARGET;
    } else {
        let maxmemory = Some(state.config.maxmemory).filter(|&bytes| bytes > 0);
        let get_memory_limit = || state.process.memory_limit_bytes.into_iter().chain(maxmemory).min();
        tracker
            .map_slot_array(get_memory_limit)
            .map_err(|error| format!("ERR cannot map the tracking array: {error}"))?;
    }
    let (subscriptions, client) = (&mut tracker.subscriptions, &mut state.clients[source]);
    let subscription =
        Subscription { target: target.0, format: options.format, no_loop: options.no_loop, is_broadcast };
    let old_handle = client.tracking.as_ref().and_then(|tracking| tracking.handle);
    let reused_handle = old_handle.filter(|&handle| subscriptions.get(handle) == Some(subscription));
    let handle = reused_handle
        .or_else(|| subscriptions.add_source(source.0, subscription))
        .ok_or("ERR too many tracking clients")?;
    let mut prefixes = client.tracking.take().map(|tracking| tracking.prefixes).unwrap_or_default();
    for prefix in new_prefixes.iter().chain(prefixes.iter().filter(|_| reused_handle.is_none())) {
        subscriptions.add_prefix(handle, prefix);
    }
    prefixes.extend(new_prefixes);
    client.tracking = Some(Box::new(ClientTracking { options, handle: Some(handle), prefixes }));
    // What the client cached under its old options must still be invalidated.
    match old_handle.filter(|&old_handle| old_handle != handle) {
        Some(old_handle)
            if is_broadcast && subscriptions.get(old_handle).is_some_and(|old| old.target == target.0) =>
        {
            state.observers.flush_broadcasts();
            state.observers.tracker.subscriptions.remove_source(old_handle, source.0);
        }
        Some(old_handle) => transfer_subscription(&mut state.observers, old_handle, source),
        None => {}
    }
    Ok(())
}

pub fn stop_tracking(client: &mut Client, observers: &mut ObserverSet) {
    let (source, subscriptions) = (client.get_index().0, &mut observers.tracker.subscriptions);
    client.flags -= ClientFlags::CACHING_CHOICE;
    client.has_missed_invalidations = false;
    if let Some(handle) = client.tracking.take().and_then(|tracking| tracking.handle) {
        subscriptions.remove_source(handle, source);
    }
    subscriptions.release_old_target_reads(source);
}

/// The subscription's target keeps getting the invalidations for what `source` has read.
fn transfer_subscription(observers: &mut ObserverSet, handle: Handle, source: ClientIndex) {
    if let Some(target) = observers.tracker.subscriptions.transfer_subscription(handle, source.0) {
        observers.pushes.add_invalidate_all(ClientIndex(target));
    }
}

/// For a client that may now be able to receive pushes. If it has missed any, it must drop its whole cache.
pub fn resend_missed_invalidations(client: &mut Client, observers: &mut ObserverSet) {
    if mem::take(&mut client.has_missed_invalidations) {
        observers.pushes.add_invalidate_all(client.get_index());
    }
}

/// Removes a closing client, as a source and as a target.
pub fn remove_tracking_client(state: &mut ServerState, client_index: ClientIndex) {
    if let Some(handle) = state.clients[client_index].tracking.take().and_then(|tracking| tracking.handle) {
        transfer_subscription(&mut state.observers, handle, client_index);
    }
    let sources =
        state.observers.tracker.subscriptions.close_target(client_index.0).into_iter().map(ClientIndex);
    for source in sources.clone() {
        state.clients[source].tracking.iter_mut().for_each(|tracking| tracking.handle = None);
    }
    state.observers.pushes.add_redirect_broken(state.clients[client_index].id, sources);
}

/// Makes a client that receives invalidations drop its whole cache.
pub(super) fn invalidate_client_cache(observers: &mut ObserverSet, client_index: ClientIndex) {
    if observers.tracker.subscriptions.is_target(client_index.0) {
        observers.pushes.add_invalidate_all(client_index);
    }
}

/// For a client whose user changes. Its cache is invalidated, and the redirects from it and to it are broken.
pub(super) fn break_redirects(state: &mut ServerState, client_index: ClientIndex) {
    break_redirect(state, client_index);
    if state.observers.tracker.subscriptions.is_target(client_index.0) {
        invalidate_client_cache(&mut state.observers, client_index);
        let target_id = Some(state.clients[client_index].id);
        for source in state.clients.find_all(|client| {
            client.tracking.as_ref().is_some_and(|tracking| tracking.options.redirect_id == target_id)
        }) {
            break_redirect(state, source);
        }
        state.observers.tracker.subscriptions.release_old_target_reads(client_index.0);
    }
}

fn break_redirect(state: &mut ServerState, source: ClientIndex) {
    let client = &mut state.clients[source];
    let Some(tracking) = &mut client.tracking else { return };
    let Some(target_id) = tracking.options.redirect_id.filter(|&id| id != client.id) else { return };
    let Some(handle) = tracking.handle.take() else { return };
    // A RESP2 client cannot be notified, and with its target still open it would fill a cache that gets no invalidations.
    if client.replies.buffer.protocol == Protocol::Resp2 {
        state.clients.close_client(source);
    }
    state
        .clients
        .find_by_id(target_id)
        .into_iter()
        .for_each(|target| invalidate_client_cache(&mut state.observers, target));
    state.observers.tracker.subscriptions.remove_source(handle, source.0);
    state.observers.pushes.add_redirect_broken(target_id, [source]);
}

/// Makes every reader drop its cache, and frees the databases that `changes` has flushed.
pub fn invalidate_all(state: &mut ServerState, changes: &mut ChangeContext) {
    let (observers, cleanup) = (&mut state.observers, &mut state.tracking_cleanup);
    let mut has_stale_slots = false;
    if observers.tracker.is_active() {
        observers.tracker.invalidate_all(&mut observers.pushes);
        has_stale_slots = !cleanup.clear_if_unused(&state.keyspace, observers);
    }
    for database in mem::take(&mut changes.post_actions.flushed_databases) {
        let (object_count, size_bytes, database) =
            (database.len(), database.get_size_bytes(), Arc::new(database));
        state.persistence.snapshots.retain_flushed_database(&database);
        let contents = Box::new(cleanup.wrap_flushed_database(database, has_stale_slots));
        if has_stale_slots || object_count > MAX_INLINE_FLUSH_KEYS || size_bytes > MAX_INLINE_FLUSH_BYTES {
            observers.create_notifier(changes).free_in_background(FreeJob {
                contents,
                object_count,
                size_bytes,
            });
        }
    }
}

/// Call this between the commands of a transaction or a script, so that repeated flushes do not accumulate.
#[inline]
pub(super) fn free_flushed_databases(state: &mut ServerState, changes: &mut ChangeContext) {
    if changes.post_actions.flushed_databases.len() > state.config.databases {
        invalidate_all(state, changes);
    }
}
