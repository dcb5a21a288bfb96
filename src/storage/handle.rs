//! The core thread's handle to the disk threads. It only uses channels and atomics, so it never blocks on disk I/O.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::aof::directory::AofDirectory;
use super::aof::journal::Journal;
use super::aof::writer::{AofCommand, AofWriter, run_syncer};
use super::files::DataFiles;
use super::recovery::LoadProgress;
use super::saver::{SaveTask, SavedSnapshot, run_saver};
use crate::config::Config;

pub enum StorageEvent {
    /// The error of the failing AOF writes, or `None` once a write succeeds again.
    AofWriteError(Option<String>),
    /// The AOF may have lost data and must be rewritten from memory. Contains the error message.
    AofInvalidated(String),
    JournalCreated(Journal),
    SaveFinished(Result<SavedSnapshot, String>),
}

/// The state shared by the disk threads.
pub struct SharedStorageState {
    pub(super) files: Arc<DataFiles>,
    /// Initialized by recovery. The core thread never locks it.
    pub(super) aof_directory: OnceLock<Mutex<AofDirectory>>,
    /// The AOF file has all bytes up to this offset. Under `appendfsync always` they have also been synced.
    pub written_offset: AtomicU64,
    synced_offset: AtomicU64,
    pub progress: LoadProgress,
    event_sender: Sender<StorageEvent>,
    pub(super) wake_core: Box<dyn Fn() + Send + Sync>,
}

impl SharedStorageState {
    pub fn send_event(&self, event: StorageEvent) {
        let _ = self.event_sender.send(event);
        (self.wake_core)();
    }

    pub(super) fn advance_synced_offset(&self, offset: u64) {
        self.synced_offset.fetch_max(offset, Ordering::Release);
        (self.wake_core)();
    }

    pub(super) fn lock_aof_directory(&self) -> MutexGuard<'_, AofDirectory> {
        self.aof_directory.get().expect("recovery has finished").lock().expect("a panic aborts the process")
    }
}

/// The channels are unbounded: the engine limits both queues by pausing writing clients.
pub struct Storage {
    aof_sender: Sender<AofCommand>,
    aof_wake_sender: Sender<()>,
    task_sender: Sender<SaveTask>,
    event_receiver: Receiver<StorageEvent>,
    pub shared: Arc<SharedStorageState>,
}

pub type DiskThread = (&'static str, Box<dyn FnOnce() + Send>);

/// The peer of a [`Storage`], served by the disk threads or by a simulation.
pub struct DiskEndpoint {
    pub commands: Receiver<AofCommand>,
    /// Has a message if one of `commands` is urgent.
    pub wake_receiver: Receiver<()>,
    pub tasks: Receiver<SaveTask>,
    pub shared: Arc<SharedStorageState>,
}

pub fn connect_storage(config: &Config, wake_core: Box<dyn Fn() + Send + Sync>) -> (Storage, DiskEndpoint) {
    let ((aof_sender, commands), (task_sender, tasks), (sender, event_receiver)) =
        (unbounded(), unbounded(), unbounded());
    let (aof_wake_sender, wake_receiver) = bounded(1);
    let (files, (aof_directory, written_offset, synced_offset, progress)) =
        (Arc::new(DataFiles::new(config)), Default::default());
    let shared = Arc::new(SharedStorageState {
        files,
        aof_directory,
        written_offset,
        synced_offset,
        progress,
        event_sender: sender,
        wake_core,
    });
    (
        Storage { aof_sender, aof_wake_sender, task_sender, event_receiver, shared: shared.clone() },
        DiskEndpoint { commands, wake_receiver, tasks, shared },
    )
}

/// Returns the handle and the thread functions, which the caller spawns. The threads exit when the handle is dropped.
pub fn create_storage(config: &Config, wake_core: Box<dyn Fn() + Send + Sync>) -> (Storage, [DiskThread; 3]) {
    let (storage, DiskEndpoint { commands, wake_receiver, tasks, shared }) =
        connect_storage(config, wake_core);
    let (sync_sender, sync_receiver) = bounded(1);
    let (aof_writer, syncer_state) =
        (AofWriter::new(commands, wake_receiver, sync_sender, shared.clone()), shared.clone());
    let threads: [DiskThread; 3] = [
        ("log", Box::new(move || aof_writer.run())),
        ("syncer", Box::new(move || run_syncer(sync_receiver, &syncer_state))),
        ("saver", Box::new(move || run_saver(tasks, &shared))),
    ];
    (storage, threads)
}

impl Storage {
    pub fn send_command(&self, command: AofCommand) {
        let is_urgent = !matches!(command, AofCommand::Append { is_journaled: true, .. });
        self.aof_sender.send(command).expect("the AOF writer outlives the engine");
        if is_urgent {
            _ = self.aof_wake_sender.try_send(());
        }
    }

    pub fn submit_save_task(&self, task: SaveTask) {
        self.task_sender.send(task).expect("the saver outlives the engine");
    }

    #[inline]
    pub fn poll_event(&self) -> Option<StorageEvent> {
        self.event_receiver.try_recv().ok()
    }

    pub fn get_synced_offset(&self) -> u64 {
        self.shared.synced_offset.load(Ordering::Acquire)
    }

    #[inline]
    pub fn get_written_offset(&self) -> u64 {
        self.shared.written_offset.load(Ordering::Acquire)
    }
}
