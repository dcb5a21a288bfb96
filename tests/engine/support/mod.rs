//! An engine with a virtual clock and network, and a transcript notation for testing it.

pub mod cache;
pub mod dataset;
pub mod disk;
pub mod primary;
mod value;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, mem};

use ringside::background::{FreerThread, WorkerThread, create_freer, create_workers};
use ringside::config::Config;
use ringside::engine::{Engine, Environment, Flow};
use ringside::replication::LinkParameters;
use ringside::resp::{Parser, ParserLimits};
use ringside::storage::Storage;
use ringside::sys::cached_clock::Clock;
use ringside::text::split_args;
use ringside::transport::{
    Action, Address, ConnectionId, DisconnectReason, Event, Inbound, Network, Outbound, Peer,
};
pub use value::Value;

/// The Unix time at which every test begins.
pub const START_MS: u64 = 1_800_000_000_000;

const RECEIVE_BUFFER_BYTES: usize = 16 * 1024;

/// How many seeds a simulation runs. `SEEDS=500 cargo test simulation` runs more.
pub fn get_seed_count(default_count: u64) -> u64 {
    std::env::var("SEEDS").map_or(default_count, |count| count.parse().expect("SEEDS is a number"))
}

struct MockWorkers {
    thread: WorkerThread,
    /// Jobs that have been started, and have not run.
    jobs: RefCell<Vec<Box<dyn FnOnce() + Send>>>,
    is_eager: Cell<bool>,
}

impl MockWorkers {
    fn run_job(&self, choice: usize) -> bool {
        let mut jobs = self.jobs.borrow_mut();
        jobs.extend(self.thread.take_queued_tasks());
        choice.checked_rem(jobs.len()).map(|position| jobs.remove(position)()).is_some()
    }
}

/// The current time, the step by which each reading advances it, and the workers to run at each reading if eager.
struct VirtualClock(Rc<Cell<u64>>, Rc<Cell<u64>>, Rc<MockWorkers>);

impl Clock for VirtualClock {
    fn read_monotonic_ns(&self) -> u64 {
        while self.2.is_eager.get() && self.2.run_job(0) {}
        self.0.replace(self.0.get() + self.1.get())
    }

    fn read_unix_ns(&self) -> u64 {
        START_MS * 1_000_000 + self.0.get()
    }
}

#[derive(Default)]
pub struct MockSocket {
    id: u64,
    pub unread: Vec<u8>,
    unacknowledged_bytes: usize,
    /// The client does not read its output.
    pub is_stalled: bool,
    pub is_paused: bool,
    pub is_closed: bool,
}

#[derive(Default)]
struct MockNetwork {
    sockets: Vec<MockSocket>,
    pending_inbound: Inbound,
    /// The engine's last poll timeout, and whether any data passed in either direction.
    timeout: Option<Duration>,
    was_busy: bool,
    /// The sockets that have received output, in order.
    recipients: Vec<usize>,
    /// Only a script that exceeds `busy-reply-threshold` causes a second exchange in one iteration.
    iteration_exchange_count: usize,
    /// A request that the first socket sends during such a script.
    interruption: Option<Vec<Vec<u8>>>,
}

impl MockNetwork {
    fn receive_request(
        &mut self,
        connection: ConnectionId,
        args: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) {
        let Inbound { batch, events, .. } = &mut self.pending_inbound;
        let start = batch.len();
        // The parser gives a request that spans receive buffers its own allocation.
        let mut bytes = Vec::new();
        ringside_resp::encode_command(&mut bytes, &args.into_iter().collect::<Vec<_>>());
        let limits = ParserLimits { max_bulk_bytes: usize::MAX, max_request_bytes: usize::MAX };
        let mut parser = Parser::default();
        bytes.chunks(RECEIVE_BUFFER_BYTES).for_each(|chunk| parser.feed(chunk, limits, batch).unwrap());
        events.push(Event::Received { connection, bytes: 0, requests: start..batch.len() });
    }
}

