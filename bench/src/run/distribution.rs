//! A workload's random distributions: of weighted items, key numbers and value sizes.

use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Context, ensure};
use fastrand::Rng;

/// The longest string that RESP servers accept by default.
pub const MAX_STRING_BYTES: usize = 512 << 20;

#[derive(Clone)]
pub struct WeightedChoice<T> {
    /// Each item with its cumulative weight.
    items: Vec<(u64, T)>,
}

impl<T> WeightedChoice<T> {
    pub fn new(entries: impl Iterator<Item = anyhow::Result<(u32, T)>>) -> anyhow::Result<Self> {
        let (mut items, mut total_weight) = (Vec::new(), 0);
        for entry in entries {
            let (weight, item) = entry?;
            total_weight += u64::from(weight);
            items.push((total_weight, item));
        }
        ensure!(total_weight > 0, "every weight is 0");
        Ok(Self { items })
    }

    pub fn get_single_item(&mut self) -> Option<&mut T> {
        if let [(_, item)] = &mut self.items[..] { Some(item) } else { None }
    }

    #[inline]
    pub fn choose_item(&mut self, rng: &mut Rng) -> &mut T {
        self.select_item(|total_weight| rng.u64(..total_weight))
    }

    /// `choose_sample(total_weight)` returns a number below `total_weight`.
    #[inline]
    pub fn select_item(&mut self, choose_sample: impl FnOnce(u64) -> u64) -> &mut T {
        let index = match self.items[..] {
            [] | [_] => 0,
            [.., (total_weight, _)] => {
                let sample = choose_sample(total_weight);
                self.items.partition_point(|&(cumulative_weight, _)| cumulative_weight <= sample)
            }
        };
        &mut self.items[index].1
    }
}

/// How a placeholder's number is chosen.
#[derive(Clone, Copy)]
pub enum Distribution {
    Uniform,
    Sequential,
    Zipf(Zipf),
    Hotspot(Hotspot),
}

impl Distribution {
    /// Returns a number below `count`. `sequence_number` counts the previous uses of the command.
    #[inline(always)]
    pub fn choose_number(&mut self, count: u64, sequence_number: u64, rng: &mut Rng) -> u64 {
        match self {
            Self::Uniform => rng.u64(..count),
            Self::Sequential => sequence_number % count,
            Self::Zipf(zipf) => zipf.compute_rank(rng.f64(), count),
            Self::Hotspot(hotspot) => hotspot.choose_number(count, rng),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Zipf {
    /// 1 minus the exponent.
    power: f64,
    /// The last `count` and the area under the density for it. Caching it halves the computation.
    cached_area: (u64, f64),
}

impl Zipf {
    /// Inverts the CDF of a continuous power law, which approximates Zipf's distribution without a table.
    #[inline(never)]
    fn compute_rank(&mut self, uniform_sample: f64, count: u64) -> u64 {
        let end = count as f64 + 1.0;
        if self.cached_area.0 != count {
            self.cached_area = (count, end.powf(self.power) - 1.0);
        }
        let rank = if self.power == 0.0 {
            end.powf(uniform_sample)
        } else {
            (1.0 + uniform_sample * self.cached_area.1).powf(self.power.recip())
        };
        (rank as u64).clamp(1, count) - 1
    }
}

impl FromStr for Zipf {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let exponent = text.parse::<f64>().ok().filter(|exponent| (0.0..=10.0).contains(exponent));
        Ok(Self { power: 1.0 - exponent.context("expected a number from 0 to 10")?, cached_area: (0, 0.0) })
    }
}

/// `request_fraction` of the requests go to the first `key_fraction` of the keys, and the rest to the other
/// keys.
#[derive(Clone, Copy)]
pub struct Hotspot {
    request_fraction: f64,
    key_fraction: f64,
}

impl Hotspot {
    #[inline(never)]
    fn choose_number(self, count: u64, rng: &mut Rng) -> u64 {
        let hot_key_count = ((count as f64 * self.key_fraction) as u64).clamp(1, count);
        if hot_key_count == count || rng.f64() < self.request_fraction {
            rng.u64(..hot_key_count)
        } else {
            rng.u64(hot_key_count..count)
        }
    }
}

impl FromStr for Hotspot {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parse_percentage = |text: &str| {
            Some(text.parse::<f64>().ok()? / 100.0).filter(|fraction| (0.0..=1.0).contains(fraction))
        };
        let hotspot = text.split_once(':').and_then(|(request_fraction, key_fraction)| {
            Some(Self {
                request_fraction: parse_percentage(request_fraction)?,
                key_fraction: parse_percentage(key_fraction)?,
            })
        });
        hotspot.context("expected two percentages, as in 90:10")
    }
}

/// Such as `32`, `16..4k` or `32:90,1k..64k:10`.
#[derive(Clone)]
pub struct SizeDistribution(WeightedChoice<RangeInclusive<usize>>);

impl SizeDistribution {
    pub fn get_fixed_size(&self) -> Option<usize> {
        let [(_, range)] = &self.0.items[..] else { return None };
        (range.start() == range.end()).then_some(*range.start())
    }

