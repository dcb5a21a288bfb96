//! CPU affinity, and the reservation of cores among Ringside processes.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::{fs, io, thread};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs that the calling thread may run on, in ascending order.
pub fn get_allowed_cpus() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Sets the CPU affinity of the calling thread, which threads that it spawns afterwards inherit.
pub fn set_thread_affinity(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

/// The CPUs that a thread's affinity can include: those that are online and in the process's cpuset.
pub fn probe_available_cpus() -> io::Result<Vec<usize>> {
    let probe = || set_thread_affinity(&Vec::from_iter(0..CpuSet::MAX_CPU)).and_then(|()| get_allowed_cpus());
    thread::Builder::new().spawn(probe)?.join().expect("the probe does not panic")
}

/// Identifies the physical core of `cpu` by its lowest hardware thread.
pub fn read_core_id(cpu: usize) -> usize {
    let siblings =
        fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
    siblings.ok().and_then(|list| list.split([',', '-', '\n']).next()?.parse().ok()).unwrap_or(cpu)
}

/// Marks a core as reserved for other Ringside processes in this network namespace.
///
/// It is a name in the abstract socket namespace: binding it is atomic, it needs no file or permission, and the kernel
/// releases it however the process ends.
pub struct CoreReservation {
    _socket: UnixDatagram,
}

impl CoreReservation {
    /// Whether this process is in the initial network namespace, the only one that has this sysctl. In a container it
    /// cannot see the reservations of the host or of other containers.
    pub fn is_host_namespace() -> bool {
        Path::new("/proc/sys/net/core/netdev_max_backlog").exists()
    }

    /// Returns `None` if another process has reserved the core that `cpu` belongs to.
    pub fn try_acquire(cpu: usize) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("ringside-core-{}", read_core_id(cpu))).ok()?;
        UnixDatagram::bind_addr(&name).ok().map(|socket| Self { _socket: socket })
    }
}

/// Helps the calling thread to preempt others as soon as it wakes. It requests the shortest time slice, which takes
/// effect from Linux 6.12, and the lowest permitted nice value.
pub fn raise_thread_priority() -> io::Result<()> {
    let current_nice = rustix::process::getpriority_process(None)?;
    let nice = (-20..current_nice).find(|&nice| rustix::process::setpriority_process(None, nice).is_ok());
    // SAFETY: `sched_attr` is plain integers, so zero is valid, and the call only reads it.
    let status = unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        attributes.size = size_of::<libc::sched_attr>() as u32;
        attributes.sched_flags = libc::SCHED_FLAG_KEEP_POLICY as u64;
        attributes.sched_nice = nice.unwrap_or(current_nice);
        attributes.sched_runtime = 100_000;
        libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