impl Network for MockNetwork {
    fn exchange(
        &mut self,
        outbound: &mut Outbound,
        inbound: &mut Inbound,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        self.was_busy = !outbound.actions.is_empty();
        for (id, action) in outbound.actions.drain(..) {
            match action {
                Action::Send(chunk) => {
                    let socket = &mut self.sockets[id.index as usize - 1];
                    self.recipients.push(id.index as usize - 1);
                    socket.unread.extend_from_slice(&chunk);
                    socket.unacknowledged_bytes += chunk.len();
                }
                Action::LimitUnauthenticated(_) => {}
                Action::Pause => self.sockets[id.index as usize - 1].is_paused = true,
                Action::Resume => self.sockets[id.index as usize - 1].is_paused = false,
                Action::Close | Action::Abort => self.sockets[id.index as usize - 1].is_closed = true,
            }
        }
        for (index, socket) in self.sockets.iter_mut().enumerate() {
            if socket.unacknowledged_bytes > 0 && !socket.is_stalled {
                let bytes = mem::take(&mut socket.unacknowledged_bytes);
                self.pending_inbound.events.push(Event::Sent { connection: get_connection_id(index), bytes });
            }
        }
        self.iteration_exchange_count += 1;
        if let Some(args) = self.interruption.take_if(|_| self.iteration_exchange_count > 1) {
            self.receive_request(get_connection_id(0), args);
        }
        self.was_busy |= !self.pending_inbound.events.is_empty();
        self.timeout = timeout;
        mem::swap(inbound, &mut self.pending_inbound);
        Ok(())
    }
}

fn get_connection_id(index: usize) -> ConnectionId {
    ConnectionId { index: index as u32 + 1, generation: 0 }
}

/// Clients are identified by name, and connect when their name is first used.
pub struct TestEngine {
    pub engine: Engine,
    network: MockNetwork,
    client_indices: BTreeMap<String, usize>,
    now_ns: Rc<Cell<u64>>,
    /// How much time passes between two readings of the clock, and so how long a command appears to take.
    pub tick_ns: Rc<Cell<u64>>,
    freer: FreerThread,
    workers: Rc<MockWorkers>,
    /// All jobs run in every iteration, unless this is set.
    pub are_workers_stalled: bool,
    /// The freer does nothing while this is set.
    pub is_freer_stalled: bool,
    /// The replication links that the engine has opened as a replica.
    pub opened_links: mpsc::Receiver<LinkParameters>,
    pub has_stopped: bool,
}

impl Default for TestEngine {
    fn default() -> Self {
        Self::with_storage(None)
    }
}

impl TestEngine {
    fn with_storage(storage: Option<Storage>) -> Self {
        ringside::table::set_hash_seed(1);
        let ((freer, freer_thread), now_ns) = (create_freer(Box::new(|| {})), Rc::new(Cell::new(0)));
        let (workers, thread) = create_workers(Box::new(|| {}));
        let mock_workers =
            Rc::new(MockWorkers { thread, jobs: RefCell::default(), is_eager: Cell::new(false) });
        let tick_ns = Rc::new(Cell::new(0));
        let (link_sender, opened_links) = mpsc::channel();
        let clock = Box::new(VirtualClock(now_ns.clone(), tick_ns.clone(), mock_workers.clone()));
        let environment = Environment {
            storage,
            spawn_link: Box::new(move |parameters| {
                link_sender
                    .send(parameters)
                    .map(|()| Box::new(|| {}) as _)
                    .map_err(|_| io::ErrorKind::NotConnected.into())
            }),
            ..Environment::new(clock, freer, workers, ringside::sys::alloc::get_thread_bytes)
        };
        let (engine, network) = (Engine::new(Config::default(), environment), MockNetwork::default());
        Self {
            engine,
            network,
            client_indices: BTreeMap::new(),
            now_ns,
            tick_ns,
            freer: freer_thread,
            is_freer_stalled: false,
            workers: mock_workers,
            are_workers_stalled: false,
            opened_links,
            has_stopped: false,
        }
    }

    pub fn connect_from(&mut self, name: &str, address: &str) -> usize {
        let index = self.network.sockets.len();
        let (remote, local) =
            (Address::Tcp(address.parse().unwrap()), Address::Tcp("127.0.0.1:6379".parse().unwrap()));
        let peer = Box::new(Peer { remote, local, descriptor: index as i32 });
        self.network.pending_inbound.events.push(Event::Connected(get_connection_id(index), peer));
        self.network.sockets.push(MockSocket { id: index as u64 + 1, ..MockSocket::default() });
        self.client_indices.insert(name.to_owned(), index);
        index
    }

