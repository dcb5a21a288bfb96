//! The settings of Redis and Valkey that Ringside does not implement. Each is accepted and stored, unless ignoring
//! it would be unsafe.

use UnsupportedPolicy::{FixedValues, Ignored, Rejected, Warned};

use super::syntax::parse_bytes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UnsupportedPolicy {
    /// No value could change behaviour that a client or an operator can observe.
    Ignored,
    /// A value other than the default requests behaviour that Ringside lacks, so a warning is logged.
    Warned,
    /// A value other than the default is an error.
    FixedValues,
    Rejected,
}

/// A group of settings with the same policy and reason.
pub(super) struct UnsupportedGroup {
    pub policy: UnsupportedPolicy,
    pub reason: &'static str,
    /// Separated by commas, each as `name|alias=default`.
    declarations: &'static str,
}

#[derive(Clone, Copy)]
pub(super) struct UnsupportedSetting {
    pub group: &'static UnsupportedGroup,
    names: &'static str,
    /// The value that describes Ringside if there is one, and otherwise the default of Redis or Valkey.
    pub default: &'static str,
}

impl UnsupportedGroup {
    pub fn list_settings(&'static self) -> impl Iterator<Item = UnsupportedSetting> {
        self.declarations.split(',').map(move |declaration| {
            let (names, default) = declaration.split_once('=').unwrap_or((declaration, ""));
            UnsupportedSetting { group: self, names: names.trim(), default }
        })
    }
}

impl UnsupportedSetting {
    pub fn list_all() -> impl Iterator<Item = Self> {
        UNSUPPORTED_GROUPS.iter().flat_map(UnsupportedGroup::list_settings)
    }

    pub fn find(name: &[u8]) -> Option<Self> {
        Self::list_all().find(|setting| {
            setting.list_names().any(|candidate| candidate.as_bytes().eq_ignore_ascii_case(name))
        })
    }

    /// The name, then its aliases.
    pub fn list_names(self) -> impl Iterator<Item = &'static str> {
        self.names.split('|')
    }

    pub fn get_name(self) -> &'static str {
        self.names.split_once('|').map_or(self.names, |(name, _)| name)
    }

    /// Returns `value` as Redis's `CONFIG GET` would show it.
    pub fn parse_value(self, value: &[u8]) -> Result<String, String> {
        let text = str::from_utf8(value).map_err(|_| "argument must be valid UTF-8")?;
        let normalized = if self.default.parse::<i64>().is_ok() {
            let number = text.parse().ok().or_else(|| i64::try_from(parse_bytes(text)?).ok());
            number.ok_or("argument couldn't be parsed into an integer")?.to_string()
        } else {
            let keyword =
                ["yes", "no", self.default].into_iter().find(|keyword| keyword.eq_ignore_ascii_case(text));
            keyword.unwrap_or(text).to_owned()
        };
        let UnsupportedGroup { policy, reason, .. } = *self.group;
        match policy {
            Rejected => Err(format!("not supported: {reason}")),
            FixedValues if normalized != self.default => {
                Err(format!("only '{}' is supported: {reason}", self.default))
            }
            _ => Ok(normalized),
        }
    }
}

const fn declare_group(
    policy: UnsupportedPolicy,
    reason: &'static str,
    declarations: &'static str,
) -> UnsupportedGroup {
    UnsupportedGroup { policy, reason, declarations }
}

