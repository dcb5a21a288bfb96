//! A replica's thread for its primary: the handshake, a full sync if needed, and then the command stream.
//!
//! The RDB is loaded on this thread as it arrives, into a keyspace that no client sees until it is complete.

use std::io::{BufRead, BufReader, Read};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::Waker;
use super::replication_socket::{CoreChannel, ReplicationSocket, WakeEventFd};
use crate::replication::{
    FullSyncData, LinkMessage, LinkParameters, ReplicationPosition, StreamParser, SyncResult,
};
use crate::resp::ReplyBuffer;
use crate::sys::alloc;

const BUFFER_BYTES: usize = 128 * 1024;
const MAX_LINE_BYTES: u64 = 4096;
const INITIAL_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// Longer, because each failed full sync costs the primary a snapshot.
const MAX_BACKOFF_AFTER_FULL_SYNC: Duration = Duration::from_secs(60);

type Reader<'a> = BufReader<ReplicationSocket<'a>>;

pub struct ReplicationClient {
    core: CoreChannel,
    sync_state: SyncState,
}

struct SyncState {
    /// The position after the last command that was sent to the core thread.
    position: Option<ReplicationPosition>,
    is_failover: bool,
    is_in_full_sync: bool,
    backoff: Duration,
}

impl ReplicationClient {
    /// Also returns the eventfd that wakes the thread.
    pub fn new(parameters: LinkParameters, core_waker: Waker) -> std::io::Result<(Self, Arc<WakeEventFd>)> {
        let (position, is_failover, wake_event) =
            (parameters.position.clone(), parameters.is_failover, Arc::new(WakeEventFd::new()?));
        let sync_state =
            SyncState { position, is_failover, is_in_full_sync: false, backoff: INITIAL_BACKOFF };
        Ok((
            Self { core: CoreChannel::new(parameters, core_waker, wake_event.clone()), sync_state },
            wake_event,
        ))
    }

    /// Runs until the core thread closes the link.
    pub fn run(self) {
        let Self { mut core, mut sync_state } = self;
        while !core.is_closed() {
            let Err(error) = ReplicationSocket::connect(&mut core).and_then(|socket| {
                sync_state.run_replication_session(&mut BufReader::with_capacity(BUFFER_BYTES, socket))
            });
            alloc::publish_thread_bytes();
            let max_backoff =
                if sync_state.is_in_full_sync { MAX_BACKOFF_AFTER_FULL_SYNC } else { MAX_BACKOFF };
            core.report_disconnect(format!("{error:#}"), sync_state.backoff.min(max_backoff));
            sync_state = SyncState {
                is_failover: false,
                is_in_full_sync: false,
                backoff: max_backoff.min(sync_state.backoff * 2),
                ..sync_state
            };
        }
    }
}

/// Returns the next non-empty line. The primary sends empty lines as keepalives while the replica waits.
fn read_line(reader: &mut Reader) -> Result<String> {
    loop {
        let mut line = Vec::new();
        reader.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        if !line.trim_ascii().is_empty() {
            return Ok(line.trim_ascii().escape_ascii().to_string());
        }
    }
}

fn run_command(reader: &mut Reader, args: &[&str]) -> Result<String> {
    let mut request = ReplyBuffer::default();
    request.write_bulk_array(args);
    while let Some(chunk) = request.take_chunk() {
        reader.get_mut().send_all(&chunk)?;
    }
    read_line(reader)
}