    fn get_client_index(&mut self, name: &str) -> usize {
        let known = self.client_indices.get(name).copied();
        known.unwrap_or_else(|| {
            self.connect_from(name, &format!("127.0.0.1:{}", 10_000 + self.network.sockets.len()))
        })
    }

    pub fn get_socket(&mut self, name: &str) -> &mut MockSocket {
        let index = self.get_client_index(name);
        &mut self.network.sockets[index]
    }

    /// Queues a request for the next iteration.
    pub fn send_args(&mut self, name: &str, args: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let connection = get_connection_id(self.get_client_index(name));
        self.network.receive_request(connection, args);
    }

    /// The first client sends `command` once a script has exceeded `busy-reply-threshold`.
    pub fn interrupt_with(&mut self, command: &str) {
        self.network.interruption = split_args(command.as_bytes());
    }

    /// Queues a request, written as an inline command.
    pub fn send_command(&mut self, name: &str, command: &str) {
        self.send_args(name, split_args(command.as_bytes()).expect("quotes are balanced"));
    }

    /// Simulates a disconnect by the peer.
    pub fn disconnect_client(&mut self, name: &str, reason: DisconnectReason) -> usize {
        let index = self.get_client_index(name);
        self.network.pending_inbound.events.push(Event::Disconnected(get_connection_id(index), reason));
        self.run_until_idle();
        index
    }

    /// Frees `name` for a new connection.
    pub fn release_name(&mut self, name: &str) {
        self.client_indices.remove(name);
    }

    pub fn run_iteration(&mut self) {
        self.network.iteration_exchange_count = 0;
        self.has_stopped = self.engine.run_iteration(&mut self.network).unwrap() == Flow::Shutdown;
    }

    /// Runs one of the jobs that are waiting for a worker. Returns whether there was any.
    pub fn run_job(&mut self, choice: usize) -> bool {
        self.workers.run_job(choice)
    }

    /// Runs jobs whenever the engine reads the clock, so that one can end during a script that waits for it.
    pub fn set_workers_eager(&mut self, is_eager: bool) {
        self.workers.is_eager.set(is_eager);
    }

    /// Runs until there is no more work at the current time.
    pub fn run_until_idle(&mut self) {
        let mut idle_iteration_count = 0;
        while idle_iteration_count < 2 && !self.has_stopped {
            if !self.is_freer_stalled {
                self.freer.run_queued();
            }
            let mut has_worked = false;
            while !self.are_workers_stalled && self.run_job(0) {
                has_worked = true;
            }
            self.run_iteration();
            let is_idle =
                !has_worked && !self.network.was_busy && self.network.timeout != Some(Duration::ZERO);
            idle_iteration_count = if is_idle { idle_iteration_count + 1 } else { 0 };
        }
    }

    /// Advances the clock by `ms`, and runs the engine only when its poll timeout expires.
    pub fn run_for_ms(&mut self, ms: u64) {
        let end_ns = self.now_ns.get() + ms * 1_000_000;
        self.run_until_idle();
        while let Some(wake_ns) = self
            .get_poll_timeout()
            .map(|timeout| self.now_ns.get() + timeout.as_nanos() as u64)
            .filter(|&ns| ns <= end_ns)
        {
            self.now_ns.set(wake_ns);
            self.run_until_idle();
        }
        self.now_ns.set(end_ns.max(self.now_ns.get()));
    }

    pub fn get_elapsed_ms(&self) -> u64 {
        self.now_ns.get() / 1_000_000
    }

    /// Advances the clock without running the engine.
    pub fn advance_clock_ms(&mut self, ms: u64) {
        self.now_ns.set(self.now_ns.get() + ms * 1_000_000);
    }

    /// The engine's last poll timeout. `None` is infinite.
    pub fn get_poll_timeout(&self) -> Option<Duration> {
        self.network.timeout
    }

    /// The clients that have received output since the last call, in order.
    pub fn take_output_order(&mut self) -> Vec<String> {
        let name = |index| {
            self.client_indices
                .iter()
                .find(|(_, other_index)| **other_index == index)
                .map(|(name, _)| name.clone())
        };
        mem::take(&mut self.network.recipients).into_iter().filter_map(name).collect()
    }

