//! The commands. Each is a [declaration](crate::command_api::CommandSpec) and a handler, in its family's file.

pub mod data;
pub mod server;

/// Commands of Redis that an ACL rule or `rename-command` often names. Naming one that is not declared has no effect.
pub const UNIMPLEMENTED_NAMES: &[&str] = &[
    "asking",
    "cluster",
    "command|getkeysandflags",
    "debug",
    "lolwut",
    "memory|doctor",
    "memory|malloc-stats",
    "memory|stats",
    "migrate",
    "module|load",
    "module|loadex",
    "module|unload",
    "pfselftest",
    "restore-asking",
];
