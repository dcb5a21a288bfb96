//! Each family of commands.

mod data;
mod server;
