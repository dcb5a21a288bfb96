//! Client-side caching.

mod freshness;
pub mod invalidation;
