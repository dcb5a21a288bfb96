//! The real program over real sockets. The modules follow those of `src/`, in one binary that is linked once.

mod acl;
mod memory;
mod net;
mod persistence;
mod rename_command;
mod replication;
mod script;
mod server;
mod slot_cache;
mod support;
