//! Tests of the public API.

mod decoding;
mod properties;
mod scanning;
