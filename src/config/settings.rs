//! The table of settings. To add a setting, add a row.
//!
//! A row has the help text, names, field and type, default, syntax and mutability. The help text is user documentation:
//! it appears in `--help`, docs/settings.md and the example file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use log::LevelFilter;

use super::client_memory::{BytesOrPercent, ClientMemoryLimit};
use super::durability::{FSYNC_POLICIES, FileName, Fsync, SavePoint, SavePoints};
use super::password::{Password, PasswordHash};
use super::policies::{EVICTION_POLICIES, EventFlags, EventLetters, EvictionPolicy};
use super::replication::{Endpoint, Primary};
use super::shutdown::{ShutdownKeywords, ShutdownOptions};
use super::syntax::{
    Choice, Directory, Integer, Memory, OptionalPath, Permissions, PowerOfTwo, Syntax, Text, YesNo,
};
use super::tls::{CLIENT_CERTIFICATES, ClientCertificates, Protocols};
use super::values::{
    Addresses, BindAddress, CpuList, Cpus, IoBackend, LimitsByClass, OutputLimits, Percentiles, Supervision,
};
use super::{CommandRename, Mutability, Setting};

macro_rules! settings {
    ($(
        #[doc = $help:literal]
        $($name:literal)|+ => $field:ident: $type:ty = $default:expr, $syntax:expr, $mutability:ident;
    )*) => {
        /// The value of every setting.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Config {
            /// The absolute path of the file named on the command line.
            pub config_file: Option<PathBuf>,
            /// The `user` lines: each is a name, then rules.
            pub users: Vec<Vec<Vec<u8>>>,
            pub renames: Vec<CommandRename>,
            /// Whether the file or the command line gave `appendonly`.
            pub is_appendonly_explicit: bool,
            /// The values given for settings that Ringside does not implement, by their primary names.
            pub unsupported_values: BTreeMap<&'static str, String>,
            $(#[doc = $help] pub $field: $type,)*
        }

        impl Default for Config {
            fn default() -> Self {
                Self {
                    config_file: None,
                    users: Vec::new(),
                    renames: Vec::new(),
                    is_appendonly_explicit: false,
                    unsupported_values: BTreeMap::new(),
                    $($field: $default,)*
                }
            }
        }

        pub(super) static SETTINGS: &[Setting] = &[$(Setting {
            names: &[$($name),+],
            help: $help.trim_ascii(),
            mutability: Mutability::$mutability,
            accepts_multiple_args: || Syntax::<$type>::accepts_multiple_args(&$syntax),
            get_usage: || Syntax::<$type>::get_usage(&$syntax),
            get: |config| $syntax.format_value(&config.$field),
            set: |config, text| {
                config.$field = $syntax.parse(text, &config.$field)?;
                Ok(())
            },
        },)*];
    };
}

const MIB: usize = 1 << 20;
const MAX_SIZE: usize = i64::MAX as usize;
const INT_MAX: i64 = i32::MAX as i64;

const BACKENDS: Choice<IoBackend> =
    Choice(&[("auto", IoBackend::Auto), ("uring", IoBackend::Uring), ("epoll", IoBackend::Epoll)]);

const SUPERVISORS: Choice<Supervision> = Choice(&[
    ("no", Supervision::None),
    ("upstart", Supervision::Upstart),
    ("systemd", Supervision::Systemd),
    ("auto", Supervision::Auto),
]);

const DEFAULT_CHANNEL_ACCESS: Choice<bool> = Choice(&[("allchannels", true), ("resetchannels", false)]);

const LOG_LEVELS: Choice<LevelFilter> = Choice(&[
    ("debug", LevelFilter::Trace),
    ("verbose", LevelFilter::Debug),
    ("notice", LevelFilter::Info),
    ("warning", LevelFilter::Warn),
    ("nothing", LevelFilter::Off),
]);

const SYSLOG_FACILITIES: Choice<i32> = Choice(&[
    ("user", libc::LOG_USER),
    ("local0", libc::LOG_LOCAL0),
    ("local1", libc::LOG_LOCAL1),
    ("local2", libc::LOG_LOCAL2),
    ("local3", libc::LOG_LOCAL3),
    ("local4", libc::LOG_LOCAL4),
    ("local5", libc::LOG_LOCAL5),
    ("local6", libc::LOG_LOCAL6),
    ("local7", libc::LOG_LOCAL7),
]);

