//! `INFO`. A field is either true or absent.

use std::fmt::{Display, Write};
use std::path::PathBuf;
use std::sync::LazyLock;

use super::prelude::*;
use crate::client::{Client, ClientFlags};
use crate::command_api::{RegisteredCommand, get_command_table};
use crate::config::REDIS_VERSION;
use crate::execution::ServerState;
use crate::execution::active_checks::is_replica_aof_failing;
use crate::execution::effects::flush_effects;
use crate::execution::eviction::get_counted_bytes;
use crate::observers::SubscriptionKind;
use crate::persistence::{Persistence, SnapshotKind};
use crate::replication::{LinkState, ReplicaState, Replication};
use crate::sys::{memory, usage};
use crate::telemetry::{CommandStats, Gauge, IoStats};

pub const INFO: ServerCommand = ServerCommand::server("info", -1, info)
    .with_flags(&[ALLOW_IN_SCRIPT, ALLOW_DURING_SHUTDOWN])
    .with_categories(Categories::DANGEROUS)
    .with_docs("[section [section ...]]", "Describes the server's state.");

/// Each section's title, whether it is shown by default, and what writes it.
type Section = (&'static str, bool, fn(&ServerState, &mut Fields));

const SECTIONS: &[Section] = &[
    ("Server", true, write_server),
    ("Clients", true, write_clients),
    ("Memory", true, write_memory),
    ("Persistence", true, write_persistence),
    ("Stats", true, write_stats),
    ("Replication", true, write_replication),
    ("CPU", true, write_cpu),
    ("Rings", true, write_rings),
    ("Commandstats", false, write_command_stats),
    ("Errorstats", true, write_error_stats),
    ("Latencystats", false, write_latency_stats),
    ("Cluster", true, |_, fields| fields.add("cluster_enabled", 0)),
    ("Keyspace", true, write_keyspace),
];

struct Fields(String);

impl Fields {
    fn add(&mut self, name: impl Display, value: impl Display) {
        write!(self.0, "{name}:{value}\r\n").expect("writing to a string cannot fail");
    }

    fn extend(&mut self, fields: &[(&str, &dyn Display)]) {
        for (name, value) in fields {
            self.0.push_str(name);
            self.0.push(':');
            write!(self.0, "{value}").expect("writing to a string cannot fail");
            self.0.push_str("\r\n");
        }
    }

    /// Adds a size in bytes, and its `_human` form.
    fn add_size(&mut self, name: &str, bytes: usize) {
        self.add(name, bytes);
        let unit = (bytes.max(1).ilog2() / 10).min(4) as usize;
        let (scaled, precision) =
            (bytes as f64 / (1u64 << (10 * unit)) as f64, if unit == 0 { 0 } else { 2 });
        self.add(
            format_args!("{name}_human"),
            format_args!("{scaled:.precision$}{}", ["B", "K", "M", "G", "T"][unit]),
        );
    }
}

fn info(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let is_requested = |name: &str| args.clone().any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
    let (everything, defaults) =
        (is_requested("all") || is_requested("everything"), args.is_done() || is_requested("default"));
    context.state.stats.flush_sampled_timings(context.state.config.latency_tracking);
    // The replication offset must include the writes of this iteration.
    flush_effects(context.state);
    let mut fields = Fields(String::with_capacity(8 << 10));
    for (title, is_default, write_section) in SECTIONS {
        if everything || defaults && *is_default || is_requested(title) {
            let separator = if fields.0.is_empty() { "" } else { "\r\n" };
            write!(fields.0, "{separator}# {title}\r\n").expect("writing to a string cannot fail");
            write_section(context.state, &mut fields);
        }
    }
    context.reply.write_verbatim(fields.0.as_bytes());
    Ok(())
}

fn write_server(state: &ServerState, fields: &mut Fields) {
    static OS: LazyLock<String> = LazyLock::new(|| {
        let system = rustix::system::uname();
        [system.sysname(), system.release(), system.machine()].map(|part| part.to_string_lossy()).join(" ")
    });
    static EXECUTABLE: LazyLock<PathBuf> = LazyLock::new(|| std::env::current_exe().unwrap_or_default());
    let identity = &state.identity;
    let uptime_seconds = (state.clock.get_monotonic_ms() - identity.start_ms) / 1000;
    fields.extend(&[
        ("redis_version", &REDIS_VERSION),
        ("server_name", &"ringside"),
        ("ringside_version", &env!("CARGO_PKG_VERSION")),
        ("redis_mode", &"standalone"),
        ("os", &*OS),
        ("arch_bits", &usize::BITS),
        (
            "multiplexing_api",
            &state.process.io_reports.first().map_or("none", |report| report.get_multiplexing_api()),
        ),
        ("io_threads_active", &u8::from(state.process.io_thread_count > 1)),
        ("process_id", &std::process::id()),
        ("run_id", &identity.run_id),
        ("tcp_port", if state.config.port == 0 { &state.config.tls_port } else { &state.config.port }),
        ("server_time_usec", &(state.clock.get_unix_ns() / 1000)),
        ("uptime_in_seconds", &uptime_seconds),
        ("uptime_in_days", &(uptime_seconds / 86_400)),
        ("executable", &EXECUTABLE.display()),
        ("config_file", &state.config.config_file.clone().unwrap_or_default().display()),
    ]);
}

fn write_clients(state: &ServerState, fields: &mut Fields) {
    let count_clients =
        |predicate: fn(&Client) -> bool| state.clients.iter().filter(|client| predicate(client)).count();
    fields.extend(&[
        ("connected_clients", &count_clients(|client| !client.flags.contains(ClientFlags::REPLICA))),
        ("maxclients", &state.config.maxclients),
        ("blocked_clients", &count_clients(Client::is_waiting)),
        ("pubsub_clients", &count_clients(|client| client.flags.contains(ClientFlags::SUBSCRIBED))),
        ("watching_clients", &state.observers.watchers.count_clients()),
        ("total_watched_keys", &state.observers.watchers.count_keys()),
        ("total_blocking_keys", &state.observers.blocked_clients.count_keys()),
        ("tracking_clients", &count_clients(|client| client.tracking.is_some())),
    ]);
}

fn write_memory(state: &ServerState, fields: &mut Fields) {
    let (used_bytes, freer) = ((state.process.get_used_bytes)(), &state.observers.freer);
    fields.add_size("used_memory", used_bytes);
    if let Some(resident_bytes) = (state.process.get_resident_bytes)() {
        fields.add_size("used_memory_rss", resident_bytes);
        fields
            .add("mem_fragmentation_ratio", format_args!("{:.2}", resident_bytes as f64 / used_bytes as f64));
    }
    fields.add_size("used_memory_peak", state.stats.peak_memory_bytes.max(used_bytes));
    fields.add_size("total_system_memory", memory::get_system_bytes());
    fields.add_size("used_memory_lua", state.scripts.get_used_bytes());
    fields.add_size("maxmemory", state.config.maxmemory);
    fields.extend(&[
        ("used_memory_vm_eval", &state.scripts.get_used_bytes()),
        ("used_memory_vm_functions", &state.scripts.libraries.get_used_bytes()),
        ("number_of_cached_scripts", &state.scripts.count_scripts()),
        ("number_of_functions", &state.scripts.libraries.get_function_count()),
        ("number_of_libraries", &state.scripts.libraries.iter().len()),
        ("maxmemory_policy", &state.config.maxmemory_policy.get_name()),
        ("mem_not_counted_for_evict", &used_bytes.saturating_sub(get_counted_bytes(state))),
        ("mem_clients_normal", &state.client_memory.get_retained_bytes()),
        ("mem_replication_backlog", &state.replication.history.get_backlog_bytes()),
        ("mem_allocator", &"mimalloc"),
        ("mem_tracking_array", &state.observers.tracker.get_array_bytes()),
        ("mem_tracking_tables", &state.observers.tracker.get_table_bytes()),
        ("active_defrag_running", &u8::from(state.defragmenter.is_running())),
        ("active_defrag_moved_bytes", &state.defragmenter.get_moved_bytes()),
        ("lazyfree_pending_objects", &freer.get_pending_object_count()),
        ("lazyfree_pending_bytes", &freer.get_pending_bytes()),
        ("lazyfreed_objects", &(freer.get_freed_object_count() - state.stats.counts.freed_objects_at_reset)),
    ]);
}

fn write_persistence(state: &ServerState, fields: &mut Fields) {
    let persistence @ Persistence { aof, snapshots, .. } = &state.persistence;
    let [dump, rewrite] = [SnapshotKind::Dump, SnapshotKind::Rewrite].map(|kind| snapshots.get_history(kind));
    let format_status = |has_failed: bool| if has_failed { "err" } else { "ok" };
    let to_seconds =
        |duration_ms: Option<u64>| duration_ms.map_or(-1, |duration_ms| (duration_ms / 1000) as i64);
    let get_running_seconds = |kind| {
        to_seconds(snapshots.get_start_ms(kind).map(|start_ms| state.clock.get_monotonic_ms() - start_ms))
    };
    let (is_aof_enabled, is_loading) =
        (persistence.has_storage() && state.config.appendonly, persistence.is_loading());
    let is_rewriting = snapshots.is_running(SnapshotKind::Rewrite);
    fields.extend(&[
        ("loading", &u8::from(is_loading)),
        ("rdb_changes_since_last_save", &(state.observers.change_count - snapshots.get_saved_change_count())),
        ("rdb_bgsave_in_progress", &u8::from(snapshots.is_running(SnapshotKind::Dump) || dump.is_requested)),
        ("rdb_last_save_time", &(dump.success_unix_ms / 1000)),
        ("rdb_last_bgsave_status", &format_status(dump.error_message.is_some())),
        ("rdb_last_bgsave_time_sec", &to_seconds(dump.duration_ms)),
        ("rdb_current_bgsave_time_sec", &get_running_seconds(SnapshotKind::Dump)),
        ("rdb_saves", &dump.success_count),
        ("rdb_last_load_keys_loaded", &snapshots.get_loaded_key_count()),
        ("aof_enabled", &u8::from(is_aof_enabled)),
        ("aof_rewrite_in_progress", &u8::from(is_rewriting)),
        (
            "aof_rewrite_scheduled",
            &u8::from(
                rewrite.is_requested || is_aof_enabled && !aof.is_complete() && !is_rewriting && !is_loading,
            ),
        ),
        ("aof_last_rewrite_time_sec", &to_seconds(rewrite.duration_ms)),
        ("aof_current_rewrite_time_sec", &get_running_seconds(SnapshotKind::Rewrite)),
        ("aof_last_bgrewrite_status", &format_status(rewrite.error_message.is_some())),
        ("aof_rewrites", &rewrite.success_count),
        ("aof_last_write_status", &format_status(aof.get_error_message().is_some())),
    ]);
    if aof.is_open() {
        fields.extend(&[
            ("aof_current_size", &aof.get_size_bytes()),
            ("aof_base_size", &aof.get_base_bytes()),
            ("aof_buffer_length", &persistence.get_unwritten_bytes()),
            ("aof_journal_enabled", &u8::from(persistence.is_journal_enabled())),
        ]);
    }
    if let Some([loaded, total]) = persistence.get_loading_progress() {
        fields.extend(&[
            ("loading_total_bytes", &total),
            ("loading_loaded_bytes", &loaded),
            ("loading_loaded_perc", &format!("{:.2}", loaded as f64 * 100.0 / total.max(1) as f64)),
        ]);
    }
}

fn write_stats(state: &ServerState, fields: &mut Fields) {
    let (counts, keys, tracker) = (&state.stats.counts, &state.keyspace.stats, &state.observers.tracker);
    let tracked_entries: usize =
        state.keyspace.get_databases().iter().map(|database| database.get_tracked_count()).sum();
    fields.extend(&[
        ("total_connections_received", &counts.connections),
        ("total_commands_processed", &counts.commands),
        (
            "instantaneous_ops_per_sec",
            &state.stats.command_rate.compute_per_second(state.clock.get_monotonic_ms(), counts.commands),
        ),
        ("total_net_input_bytes", &counts.input_bytes),
        ("total_net_output_bytes", &counts.output_bytes),
        ("rejected_connections", &counts.rejected_connections),
        ("sync_full", &counts.full_syncs),
        ("sync_partial_ok", &counts.partial_syncs),
        ("sync_partial_err", &counts.rejected_partial_syncs),
        ("expired_keys", &keys.expired_keys),
        ("expired_subkeys", &keys.expired_fields),
        ("evicted_keys", &keys.evicted_keys),
        ("evicted_clients", &counts.evicted_clients),
        ("evicted_scripts", &counts.evicted_scripts),
        ("pubsub_channels", &state.observers.pubsub.get_subscribers(SubscriptionKind::Channel).len()),
        ("pubsub_patterns", &state.observers.pubsub.get_subscribers(SubscriptionKind::Pattern).len()),
        ("pubsubshard_channels", &state.observers.pubsub.get_subscribers(SubscriptionKind::Shard).len()),
        ("worker_jobs_started", &state.tasks.get_started_count()),
        ("worker_jobs_running", &state.tasks.len()),
        ("worker_key_lock_retries", &counts.key_lock_retries),
        ("keyspace_hits", &keys.hits),
        ("keyspace_misses", &keys.misses),
        ("tracking_total_keys", &(tracked_entries + tracker.get_missing_key_count())),
        ("tracking_total_items", &tracker.get_registration_count()),
        ("tracking_total_prefixes", &tracker.get_prefix_count()),
        ("tracking_missing_keys", &tracker.get_missing_key_count()),
        ("tracking_pushes_sent", &counts.invalidations),
        ("total_error_replies", &state.stats.errors.values().sum::<u64>()),
        ("client_query_buffer_limit_disconnections", &counts.query_limit_disconnections),
        ("client_output_buffer_limit_disconnections", &counts.output_limit_disconnections),
        ("acl_access_denied_auth", &counts.acl_denials[0]),
        ("acl_access_denied_cmd", &counts.acl_denials[1]),
        ("acl_access_denied_key", &counts.acl_denials[2]),
        ("acl_access_denied_channel", &counts.acl_denials[3]),
    ]);
}

fn write_replication(state: &ServerState, fields: &mut Fields) {
    let Replication { history, replicas, primary_link, failover, .. } = &state.replication;
    let (position, previous_position, backlog) =
        (history.get_position(), history.get_previous_position(), history.get_backlog());
    let (config, now_ms) = (&state.config, state.clock.get_monotonic_ms());
    fields.add("role", if primary_link.is_some() { "slave" } else { "master" });
    if let Some((link, primary)) = primary_link.as_ref().zip(config.replicaof.as_ref()) {
        let get_seconds_since = |ms: Option<u64>| ms.map_or(-1, |ms| ((now_ms - ms) / 1000) as i64);
        fields.extend(&[
            ("master_host", &primary.host),
            ("master_port", &primary.port),
            ("master_link_status", &if link.is_up() { "up" } else { "down" }),
            (
                "master_last_io_seconds_ago",
                &get_seconds_since(link.is_up().then_some(link.get_received_ms())),
            ),
            ("master_sync_in_progress", &u8::from(link.get_state() == LinkState::ReceivingRdb)),
            ("slave_read_repl_offset", &(position.offset + link.get_unapplied_bytes())),
            ("slave_repl_offset", &position.offset),
        ]);
        if link.get_state() == LinkState::ReceivingRdb {
            fields.add("master_sync_read_bytes", link.get_received_rdb_bytes());
        }
        if !link.is_up() {
            fields.add("master_link_down_since_seconds", get_seconds_since(link.get_disconnected_ms()));
        }
        link.get_error_message()
            .iter()
            .for_each(|message| fields.add("master_link_error", message.replace(char::is_control, " ")));
        fields.extend(&[
            ("replication_stopped", &u8::from(link.get_state() == LinkState::Stopped)),
            // Sentinel must not promote a replica whose data is known to differ, or to be falling behind.
            (
                "slave_priority",
                &if link.get_state() == LinkState::Stopped || is_replica_aof_failing(state) {
                    0
                } else {
                    config.replica_priority
                },
            ),
            ("slave_read_only", &u8::from(config.replica_read_only)),
            ("replica_announced", &u8::from(config.replica_announced)),
        ]);
    }
    fields.add("connected_slaves", replicas.iter().len());
    replicas.count_good(config, now_ms).iter().for_each(|good| fields.add("min_slaves_good_slaves", good));
    for (number, replica) in replicas.iter().enumerate() {
        let state_name = match replica.state {
            ReplicaState::WaitingForRdb => "wait_bgsave",
            ReplicaState::ReceivingRdb | ReplicaState::LoadingRdb => "send_bulk",
            ReplicaState::Online => "online",
        };
        let (host, port, offset) = (&replica.host, replica.options.port, replica.applied_offset.unwrap_or(0));
        let value = format_args!(
            "ip={host},port={port},state={state_name},offset={offset},lag={}",
            replica.get_lag_seconds(now_ms)
        );
        fields.add(format_args!("slave{number}"), value);
    }
    let failover = match (failover, primary_link) {
        (None, _) => "no-failover",
        (Some(_), None) => "waiting-for-sync",
        (Some(_), Some(_)) => "failover-in-progress",
    };
    fields.extend(&[
        ("master_failover_state", &failover),
        ("master_replid", &position.id),
        ("master_replid2", &previous_position.map_or("0".repeat(40), |previous| previous.id.clone())),
        ("master_repl_offset", &position.offset),
        ("second_repl_offset", &previous_position.map_or(-1, |previous| previous.offset as i64 + 1)),
        ("repl_backlog_active", &u8::from(backlog.is_some())),
        ("repl_backlog_size", &config.repl_backlog_size),
        ("repl_backlog_first_byte_offset", &backlog.map_or(0, |backlog| backlog.get_start_offset() + 1)),
        ("repl_backlog_histlen", &state.replication.history.get_backlog_bytes()),
    ]);
}

fn write_cpu(_: &ServerState, fields: &mut Fields) {
    for (suffix, time) in
        [("", usage::get_process_cpu_time()), ("_main_thread", usage::get_thread_cpu_time())]
    {
        fields.add(format_args!("used_cpu_sys{suffix}"), format_args!("{:.6}", time.system.as_secs_f64()));
        fields.add(format_args!("used_cpu_user{suffix}"), format_args!("{:.6}", time.user.as_secs_f64()));
    }
}

fn write_rings(state: &ServerState, fields: &mut Fields) {
    let reports = &state.process.io_reports;
    let sum_gauges =
        |gauge: fn(&IoStats) -> &Gauge| reports.iter().map(|report| gauge(report).get()).sum::<u64>();
    let (requests, calls) =
        (sum_gauges(|report| &report.request_count), sum_gauges(|report| &report.system_call_count));
    fields.extend(&[
        ("io_threads", &state.process.io_thread_count),
        ("ring_features", &reports.first().map(|report| report.features.join(",")).unwrap_or_default()),
        ("ring_requests", &requests),
        ("ring_system_calls", &calls),
        ("ring_commands_per_system_call", &format!("{:.2}", requests as f64 / calls.max(1) as f64)),
        ("ring_buffer_shortages", &sum_gauges(|report| &report.buffer_shortage_count)),
        ("ring_completion_overflows", &sum_gauges(|report| &report.overflow_count)),
    ]);
    for (number, report) in reports.iter().enumerate() {
        let [sockets, requests, calls] =
            [&report.socket_count, &report.request_count, &report.system_call_count].map(Gauge::get);
        let value = format_args!("sockets={sockets},requests={requests},system_calls={calls}");
        fields.add(format_args!("ring{number}"), value);
    }
}

fn list_command_stats(state: &ServerState) -> impl Iterator<Item = (&RegisteredCommand, &CommandStats)> {
    get_command_table().list_all().map(|command| (command, &state.stats.commands[command.id]))
}

fn write_command_stats(state: &ServerState, fields: &mut Fields) {
    for (command, stats) in
        list_command_stats(state).filter(|(_, stats)| stats.get_call_count() + stats.rejected_count > 0)
    {
        let (calls, total_us) = (stats.get_call_count(), stats.get_total_ns() / 1000);
        let mean = stats.get_total_ns() as f64 / 1000.0 / calls.max(1) as f64;
        let errors = format!("rejected_calls={},failed_calls={}", stats.rejected_count, stats.failed_count);
        let value = format_args!("calls={calls},usec={total_us},usec_per_call={mean:.2},{errors}");
        fields.add(format_args!("cmdstat_{}", command.full_name), value);
    }
}

fn write_error_stats(state: &ServerState, fields: &mut Fields) {
    for (code, count) in &state.stats.errors {
        fields.add(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

fn write_latency_stats(state: &ServerState, fields: &mut Fields) {
    let percentiles = &state.config.latency_tracking_info_percentiles;
    for (command, stats) in list_command_stats(state) {
        if let Some(histogram) = stats.get_histogram().filter(|_| state.config.latency_tracking) {
            let format_percentile =
                |p: &f64| format!("p{p}={:.3}", histogram.value_at_percentile(*p) as f64 / 1000.0);
            let values = percentiles.iter().map(format_percentile).collect::<Vec<_>>().join(",");
            fields.add(format_args!("latency_percentiles_usec_{}", command.full_name), values);
        }
    }
}

fn write_keyspace(state: &ServerState, fields: &mut Fields) {
    for (index, database) in
        state.keyspace.get_databases().iter().enumerate().filter(|(_, database)| !database.is_empty())
    {
        let (keys, expiring_count, mean) = (
            database.len(),
            database.get_volatile_count(),
            database.sample_mean_ttl_ms(state.clock.get_unix_ms()),
        );
        fields.add(
            format_args!("db{index}"),
            format_args!(
                "keys={keys},expires={expiring_count},avg_ttl={mean},subexpiry={}",
                database.get_volatile_hash_count()
            ),
        );
    }
}
