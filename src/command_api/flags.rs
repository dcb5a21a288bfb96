//! The boolean properties of a command. Each flag is also a constant of this module, so that declarations stay short.

macro_rules! declare_flags {
    ($($(#[doc = $doc:literal])* $name:ident = $bit:literal;)*) => {
        bitflags::bitflags! {
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub struct CommandFlags: u64 {
                $(const $name = 1 << $bit;)*
            }
        }
        $($(#[doc = $doc])* pub const $name: CommandFlags = CommandFlags::$name;)*
    };
}

declare_flags! {
    WRITE = 0;
    READ_ONLY = 1;
    /// It can increase memory use, so it is rejected above `maxmemory`.
    DENY_OOM = 2;
    ADMIN = 3;
    /// Redis reports it as `fast`. It implies `BOUNDED_TIME`, unless the command declares a cost or `VARIABLE_TIME`.
    FAST = 4;
    /// A small request takes little time whatever is stored, so its calls may be timed by sampling.
    BOUNDED_TIME = 5;
    /// Its reply depends on more than its keys, so a tracking client cannot cache it.
    NOT_CACHEABLE = 6;
    BLOCKING = 7;
    /// It runs at once after `MULTI`.
    NEVER_QUEUED = 8;
    /// It is rejected after `MULTI`.
    NO_MULTI = 9;
    /// A subscribed RESP2 client may send it.
    ALLOW_SUBSCRIBED = 10;
    /// It replies with pushes, which `CLIENT REPLY` does not suppress.
    REPLIES_WITH_PUSH = 11;
    /// It is not a write, but may add to the replication stream, so `CLIENT PAUSE WRITE` holds it.
    MAY_REPLICATE = 12;
    /// Its keys may be in another database.
    ANY_DATABASE = 13;
    /// Like a command on data, it is rejected while the dataset loads.
    DENY_LOADING = 14;
    /// It runs a script that may write.
    MAY_WRITE = 15;
    /// Monitoring uses it, so it fails whenever the server cannot serve data.
    HEALTH_CHECK = 16;
    /// A replica accepts it from its primary.
    ALLOW_FROM_PRIMARY = 17;
    /// A primary accepts it from a replica.
    ALLOW_FROM_REPLICA = 18;
    /// Only an AOF or a primary may send it. Other servers propagate it in place of a command that Ringside has.
    REPLAY_ONLY = 19;
    /// It runs before authentication, and no ACL rule denies it.
    NO_AUTH = 20;
    /// It runs while a script is past `busy-reply-threshold`.
    ALLOW_BUSY_SCRIPT = 21;
    /// It runs while a function is past `busy-reply-threshold`.
    ALLOW_BUSY_FUNCTION = 22;
    /// It runs while a shutdown waits for replicas.
    ALLOW_DURING_SHUTDOWN = 23;
    /// A script may call it. Every command on data has this flag.
    ALLOW_IN_SCRIPT = 24;
    /// Its reply depends only on its arguments.
    PURE = 25;
    /// It runs the client's queued commands.
    RUNS_TRANSACTION = 26;
    /// It is `CLIENT REPLY`, which decides for itself whether it has a reply.
    SETS_REPLY_MODE = 27;
    /// It does not use up a preceding `CLIENT CACHING`.
    KEEPS_CACHING_CHOICE = 28;
    /// It waits until no job is running.
    GLOBAL_LOCK = 29;
    /// It runs the script that its declaration refers to.
    RUNS_SCRIPT = 30;
    /// It is `FAST`, but a small request can take long, so every call is timed.
    VARIABLE_TIME = 31;
}

/// It runs while any script or function is past `busy-reply-threshold`.
pub const ALLOW_BUSY: CommandFlags = ALLOW_BUSY_SCRIPT.union(ALLOW_BUSY_FUNCTION);

bitflags::bitflags! {
    /// Redis's ACL categories, in Redis's order.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Categories: u32 {
        const KEYSPACE = 1 << 0;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const BITMAP = 1 << 8;
        const HYPERLOGLOG = 1 << 9;
        const GEO = 1 << 10;
        const STREAM = 1 << 11;
        const PUBSUB = 1 << 12;
        const ADMIN = 1 << 13;
        const FAST = 1 << 14;
        const SLOW = 1 << 15;
        const BLOCKING = 1 << 16;
        const DANGEROUS = 1 << 17;
        const CONNECTION = 1 << 18;
        const TRANSACTION = 1 << 19;
        const SCRIPTING = 1 << 20;
    }
}