settings! {
    /// Addresses to listen on. `*` means all IPv4 addresses and `::*` all IPv6 addresses. An address with a leading `-` is skipped if the host lacks it.
    "bind" => bind: Vec<BindAddress> = BindAddress::list_loopback(), Addresses, Immutable;
    /// TCP port to listen on. 0 disables plain TCP.
    "port" => port: u16 = 6379, Integer(0..=65535), Immutable;
    /// Path of a Unix socket to listen on.
    "unixsocket" => unixsocket: Option<PathBuf> = None, OptionalPath, Immutable;
    /// Permissions of the Unix socket, in octal. With 0 the umask determines them.
    "unixsocketperm" => unixsocketperm: u32 = 0, Permissions, Immutable;
    /// Group that owns the Unix socket. Empty means the process's group.
    "unixsocketgroup" => unixsocketgroup: String = String::new(), Text, Immutable;
    /// Local address from which a replica connects to its primary. If empty, the kernel chooses it.
    "bind-source-addr" => bind_source_addr: String = String::new(), Text, Mutable;
    /// Firewall mark (`SO_MARK`) of TCP sockets. 0 means none.
    "socket-mark-id" => socket_mark_id: u32 = 0, Integer(0..=u32::MAX as i64), Immutable;
    /// Maximum number of connections that wait to be accepted. The kernel caps it at `net.core.somaxconn`.
    "tcp-backlog" => tcp_backlog: i32 = 511, Integer(0..=INT_MAX), Immutable;
    /// Idle seconds before TCP keepalive probes start. A change applies to new connections. 0 disables keepalive.
    "tcp-keepalive" => tcp_keepalive: u32 = 300, Integer(0..=INT_MAX), Mutable;
    /// Maximum number of connected clients.
    "maxclients" => maxclients: usize = 10_000, Integer(1..=u32::MAX as i64), Mutable;
    /// Idle seconds after which a client is disconnected, unless it is blocked or subscribed. 0 disables the timeout.
    "timeout" => timeout: u32 = 0, Integer(0..=INT_MAX), Mutable;
    /// While the default user has no password, serve only clients on loopback or the Unix socket, regardless of `bind`.
    "protected-mode" => protected_mode: bool = true, YesNo, Mutable;
    /// Password of the default user, or `sha256:` followed by its hash in hex. Empty means that no password is required.
    "requirepass" => requirepass: Option<PasswordHash> = None, Password, Mutable;
    /// File that declares ACL users, for `ACL LOAD` and `ACL SAVE`. It cannot be combined with `user` directives.
    "aclfile" => aclfile: Option<PathBuf> = None, OptionalPath, Immutable;
    /// Maximum number of entries in `ACL LOG`.
    "acllog-max-len" => acllog_max_len: usize = 128, Integer(0..=i64::MAX), Mutable;
    /// Whether a new ACL user or selector starts with access to all Pub/Sub channels, or to none.
    "acl-pubsub-default" => acl_pubsub_default: bool = false, DEFAULT_CHANNEL_ACCESS, Mutable;

    /// TCP port for TLS connections, on the `bind` addresses. 0 disables TLS.
    "tls-port" => tls_port: u16 = 0, Integer(0..=65535), Immutable;
    /// PEM file with the server's certificate and its chain. `CONFIG SET` of any `tls-` setting reloads the TLS files.
    "tls-cert-file" => tls_cert_file: Option<PathBuf> = None, OptionalPath, Mutable;
    /// PEM file with the private key for `tls-cert-file`.
    "tls-key-file" => tls_key_file: Option<PathBuf> = None, OptionalPath, Mutable;
    /// Passphrase of `tls-key-file`, if the key is encrypted.
    "tls-key-file-pass" => tls_key_file_pass: String = String::new(), Text, Mutable;
    /// PEM file with the CA certificates that verify clients and, with `tls-replication`, the primary.
    "tls-ca-cert-file" => tls_ca_cert_file: Option<PathBuf> = None, OptionalPath, Mutable;
    /// Directory of additional CA certificates, named as `openssl rehash` names them.
    "tls-ca-cert-dir" => tls_ca_cert_dir: Option<PathBuf> = None, OptionalPath, Mutable;
    /// Seconds after which the next TLS handshake reloads the certificate, key and CA files. 0 disables reloading.
    "tls-auto-reload-interval" => tls_auto_reload_interval: u64 = 0, Integer(0..=INT_MAX), Mutable;
    /// Whether a TLS client must present a certificate. With `optional` it need not, but a presented certificate must be valid.
    "tls-auth-clients" => tls_auth_clients: ClientCertificates = ClientCertificates::Required, CLIENT_CERTIFICATES, Mutable;
    /// Allowed TLS versions: `TLSv1.2`, `TLSv1.3` or both. Empty means both. Older versions may also be listed, but are never used.
    "tls-protocols" => tls_protocols: String = String::new(), Protocols, Mutable;
    /// Cipher suites for TLS 1.2, in OpenSSL's syntax. Empty means all supported suites.
    "tls-ciphers" => tls_ciphers: String = String::new(), Text, Mutable;
    /// Cipher suites for TLS 1.3, separated by colons. Empty means all supported suites.
    "tls-ciphersuites" => tls_ciphersuites: String = String::new(), Text, Mutable;
    /// Choose the cipher suite by the server's order of preference, not the client's.
    "tls-prefer-server-ciphers" => tls_prefer_server_ciphers: bool = false, YesNo, Mutable;
    /// Let clients resume TLS sessions.
    "tls-session-caching" => tls_session_caching: bool = true, YesNo, Mutable;
    /// Seconds for which a TLS session can be resumed.
    "tls-session-cache-timeout" => tls_session_cache_timeout: u64 = 300, Integer(0..=INT_MAX), Mutable;
    /// Connect to the primary with TLS. Its certificate must be signed by a CA in `tls-ca-cert-file` or `tls-ca-cert-dir`.
    "tls-replication" => tls_replication: bool = false, YesNo, Mutable;
    /// PEM file with the certificate that a replica presents to its primary. Empty means `tls-cert-file`.
    "tls-client-cert-file" => tls_client_cert_file: Option<PathBuf> = None, OptionalPath, Mutable;
    /// PEM file with the private key for `tls-client-cert-file`.
    "tls-client-key-file" => tls_client_key_file: Option<PathBuf> = None, OptionalPath, Mutable;
    /// Passphrase of `tls-client-key-file`, if the key is encrypted.
    "tls-client-key-file-pass" => tls_client_key_file_pass: String = String::new(), Text, Mutable;

    /// Kernel interface for socket I/O. `auto` uses io_uring, and falls back to epoll if io_uring is unavailable.
    "io-backend" => io_backend: IoBackend = IoBackend::Auto, BACKENDS, Immutable;
    /// Number of threads that serve clients, including the core thread, which executes commands. With 1 the core thread also does the socket I/O. 0 derives the number from the CPU count.
    "io-threads" => io_threads: usize = 0, Integer(0..=128), Immutable;
    /// Microseconds for which an idle thread keeps polling for work before it sleeps. This trades CPU time for latency.
    "io-spin-us" => io_spin_us: u32 = 0, Integer(0..=1_000_000), Mutable;
    /// Microseconds for which io_uring busy-polls the network card (NAPI) while it waits. 0 disables busy polling. Requires Linux 6.9.
    "io-busy-poll-us" => io_busy_poll_us: u32 = 0, Integer(0..=10_000), Immutable;
    /// If above 0, a kernel thread submits the requests of each io_uring instance (SQPOLL), and sleeps after this many idle milliseconds.
    "io-sqpoll-idle-ms" => io_sqpoll_idle_ms: u32 = 0, Integer(0..=60_000), Immutable;
    /// Number of entries in the submission queue of each io_uring instance. The completion queue has eight times as many.
    "io-ring-entries" => io_ring_entries: u32 = 1024, PowerOfTwo(Integer(2..=8192)), Immutable;
    /// Number of receive buffers of each io_uring instance. Its connections share them.
    "io-buffers" => io_buffers: u16 = 256, PowerOfTwo(Integer(2..=32_768)), Immutable;
    /// Size of each io_uring receive buffer.
    "io-buffer-size" => io_buffer_size: usize = 16 * 1024, Memory(512..=MIB), Immutable;
    /// CPUs to pin threads to: the first for the core thread, which executes commands, and the others for I/O threads. Empty selects free cores, except in a container. `none` disables pinning.
    "server-cpulist" | "server_cpulist" => server_cpulist: CpuList = CpuList::Auto, Cpus, Immutable;
    /// CPUs for background threads, such as those that write to disk. Empty avoids the CPU of the thread that executes commands. `none` allows any CPU.
    "bio-cpulist" | "bio_cpulist" => bio_cpulist: CpuList = CpuList::Auto, Cpus, Immutable;
    /// Number of worker threads, which run slow commands while other clients are served. With more than one, a long command need not delay a shorter one.
    "worker-threads" => worker_threads: usize = 4, Integer(1..=128), Immutable;
    /// A command whose estimated run time is at least this many microseconds runs on a worker thread.
    "worker-threshold-us" => worker_threshold_us: usize = 150, Integer(0..=INT_MAX), Mutable;

    /// Milliseconds that a script may run before other clients get `BUSY` errors and the script can be killed. 0 means never.
    "busy-reply-threshold" | "lua-time-limit" => busy_reply_threshold: u64 = 5000, Integer(0..=i64::MAX), Mutable;
    /// Memory limit of each Lua interpreter: one runs scripts and one runs functions. A script that exceeds it fails.
    "lua-memory-limit" => lua_memory_limit: usize = 1024 * MIB, Memory(MIB..=MAX_SIZE), Mutable;

    /// Working directory. Relative paths in other settings are resolved against it.
    "dir" => dir: PathBuf = ".".into(), Directory, Immutable;
    /// Minimum severity of the messages in the server log.
    "loglevel" => loglevel: LevelFilter = LevelFilter::Info, LOG_LEVELS, Mutable;
    /// File to append the server log to. Empty means standard output.
    "logfile" => logfile: Option<PathBuf> = None, OptionalPath, Immutable;
    /// Also send the server log to syslog.
    "syslog-enabled" => syslog_enabled: bool = false, YesNo, Immutable;
    /// Program name in syslog messages.
    "syslog-ident" => syslog_ident: String = "redis".into(), Text, Immutable;
    /// Facility of syslog messages.
    "syslog-facility" => syslog_facility: i32 = libc::LOG_LOCAL0, SYSLOG_FACILITIES, Immutable;
    /// Omit keys and values from log messages, such as the reason that a data file cannot be loaded.
    "hide-user-data-from-log" => hide_user_data_from_log: bool = false, YesNo, Mutable;
    /// File that holds the process id while the server runs.
    "pidfile" => pidfile: Option<PathBuf> = None, OptionalPath, Immutable;
    /// Detach from the terminal once the server is ready. Ignored if systemd supervises the server.
    "daemonize" => daemonize: bool = false, YesNo, Immutable;
    /// With `systemd`, notify systemd when the server is ready and when it stops. `auto` does so only if `NOTIFY_SOCKET` is set. `upstart` is treated as `no`.
    "supervised" => supervised: Supervision = Supervision::None, SUPERVISORS, Immutable;
    /// Number of databases for `SELECT`.
    "databases" => databases: usize = 16, Integer(1..=65536), Immutable;
    /// Size above which a HyperLogLog is converted from the sparse encoding to the dense one, which takes 12 KB.
    "hll-sparse-max-bytes" => hll_sparse_max_bytes: usize = 3000, Memory(0..=MAX_SIZE), Mutable;

    /// Maximum unprocessed input of one client. A client that exceeds it is disconnected.
    "client-query-buffer-limit" => client_query_buffer_limit: usize = 1024 * MIB, Memory(MIB..=MAX_SIZE), Mutable;
    /// Maximum size of one argument in a request.
    "proto-max-bulk-len" => proto_max_bulk_len: usize = 512 * MIB, Memory(MIB..=MAX_SIZE), Mutable;
    /// Limits on a client's unsent output, by client class. A client is disconnected when it exceeds the hard limit, or stays above the soft limit for the given seconds. 0 means no limit.
    "client-output-buffer-limit" => client_output_buffer_limit: OutputLimits = OutputLimits::default(),
        LimitsByClass, Mutable;
    /// Maximum number of nonexistent keys that are tracked for client-side caching. Existing keys do not count. 0 means no limit.
    "tracking-table-max-keys" => tracking_table_max_keys: usize = 1_000_000, Integer(0..=i64::MAX), Mutable;

    /// Memory limit. Above it, keys are evicted according to `maxmemory-policy`, or commands that need more memory are rejected. 0 means no limit.
    "maxmemory" => maxmemory: usize = 0, Memory(0..=MAX_SIZE), Mutable;
    /// Which keys are evicted at `maxmemory`. The `volatile` policies evict only keys that have a TTL.
    "maxmemory-policy" => maxmemory_policy: EvictionPolicy = EvictionPolicy::Never, EVICTION_POLICIES, Mutable;
    /// Limit on the total size of all clients' buffers, as a size or a percentage of `maxmemory`. 0 means no limit. `auto` is a quarter of `maxmemory`, or of the host's memory if `maxmemory` is 0, and at least 32 MiB.
    "maxmemory-clients" => maxmemory_clients: ClientMemoryLimit = ClientMemoryLimit::Auto, BytesOrPercent, Mutable;
    /// For LFU eviction: the higher the factor, the more accesses it takes to increment a key's frequency counter.
    "lfu-log-factor" => lfu_log_factor: u32 = 10, Integer(0..=INT_MAX), Mutable;
    /// For LFU eviction: idle minutes after which a key's frequency counter is decremented. 0 disables decay.
    "lfu-decay-time" => lfu_decay_time: u32 = 1, Integer(0..=INT_MAX), Mutable;
    /// Classes of keyspace notifications to publish, with the same letters as in Redis. `KEA` enables nearly all.
    "notify-keyspace-events" => notify_keyspace_events: EventFlags = EventFlags::default(), EventLetters, Mutable;

    /// Defragment memory in the background when resident memory is much larger than allocated memory.
    "activedefrag" => activedefrag: bool = true, YesNo, Mutable;
    /// Disable transparent huge pages for this process. Huge pages raise throughput, but make page faults slower.
    "disable-thp" => disable_thp: bool = true, YesNo, Immutable;
    /// Lock each page of memory on first use, so that it is never swapped out. Freed memory is then not returned to the kernel.
    "lock-memory" => lock_memory: bool = false, YesNo, Immutable;
    /// Amount of memory to fault in at start-up, so that new data causes no page faults. If above 0, freed memory is not returned to the kernel.
    "prefault-memory" => prefault_memory: usize = 0, Memory(0..=MAX_SIZE), Immutable;

    /// A command that runs for at least this many microseconds is added to the slow log. -1 disables the slow log.
    "slowlog-log-slower-than" | "commandlog-execution-slower-than" => slowlog_log_slower_than: i64 = 10_000, Integer(-1..=i64::MAX), Mutable;
    /// Maximum number of entries in the slow log.
    "slowlog-max-len" | "commandlog-slow-execution-max-len" => slowlog_max_len: usize = 128, Integer(0..=i64::MAX), Mutable;
    /// Maximum number of entries in one node of a stream. Approximate trimming removes only whole nodes. 0 means no limit.
    "stream-node-max-entries" => stream_node_max_entries: usize = 100, Integer(0..=i64::MAX), Mutable;

    /// An event that takes at least this many milliseconds is recorded for `LATENCY LATEST`. 0 disables the latency monitor.
    "latency-monitor-threshold" => latency_monitor_threshold: u64 = 0, Integer(0..=i64::MAX), Mutable;
    /// Keep a latency histogram for each command.
    "latency-tracking" => latency_tracking: bool = true, YesNo, Mutable;
    /// Percentiles that `INFO latencystats` shows.
    "latency-tracking-info-percentiles" => latency_tracking_info_percentiles: Vec<f64> = vec![50.0, 99.0, 99.9],
        Percentiles, Mutable;

    /// Save points, as pairs of seconds and changes. An RDB snapshot is saved when both values of a pair are reached. `""` disables these snapshots and, at start-up, also the AOF unless `appendonly` is given.
    "save" => save: Vec<SavePoint> = SavePoint::list_defaults(), SavePoints, Mutable;
    /// Name of the RDB snapshot file in `dir`.
    "dbfilename" => dbfilename: String = "dump.rdb".into(), FileName, Immutable;
    /// Reject writes while `save` has save points and the last snapshot has failed.
    "stop-writes-on-bgsave-error" => stop_writes_on_bgsave_error: bool = true, YesNo, Mutable;
    /// Write every change to the append-only file (AOF) before it is acknowledged.
    "appendonly" => appendonly: bool = true, YesNo, Mutable;
    /// When the AOF is synced to disk: before each write is acknowledged (`always`), once a second (`everysec`), or when the kernel decides (`no`).
    "appendfsync" => appendfsync: Fsync = Fsync::EverySecond, FSYNC_POLICIES, Mutable;
    /// Name of the AOF directory in `dir`.
    "appenddirname" => appenddirname: String = "appendonlydir".into(), FileName, Immutable;
    /// Prefix of the file names in `appenddirname`.
    "appendfilename" => appendfilename: String = "appendonly.aof".into(), FileName, Immutable;
    /// Growth of the AOF since its last rewrite, in percent, that triggers a rewrite. 0 disables automatic rewrites.
    "auto-aof-rewrite-percentage" => auto_aof_rewrite_percentage: u32 = 100, Integer(0..=INT_MAX), Mutable;
    /// Size below which the AOF is not rewritten automatically.
    "auto-aof-rewrite-min-size" => auto_aof_rewrite_min_size: usize = 64 * MIB, Memory(0..=MAX_SIZE), Mutable;
    /// If the AOF has a truncated tail, as after a crash, remove the tail and start. With `no`, the server does not start.
    "aof-load-truncated" => aof_load_truncated: bool = true, YesNo, Mutable;

    /// Host and port of the primary to replicate. At run time, use the `REPLICAOF` command to change it.
    "replicaof" | "slaveof" => replicaof: Option<Endpoint> = None, Primary, Immutable;
    /// Password with which a replica authenticates to its primary.
    "masterauth" | "primaryauth" => masterauth: String = String::new(), Text, Mutable;
    /// ACL user as which a replica authenticates with `masterauth`. Empty means the default user.
    "masteruser" | "primaryuser" => masteruser: String = String::new(), Text, Mutable;
    /// Reject writes from clients on a replica.
    "replica-read-only" | "slave-read-only" => replica_read_only: bool = true, YesNo, Mutable;
    /// Serve possibly stale data on a replica whose link to the primary is down. With `no`, commands get `MASTERDOWN` errors.
    "replica-serve-stale-data" | "slave-serve-stale-data" => replica_serve_stale_data: bool = true, YesNo, Mutable;
    /// Priority of this replica in a Sentinel failover. Sentinel promotes the replica with the lowest number, and never one with 0.
    "replica-priority" | "slave-priority" => replica_priority: u32 = 100, Integer(0..=INT_MAX), Mutable;
    /// Whether Sentinel reports this replica to clients.
    "replica-announced" => replica_announced: bool = true, YesNo, Mutable;
    /// Address that this replica reports to its primary. Empty means the source address of the connection.
    "replica-announce-ip" | "slave-announce-ip" => replica_announce_ip: String = String::new(), Text, Mutable;
    /// Port that this replica reports to its primary. 0 means the port that it listens on.
    "replica-announce-port" | "slave-announce-port" => replica_announce_port: u16 = 0, Integer(0..=65535), Mutable;
    /// Size of the replication backlog, which lets a replica that reconnects resume without a full sync.
    "repl-backlog-size" => repl_backlog_size: usize = 10 * MIB, Memory(1..=MAX_SIZE), Mutable;
    /// Seconds without any replica after which the replication backlog is freed. 0 means never.
    "repl-backlog-ttl" => repl_backlog_ttl: u64 = 3600, Integer(0..=INT_MAX), Mutable;
    /// Seconds without traffic after which a primary or a replica closes the replication link.
    "repl-timeout" => repl_timeout: u64 = 60, Integer(1..=INT_MAX), Mutable;
    /// Seconds between the pings that a primary sends to its replicas.
    "repl-ping-replica-period" | "repl-ping-slave-period" => repl_ping_replica_period: u64 = 10, Integer(1..=INT_MAX), Mutable;
    /// Reject writes unless at least this many replicas are connected and within `min-replicas-max-lag`.
    "min-replicas-to-write" | "min-slaves-to-write" => min_replicas_to_write: usize = 0, Integer(0..=INT_MAX), Mutable;
    /// Maximum seconds since a replica's last acknowledgement for it to count towards `min-replicas-to-write`. 0 disables that check.
    "min-replicas-max-lag" | "min-slaves-max-lag" => min_replicas_max_lag: u64 = 10, Integer(0..=INT_MAX), Mutable;
    /// Maximum seconds that a shutdown waits for replicas to catch up.
    "shutdown-timeout" => shutdown_timeout: u64 = 10, Integer(0..=INT_MAX), Mutable;
    /// The `SHUTDOWN` options that apply on SIGINT.
    "shutdown-on-sigint" => shutdown_on_sigint: ShutdownOptions = ShutdownOptions::default(), ShutdownKeywords, Mutable;
    /// The `SHUTDOWN` options that apply on SIGTERM.
    "shutdown-on-sigterm" => shutdown_on_sigterm: ShutdownOptions = ShutdownOptions::default(), ShutdownKeywords, Mutable;
}
