//! Geospatial commands. An index is a sorted set whose scores encode the members' coordinates.

mod search;

use search::{SearchSyntax, find_georadius_key_positions, geosearch};

use super::prelude::*;
use super::sorted_sets::{ZaddOptions, propagate_floats_as_decimal};
use crate::resp::parse_double;
use crate::text::{format_fixed_point, format_ten_thousandths};
use crate::types::SortedSet;
use crate::types::geo::Point;
use crate::types::sorted_set::SortedSetView;

pub const FAMILY: Family = Family::new("geo", "Geospatial indexes", Categories::GEO, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::write("geoadd", -5, KeyPositions::First, geoadd)
        .with_flags(&[BOUNDED_TIME, DENY_OOM])
        .with_member_prefetch(4, 3)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key [NX | XX] [CH] longitude latitude member [longitude latitude member ...]",
            "Adds members to a geospatial index, or updates their coordinates.",
        ),
    CommandSpec::read("geopos", -2, KeyPositions::First, |context, args| {
        reply_with_points(context, args, write_point, ReplyBuffer::write_null_array)
    })
    .with_flags(&[BOUNDED_TIME])
    .with_member_prefetch(2, 1)
    .with_docs("key [member ...]", "Returns the longitude and latitude of members of a geospatial index."),
    CommandSpec::read("geohash", -2, KeyPositions::First, |context, args| {
        reply_with_points(context, args, write_geohash, ReplyBuffer::write_null)
    })
    .with_flags(&[BOUNDED_TIME])
    .with_member_prefetch(2, 1)
    .with_docs("key [member ...]", "Returns the geohash strings of members of a geospatial index."),
    CommandSpec::read("geodist", -4, KeyPositions::First, geodist)
        .with_flags(&[BOUNDED_TIME])
        .with_member_prefetch(2, 1)
        .with_docs(
            "key member1 member2 [M | KM | FT | MI]",
            "Returns the distance between two members of a geospatial index.",
        ),
    CommandSpec::read("geosearch", -7, KeyPositions::First, |context, args| {
        geosearch(context, args, SearchSyntax::Search { is_store: false })
    })
    .with_cost(Cost::HandlerEstimate)
    .with_docs(
        "key <FROMMEMBER member | FROMLONLAT longitude latitude> <BYRADIUS radius unit | BYBOX width \
             height unit> [ASC | DESC] [COUNT count [ANY]] [WITHCOORD] [WITHDIST] [WITHHASH]",
        "Returns the members of a geospatial index within a circle or a box.",
    ),
    CommandSpec::write("geosearchstore", -8, KeyPositions::FIRST_TWO, |context, args| {
        geosearch(context, args, SearchSyntax::Search { is_store: true })
    })
    .with_flags(&[DENY_OOM])
    .with_cost(Cost::HandlerEstimate)
    .with_lock(LockMode::WriteFirst)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "destination source <FROMMEMBER member | FROMLONLAT longitude latitude> <BYRADIUS radius unit | \
             BYBOX width height unit> [ASC | DESC] [COUNT count [ANY]] [STOREDIST]",
        "Stores the members of a geospatial index within a circle or a box in a key.",
    ),
    CommandSpec::write(
        "georadius",
        -6,
        KeyPositions::Computed(find_georadius_key_positions),
        |context, args| geosearch(context, args, SearchSyntax::Radius { may_store: true }),
    )
    .with_flags(&[DENY_OOM])
    .with_cost(Cost::HandlerEstimate)
    .with_lock(LockMode::WriteAllButFirst)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "key longitude latitude radius unit [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC | \
             DESC] [STORE key | STOREDIST key]",
        "Returns or stores the members within a radius of a point. Legacy form of GEOSEARCH FROMLONLAT \
             BYRADIUS.",
    ),
    CommandSpec::read("georadius_ro", -6, KeyPositions::First, |context, args| {
        geosearch(context, args, SearchSyntax::Radius { may_store: false })
    })
    .with_cost(Cost::HandlerEstimate)
    .with_docs(
        "key longitude latitude radius unit [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC | \
             DESC]",
        "Returns the members within a radius of a point. Read-only form of GEORADIUS.",
    ),
    CommandSpec::write(
        "georadiusbymember",
        -5,
        KeyPositions::Computed(find_georadius_key_positions),
        |context, args| geosearch(context, args, SearchSyntax::RadiusByMember { may_store: true }),
    )
    .with_flags(&[DENY_OOM])
    .with_cost(Cost::HandlerEstimate)
    .with_lock(LockMode::WriteAllButFirst)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "key member radius unit [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC | DESC] \
             [STORE key | STOREDIST key]",
        "Returns or stores the members within a radius of a member. Legacy form of GEOSEARCH FROMMEMBER \
             BYRADIUS.",
    ),
    CommandSpec::read("georadiusbymember_ro", -5, KeyPositions::First, |context, args| {
        geosearch(context, args, SearchSyntax::RadiusByMember { may_store: false })
    })
    .with_cost(Cost::HandlerEstimate)
    .with_docs(
        "key member radius unit [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC | DESC]",
        "Returns the members within a radius of a member. Read-only form of GEORADIUSBYMEMBER.",
    ),
];

