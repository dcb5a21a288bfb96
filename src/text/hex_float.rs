//! C's hexadecimal floating-point syntax, such as `0x1.8p3`.

use rustc_apfloat::{Float, Round, StatusAnd};

/// Parses `text`, which starts with `0x` after an optional sign. The status reports overflow and underflow.
pub fn parse_hex_float<F: Float>(text: &str) -> Option<StatusAnd<F>> {
    // The exponent is optional in C, but `rustc_apfloat` requires it.
    let exponent = if text.contains(['p', 'P']) { "" } else { "p0" };
    F::from_str_r(&[text, exponent].concat(), Round::NearestTiesToEven).ok()
}
