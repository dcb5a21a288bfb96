//! The core thread's side of the I/O threads. It does no socket I/O, and only swaps batches with each thread.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{hint, io, mem};

use anyhow::Context;

use super::acceptor::AcceptedConnection;
use super::batch_channel::{Receiver, Sender, create_batch_channel};
use super::connection_registry::ConnectionRegistry;
use super::io_thread::{InboundBatch, IoCommand, IoThread};
use super::reactor::Reactor;
use super::{Listener, NetworkHandle, ReactorTuning, Waker};
use crate::config::{Config, IoBackend};
use crate::sys::affinity;
use crate::telemetry::IoStats;
use crate::transport::{Inbound, Network, Outbound};

struct IoThreadHandle {
    command_sender: Sender<Vec<IoCommand>>,
    /// Commands that did not fit in the channel. The output limits of the clients bound them.
    pending_commands: Vec<IoCommand>,
    batch_receiver: Receiver<InboundBatch>,
    /// How many batches remain to be processed in this iteration.
    ready_batch_count: usize,
    waker: Waker,
    stats: Arc<IoStats>,
    thread: JoinHandle<()>,
}

impl IoThreadHandle {
    fn start(
        name: String,
        listeners: Vec<Listener>,
        config: Config,
        cpus: Vec<usize>,
        core_waker: Waker,
        tuning: ReactorTuning,
    ) -> anyhow::Result<Self> {
        let thread_waker = Waker::new().context("cannot create an eventfd")?;
        let ((command_sender, command_receiver), (batch_sender, batch_receiver)) =
            (create_batch_channel(core_waker.clone()), create_batch_channel(thread_waker.clone()));
        let ((startup_sender, startup_receiver), waker) = (mpsc::sync_channel(1), thread_waker.clone());
        let run = move || {
            // Pinning comes first, so that the ring's memory is local to the thread's CPU.
            let reactor = affinity::set_thread_affinity(&cpus)
                .with_context(|| format!("server-cpulist: none of the CPUs {cpus:?} is available"))
                .and_then(|()| Ok(Reactor::new(listeners, &config, waker.clone(), tuning)?));
            match reactor {
                Ok(reactor) => {
                    let _ = startup_sender.send(Ok(reactor.get_stats().clone()));
                    IoThread { reactor, command_receiver, batch_sender, waker, core_waker }
                        .run()
                        .expect("the network failed");
                }
                Err(error) => _ = startup_sender.send(Err(error)),
            }
        };
        let thread = thread::Builder::new().name(name).spawn(run).context("cannot start an I/O thread")?;
        let stats = startup_receiver.recv()??;
        let pending_commands = Vec::new();
        Ok(Self {
            command_sender,
            pending_commands,
            batch_receiver,
            ready_batch_count: 0,
            waker: thread_waker,
            stats,
            thread,
        })
    }

    #[inline]
    fn flush_commands(&mut self) {
        if !self.pending_commands.is_empty() && self.command_sender.send(&mut self.pending_commands) {
            self.waker.wake();
        }
    }
}

pub(super) struct IoThreadPool {
    io_threads: Vec<IoThreadHandle>,
    registry: ConnectionRegistry,
    /// Kept only to reuse its allocation.
    accepted_connections: Vec<AcceptedConnection>,
    waker: Waker,
    spin_duration: Duration,
}

impl IoThreadPool {
    /// Starts a thread on each set of CPUs. The first thread also accepts connections.
    pub fn start(
        mut listeners: Vec<Listener>,
        config: &Config,
        cpu_sets: &[Vec<usize>],
        waker: Waker,
        tuning: ReactorTuning,
    ) -> anyhow::Result<Self> {
        let (mut io_threads, mut config) = (Vec::new(), config.clone());
        for (number, cpus) in (1..).zip(cpu_sets) {
            let (name, listeners) = (format!("io-{number}"), mem::take(&mut listeners));
            let io_thread =
                IoThreadHandle::start(name, listeners, config.clone(), cpus.clone(), waker.clone(), tuning)?;
            if io_thread.stats.backend == IoBackend::Epoll {
                config.io_backend = IoBackend::Epoll;
            }
            io_threads.push(io_thread);
        }
        let registry = ConnectionRegistry::new(io_threads.len());
        Ok(Self {
            io_threads,
            registry,
            accepted_connections: Vec::new(),
            waker,
            spin_duration: Duration::ZERO,
        })
    }

