//! Geographic coordinates encoded as sorted-set scores.
//!
//! Each axis is bisected 26 times, and a point's score is the interleaved bits of its column and row. So a cell of
//! any coarser grid is one range of scores, and a search reads at most nine cells. The constants and the order of
//! operations are Redis's, so that results match to the last digit.

use std::f64::consts::PI;
use std::ops::Range;

use arrayvec::ArrayVec;

const FINEST_LEVEL: u32 = 26;
const MAX_LONGITUDE: f64 = 180.0;
/// The latitude limit of the Web Mercator projection.
const MAX_LATITUDE: f64 = 85.051_128_78;
const EARTH_RADIUS_M: f64 = 6_372_797.560_856;
const HALF_EQUATOR_M: f64 = 20_037_726.37;
const RADIANS_PER_DEGREE: f64 = PI / 180.0;

/// In degrees.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    pub fn is_valid(self) -> bool {
        self.longitude.abs() <= MAX_LONGITUDE && self.latitude.abs() <= MAX_LATITUDE
    }

    pub fn to_score(self) -> f64 {
        Cell::from_point(self, FINEST_LEVEL, MAX_LATITUDE).interleave_bits() as f64
    }

    /// Returns the centre of the cell that `score` encodes. Every score decodes to some point.
    #[inline]
    pub fn from_score(score: f64) -> Self {
        let bits = if score < 0.0 { score as i64 as u64 } else { score as u64 };
        let cell =
            Cell { column: extract_even_bits(bits >> 1), row: extract_even_bits(bits), level: FINEST_LEVEL };
        let get_midpoint = |span: Range<f64>, max: f64| ((span.start + span.end) / 2.0).clamp(-max, max);
        Self {
            longitude: get_midpoint(cell.get_longitude_range(), MAX_LONGITUDE),
            latitude: get_midpoint(cell.get_latitude_range(), MAX_LATITUDE),
        }
    }

    /// Returns the standard geohash, whose latitude range is ±90°. Its last character is always `0`.
    pub fn to_geohash(self) -> [u8; 11] {
        const ALPHABET: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let bits = Cell::from_point(self, FINEST_LEVEL, 90.0).interleave_bits() >> 2 << 5;
        std::array::from_fn(|index| ALPHABET[(bits >> (50 - 5 * index)) as usize % 32])
    }

    /// Returns the great-circle distance, by the haversine formula.
    pub fn compute_distance_m(self, other: Self) -> f64 {
        self.compute_distance_with_cosine_m(compute_cosine(self.latitude), other)
    }

    /// `cosine` is that of `self.latitude`.
    fn compute_distance_with_cosine_m(self, cosine: f64, other: Self) -> f64 {
        let half_sine =
            |from: f64, to: f64| ((to * RADIANS_PER_DEGREE - from * RADIANS_PER_DEGREE) / 2.0).sin();
        let longitude_sine = half_sine(self.longitude, other.longitude);
        if longitude_sine == 0.0 {
            return self.compute_latitude_distance_m(other);
        }
        let (latitude_sine, other_cosine) = if other.latitude == self.latitude {
            (0.0, cosine)
        } else {
            (half_sine(self.latitude, other.latitude), compute_cosine(other.latitude))
        };
        let haversine =
            latitude_sine * latitude_sine + cosine * other_cosine * longitude_sine * longitude_sine;
        2.0 * EARTH_RADIUS_M * haversine.min(1.0).sqrt().asin()
    }

    fn compute_latitude_distance_m(self, other: Self) -> f64 {
        EARTH_RADIUS_M * (other.latitude * RADIANS_PER_DEGREE - self.latitude * RADIANS_PER_DEGREE).abs()
    }
}

fn compute_cosine(degrees: f64) -> f64 {
    (degrees * RADIANS_PER_DEGREE).cos()
}

/// `MASKS[n]` has alternate runs of `2^n` ones and zeros.
const MASKS: [u64; 6] = {
    let (mut masks, mut n) = ([0; 6], 0);
    while n < masks.len() {
        masks[n] = u64::MAX / ((1 << (1 << n)) + 1);
        n += 1;
    }
    masks
};

/// Moves each of the low 32 bits from position `n` to position `2 * n`.
fn spread_bits(bits: u64) -> u64 {
    (0..5).rev().fold(bits, |bits, n| (bits | bits << (1 << n)) & MASKS[n])
}

fn extract_even_bits(bits: u64) -> u64 {
    (0..5).fold(bits & MASKS[0], |bits, n| (bits | bits >> (1 << n)) & MASKS[n + 1])
}

/// A cell of the grid that results from bisecting each axis `level` times.
#[derive(Clone, Copy, PartialEq)]
struct Cell {
    column: u64,
    row: u64,
    level: u32,
}

impl Cell {
    fn from_point(point: Point, level: u32, max_latitude: f64) -> Self {
        let index = |degrees: f64, max: f64| ((degrees + max) / (2.0 * max) * f64::from(1 << level)) as u64;
        Self {
            column: index(point.longitude, MAX_LONGITUDE),
            row: index(point.latitude, max_latitude),
            level,
        }
    }

