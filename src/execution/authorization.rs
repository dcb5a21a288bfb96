//! Applies users and their permissions to clients.
//!
//! A client that is unauthenticated, or whose user lacks some permission, has a [flag](ClientFlags) that sends its
//! requests through admission. No other client runs this code.

use std::sync::Arc;

use super::ServerState;
use super::frame::RequestSource;
use super::tracking::{break_redirects, invalidate_client_cache};
use crate::acl::{Denial, DenialContext, DenialReason, DeniedRequest, User, Users};
use crate::client::{ClientFlags, describe_client};
use crate::command_api::{CommandError, RegisteredCommand};
use crate::observers::{PubSub, SubscriptionKind};
use crate::resp::Request;
use crate::transport::ClientIndex;

/// A denial is also added to the ACL log.
#[inline]
pub(super) fn check_permission(
    state: &mut ServerState,
    client_index: ClientIndex,
    command: &RegisteredCommand,
    request: Request,
    source: RequestSource,
) -> Result<(), CommandError> {
    let client = &state.clients[client_index];
    match client
        .flags
        .contains(ClientFlags::RESTRICTED)
        .then(|| client.user.find_denial(command, request))
        .flatten()
    {
        Some(denial) => Err(record_denial(state, client_index, command, denial, source)),
        None => Ok(()),
    }
}

#[cold]
fn record_denial(
    state: &mut ServerState,
    client_index: ClientIndex,
    command: &RegisteredCommand,
    denial: Denial,
    source: RequestSource,
) -> CommandError {
    const RULES_CHANGED: &str = "NOPERM ACLs rules changed between the moment the transaction was accumulated and \
        the EXEC call. This command is no longer allowed for the following reason: no permission to";
    let (reason, object, action) = match denial {
        Denial::Command => {
            (DenialReason::Command, command.full_name.as_bytes(), "execute the command or subcommand")
        }
        Denial::Key(key) => (DenialReason::Key, key, "touch the specified keys"),
        Denial::KeyPattern(_) => (DenialReason::Key, &b"*"[..], "touch the specified keys"),
        Denial::Channel(name) => {
            (DenialReason::Channel, name, "access one of the channels used as arguments")
        }
    };
    let client = &state.clients[client_index];
    let context = match source {
        RequestSource::Script => DenialContext::Script,
        _ if source == RequestSource::Transaction || client.transaction.is_some() => {
            DenialContext::Transaction
        }
        _ => DenialContext::TopLevel,
    };
    let message = denial.format_message(&client.user, command, false);
    log_denial(state, client_index, DeniedRequest::new(reason, context, object, &client.user.name));
    CommandError::from(match (source, denial) {
        (_, Denial::KeyPattern(_)) => format!("ERR {message}"),
        (RequestSource::Transaction, _) => format!("{RULES_CHANGED} {action}"),
        (RequestSource::Script, _) => format!("ERR ACL failure in script: {message}"),
        _ => format!("NOPERM {message}"),
    })
}

fn log_denial(state: &mut ServerState, client_index: ClientIndex, request: DeniedRequest) {
    state.stats.counts.acl_denials[request.reason as usize] += 1;
    let client_info =
        describe_client(&state.clients[client_index], &state.observers, state.clock.get_monotonic_ms());
    state.acl.log.add_denial(request, client_info, state.clock.get_unix_ms(), state.config.acllog_max_len);
}

/// A failure is logged under `command_name`.
pub fn authenticate_client(
    state: &mut ServerState,
    client_index: ClientIndex,
    (user_name, password): (&[u8], &[u8]),
    command_name: &str,
) -> Result<(), CommandError> {
    let user = state.acl.users.get(user_name);
    // The password is hashed for an unknown user too, so that the duration does not reveal which users exist.
    let is_accepted = user.unwrap_or(state.acl.users.get_default_user()).accepts_password(password);
    let Some(user) = user.filter(|_| is_accepted).cloned() else {
        let request = DeniedRequest::new(
            DenialReason::Auth,
            DenialContext::TopLevel,
            command_name.as_bytes(),
            user_name,
        );
        log_denial(state, client_index, request);
        return Err(CommandError::new("WRONGPASS invalid username-password pair or user is disabled."));
    };
    switch_user(state, client_index, user, true);
    Ok(())
}

/// Gives a client the user `default`. It is authenticated only if that user needs no password.
pub fn reset_authentication(state: &mut ServerState, client_index: ClientIndex) {
    let user = state.acl.users.get_default_user().clone();
    let is_authenticated = user.allows_unauthenticated();
    switch_user(state, client_index, user, is_authenticated);
}

fn switch_user(state: &mut ServerState, client_index: ClientIndex, user: Arc<User>, is_authenticated: bool) {
    if !is_authenticated || state.clients[client_index].user.name != user.name {
        break_redirects(state, client_index);
    }
    let client = &mut state.clients[client_index];
    client.set_authenticated(is_authenticated, &mut state.outbound);
    client.set_user(user);
}

/// Applies `users` to every client. If `caller` is closed as a result, it still gets its reply.
pub fn replace_users(state: &mut ServerState, users: Users, caller: ClientIndex) {
    let affected_clients = state.clients.find_all(|client| {
        !client.is_primary()
            && users.get(&client.user.name).is_none_or(|user| !Arc::ptr_eq(user, &client.user))
    });
    state.acl.users = users;
    for client_index in affected_clients {
        let old_user = state.clients[client_index].user.clone();
        let new_user = state.acl.users.get(&old_user.name).cloned();
        match &new_user {
            Some(user) if allows_subscriptions(user, &state.observers.pubsub, client_index) => {}
            _ if client_index == caller => state.clients.close_client(client_index),
            _ => state.clients.kill_client(client_index),
        }
        // The rest of a deleted user's transaction runs with no permissions.
        let new_user = new_user.unwrap_or_else(|| Arc::new(User::new(&old_user.name, false)));
        if new_user.is_restricted()
            && (new_user.root != old_user.root || new_user.selectors != old_user.selectors)
        {
            invalidate_client_cache(&mut state.observers, client_index);
        }
        let client = &mut state.clients[client_index];
        if new_user.allows_unauthenticated() {
            client.set_authenticated(true, &mut state.outbound);
        }
        client.set_user(new_user);
    }
}

pub fn set_user(state: &mut ServerState, user: User, caller: ClientIndex) {
    let mut users = state.acl.users.clone();
    users.insert(user);
    replace_users(state, users, caller);
}

fn allows_subscriptions(user: &User, pubsub: &PubSub, client_index: ClientIndex) -> bool {
    SubscriptionKind::ALL.into_iter().all(|kind| {
        pubsub
            .get_names(client_index, kind)
            .iter()
            .all(|name| user.allows_channel(name, kind == SubscriptionKind::Pattern))
    })
}
