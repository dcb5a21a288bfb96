//! Code that the fuzz targets share. There is no seed corpus: each target's mutator periodically generates new inputs.

pub mod payloads;
#[path = "../../tests/engine/simulation/requests.rs"]
pub mod requests;
#[path = "../../tests/engine/support/mod.rs"]
pub mod support;
pub mod transcripts;

use fastrand::Rng;
pub use requests::{EXTREME_VALUES, POPULATE_TRANSCRIPT};

/// Declares a mutator. One time in `$period`, and for an empty input, `$generate` derives the next input from the last.
#[macro_export]
macro_rules! mutator {
    ($period:expr, $generate:expr) => {
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::mutate(data, size, max_size, seed, $period, $generate)
        });
    };
}

pub fn mutate(
    data: &mut [u8],
    size: usize,
    max_size: usize,
    seed: u32,
    period: u32,
    generate: fn(&mut Rng, &[u8]) -> Vec<u8>,
) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    if size > 1 && rng.u32(..period) > 0 {
        return libfuzzer_sys::fuzzer_mutate(data, size, max_size);
    }
    let next_input = generate(&mut rng, &data[..size]);
    let len = next_input.len().min(max_size);
    data[..len].copy_from_slice(&next_input[..len]);
    len
}

/// Returns one of the whitespace-separated `tokens`.
pub fn choose_token(rng: &mut Rng, tokens: &'static str) -> &'static str {
    rng.choice(tokens.split_whitespace().collect::<Vec<_>>()).expect("tokens is not empty")
}
