//! `LATENCY`: the histograms of commands and stages, the latency monitor, and the doctor.

use std::mem;
use std::path::Path;

use super::prelude::*;
use crate::command_api::escape_name;
use crate::command_api::{RegisteredCommand, get_command_table};
use crate::telemetry::{self, Stage, doctor};

pub const LATENCY: ServerCommand =
    ServerCommand::container("latency", SUBCOMMANDS).with_docs("", "Reports on latency.");

const SUBCOMMANDS: &[ServerCommand] = &[
    ServerCommand::server("histogram", -2, latency_histogram)
        .with_flags(&[ADMIN])
        .with_docs("[command [command ...]]", "Returns the durations of commands, in power-of-two buckets."),
    ServerCommand::server("stages", 2, latency_stages)
        .with_flags(&[ADMIN])
        .with_docs("", "Returns percentiles, in microseconds, for each stage of a request."),
    ServerCommand::server("export", -2, latency_export).with_flags(&[ADMIN]).with_docs(
        "[stage|command]",
        "Returns a histogram in HdrHistogram's encoding, or lists those that exist.",
    ),
    ServerCommand::server("latest", 2, latency_latest)
        .with_flags(&[ADMIN])
        .with_docs("", "Returns the latest and the worst spike of each event."),
    ServerCommand::server("history", 3, latency_history)
        .with_flags(&[ADMIN])
        .with_docs("event", "Returns the spikes of an event."),
    ServerCommand::server("graph", 3, latency_graph)
        .with_flags(&[ADMIN])
        .with_docs("event", "Draws the spikes of an event."),
    ServerCommand::server("reset", -2, latency_reset)
        .with_flags(&[ADMIN])
        .with_docs("[event|stage ...]", "Resets the named events and stages, or all of them."),
    ServerCommand::server("doctor", 2, latency_doctor)
        .with_flags(&[ADMIN])
        .with_docs("", "Checks the host, and reports what to change and why."),
];

const PERCENTILES: [(&str, f64); 6] =
    [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("p99.9", 99.9), ("p99.99", 99.99), ("max", 100.0)];

fn latency_histogram(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let mut commands: Vec<&RegisteredCommand> = if args.is_done() {
        get_command_table().list_all().collect()
    } else {
        let named_commands = args.filter_map(|name| get_command_table().find_declared(name));
        named_commands.flat_map(|command| [command].into_iter().chain(&command.children)).collect()
    };
    commands.sort_by_key(|command| command.id);
    commands.dedup_by_key(|command| command.id);
    context.state.stats.flush_sampled_timings(context.state.config.latency_tracking);
    let stats = &context.state.stats.commands;
    let histograms: Vec<_> = commands
        .iter()
        .filter_map(|command| Some((command.full_name, stats[command.id].get_histogram()?)))
        .collect();
    let reply = &mut context.reply;
    reply.write_map_header(histograms.len());
    for (name, histogram) in histograms {
        reply.write_text(name);
        reply.write_map_header(2);
        reply.write_text("calls");
        reply.write_integer(histogram.len() as i64);
        reply.write_text("histogram_usec");
        let buckets: Vec<_> =
            histogram.iter_log(1024, 2.0).filter(|bucket| bucket.count_since_last_iteration() > 0).collect();
        reply.write_map_header(buckets.len());
        let mut cumulative_count = 0;
        for bucket in buckets {
            cumulative_count += bucket.count_since_last_iteration();
            reply.write_integer(((bucket.value_iterated_to() + 1) / 1000) as i64);
            reply.write_integer(cumulative_count as i64);
        }
    }
    Ok(())
}

