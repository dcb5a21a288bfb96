//! `GEOSEARCH`, `GEOSEARCHSTORE` and the legacy `GEORADIUS` commands, which differ only in syntax.

use std::ops::ControlFlow;

use super::{get_member_point, parse_number, parse_point, parse_unit_m, write_distance, write_point};
use crate::command_api::ExecutionBudget;
use crate::commands::data::prelude::*;
use crate::commands::data::sorted_sets::store_sorted_set;
use crate::resp::Request;
use crate::types::geo::{Area, Point, Shape};
use crate::types::sorted_set::{Direction, ScoredMember, SortedSetView, compare_members};
use crate::types::{SortedSet, ValueType};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SearchSyntax {
    Search { is_store: bool },
    Radius { may_store: bool },
    RadiusByMember { may_store: bool },
}

/// Returns the argument indexes of the source key of `GEORADIUS` and of its last destination key.
pub fn find_georadius_key_positions(request: Request) -> Vec<usize> {
    let (mut positions, mut index) = (vec![1], 5);
    while index + 1 < request.get_arg_count() {
        if [&b"store"[..], b"storedist"].iter().any(|name| request.get_arg(index).eq_ignore_ascii_case(name))
        {
            index += 1;
            positions = vec![1, index];
        }
        index += 1;
    }
    positions
}

#[derive(Default)]
struct GeoQuery<'a> {
    centre: Point,
    /// Whether `centre` was given as a member. `None` until a centre is parsed.
    is_from_member: Option<bool>,
    shape: Option<Shape>,
    unit_m: f64,
    order: Option<Direction>,
    count: Option<usize>,
    /// `ANY`: the search stops at the first `count` matches, which may not be the nearest.
    accepts_any: bool,
    with_distance: bool,
    with_score: bool,
    with_point: bool,
    destination: Option<Key<'a>>,
    stores_distance: bool,
}

struct GeoMatch<'a> {
    member: &'a [u8],
    score: f64,
    distance_m: f64,
}

