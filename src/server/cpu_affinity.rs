//! Assigns CPUs: one each to the core thread and the I/O threads, and the rest to background threads.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::thread;

use anyhow::Context;

use crate::config::{Config, CpuList};
use crate::sys::affinity::{self, CoreReservation};

pub(super) struct CpuAssignment {
    core_cpu: Option<usize>,
    pub background_cpus: Vec<usize>,
    /// Where each I/O thread may run.
    pub io_cpu_sets: Vec<Vec<usize>>,
    _reservations: Vec<CoreReservation>,
}

impl CpuAssignment {
    pub fn from_config(config: &Config) -> anyhow::Result<Self> {
        let allowed = affinity::get_allowed_cpus().context("cannot read the CPU affinity")?;
        let server_cpulist = remove_unavailable_cpus("server-cpulist", &config.server_cpulist)?;
        let bio_cpulist = remove_unavailable_cpus("bio-cpulist", &config.bio_cpulist)?;
        let thread_count = match (config.io_threads, &server_cpulist) {
            (0, CpuList::Explicit(cpus)) => compute_thread_count(cpus.len()),
            (0, _) => {
                let cores: BTreeSet<usize> = allowed.iter().map(|&cpu| affinity::read_core_id(cpu)).collect();
                // `available_parallelism` accounts for a container's CPU quota.
                compute_thread_count(cores.len().min(thread::available_parallelism()?.get()))
            }
            (thread_count, _) => thread_count,
        };
        let (pinned, reservations): (Vec<usize>, Vec<CoreReservation>) = match &server_cpulist {
            CpuList::Unpinned => Default::default(),
            // An explicit list applies even if a core is reserved. The reservations make automatic choices avoid it.
            CpuList::Explicit(cpus) => {
                let used = &cpus[..thread_count.min(cpus.len())];
                (used.to_vec(), used.iter().filter_map(|&cpu| CoreReservation::try_acquire(cpu)).collect())
            }
            // Every container on the host would choose the same core.
            CpuList::Auto if !CoreReservation::is_host_namespace() => Default::default(),
            CpuList::Auto => {
                let candidates = sort_by_preference(&allowed, &bio_cpulist).into_iter();
                candidates
                    .filter_map(|cpu| Some((cpu, CoreReservation::try_acquire(cpu)?)))
                    .take(thread_count)
                    .unzip()
            }
        };
        let spare_cpus = select_spare_cpus(&pinned, &allowed, affinity::read_core_id);
        let select_io_cpus = |thread_index: usize| match (pinned.get(thread_index), &server_cpulist) {
            (Some(&cpu), _) => vec![cpu],
            (None, CpuList::Explicit(cpus)) if cpus.len() > 1 => cpus[1..].to_vec(),
            (None, CpuList::Explicit(cpus)) => cpus.clone(),
            (None, _) => spare_cpus.clone(),
        };
        let background_cpus = match &bio_cpulist {
            CpuList::Explicit(cpus) => cpus.clone(),
            CpuList::Auto => spare_cpus.clone(),
            CpuList::Unpinned => allowed,
        };
        let io_cpu_sets = (1..thread_count).map(select_io_cpus).collect();
        Ok(Self {
            core_cpu: pinned.first().copied(),
            background_cpus,
            io_cpu_sets,
            _reservations: reservations,
        })
    }

    /// Returns after the thread has set its CPU affinity.
    pub fn spawn_background(&self, name: &str, work: impl FnOnce() + Send + 'static) -> anyhow::Result<()> {
        let (result_sender, result_receiver) = mpsc::sync_channel(1);
        let cpus = self.background_cpus.clone();
        let run = move || {
            let _ = result_sender.send(affinity::set_thread_affinity(&cpus));
            work();
        };
        thread::Builder::new()
            .name(name.into())
            .spawn(run)
            .with_context(|| format!("cannot start the {name}"))?;
        let cpus = &self.background_cpus;
        result_receiver
            .recv()?
            .with_context(|| format!("bio-cpulist: none of the CPUs {cpus:?} is available"))
    }