fn latency_stages(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    let reply = &mut context.reply;
    reply.write_map_header(Stage::ALL.len());
    for stage in Stage::ALL {
        let histogram = context.state.stats.stages.get_histogram(stage);
        reply.write_text(stage.get_name());
        reply.write_map_header(1 + PERCENTILES.len());
        reply.write_text("count");
        reply.write_integer(histogram.len() as i64);
        for (name, percentile) in PERCENTILES {
            reply.write_text(name);
            reply.write_double(histogram.value_at_percentile(percentile) as f64 / 1000.0);
        }
    }
    Ok(())
}

fn latency_export(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    args.ensure_at_most(1)?;
    context.state.stats.flush_sampled_timings(context.state.config.latency_tracking);
    let stats = &context.state.stats;
    let stage_histograms = Stage::ALL.map(|stage| (stage.get_name(), stats.stages.get_histogram(stage)));
    let command_histograms = get_command_table()
        .list_all()
        .filter_map(|command| Some((command.full_name, stats.commands[command.id].get_histogram()?)));
    let histograms: Vec<_> = stage_histograms.into_iter().chain(command_histograms).collect();
    let names: Vec<_> = histograms.iter().map(|(name, _)| *name).collect();
    let Some(requested_name) = args.next() else {
        context.reply.write_bulk_array(names);
        return Ok(());
    };
    let (_, histogram) = histograms
        .iter()
        .find(|(name, _)| requested_name.eq_ignore_ascii_case(name.as_bytes()))
        .ok_or_else(|| {
            format!(
                "ERR No histogram named '{}'. There are: {}",
                escape_name(requested_name),
                names.join(", ")
            )
        })?;
    context.reply.write_text(&telemetry::export_histogram(histogram));
    Ok(())
}

fn latency_latest(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    let (events, reply) = (&context.state.slow_log.latency_events.0, &mut context.reply);
    reply.write_array_header(events.len());
    for (event, history) in events {
        reply.write_array_header(4);
        reply.write_text(event);
        for number in [history.get_latest().unix_seconds, history.get_latest().duration_ms, history.max_ms] {
            reply.write_integer(number as i64);
        }
    }
    Ok(())
}

fn latency_history(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let (history, reply) =
        (context.state.slow_log.latency_events.get_history(args.next_bytes()?), &mut context.reply);
    reply.write_array_header(history.map_or(0, |history| history.spikes.len()));
    for spike in history.iter().flat_map(|history| &history.spikes) {
        reply.write_array_header(2);
        reply.write_integer(spike.unix_seconds as i64);
        reply.write_integer(spike.duration_ms as i64);
    }
    Ok(())
}

fn latency_graph(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let (event, state) = (args.next_bytes()?, &context.state);
    let event_name = escape_name(event);
    let history = state
        .slow_log
        .latency_events
        .get_history(event)
        .ok_or_else(|| format!("ERR No samples available for event '{event_name}'"))?;
    context
        .reply
        .write_verbatim(history.render_graph(&event_name, state.clock.get_unix_ms() / 1000).as_bytes());
    Ok(())
}

/// As in Redis, the reply counts events. Stages always exist, so they do not count.
fn latency_reset(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let (spikes, stages) = (&mut context.state.slow_log.latency_events, &mut context.state.stats.stages);
    let mut removed_count = 0;
    if args.is_done() {
        removed_count = mem::take(spikes).0.len();
        Stage::ALL.into_iter().for_each(|stage| stages.reset_stage(stage));
    }
    for name in args {
        match Stage::from_name(name) {
            Some(stage) => stages.reset_stage(stage),
            None => removed_count += usize::from(spikes.reset_event(name)),
        }
    }
    context.reply.write_count(removed_count);
    Ok(())
}

fn latency_doctor(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    let state = &context.state;
    let threshold_ms = state.config.latency_monitor_threshold;
    let spikes = doctor::describe_spikes(
        &state.slow_log.latency_events,
        threshold_ms,
        state.clock.get_unix_ms() / 1000,
    );
    context.run_io_job(move |reply| {
        reply.write_verbatim((spikes + doctor::check_host(Path::new("/")).trim_end() + "\n").as_bytes());
    })
}