    fn interleave_bits(self) -> u64 {
        spread_bits(self.column) << 1 | spread_bits(self.row)
    }

    fn get_score_range(self) -> Range<f64> {
        let score = |bits: u64| (bits << (2 * (FINEST_LEVEL - self.level))) as f64;
        score(self.interleave_bits())..score(self.interleave_bits() + 1)
    }

    fn get_degree_range(self, index: u64, max: f64) -> Range<f64> {
        let edge = |index: u64| index as i64 as f64 / f64::from(1 << self.level) * (2.0 * max) - max;
        edge(index)..edge(index + 1)
    }

    fn get_longitude_range(self) -> Range<f64> {
        self.get_degree_range(self.column, MAX_LONGITUDE)
    }

    fn get_latitude_range(self) -> Range<f64> {
        self.get_degree_range(self.row, MAX_LATITUDE)
    }

    /// Both axes wrap around.
    fn get_neighbour(self, east: i64, north: i64) -> Self {
        let shift = |index: u64, delta| {
            if delta == 0 { index } else { index.wrapping_add_signed(delta) % (1 << self.level) }
        };
        Self { column: shift(self.column, east), row: shift(self.row, north), ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Circle { radius_m: f64 },
    Box { width_m: f64, height_m: f64 },
}

/// A shape at a position.
pub struct Area {
    centre: Point,
    shape: Shape,
    centre_cosine: f64,
    /// No point is in the area if the haversine of its angle from the centre exceeds this.
    max_haversine: f64,
}

impl Area {
    pub fn new(centre: Point, shape: Shape) -> Self {
        let centre_cosine = compute_cosine(centre.latitude);
        let mut area = Self { centre, shape, centre_cosine, max_haversine: f64::INFINITY };
        area.exclude_beyond(match shape {
            Shape::Circle { radius_m } => radius_m,
            // By the triangle inequality.
            Shape::Box { width_m, height_m } => (width_m + height_m) / 2.0,
        });
        area
    }

    /// Allows [`compute_distance_if_within_m`](Self::compute_distance_if_within_m) to reject any point that is
    /// farther than `distance_m` from the centre.
    pub fn exclude_beyond(&mut self, distance_m: f64) {
        // Far more than the rounding errors of the bound and of the distance.
        let distance_m = distance_m * (1.0 + 1e-9) + 1e-3;
        self.max_haversine = self.max_haversine.min((distance_m / (2.0 * EARTH_RADIUS_M)).powi(2));
    }

    /// Returns a lower bound on the haversine of the angle from the centre to `point`. It needs no trigonometric
    /// function, and is tight for a nearby point.
    #[inline]
    fn compute_min_haversine(&self, point: Point) -> f64 {
        let get_angle = |from: f64, to: f64| ((to - from) * RADIANS_PER_DEGREE).abs();
        let bound_half_sine = |angle: f64| (angle * (0.5 - angle * angle * (1.0 / 48.0))).max(0.0);
        let latitude_angle = get_angle(self.centre.latitude, point.latitude);
        let longitude_angle = get_angle(self.centre.longitude, point.longitude);
        let cosine_product = self.centre_cosine * (self.centre_cosine - latitude_angle).max(0.0);
        bound_half_sine(latitude_angle).powi(2) + cosine_product * bound_half_sine(longitude_angle).powi(2)
    }

    /// Returns the distance from the centre to `point`, if `point` is within the area.
    #[inline]
    pub fn compute_distance_if_within_m(&self, point: Point) -> Option<f64> {
        if self.compute_min_haversine(point) > self.max_haversine {
            return None;
        }
        let compute_distance_m = || self.centre.compute_distance_with_cosine_m(self.centre_cosine, point);
        match self.shape {
            Shape::Circle { radius_m } => {
                Some(compute_distance_m()).filter(|&distance_m| distance_m <= radius_m)
            }
            Shape::Box { width_m, height_m } => {
                let is_within = point.compute_latitude_distance_m(self.centre) <= height_m / 2.0
                    && point.compute_distance_m(Point { longitude: self.centre.longitude, ..point })
                        <= width_m / 2.0;
                is_within.then(compute_distance_m)
            }
        }
    }
}

impl Shape {
    /// Returns distinct score ranges that cover the shape centred on `centre`.
    pub fn compute_score_ranges(self, centre: Point) -> impl Iterator<Item = Range<f64>> {
        /// (east, north) offsets, in the order in which Redis returns unsorted results.
        const NEIGHBOURS: [(i64, i64); 9] =
            [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];
        let (longitudes, latitudes) = self.compute_bounding_box(centre);
        // Degrees by which the shape exceeds a cell's west, east, south and north edges; negative if it is inside.
        let get_overhang = |cell: Cell| {
            let (cell_longitudes, cell_latitudes) = (cell.get_longitude_range(), cell.get_latitude_range());
            [
                cell_longitudes.start - longitudes.start,
                longitudes.end - cell_longitudes.end,
                cell_latitudes.start - latitudes.start,
                latitudes.end - cell_latitudes.end,
            ]
        };
        let mut centre_cell = Cell::from_point(centre, self.estimate_level(centre), MAX_LATITUDE);
        let sides =
            [(-1, 0), (1, 0), (0, -1), (0, 1)].map(|(east, north)| centre_cell.get_neighbour(east, north));
        if centre_cell.level > 1
            && sides.into_iter().enumerate().any(|(side, cell)| get_overhang(cell)[side] > 0.0)
        {
            centre_cell = Cell::from_point(centre, centre_cell.level - 1, MAX_LATITUDE);
        }
        let [skips_west, skips_east, skips_south, skips_north] =
            get_overhang(centre_cell).map(|degrees| centre_cell.level > 1 && degrees < 0.0);
        let mut cells = ArrayVec::<Cell, 9>::new();
        for (east, north) in NEIGHBOURS {
            let is_skipped = east < 0 && skips_west
                || east > 0 && skips_east
                || north < 0 && skips_south
                || north > 0 && skips_north;
            let cell = centre_cell.get_neighbour(east, north);
            if !is_skipped && !cells.contains(&cell) {
                cells.push(cell);
            }
        }
        cells.into_iter().map(Cell::get_score_range)
    }

    /// Returns the longitude and latitude ranges of the shape, which is widest on the side nearer a pole.
    fn compute_bounding_box(self, centre: Point) -> (Range<f64>, Range<f64>) {
        let (east_m, north_m) = match self {
            Self::Circle { radius_m } => (radius_m, radius_m),
            Self::Box { width_m, height_m } => (width_m / 2.0, height_m / 2.0),
        };
        let north = north_m / EARTH_RADIUS_M / RADIANS_PER_DEGREE;
        let widest_latitude =
            if centre.latitude < 0.0 { centre.latitude - north } else { centre.latitude + north };
        let east = east_m / EARTH_RADIUS_M / compute_cosine(widest_latitude) / RADIANS_PER_DEGREE;
        (centre.longitude - east..centre.longitude + east, centre.latitude - north..centre.latitude + north)
    }

    /// Returns the finest grid level whose cells are probably as large as the shape. Cells narrow towards the poles.
    fn estimate_level(self, centre: Point) -> u32 {
        let max_distance_m = match self {
            Self::Circle { radius_m } => radius_m,
            Self::Box { width_m, height_m } => width_m.hypot(height_m) / 2.0,
        };
        let doubling_count = (0..FINEST_LEVEL + 3)
            .take_while(|&n| max_distance_m * f64::from(1 << n) < HALF_EQUATOR_M)
            .count();
        let level_reduction =
            1 + [66.0, 80.0].into_iter().filter(|&limit| centre.latitude.abs() > limit).count();
        (doubling_count.saturating_sub(level_reduction) as u32).clamp(1, FINEST_LEVEL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn haversine_bound_rejects_no_point_on_the_boundary() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random_offset = |max: f64| (2.0 * rng.f64() - 1.0) * max;
        for _ in 0..100_000 {
            let centre = Point { longitude: random_offset(180.0), latitude: random_offset(85.0) };
            let max_offset = 10f64.powf(random_offset(6.0) - 3.0);
            let point = Point {
                longitude: (centre.longitude + random_offset(max_offset) + 180.0).rem_euclid(360.0) - 180.0,
                latitude: (centre.latitude + random_offset(max_offset)).clamp(-85.0, 85.0),
            };
            let radius_m = centre.compute_distance_m(point);
            let width_m = 2.0 * point.compute_distance_m(Point { longitude: centre.longitude, ..point });
            let height_m = 2.0 * point.compute_latitude_distance_m(centre);
            for shape in [Shape::Circle { radius_m }, Shape::Box { width_m, height_m }] {
                assert_eq!(Area::new(centre, shape).compute_distance_if_within_m(point), Some(radius_m));
            }
        }
    }

    #[test]
    fn score_ranges_contain_each_point_in_shape_once() {
        let (mut rng, mut match_count) = (fastrand::Rng::with_seed(1), 0);
        let mut random_offset = |max: f64| (2.0 * rng.f64() - 1.0) * max;
        for round in 0..2000 {
            let centre = Point { longitude: random_offset(180.0), latitude: random_offset(70.0) };
            let size_m = 10f64.powf(3.0 + random_offset(2.8));
            let shape = match round % 2 {
                0 => Shape::Circle { radius_m: size_m },
                _ => Shape::Box { width_m: size_m, height_m: size_m + random_offset(size_m) },
            };
            for _ in 0..20 {
                let longitude =
                    (centre.longitude + random_offset(size_m / 5e4) + 180.0).rem_euclid(360.0) - 180.0;
                let point = Point { longitude, latitude: centre.latitude + random_offset(size_m / 1e5) };
                let (score, stored) = (point.to_score(), Point::from_score(point.to_score()));
                assert!(point.compute_distance_m(stored) < 0.5);
                if Area::new(centre, shape).compute_distance_if_within_m(stored).is_some() {
                    assert_eq!(
                        shape.compute_score_ranges(centre).filter(|scores| scores.contains(&score)).count(),
                        1
                    );
                    match_count += 1;
                }
            }
        }
        assert!(match_count > 10_000);
    }
}
