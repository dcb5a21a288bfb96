//! The commands on keys.

mod bitmaps;
mod dump;
mod expiry;
mod geo;
mod hashes;
mod hyperloglog;
mod keys;
mod limits;
mod lists;
mod sets;
mod sort;
mod sorted_sets;
mod streams;
mod strings;
