//! The process: start-up, threads, the core thread's loop, and exit.
//!
//! ```text
//!!  clients ◄──► I/O thread ─┐ parsed batches  ┌──────────────┐ ── detached values ──► freer
//!  clients ◄──► I/O thread ─┴───────────────► │ core, pinned │ ◄─── slow commands ───► workers
//!!                         ◄───── reply bytes  │              │ ── effects, chunks ──► log, syncer, saver
//!!  a primary ◄──► uplink ─── RDB, stream ───► └──────────────┘ ◄─── the keyspace ──── loader, at start-up
//! ```
//!
//! With a TLS port, a new connection goes to the `handshaker` thread before it reaches an I/O thread.

mod cpu_affinity;
mod loading;
mod logging;
mod paging;
mod service;
mod syslog;

use std::mem::ManuallyDrop;
use std::{env, thread};

use anyhow::{Context, ensure};

use crate::background;
use crate::config::Config;
use crate::engine::{Engine, Environment, Flow, ProcessInfo, Users, install_commands};
use crate::net::{self, Listener, ReplicationClient, StopSignal, TlsServerConfig, Waker};
use crate::replication::SpawnLinkFn;
use crate::storage;
use crate::sys::cached_clock::SystemClock;
use crate::sys::{affinity, alloc, cgroup, descriptors, memory};
use crate::transport::Address;
use cpu_affinity::CpuAssignment;
use loading::BackgroundLoad;
use service::Service;

/// Serves on the calling thread, which becomes the core thread, until `SHUTDOWN` or a signal.
pub fn run(mut config: Config) -> anyhow::Result<()> {
    logging::abort_on_panic();
    prepare_process(&mut config)?;
    let has_log_file = config.logfile.is_some();
    serve(config).inspect_err(|error| {
        if has_log_file {
            log::error!("Stopped: {error:#}");
        }
    })
}

fn serve(config: Config) -> anyhow::Result<()> {
    let mut service = Service::start(&config)?;
    descriptors::preallocate_descriptor_table(config.maxclients);
    install_commands(&config.renames).map_err(anyhow::Error::msg)?;
    let users = Users::load(&config).map_err(anyhow::Error::msg)?;
    let waker = Waker::new().context("cannot create an eventfd")?;
    let stop_signal = StopSignal::register_handlers(&waker).context("cannot handle signals")?;
    let tls_config = (config.tls_port != 0).then(|| TlsServerConfig::load(&config)).transpose()?;
    let tls =
        tls_config.clone().map(net::create_handshake_thread).transpose().context("cannot set up TLS")?;
    let (handshakes, handshake_thread) = tls.unzip();
    let listeners = Listener::bind_all(&config, handshakes)?;
    let addresses = format_addresses(&listeners);
    service.write_pid_file(&config);

    let cpu_assignment = CpuAssignment::from_config(&config)?;
    let core_waker = waker.clone();
    let (freer, freer_thread) = background::create_freer(Box::new(move || core_waker.wake()));
    cpu_assignment.spawn_background("freer", move || freer_thread.run())?;
    let core_waker = waker.clone();
    let (workers, worker_thread) = background::create_workers(Box::new(move || core_waker.wake()));
    for thread in vec![worker_thread; config.worker_threads] {
        cpu_assignment.spawn_background("worker", move || thread.run())?;
    }
    let core_waker = waker.clone();
    let (storage, disk_threads) = storage::create_storage(&config, Box::new(move || core_waker.wake()));
    disk_threads.into_iter().try_for_each(|(name, run)| cpu_assignment.spawn_background(name, run))?;
    if let Some(thread) = handshake_thread {
        cpu_assignment.spawn_background("handshaker", move || thread.run())?;
    }
    alloc::defer_large_frees();
    // Pinning precedes the ring and the keyspace, so that their memory is local to the core thread's CPU.
    let pinning_description = cpu_assignment
        .pin_core_thread()?
        .map_or("unpinned".into(), |pinning_description| format!("pinned to CPU {pinning_description}"));
    paging::configure_paging(&config)?;

    let mut net = net::start_network(listeners, &config, &cpu_assignment.io_cpu_sets, waker.clone())?;
    let mut loading = Some(BackgroundLoad::start(
        &config,
        storage.shared.clone(),
        generate_seed()?,
        &cpu_assignment,
        waker.clone(),
    )?);
    let (io_stats, io_threads) = (net.list_io_stats(), cpu_assignment.io_cpu_sets.len() + 1);
    let multiplexing_api = io_stats[0].get_multiplexing_api();
    let process = ProcessInfo {
        get_used_bytes: alloc::get_used_bytes,
        get_resident_bytes: memory::read_resident_bytes,
        memory_limit_bytes: cgroup::read_memory_limit_bytes(),
        io_thread_count: io_threads,
        io_reports: io_stats,
        reload_tls: Box::new(move |config| {
            tls_config.iter().try_for_each(|tls_config| tls_config.reload(config))
        }),
    };
    let environment = Environment {
        clock: Box::new(SystemClock),
        freer,
        workers,
        storage: Some(storage),
        spawn_link: create_link_spawner(cpu_assignment.background_cpus.clone(), waker.clone()),
        process,
        seed: generate_seed()?,
    };
    // Never dropped, because the kernel reclaims memory at exit far faster than freeing each key would.
    let mut engine = ManuallyDrop::new(Engine::new(config, environment));
    engine.set_users(users);
    let version = env!("CARGO_PKG_VERSION");
    log::info!(
        "Ringside {version} on {multiplexing_api}, io-threads {io_threads}, core thread {pinning_description}"
    );

    service.report_status("Loading the data");
    let mut is_signalled = false;
    loop {
        if let Some(recovered) = loading.as_ref().map(BackgroundLoad::poll).transpose()?.flatten() {
            loading = None;
            engine.finish_loading(recovered);
            log::info!("Ready to accept connections on {addresses}");
            service.report_ready()?;
            waker.wake();
        }
        // A panic, because a service manager restarts after a crash but not after a start-up error.
        if engine.run_iteration(&mut *net).expect("the network failed") == Flow::Shutdown {
            break;
        }
        if is_signalled && !engine.is_stopping() {
            is_signalled = false;
            stop_signal.reset();
            service.report_status("Still serving, since the last snapshot failed");
        }
        if let Some(signal) = stop_signal.take_signal() {
            log::info!("Received {signal}. A SIGINT now would end the process at once");
            is_signalled = true;
            if !engine.is_stopping() {
                service.report_status("Stopping");
                engine.begin_shutdown(signal == "SIGINT");
                waker.wake();
            }
        }
    }
    service.report_stopping();
    engine.finish_shutdown(&mut *net).and_then(|()| net.shut_down()).context("the network failed")?;
    log::info!("Stopped");
    Ok(())
}

