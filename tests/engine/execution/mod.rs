//! Blocking, jobs, eviction and effects, which apply to many commands.

mod blocking;
pub mod effects;
mod eviction;
mod jobs;
mod lazy_free;
mod scaling;