    /// Pins the calling thread, and returns its CPU if it has one.
    pub fn pin_core_thread(&self) -> anyhow::Result<Option<usize>> {
        if let Some(cpu) = self.core_cpu {
            affinity::set_thread_affinity(&[cpu])
                .with_context(|| format!("server-cpulist: CPU {cpu} is not available"))?;
        }
        Ok(self.core_cpu)
    }
}

/// Redis also starts if the list has CPUs that the host lacks, as when a config file comes from a larger host.
fn remove_unavailable_cpus(setting_name: &str, list: &CpuList) -> anyhow::Result<CpuList> {
    let CpuList::Explicit(cpus) = list else { return Ok(list.clone()) };
    let available = affinity::probe_available_cpus().context("cannot set the CPU affinity")?;
    let (kept, removed): (Vec<usize>, Vec<usize>) = cpus.iter().partition(|cpu| available.contains(cpu));
    if !removed.is_empty() {
        log::warn!("{setting_name}: ignoring the CPUs {removed:?}, which are not available");
    }
    Ok(if kept.is_empty() { CpuList::Unpinned } else { CpuList::Explicit(kept) })
}

/// Highest first, because interrupts and kernel housekeeping favour CPU 0. The `background` CPUs come last.
fn sort_by_preference(allowed: &[usize], background: &CpuList) -> Vec<usize> {
    let mut cpus: Vec<usize> = allowed.iter().rev().copied().collect();
    cpus.sort_by_key(|cpu| matches!(background, CpuList::Explicit(named) if named.contains(cpu)));
    cpus
}

/// Half the cores, leaving the rest for interrupts and background work. A single I/O thread would only add a thread
/// hand-off to the same kernel work, so the count goes from none to two I/O threads.
fn compute_thread_count(core_count: usize) -> usize {
    if core_count < 6 { 1 } else { (core_count / 2).min(8) }
}

/// The `allowed` CPUs that overlap least with the `pinned` ones, of which the first is the core thread's.
fn select_spare_cpus(
    pinned: &[usize],
    allowed: &[usize],
    get_core_id: impl Fn(usize) -> usize,
) -> Vec<usize> {
    let compute_overlap = |cpu: usize| {
        let shares_core =
            |other_cpus: &[usize]| other_cpus.iter().any(|&other| get_core_id(other) == get_core_id(cpu));
        (pinned.first() == Some(&cpu), pinned.contains(&cpu), shares_core(pinned))
    };
    let min_overlap = allowed.iter().map(|&cpu| compute_overlap(cpu)).min();
    allowed.iter().copied().filter(|&cpu| Some(compute_overlap(cpu)) == min_overlap).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn core_thread_avoids_cpu_zero_and_background_cpus() {
        assert_eq!(sort_by_preference(&[0, 1, 2], &CpuList::Auto), [2, 1, 0]);
        assert_eq!(sort_by_preference(&[0, 1, 2], &CpuList::Explicit(vec![2])), [1, 0, 2]);
    }

    #[test]
    fn background_cpus_overlap_least_with_pinned_cpus() {
        let get_core_id = |cpu| cpu % 2;
        assert_eq!(select_spare_cpus(&[3], &[0, 1, 2, 3], get_core_id), [0, 2]);
        assert_eq!(select_spare_cpus(&[3], &[1, 3], get_core_id), [1]);
        assert_eq!(select_spare_cpus(&[3, 2], &[0, 1, 2, 3], get_core_id), [0, 1]);
        assert_eq!(select_spare_cpus(&[3, 2], &[2, 3], get_core_id), [2]);
        assert_eq!(select_spare_cpus(&[3], &[3], get_core_id), [3]);
        assert_eq!(select_spare_cpus(&[], &[2, 3], get_core_id), [2, 3]);
    }

    #[test]
    fn small_host_gets_no_io_thread() {
        assert_eq!([1, 4, 5, 6, 8, 16, 128].map(compute_thread_count), [1, 1, 1, 3, 4, 8, 8]);
    }
}
