//! Applies the settings that control when page faults occur. `kernel-notes.md` has the measurements.

use anyhow::{Context, ensure};

use crate::config::Config;
use crate::sys::{alloc, cgroup, memory};

/// Call it on the pinned core thread, so that prefaulted memory is local to its CPU.
pub(super) fn configure_paging(config: &Config) -> anyhow::Result<()> {
    if !config.disable_thp {
        alloc::allow_huge_pages(true).context("disable-thp: cannot turn on transparent huge pages")?;
    }
    if config.lock_memory || config.prefault_memory > 0 {
        alloc::keep_freed_memory();
    }
    if config.lock_memory {
        memory::lock_all_pages().context(
            "lock-memory needs an unlimited RLIMIT_MEMLOCK (ulimit -l unlimited, or LimitMEMLOCK=infinity \
             under systemd) or CAP_IPC_LOCK",
        )?;
    }
    if config.prefault_memory > 0 {
        let limit_bytes =
            memory::get_system_bytes().min(cgroup::read_memory_limit_bytes().unwrap_or(usize::MAX));
        ensure!(
            config.prefault_memory < limit_bytes,
            "prefault-memory must be less than the {} MB that this process can have",
            limit_bytes >> 20
        );
        alloc::prefault(config.prefault_memory);
    }
    Ok(())
}