    pub fn choose_size(&mut self, rng: &mut Rng) -> usize {
        let range = self.0.choose_item(rng).clone();
        rng.usize(range)
    }
}

impl FromStr for SizeDistribution {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parse_part = |part: &str| {
            let (range, weight) = part.split_once(':').unwrap_or((part, "1"));
            let (min_text, max_text) = range.split_once("..").unwrap_or((range, range));
            let range = parse_bytes(min_text)?..=parse_bytes(max_text)?;
            ensure!(!range.is_empty(), "the minimum {min_text} exceeds the maximum {max_text}");
            Ok((weight.parse().with_context(|| format!("'{weight}' is not a weight"))?, range))
        };
        WeightedChoice::new(text.split(',').map(parse_part)).map(Self)
    }
}

fn parse_bytes(text: &str) -> anyhow::Result<usize> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit_bytes = match unit.to_ascii_lowercase().as_str() {
        "" => Some(1),
        "k" | "kb" => Some(1 << 10),
        "m" | "mb" => Some(1 << 20),
        _ => None,
    };
    let bytes = unit_bytes.and_then(|unit_bytes| digits.parse::<usize>().ok()?.checked_mul(unit_bytes));
    bytes
        .filter(|&bytes| bytes <= MAX_STRING_BYTES)
        .with_context(|| format!("'{text}' is not a size from 0 to 512m"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zipf_exponent_one_gives_each_decade_equal_probability() {
        for exponent in ["0.9999", "1"] {
            let mut zipf: Zipf = exponent.parse().unwrap();
            assert_eq!(zipf.compute_rank(0.99, 2), 1);
            assert_eq!(
                [0.0, 0.34, 0.67, 0.99999].map(|uniform_sample| zipf.compute_rank(uniform_sample, 999)),
                [0, 9, 101, 998]
            );
        }
    }

    #[test]
    fn hot_keys_receive_their_request_fraction() {
        let (hotspot, mut rng) = ("90:10".parse::<Hotspot>().unwrap(), Rng::with_seed(1));
        let hot_count = (0..10_000).filter(|_| hotspot.choose_number(1000, &mut rng) < 100).count();
        assert!((8900..9100).contains(&hot_count), "{hot_count}");
        assert_eq!(hotspot.choose_number(1, &mut rng), 0);
    }

    #[test]
    fn sizes_follow_their_ranges_and_weights() {
        let (mut sizes, mut rng) = ("1k:9,2..3".parse::<SizeDistribution>().unwrap(), Rng::with_seed(1));
        let drawn_sizes: Vec<_> = (0..10_000).map(|_| sizes.choose_size(&mut rng)).collect();
        let [large_count, two_byte_count, three_byte_count] =
            [1024, 2, 3].map(|size| drawn_sizes.iter().filter(|&&drawn_size| drawn_size == size).count());
        assert!(
            (400..600).contains(&two_byte_count)
                && (400..600).contains(&three_byte_count)
                && large_count + two_byte_count + three_byte_count == 10_000
        );
        assert_eq!(
            (sizes.get_fixed_size(), "1MB".parse::<SizeDistribution>().unwrap().get_fixed_size()),
            (None, Some(1 << 20))
        );
    }

    #[test]
    fn invalid_options_are_rejected() {
        for text in ["", "k", "-1", "1g", "513m", "9..1", "1..", "1:0", "1:x", "1,", "99999999999999999m"] {
            assert!(text.parse::<SizeDistribution>().is_err(), "{text}");
        }
        assert!(["nan", "-1", "inf"].iter().all(|text| text.parse::<Zipf>().is_err()));
        assert!(["90", "101:1", "90:nan"].iter().all(|text| text.parse::<Hotspot>().is_err()));
    }
}
