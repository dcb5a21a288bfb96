//! Loads the data on a separate thread, while the core thread replies `LOADING`.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use crate::config::Config;
use crate::engine::Replay;
use crate::net::Waker;
use crate::replication::generate_id;
use crate::storage::{self, RecoveredState, Recovery, SharedStorageState};
use crate::sys::alloc;
use crate::sys::cached_clock::{Clock, SystemClock};

use super::cpu_affinity::CpuAssignment;

pub(super) struct BackgroundLoad {
    result_receiver: Receiver<anyhow::Result<RecoveredState>>,
    is_small_dataset: bool,
}

impl BackgroundLoad {
    pub fn start(
        config: &Config,
        shared: Arc<SharedStorageState>,
        seed: u64,
        cpu_assignment: &CpuAssignment,
        core_waker: Waker,
    ) -> anyhow::Result<Self> {
        let ((result_sender, result_receiver), is_small_dataset, config) =
            (mpsc::channel(), storage::is_small_dataset(config), config.clone());
        cpu_assignment.spawn_background("loader", move || {
            let (now_ms, mut rng) = (SystemClock.read_unix_ns() / 1_000_000, fastrand::Rng::with_seed(seed));
            let (replayer, new_aof_id) = (&mut Replay::new(&config, now_ms), generate_id(&mut rng));
            let recovered = Recovery { shared: &shared, config: &config, replayer, now_ms, new_aof_id }.run();
            alloc::publish_thread_bytes();
            let _ = result_sender.send(recovered);
            core_waker.wake();
        })?;
        Ok(Self { result_receiver, is_small_dataset })
    }

    /// Blocks if the dataset is small, so that clients of a small server never see `LOADING`.
    pub fn poll(&self) -> anyhow::Result<Option<RecoveredState>> {
        if self.is_small_dataset {
            self.result_receiver.recv().ok()
        } else {
            self.result_receiver.try_recv().ok()
        }
        .transpose()
    }
}