/// Sets up the working directory, the log and the descriptor limit, and stores the effective values in `config`.
fn prepare_process(config: &mut Config) -> anyhow::Result<()> {
    env::set_current_dir(&config.dir).with_context(|| format!("cannot enter {}", config.dir.display()))?;
    config.dir = env::current_dir().context("cannot read the working directory")?;
    logging::init_logger(config)?;
    config.log_ignored_settings(&Config::default());
    config.maxclients = descriptors::raise_descriptor_limit(config.maxclients);
    ensure!(config.maxclients > 0, "the limit on open files (ulimit -n) leaves no room for clients");
    Ok(())
}

/// The core thread spawns link threads while it serves, so it does not wait for them to set their CPU affinity.
fn create_link_spawner(cpus: Vec<usize>, core_waker: Waker) -> SpawnLinkFn {
    Box::new(move |parameters| {
        let ((client, wake_event), cpus) =
            (ReplicationClient::new(parameters, core_waker.clone())?, cpus.clone());
        thread::Builder::new().name("uplink".into()).spawn(move || {
            let _ = affinity::set_thread_affinity(&cpus);
            client.run();
        })?;
        Ok(Box::new(move || wake_event.wake()))
    })
}

fn format_addresses(listeners: &[Listener]) -> String {
    let format_address = |listener: &Listener| match listener.get_address() {
        Address::Tcp(address) => address.to_string(),
        Address::Unix(path) => path.clone(),
    };
    listeners.iter().map(format_address).collect::<Vec<_>>().join(", ")
}

/// Seeds ids and random choices, which must differ between servers that start at the same time.
fn generate_seed() -> anyhow::Result<u64> {
    let mut seed = [0; 8];
    rustix::rand::getrandom(&mut seed, rustix::rand::GetRandomFlags::empty())
        .context("cannot get random bytes")?;
    Ok(u64::from_ne_bytes(seed))
}