fn send_handshake(reader: &mut Reader) -> Result<()> {
    let config = reader.get_ref().core.get_config().clone();
    if !config.masterauth.is_empty() {
        let user = Some(config.masteruser.as_str()).filter(|user| !user.is_empty());
        let args: Vec<_> = ["AUTH"].into_iter().chain(user).chain([config.masterauth.as_str()]).collect();
        // Only the error code is shown, because the message may quote the password.
        let reply = run_command(reader, &args)?;
        let code = reply.trim_start_matches('-').split(' ').next().unwrap_or_default();
        ensure!(reply.starts_with('+'), "the primary rejects masteruser and masterauth ({code})");
    }
    let listening_port = if config.tls_replication { config.tls_port } else { config.port };
    let port = Some(config.replica_announce_port).filter(|&port| port != 0).unwrap_or(listening_port);
    // A primary may reject any of these. Valkey sends the newest RDB format that the replica's `version` can read.
    run_command(reader, &["REPLCONF", "listening-port", &port.to_string()])?;
    if !config.replica_announce_ip.is_empty() {
        run_command(reader, &["REPLCONF", "ip-address", &config.replica_announce_ip])?;
    }
    run_command(reader, &["REPLCONF", "capa", "eof", "capa", "psync2"])?;
    run_command(reader, &["REPLCONF", "version", "9.0.0"]).map(drop)
}

fn validate_replication_id(id: &str) -> Result<String> {
    ensure!(
        id.len() == 40 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        "'{id}' is not a valid replication id"
    );
    Ok(id.into())
}

impl SyncState {
    fn run_replication_session(&mut self, reader: &mut Reader) -> Result<std::convert::Infallible> {
        send_handshake(reader)?;
        let (id, next_offset) =
            self.position.as_ref().map_or(("?", -1), |position| (&position.id, position.offset as i64 + 1));
        let args = ["PSYNC", id, &next_offset.to_string(), "FAILOVER"];
        let reply = run_command(reader, &args[..if self.is_failover { 4 } else { 3 }])?;
        let start = match (&reply.split(' ').collect::<Vec<_>>()[..], &mut self.position) {
            (["+CONTINUE", new_id @ ..], Some(position)) => {
                position.id = validate_replication_id(new_id.first().unwrap_or(&position.id.as_str()))?;
                SyncResult::PartialSync(position.id.clone())
            }
            (["+FULLRESYNC", id, offset], _) => {
                let offset = offset
                    .parse()
                    .ok()
                    .filter(|&offset| offset < 1 << 62)
                    .context("the FULLRESYNC offset is invalid")?;
                self.is_in_full_sync = true;
                reader.get_mut().send_to_core(LinkMessage::FullSyncStarted)?;
                let (position, config) = (
                    ReplicationPosition { id: validate_replication_id(id)?, offset },
                    reader.get_ref().core.get_config().clone(),
                );
                let full_sync = read_line(reader)
                    .and_then(|header| FullSyncData::read_rdb(reader, &header, position, &config));
                alloc::publish_thread_bytes();
                let full_sync = full_sync.context("the full sync failed, and the old data is kept")?;
                self.position = Some(full_sync.position.clone());
                SyncResult::FullSync(Box::new(full_sync))
            }
            _ => bail!("the primary replied to PSYNC with {reply}"),
        };
        let (previous_backoff, session_start) =
            (mem::replace(&mut self.backoff, INITIAL_BACKOFF), Instant::now());
        self.is_in_full_sync = false;
        reader.get_mut().begin_session(start)?;
        let mut parser = StreamParser::default();
        loop {
            let received = reader.fill_buf()?;
            let (len, batch) = (received.len(), parser.parse_chunk(received));
            reader.consume(len);
            if batch.is_err() {
                // A partial resync would resend the same bytes, so a full sync is needed. The error may recur after it.
                (self.position, self.is_in_full_sync) = (None, true);
                self.backoff = if session_start.elapsed() < MAX_BACKOFF_AFTER_FULL_SYNC {
                    previous_backoff
                } else {
                    INITIAL_BACKOFF
                };
            }
            if let Some(batch) = batch? {
                self.position.iter_mut().for_each(|position| position.offset += batch.bytes.len() as u64);
                reader.get_mut().send_to_core(LinkMessage::Commands(batch))?;
            }
        }
    }
}