/// Argument parsing. If `set` is `None`, the checks that depend on it are skipped.
impl<'a> GeoQuery<'a> {
    fn parse_args(
        &mut self,
        args: &mut Args<'a>,
        syntax: SearchSyntax,
        set: Option<SortedSetView>,
    ) -> CommandResult {
        match syntax {
            SearchSyntax::Search { .. } => {}
            SearchSyntax::RadiusByMember { .. } if set.is_none() => drop(args.nth(2)),
            SearchSyntax::RadiusByMember { .. } => {
                self.parse_member(args, set).and_then(|()| self.parse_circle(args))?
            }
            SearchSyntax::Radius { .. } => self.parse_centre(args).and_then(|()| self.parse_circle(args))?,
        }
        while let Some(option) = args.next_keyword() {
            self.parse_option(&option, args, syntax, set)?;
        }
        let is_search = matches!(syntax, SearchSyntax::Search { .. });
        if self.destination.is_some() && self.count_extra_fields() > 0 {
            let store_syntax = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            return Err(format!(
                "ERR {store_syntax} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )
            .into());
        }
        if is_search && (self.is_from_member.is_none() || self.shape.is_none()) {
            let missing_options =
                if self.is_from_member.is_none() { "FROMMEMBER or FROMLONLAT" } else { "BYRADIUS and BYBOX" };
            let name = escape_arg(args.get_request().get_arg(0));
            return Err(format!("ERR exactly one of {missing_options} can be specified for {name}").into());
        }
        ensure(!self.accepts_any || self.count.is_some(), "ERR the ANY argument requires COUNT argument")?;
        Ok(())
    }

    fn parse_option(
        &mut self,
        option: &[u8],
        args: &mut Args<'a>,
        syntax: SearchSyntax,
        set: Option<SortedSetView>,
    ) -> CommandResult {
        let is_search = matches!(syntax, SearchSyntax::Search { .. });
        let may_store = matches!(
            syntax,
            SearchSyntax::Radius { may_store: true } | SearchSyntax::RadiusByMember { may_store: true }
        );
        match (option, args.len()) {
            (b"withdist", _) => self.with_distance = true,
            (b"withhash", _) => self.with_score = true,
            (b"withcoord", _) => self.with_point = true,
            (b"any", _) => self.accepts_any = true,
            (b"asc", _) => self.order = Some(Direction::Ascending),
            (b"desc", _) => self.order = Some(Direction::Descending),
            (b"count", _) => {
                let count = args.next_integer()?;
                ensure(count > 0, "ERR COUNT must be > 0")?;
                self.count = Some(count as usize);
            }
            (b"store" | b"storedist", _) if may_store => {
                (self.destination, self.stores_distance) = (Some(args.next_key()?), option == b"storedist");
            }
            (b"storedist", _) if syntax == (SearchSyntax::Search { is_store: true }) => {
                self.stores_distance = true
            }
            _ if !is_search => return Err(CommandError::SYNTAX.into()),
            (b"frommember", _) if self.is_from_member != Some(false) => self.parse_member(args, set)?,
            (b"fromlonlat", 2..) if self.is_from_member != Some(true) => self.parse_centre(args)?,
            (b"byradius", 2..) if !matches!(self.shape, Some(Shape::Box { .. })) => {
                self.parse_circle(args)?
            }
            (b"bybox", 3..) if !matches!(self.shape, Some(Shape::Circle { .. })) => self.parse_box(args)?,
            _ => return Err(CommandError::SYNTAX.into()),
        }
        Ok(())
    }

    fn parse_centre(&mut self, args: &mut Args) -> CommandResult {
        (self.centre, self.is_from_member) = (parse_point(args)?, Some(false));
        Ok(())
    }

    fn parse_member(&mut self, args: &mut Args, set: Option<SortedSetView>) -> CommandResult {
        let member = args.next_bytes()?;
        if let Some(set) = set {
            self.centre =
                get_member_point(set, member).ok_or("ERR could not decode requested zset member")?;
        }
        self.is_from_member = Some(true);
        Ok(())
    }

    fn parse_circle(&mut self, args: &mut Args) -> CommandResult {
        let radius = parse_number(args, CommandError::new("ERR need numeric radius"))?;
        ensure(radius >= 0.0, "ERR radius cannot be negative")?;
        self.unit_m = parse_unit_m(args)?;
        self.shape = Some(Shape::Circle { radius_m: radius * self.unit_m });
        Ok(())
    }

    fn parse_box(&mut self, args: &mut Args) -> CommandResult {
        let width = parse_number(args, CommandError::new("ERR need numeric width"))?;
        let height = parse_number(args, CommandError::new("ERR need numeric height"))?;
        ensure(width >= 0.0 && height >= 0.0, "ERR height or width cannot be negative")?;
        self.unit_m = parse_unit_m(args)?;
        self.shape = Some(Shape::Box { width_m: width * self.unit_m, height_m: height * self.unit_m });
        Ok(())
    }
}

/// Query execution and replies.
impl GeoQuery<'_> {
    /// Every candidate may match, unless `COUNT` lets the search reject the more distant ones.
    fn estimate_cost_ns(&self, candidate_count: usize) -> usize {
        const NS_PER_CANDIDATE: usize = 50;
        const NS_PER_MATCH: usize = 200;
        let max_match_count =
            self.count.filter(|_| self.order != Some(Direction::Descending)).unwrap_or(usize::MAX);
        candidate_count * NS_PER_CANDIDATE + candidate_count.min(max_match_count) * NS_PER_MATCH
    }

