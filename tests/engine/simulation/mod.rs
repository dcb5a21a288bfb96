//! Seeded simulations: many clients, every declared command, virtual time.

mod caching;
mod extremes;
mod mixed;
mod ordering;
mod replay;
mod requests;
