//! The server's histogram configuration and export format.

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::{Serializer, V2DeflateSerializer};

/// A histogram of durations in nanoseconds.
pub type Histogram = hdrhistogram::Histogram<u64>;

const MAX_DURATION_NS: u64 = 3600 * 1_000_000_000;
/// Gives 1% precision in 36 KB. A third digit would use seven times as much CPU cache.
const SIGNIFICANT_DIGITS: u8 = 2;

/// Creates a histogram with fixed bounds, so that recording never allocates.
pub fn new_histogram() -> Histogram {
    Histogram::new_with_bounds(1, MAX_DURATION_NS, SIGNIFICANT_DIGITS).expect("the bounds are valid")
}

/// Returns `histogram` in base64 of the compressed V2 encoding, as used by HdrHistogram libraries and interval logs.
pub fn export_histogram(histogram: &Histogram) -> String {
    let mut bytes = Vec::new();
    V2DeflateSerializer::new().serialize(histogram, &mut bytes).expect("counts fit in 63 bits");
    BASE64_STANDARD.encode(bytes)
}

#[cfg(test)]
mod tests {
    use hdrhistogram::serialization::Deserializer;

    use super::*;

    #[test]
    fn exported_histogram_round_trips() {
        let mut histogram = new_histogram();
        for (duration_ns, count) in [(0, 1), (250, 1000), (3_000_000, 7), (u64::MAX, 1)] {
            histogram.saturating_record_n(duration_ns, count);
        }
        let text = export_histogram(&histogram);
        assert!(text.starts_with("HISTF"), "{text}");
        let bytes = BASE64_STANDARD.decode(text).unwrap();
        assert_eq!(Deserializer::new().deserialize::<u64, _>(&mut &bytes[..]).unwrap(), histogram);
    }
}