    fn find_matches<'s>(
        &self,
        set: SortedSetView<'s>,
        shape: Shape,
        budget: &mut ExecutionBudget,
    ) -> Result<Vec<GeoMatch<'s>>, EarlyExit> {
        let score_ranges = shape.compute_score_ranges(self.centre);
        if let SortedSetView::Packed(_) = set {
            // Each rank query would scan a packed set, so it is decoded once.
            let mut members = Vec::with_capacity(set.len());
            members.extend(set.iter());
            budget.charge_cost(self.estimate_cost_ns(members.len()))?;
            let count_below = |bound: f64| members.partition_point(|&(_, score)| score < bound);
            let cells =
                score_ranges.map(|scores| &members[count_below(scores.start)..count_below(scores.end)]);
            return Ok(self.select_matches(cells.flatten().copied(), shape));
        }
        let ranks: Vec<_> =
            score_ranges.map(|scores| set.count_below(scores.start)..set.count_below(scores.end)).collect();
        budget.charge_cost(self.estimate_cost_ns(ranks.iter().map(|ranks| ranks.len()).sum()))?;
        Ok(self.select_matches(
            ranks.into_iter().flat_map(|ranks| set.iter_range(ranks, Direction::Ascending)),
            shape,
        ))
    }

    /// Matches at equal distances keep the order of `candidates`.
    fn select_matches<'s>(
        &self,
        mut candidates: impl Iterator<Item = ScoredMember<'s>>,
        shape: Shape,
    ) -> Vec<GeoMatch<'s>> {
        let count = self.count.unwrap_or(usize::MAX);
        let order =
            self.order.or((self.count.is_some() && !self.accepts_any).then_some(Direction::Ascending));
        let sort_and_truncate = |matches: &mut Vec<GeoMatch>| {
            // A distance is not negative, so its bits have the same order.
            match order {
                Some(Direction::Ascending) => matches.sort_by_key(|found| found.distance_m.to_bits()),
                Some(Direction::Descending) => matches.sort_by_key(|found| !found.distance_m.to_bits()),
                None => {}
            }
            matches.truncate(count);
        };
        let (mut area, mut matches) = (Area::new(self.centre, shape), Vec::new());
        _ = candidates.try_for_each(|(member, score)| {
            if let Some(distance_m) = area.compute_distance_if_within_m(Point::from_score(score)) {
                matches.push(GeoMatch { member, score, distance_m });
                if self.accepts_any && matches.len() == count {
                    return ControlFlow::Break(());
                }
                // Only a point that is nearer than the best `count` so far can be in the result.
                if order == Some(Direction::Ascending) && matches.len() / 2 == count {
                    sort_and_truncate(&mut matches);
                    area.exclude_beyond(matches[count - 1].distance_m);
                }
            }
            ControlFlow::Continue(())
        });
        sort_and_truncate(&mut matches);
        matches
    }

    fn count_extra_fields(&self) -> usize {
        usize::from(self.with_distance) + usize::from(self.with_score) + usize::from(self.with_point)
    }

    fn write_match(&self, reply: &mut ReplyBuffer, geo_match: &GeoMatch) {
        if self.count_extra_fields() > 0 {
            reply.write_array_header(1 + self.count_extra_fields());
        }
        reply.write_bulk(geo_match.member);
        if self.with_distance {
            write_distance(reply, geo_match.distance_m / self.unit_m);
        }
        if self.with_score {
            reply.write_integer(geo_match.score as i64);
        }
        if self.with_point {
            write_point(reply, Point::from_score(geo_match.score));
        }
    }

    fn build_sorted_set(&self, matches: &[GeoMatch]) -> SortedSet {
        let get_score = |geo_match: &GeoMatch| {
            if self.stores_distance { geo_match.distance_m / self.unit_m } else { geo_match.score }
        };
        let mut members: Vec<_> =
            matches.iter().map(|geo_match| (geo_match.member, get_score(geo_match))).collect();
        members.sort_unstable_by(compare_members);
        SortedSet::from_sorted(&members)
    }
}

pub fn geosearch(context: &mut DataContext, args: &mut Args, syntax: SearchSyntax) -> CommandResult {
    let destination =
        (syntax == SearchSyntax::Search { is_store: true }).then(|| args.next_key()).transpose()?;
    let set = context.db.read::<SortedSet>(args.next_key()?)?;
    let mut query = GeoQuery { destination, ..GeoQuery::default() };
    query.parse_args(args, syntax, set)?;
    let matches = set
        .zip(query.shape)
        .map(|(set, shape)| query.find_matches(set, shape, context.budget))
        .transpose()?
        .unwrap_or_default();
    if let Some(key) = query.destination {
        let result = query.build_sorted_set(&matches);
        // Propagate the result, since another server may break ties or round a distance's last digit differently.
        if query.count.is_some() || query.stores_distance {
            propagate!(context, "UNLINK", key);
            if !matches.is_empty() {
                let members = result.get_view().iter_range(0..matches.len(), Direction::Ascending);
                propagate!(context, "ZADD", key; members.flat_map(|(member, score)| [score.to_string().into(), member.to_vec()]));
            }
        }
        return store_sorted_set(
            context,
            key,
            result,
            if destination.is_some() { "geosearchstore" } else { "georadiusstore" },
        );
    }
    context.reply.write_array_header(matches.len());
    matches.iter().for_each(|geo_match| query.write_match(context.reply, geo_match));
    Ok(())
}
