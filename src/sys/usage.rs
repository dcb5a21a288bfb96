//! CPU time, as the kernel accounts it.

use std::time::Duration;

pub struct CpuTime {
    pub user: Duration,
    pub system: Duration,
}

pub fn get_process_cpu_time() -> CpuTime {
    get_cpu_time(libc::RUSAGE_SELF)
}

pub fn get_thread_cpu_time() -> CpuTime {
    get_cpu_time(libc::RUSAGE_THREAD)
}

fn get_cpu_time(who: libc::c_int) -> CpuTime {
    // SAFETY: `rusage` is plain integers, so zero is valid, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(who, &raw mut usage);
        usage
    };
    let to_duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    CpuTime { user: to_duration(usage.ru_utime), system: to_duration(usage.ru_stime) }
}
