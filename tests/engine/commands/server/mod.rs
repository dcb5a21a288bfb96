//! The commands on the connection and the server.

mod client_control;
mod config;
mod connection;
mod introspection;
mod latency;
mod pubsub;
mod transactions;