#[rustfmt::skip]
pub(super) const UNSUPPORTED_GROUPS: &[UnsupportedGroup] = &[
    declare_group(Rejected, "there are no modules", "loadmodule"),
    declare_group(Rejected, "Ringside is not a Sentinel, but Redis's and Valkey's can watch it", "sentinel"),

    declare_group(FixedValues, "there is no cluster mode", "cluster-enabled=no"),
    declare_group(FixedValues, "keys would expire during the import", "import-mode=no"),
    declare_group(FixedValues, "a connection starts in RESP2", "client-default-resp=2"),
    declare_group(FixedValues, "a client would get the default user's permissions, not those of its certificate's user",
        "tls-auth-clients-user=off"),

    declare_group(Warned, "a replica never evicts by itself", "replica-ignore-maxmemory|slave-ignore-maxmemory=yes"),
    declare_group(Warned, "a replica waits until it can write its AOF", "replica-ignore-disk-write-errors=no"),
    declare_group(Warned, "replication stops at a command from the primary that fails",
        "propagation-error-behavior=panic-on-replicas"),
    declare_group(Warned, "the AOF has no timestamps", "aof-timestamp-enabled=no"),
    declare_group(Warned, "only a truncated tail is removed from the AOF", "aof-load-corrupt-tail-max-size=0"),
    declare_group(Warned, "a dump of an unknown version is not loaded", "rdb-version-check=strict"),
    declare_group(Warned, "strings are compared byte by byte", "locale-collate=C"),
    declare_group(Warned, "the hash seed is random", "hash-seed="),
    declare_group(Warned, "use systemd's OOMScoreAdjust or choom instead", "oom-score-adj=no"),
    declare_group(Warned, "the log has one format", "log-format=legacy, log-timestamp-format=legacy"),
    declare_group(Warned, "the slow log truncates a command at fixed limits",
        "slowlog-entry-max-argc=32, slowlog-entry-max-string-len=128"),
    declare_group(Warned, "scripts have no getfenv, setfenv or newproxy",
        "lua-enable-deprecated-api|lua-enable-insecure-api=no"),
    declare_group(Warned, "there is no Multipath TCP, RDMA or Gopher",
        "mptcp=no, repl-mptcp=no, rdma-port=0, gopher-enabled=no"),

    declare_group(Ignored, "values change their encoding at fixed sizes",
        "hash-max-listpack-entries|hash-max-ziplist-entries=512, hash-max-listpack-value|hash-max-ziplist-value=64,
         list-compress-depth=0, list-max-listpack-size|list-max-ziplist-size=-2, list-max-ziplist-entries=512,
         list-max-ziplist-value=64, set-max-intset-entries=512, set-max-listpack-entries=128,
         set-max-listpack-value=64, zset-max-listpack-entries|zset-max-ziplist-entries=128,
         zset-max-listpack-value|zset-max-ziplist-value=64, stream-node-max-bytes=4096"),
    declare_group(Ignored, "large values are always freed on another thread",
        "lazyfree-lazy-eviction=yes, lazyfree-lazy-expire=yes, lazyfree-lazy-server-del=yes,
         lazyfree-lazy-user-del=no, lazyfree-lazy-user-flush=no, replica-lazy-flush|slave-lazy-flush=yes"),
    declare_group(Ignored, "background maintenance runs when it is due, in short slices",
        "hz=10, dynamic-hz=yes, activerehashing=yes, active-expire-effort=1, maxmemory-eviction-tenacity=10"),
    declare_group(Ignored, "eviction does not sample", "maxmemory-samples=5"),
    declare_group(Ignored, "defragmentation limits its own CPU use, and the allocator is not jemalloc",
        "active-defrag-cycle-max=25, active-defrag-cycle-min=1, active-defrag-cycle-us=500,
         active-defrag-ignore-bytes=104857600, active-defrag-max-scan-fields=1000, active-defrag-threshold-lower=10,
         active-defrag-threshold-upper=100, jemalloc-bg-thread=no"),
    declare_group(Ignored, "I/O threads always read, and batch sizes are automatic",
        "io-threads-do-reads=yes, lookahead=16, prefetch-batch-max-size=16, max-new-connections-per-cycle=10,
         max-new-tls-connections-per-cycle=1, io-threads-always-active=yes, min-io-threads-avoid-copy-reply=7,
         min-string-size-avoid-copy-reply=16384, min-string-size-avoid-copy-reply-threaded=65536"),
    declare_group(Ignored, "there is no child process, and bio-cpulist applies to the disk threads",
        "aof-rewrite-cpulist|aof_rewrite_cpulist=, bgsave-cpulist|bgsave_cpulist="),
    declare_group(Ignored, "a snapshot, which is also the AOF's base, is always RDB with a checksum and without compression",
        "rdbchecksum=yes, rdbcompression=no, aof-use-rdb-preamble=yes"),
    declare_group(Ignored, "fsync runs on background threads, and appendfsync also applies during a rewrite",
        "no-appendfsync-on-rewrite=no, aof-rewrite-incremental-fsync=yes, rdb-save-incremental-fsync=yes"),
    declare_group(Ignored, "every payload is checked in full", "sanitize-dump-payload=yes"),
    declare_group(Ignored, "a full sync is always diskless, and nothing to a replica is delayed",
        "repl-diskless-load=swapdb, repl-diskless-sync=yes, repl-diskless-sync-delay=0,
         repl-diskless-sync-max-replicas=0, rdb-del-sync-files=no, repl-disable-tcp-nodelay=no,
         dual-channel-replication-enabled=no, replica-full-sync-buffer-limit=0, repl-rdb-channel=no"),
    declare_group(Ignored, "a script is always replicated by its effects", "lua-replicate-commands=yes"),
    declare_group(Ignored, "there is no DEBUG or MODULE LOAD, and CONFIG SET never moves the data",
        "enable-debug-command=no, enable-module-command=no, enable-protected-configs=no"),
    declare_group(Ignored, "there is no logo, process title, crash report or warning to turn off",
        "always-show-logo=no, set-proc-title=no, proc-title-template={title} {listen-addr} {server-mode},
         crash-log-enabled=no, crash-memcheck-enabled=no, ignore-warnings="),
    declare_group(Ignored, "it configures a feature that cannot be enabled",
        "oom-score-adj-values=0 200 800, rdma-bind=, rdma-completion-vector=-1, rdma-rx-size=1048576"),
    declare_group(Ignored, "the session cache has a fixed size, and key exchange uses no parameter file",
        "tls-session-cache-size=256, tls-dh-params-file="),
    declare_group(Ignored, "it belongs to a feature that came after Redis 7.4",
        "array-slice-size=4096, array-sparse-kmax=10, array-sparse-kmin=5, availability-zone=,
         commandlog-large-reply-max-len=128, commandlog-large-request-max-len=128,
         commandlog-reply-larger-than=1048576, commandlog-request-larger-than=1048576,
         extended-redis-compatibility=no, key-memory-histograms=no, stream-idmp-duration=100,
         stream-idmp-maxsize=100, vset-force-single-threaded-execution=no, lazyexpire-nested-arbitrary-keys=yes"),
    declare_group(Ignored, "it exists for Redis's own test suite",
        "aof-disable-auto-gc=no, key-load-delay=0, loading-process-events-interval-bytes=2097152,
         rdb-key-save-delay=0, use-exit-on-panic=no, watchdog-period=0, debug-context=, enable-debug-assert=no"),
    declare_group(Ignored, "it applies only in cluster mode",
        "cluster-allow-pubsubshard-when-down=yes, cluster-allow-reads-when-down=no,
         cluster-allow-replica-migration=yes, cluster-announce-bus-port=0, cluster-announce-client-ipv4=,
         cluster-announce-client-ipv6=, cluster-announce-client-port=0, cluster-announce-client-tls-port=0,
         cluster-announce-hostname=, cluster-announce-human-nodename=, cluster-announce-ip=, cluster-announce-port=0,
         cluster-announce-tls-port=0, cluster-blacklist-ttl=60, cluster-compatibility-sample-ratio=0,
         cluster-config-file=nodes.conf, cluster-config-save-behavior=sync, cluster-databases=1,
         cluster-link-sendbuf-limit=0, cluster-manual-failover-timeout=5000, cluster-migration-barrier=1,
         cluster-node-timeout=15000, cluster-ping-interval=0, cluster-port=0, cluster-preferred-endpoint-type=ip,
         cluster-replica-no-failover|cluster-slave-no-failover=no,
         cluster-replica-validity-factor|cluster-slave-validity-factor=10, cluster-require-full-coverage=yes,
         cluster-slot-migration-handoff-max-lag-bytes=1048576, cluster-slot-migration-log-max-len=1000,
         cluster-slot-migration-write-pause-timeout=10000, cluster-slot-stats-enabled=no,
         slot-migration-max-failover-repl-bytes=0, cluster-slot-migration-max-archived-tasks=32,
         cluster-slot-migration-sync-buffer-drain-timeout=60000, cluster-message-gossip-perc=10, tls-cluster=no"),
];
