//! HyperLogLog commands. A sketch is stored as a string value.

use super::prelude::*;
use crate::keyspace::Db;
use crate::types::Str;
use crate::types::hyperloglog::sparse::{MAX_SHORT_ZERO_RUN, Run};
use crate::types::hyperloglog::{
    CorruptSketch, Registers, Sketch, SketchMut, ZERO_REGISTERS, estimate_cardinality,
};

pub const FAMILY: Family = Family::new("hyperloglog", "HyperLogLog", Categories::HYPERLOGLOG, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::write("pfadd", -2, KeyPositions::First, pfadd)
        .with_flags(&[FAST, VARIABLE_TIME, DENY_OOM])
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key [element ...]", "Adds elements to a HyperLogLog."),
    CommandSpec::read("pfcount", -2, KeyPositions::ALL, pfcount)
        .with_flags(&[MAY_REPLICATE])
        .with_lock(LockMode::WriteAll)
        .with_cost(Cost::HandlerEstimate)
        .with_permission(KeyPermission::ReadOnly)
        .with_docs(
            "key [key ...]",
            "Returns the approximate cardinality of the union of one or more HyperLogLogs.",
        ),
    CommandSpec::write("pfmerge", -2, KeyPositions::ALL, pfmerge)
        .with_flags(&[DENY_OOM])
        .with_cost(Cost::HandlerEstimate)
        .with_lock(LockMode::WriteFirst)
        .with_permission(KeyPermission::ReadWriteFirst)
        .with_docs("destination [source ...]", "Merges HyperLogLogs into the destination key."),
    CommandSpec::write("pfdebug", 3, KeyPositions::SECOND, pfdebug)
        .with_flags(&[DENY_OOM, ADMIN])
        .with_permission(KeyPermission::ReadOnly)
        .with_docs(
            "<GETREG | DECODE | ENCODING | TODENSE> key",
            "Inspects or converts the internal encoding of a HyperLogLog.",
        ),
];

const PFADD_EVENT: KeyspaceEvent = EventClass::String.create_event("pfadd");

const DENSE_MERGE_NS: usize = 1500;
const SPARSE_NS_PER_BYTE: usize = 3;

impl From<CorruptSketch> for CommandError {
    fn from(CorruptSketch: CorruptSketch) -> Self {
        Self::new("INVALIDOBJ Corrupted HLL object detected")
    }
}

fn as_sketch(bytes: &[u8]) -> Result<Sketch<'_>, CommandError> {
    Sketch::new(bytes).ok_or(CommandError::new("WRONGTYPE Key is not a valid HyperLogLog string value."))
}

fn read_sketch<'a>(db: &'a mut Db, key: Key) -> Result<Option<Sketch<'a>>, CommandError> {
    db.read::<Str>(key)?.map(|string| as_sketch(string.bytes)).transpose()
}

/// Merges the sketches at `keys` into `registers`, and returns whether any of them is dense.
fn merge_sketches<'a>(
    context: &mut DataContext,
    keys: impl Iterator<Item = Key<'a>>,
    registers: &mut Registers,
) -> Result<bool, EarlyExit> {
    let (mut cost_ns, mut has_dense) = (0, false);
    for key in keys {
        if let Some(sketch) = read_sketch(&mut context.db, key)? {
            let runs = sketch.get_sparse_runs();
            has_dense |= runs.is_none();
            cost_ns += runs.map_or(DENSE_MERGE_NS, |runs| runs.get_size_bytes() * SPARSE_NS_PER_BYTE);
            // The budget checks each charge alone, so a copy checks the total.
            context.budget.clone().charge_cost(cost_ns)?;
            sketch.merge_into(registers)?;
        }
    }
    context.budget.charge_cost(cost_ns)?;
    Ok(has_dense)
}

