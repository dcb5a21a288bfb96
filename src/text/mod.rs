//! Redis's syntax for numbers and quoted arguments in requests, values and files.

mod fixed_point;
mod hex_float;
mod inline;
mod number;

pub use fixed_point::{format_binary_fraction, format_fixed_point, format_ten_thousandths};
pub use hex_float::parse_hex_float;
pub use inline::{quote_arg, split_args};
pub use number::{parse_integer, parse_unsigned};