    /// All values that the client has received since the last call.
    pub fn take_replies(&mut self, name: &str) -> Vec<Value> {
        Value::parse_all(&mem::take(&mut self.get_socket(name).unread))
    }

    /// Sends a request, and returns the last value that the client receives.
    pub fn run_command(&mut self, name: &str, command: &str) -> Value {
        self.send_command(name, command);
        self.run_until_idle();
        self.take_replies(name).pop().unwrap_or_else(|| panic!("no reply to {command}"))
    }

    pub fn get_info_field(&mut self, field: &str) -> String {
        let text = self.run_command("info", "INFO everything").to_string();
        let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("INFO has no {field}")).to_owned()
    }

    pub fn get_info_number(&mut self, field: &str) -> usize {
        self.get_info_field(field).parse().unwrap()
    }

    /// Sends `command` `count` times, with `{i}` counting from zero, and expects no error.
    pub fn repeat_command(&mut self, name: &str, count: usize, command: &str) {
        (0..count).for_each(|number| self.send_command(name, &command.replace("{i}", &number.to_string())));
        self.run_until_idle();
        assert!(!self.take_replies(name).iter().any(Value::is_error), "{command} failed");
    }

    /// Runs a transcript, line by line:
    ///
    /// ```text
    /// SET k v                 the default client sends this, and must not get an error
    //// T: GET k => v           client T sends this, and has received exactly `v` since its last check
    //// T: => >[invalidate [k]] T only checks what it has received
    /// SMEMBERS s ~> [a b]     the same, with the array's elements sorted
    //// GET => -ERR wrong...    only the prefix must match
    //// wait 100                the clock advances by 100 ms
    //// close T                 T disconnects
    /// repeat 9 T: GET k{i}
    /// ```
    ///
    /// `$T` in a request is replaced by T's client id. Several values are joined by commas.
    #[track_caller]
    pub fn run_transcript(&mut self, transcript: &str) -> &mut Self {
        for line in transcript.lines().map(str::trim).filter(|line| !line.is_empty()) {
            match line.split_once(' ') {
                Some(("wait", ms)) => self.run_for_ms(ms.parse().unwrap()),
                Some(("close", name)) => {
                    self.disconnect_client(name, DisconnectReason::EndOfStream);
                    self.release_name(name);
                }
                Some(("repeat", rest)) => {
                    let (count, rest) = rest.split_once(' ').unwrap();
                    let (name, command) = split_client_prefix(rest);
                    self.repeat_command(name, count.parse().unwrap(), command);
                }
                _ => self.run_transcript_line(line),
            }
        }
        self
    }

    #[track_caller]
    fn run_transcript_line(&mut self, line: &str) {
        let (name, rest) = split_client_prefix(line);
        let expectation = [("=>", false), ("~>", true)]
            .into_iter()
            .find_map(|(arrow, is_sorted)| Some((rest.split_once(arrow)?, is_sorted)));
        let mut command = expectation.map_or(rest, |((command, _), _)| command).to_owned();
        for (other, &index) in self.client_indices.iter().rev().filter(|(other, _)| !other.is_empty()) {
            command = command.replace(&format!("${other}"), &self.network.sockets[index].id.to_string());
        }
        self.send_command(name, &command);
        self.run_until_idle();
        let mut values = self.take_replies(name);
        let Some(((_, expected), is_sorted)) = expectation else {
            return assert!(!values.iter().any(Value::is_error), "`{line}` got {values:?}");
        };
        values.iter_mut().filter(|_| is_sorted).for_each(Value::sort);
        let (actual, expected) =
            (values.iter().map(Value::to_string).collect::<Vec<_>>().join(", "), expected.trim());
        let matches =
            expected.strip_suffix("...").map_or(actual == expected, |start| actual.starts_with(start));
        assert!(matches, "`{line}` got `{actual}`");
    }
}

fn split_client_prefix(line: &str) -> (&str, &str) {
    line.split_once(':').filter(|(name, _)| !name.contains(' ')).unwrap_or(("", line))
}

/// Runs a transcript on a new engine. See [`TestEngine::run_transcript`].
#[track_caller]
pub fn run_transcript(transcript: &str) -> TestEngine {
    let mut server = TestEngine::default();
    server.run_transcript(transcript);
    server
}