fn pfadd(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let mut string = context.db.get_or_create_mut::<Str>(args.next_key()?)?;
    let is_new = string.is_new();
    if !is_new {
        as_sketch(string.as_bytes())?;
    }
    let (mut sketch, mut has_changed) =
        (SketchMut::new(string.get_bytes_mut(), context.config.hll_sparse_max_bytes), is_new);
    if is_new {
        sketch.mark_cache_stale();
    }
    // Corruption may be detected after some elements were added, which must still be recorded as a change.
    let add_result =
        args.try_for_each(|element| sketch.add_element(element).map(|is_updated| has_changed |= is_updated));
    string.mark_changed_if(has_changed, PFADD_EVENT);
    context.reply.write_bit(has_changed);
    Ok(add_result?)
}

fn pfcount(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let count = match args.len() {
        1 => compute_and_cache_count(context, args.next_key()?)?,
        _ => estimate_union_cardinality(context, args.take_keys())?,
    };
    context.reply.write_integer(count);
    Ok(())
}

/// Not inlined, so that reading a cached count does not probe the stack for `Registers`.
#[inline(never)]
fn estimate_union_cardinality<'a>(
    context: &mut DataContext,
    keys: impl Iterator<Item = Key<'a>>,
) -> Result<i64, EarlyExit> {
    let mut registers = ZERO_REGISTERS;
    merge_sketches(context, keys, &mut registers)?;
    Ok(estimate_cardinality(&registers))
}

/// The cached count is part of the string, which `GET` returns, so updating it is an ordinary write.
fn compute_and_cache_count(context: &mut DataContext, key: Key) -> Result<i64, EarlyExit> {
    let Some(sketch) = read_sketch(&mut context.db, key)? else { return Ok(0) };
    if let Some(count) = sketch.get_cached_count() {
        return Ok(count);
    }
    let count = estimate_union_cardinality(context, [key].into_iter())?;
    if !context.db.is_read_only() {
        let mut string = context.db.get_or_create_mut::<Str>(key)?;
        SketchMut::new(string.get_bytes_mut(), context.config.hll_sparse_max_bytes).set_cached_count(count);
    }
    Ok(count)
}

fn pfmerge(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let mut registers = ZERO_REGISTERS;
    let has_dense = merge_sketches(context, args.clone().take_keys(), &mut registers)?;
    let mut string = context.db.get_or_create_mut::<Str>(args.next_key()?)?;
    let mut sketch = SketchMut::new(string.get_bytes_mut(), context.config.hll_sparse_max_bytes);
    if has_dense {
        sketch.store_dense(&registers);
    } else {
        sketch.increase_registers(&registers)?;
    }
    sketch.mark_cache_stale();
    string.notify_event(PFADD_EVENT);
    context.reply.write_ok();
    Ok(())
}

fn pfdebug(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (name, key) = (args.next_bytes()?, args.next_key()?);
    let mut string = context.db.get_mut::<Str>(key)?.ok_or("ERR The specified key does not exist")?;
    let sketch = as_sketch(string.as_bytes())?;
    let is_sparse = sketch.get_sparse_runs().is_some();
    match &*name.to_ascii_lowercase() {
        b"encoding" => context.reply.write_status(if is_sparse { "sparse" } else { "dense" }),
        b"decode" => {
            let runs = sketch.get_sparse_runs().ok_or("ERR HLL encoding is not sparse")?;
            context.reply.write_text(&runs.map(format_run).collect::<Vec<_>>().join(" "));
        }
        name @ (b"getreg" | b"todense") => {
            let registers = sketch.decode_registers()?;
            if is_sparse {
                SketchMut::new(string.get_bytes_mut(), context.config.hll_sparse_max_bytes)
                    .store_dense(&registers);
            }
            if name == b"todense" {
                context.reply.write_bit(is_sparse);
            } else {
                context.reply.write_array_header(registers.len());
                registers.iter().for_each(|&value| context.reply.write_integer(value.into()));
            }
        }
        _ => return Err(format!("ERR Unknown PFDEBUG subcommand '{}'", escape_arg(name)).into()),
    }
    Ok(())
}

fn format_run(Run { value, len }: Run) -> String {
    match (value, len) {
        (0, ..=MAX_SHORT_ZERO_RUN) => format!("z:{len}"),
        (0, _) => format!("Z:{len}"),
        _ => format!("v:{value},{len}"),
    }
}