fn parse_number(args: &mut Args, error: CommandError) -> Result<f64, CommandError> {
    parse_double(args.next_bytes()?).ok_or(error)
}

fn parse_point(args: &mut Args) -> Result<Point, CommandError> {
    let (longitude, latitude) =
        (parse_number(args, CommandError::NOT_FLOAT)?, parse_number(args, CommandError::NOT_FLOAT)?);
    let point = Some(Point { longitude, latitude }).filter(|point| point.is_valid());
    point.ok_or_else(|| format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}").into())
}

/// Parses a distance unit and returns its length in metres.
fn parse_unit_m(args: &mut Args) -> Result<f64, CommandError> {
    match args.next_keyword().as_deref() {
        Some(b"m") => Ok(1.0),
        Some(b"km") => Ok(1000.0),
        Some(b"ft") => Ok(0.3048),
        Some(b"mi") => Ok(1609.34),
        _ => Err(CommandError::new("ERR unsupported unit provided. please use M, KM, FT, MI")),
    }
}

fn get_member_point(set: SortedSetView, member: &[u8]) -> Option<Point> {
    set.get_score(member).map(Point::from_score)
}

fn write_point(reply: &mut ReplyBuffer, point: Point) {
    reply.write_array_header(2);
    for degrees in [point.longitude, point.latitude] {
        reply.write_formatted_double(format_fixed_point(degrees).as_bytes());
    }
}

fn write_geohash(reply: &mut ReplyBuffer, point: Point) {
    reply.write_bulk(&point.to_geohash());
}

fn write_distance(reply: &mut ReplyBuffer, distance: f64) {
    reply.write_text(&format_ten_thousandths((distance * 1e4).round_ties_even() as u64));
}

fn geoadd(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, mut options) = (args.next_key()?, ZaddOptions::default());
    while options.consume_basic_option(args) {}
    let is_contradictory = options.only_new && options.only_existing;
    ensure(!args.is_done() && args.len().is_multiple_of(3) && !is_contradictory, "ERR syntax error")?;
    let coordinate_indices = args.get_remaining_indices().step_by(3).flat_map(|index| [index, index + 1]);
    let mut members = Vec::with_capacity(args.len() / 3);
    while !args.is_done() {
        let score = parse_point(args)?.to_score();
        members.push((args.next_bytes()?, score));
    }
    options.add_members(context, key, &members)?;
    propagate_floats_as_decimal(context, args, coordinate_indices);
    Ok(())
}

fn reply_with_points(
    context: &mut DataContext,
    args: &mut Args,
    write_found: fn(&mut ReplyBuffer, Point),
    write_missing: fn(&mut ReplyBuffer),
) -> CommandResult {
    let set = context.db.read::<SortedSet>(args.next_key()?)?.unwrap_or_default();
    context.reply.write_array_header(args.len());
    for member in args {
        match get_member_point(set, member) {
            Some(point) => write_found(context.reply, point),
            None => write_missing(context.reply),
        }
    }
    Ok(())
}

fn geodist(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, from, to) = (args.next_key()?, args.next_bytes()?, args.next_bytes()?);
    let unit_m = if args.len() == 1 { parse_unit_m(args)? } else { 1.0 };
    args.ensure_done()?;
    let set = context.db.read::<SortedSet>(key)?.unwrap_or_default();
    match get_member_point(set, from).zip(get_member_point(set, to)) {
        Some((from, to)) => write_distance(context.reply, from.compute_distance_m(to) / unit_m),
        None => context.reply.write_null(),
    }
    Ok(())
}