    fn count_ready_batches(&mut self) -> usize {
        self.io_threads
            .iter_mut()
            .for_each(|io_thread| io_thread.ready_batch_count = io_thread.batch_receiver.get_pending_count());
        self.io_threads.iter().map(|io_thread| io_thread.ready_batch_count).sum()
    }

    fn wait_for_batches(&self, mut timeout: Option<Duration>) {
        if !self.spin_duration.is_zero() {
            let (start_time, spin_duration) =
                (Instant::now(), self.spin_duration.min(timeout.unwrap_or(Duration::MAX)));
            while start_time.elapsed() < spin_duration {
                if self.waker.take_notification() {
                    return;
                }
                hint::spin_loop();
            }
            timeout = timeout.map(|timeout| timeout - spin_duration);
        }
        self.waker.park(timeout);
    }
}

impl Network for IoThreadPool {
    fn exchange(
        &mut self,
        outbound: &mut Outbound,
        inbound: &mut Inbound,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        if let Some(settings) = outbound.settings.take() {
            self.spin_duration = settings.spin_duration;
            self.io_threads.iter_mut().for_each(|io_thread| {
                io_thread.pending_commands.push(IoCommand::Configure(settings.clone()))
            });
        }
        for (id, action) in outbound.actions.drain(..) {
            if let Some(thread_index) = self.registry.route_action(id, &action) {
                self.io_threads[thread_index].pending_commands.push(IoCommand::ApplyAction(id, action));
            }
        }
        self.io_threads.iter_mut().for_each(IoThreadHandle::flush_commands);
        if self.count_ready_batches() == 0 && timeout != Some(Duration::ZERO) {
            self.wait_for_batches(timeout);
            self.count_ready_batches();
        }
        self.take_next_batch(inbound);
        Ok(())
    }

    fn take_next_batch(&mut self, inbound: &mut Inbound) -> bool {
        let Some(io_thread) = self.io_threads.iter_mut().find(|io_thread| io_thread.ready_batch_count > 0)
        else {
            return false;
        };
        io_thread.ready_batch_count -= 1;
        let mut batch = InboundBatch {
            inbound: mem::take(inbound),
            accepted_connections: mem::take(&mut self.accepted_connections),
        };
        io_thread.batch_receiver.receive(&mut batch);
        (*inbound, self.accepted_connections) = (batch.inbound, batch.accepted_connections);
        for connection in self.accepted_connections.drain(..) {
            let (thread, id, transport) = self.registry.register_connection(connection, inbound);
            self.io_threads[thread].pending_commands.push(IoCommand::AddConnection(id, transport));
        }
        true
    }
}

impl NetworkHandle for IoThreadPool {
    fn list_io_stats(&self) -> Vec<Arc<IoStats>> {
        self.io_threads.iter().map(|io_thread| io_thread.stats.clone()).collect()
    }

    fn shut_down(mut self: Box<Self>) -> io::Result<()> {
        for io_thread in &mut self.io_threads {
            io_thread.pending_commands.push(IoCommand::Stop);
            io_thread.flush_commands();
            while !io_thread.pending_commands.is_empty() {
                self.waker.park(None);
                io_thread.flush_commands();
            }
        }
        self.io_threads
            .into_iter()
            .for_each(|io_thread| io_thread.thread.join().expect("a panic aborts the process"));
        Ok(())
    }
}
