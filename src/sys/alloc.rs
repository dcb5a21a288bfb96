//! The global allocator: mimalloc with byte counting, configured so that the core thread never runs a purge.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};
use std::{hint, io, ptr};

use mimalloc::{MiMalloc, sys};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// A thread publishes its count to the total when the unpublished part exceeds this.
const MAX_DRIFT_BYTES: usize = 64 * 1024;

static TOTAL_BYTES: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    /// This thread's allocated minus freed bytes, and how much of that is included in the total.
    static THREAD_BYTES: Cell<isize> = const { Cell::new(0) };
    static PUBLISHED_BYTES: Cell<isize> = const { Cell::new(0) };
    /// On a thread that must not block in the kernel: the head of its list of deferred large blocks.
    static DEFERRED_BLOCKS: Cell<Option<*mut u8>> = const { Cell::new(None) };
    /// How many more bytes may be deferred. At zero, large blocks are freed immediately.
    static DEFERRAL_BUDGET_BYTES: Cell<usize> = const { Cell::new(usize::MAX) };
    /// The counter that [`run_metered`] adds this thread's allocations to, or null.
    static METER: Cell<*const AtomicIsize> = const { Cell::new(ptr::null()) };
}

/// A block of at least this size grows by remapping, never by copying. Freeing one may unmap it.
const LARGE_BLOCK_BYTES: usize = 2 << 20;

/// Call this before anything large is allocated. `kernel-notes.md` gives the reasons.
pub fn configure_allocator() {
    const DAY_MS: std::ffi::c_long = 24 * 3600 * 1000;
    let options = [
        (sys::mi_option_purge_delay, DAY_MS),
        (sys::mi_option_arena_purge_immediate_size, 1 << 30),
        (sys::mi_option_remap_threshold, (LARGE_BLOCK_BYTES / 1024) as _),
    ];
    for (option, value) in options {
        set_option(option, value);
    }
    limit_owned_pages(OwnedPages::Many);
    if let Err(error) = allow_huge_pages(false) {
        log::warn!("Cannot turn off transparent huge pages: {error}");
    }
}

fn set_option(option: sys::mi_option_t, value: std::ffi::c_long) {
    // SAFETY: setting an option stores an integer.
    unsafe { sys::mi_option_set(option, value) };
}

/// A thread that frees a block takes ownership of its page, up to this many pages of each size class. It then reuses
/// the free block soon, but no other thread can return that page to the kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OwnedPages {
    None = 0,
    Few = 16,
    Many = 256,
}

pub fn limit_owned_pages(limit: OwnedPages) {
    set_option(sys::mi_option_page_max_reclaim, limit as _);
}

#[cfg(test)]
pub fn get_owned_page_limit() -> std::ffi::c_long {
    // SAFETY: it reads an option that exists.
    unsafe { sys::mi_option_get(sys::mi_option_page_max_reclaim) }
}

pub fn allow_huge_pages(are_allowed: bool) -> io::Result<()> {
    // The value 2 allows huge pages, and purges only whole ones.
    set_option(sys::mi_option_allow_thp, if are_allowed { 2 } else { 0 });
    // The allocator mapped its first memory, and requested huge pages, before `main` began.
    Ok(rustix::thread::disable_transparent_huge_pages(!are_allowed)?)
}

/// Makes [`purge`] return nothing to the kernel, so a page that has been faulted in stays resident.
pub fn keep_freed_memory() {
    set_option(sys::mi_option_purge_delay, -1);
}

/// Writes to `bytes` of memory and frees it. The allocator reuses that memory first, once each size class has filled
/// the 32 MiB region that it already has.
pub fn prefault(bytes: usize) {
    const BLOCK_BYTES: usize = LARGE_BLOCK_BYTES / 2;
    let blocks: Vec<_> = (0..bytes.div_ceil(BLOCK_BYTES)).map(|_| vec![1u8; BLOCK_BYTES]).collect();
    hint::black_box(blocks);
}

/// Returns free memory to the kernel. It is slow, so only the freer calls it.
pub fn purge() {
    // SAFETY: it may be called from any thread at any time.
    unsafe { sys::mi_collect(true) };
}

/// Releases this thread's empty pages to other threads.
pub fn release_thread_cache() {
    // SAFETY: it may be called from any thread at any time.
    unsafe { sys::mi_collect(false) };
}

/// Defers all later frees of large blocks on this thread until [`take_large_frees`].
pub fn defer_large_frees() {
    DEFERRED_BLOCKS.set(Some(ptr::null_mut()));
}

/// Limits the bytes that are deferred from now on. Call it before code that may run for long without reaching
/// [`take_large_frees`], and again with `None` afterwards. The block that crosses the limit is still deferred.
#[inline]
pub fn limit_large_frees(limit_bytes: Option<usize>) {
    DEFERRAL_BUDGET_BYTES.set(limit_bytes.unwrap_or(usize::MAX));
}

/// A linked list of deferred blocks, each of which begins with the address of the next. Dropping it frees them.
#[derive(Debug)]
pub struct LargeFrees(*mut u8);

// SAFETY: the blocks belong to the list alone, and any thread may free them.
unsafe impl Send for LargeFrees {}

#[inline]
pub fn take_large_frees() -> Option<LargeFrees> {
    let head = DEFERRED_BLOCKS.get().filter(|head| !head.is_null())?;
    defer_large_frees();
    Some(LargeFrees(head))
}

impl Drop for LargeFrees {
    fn drop(&mut self) {
        while !self.0.is_null() {
            // SAFETY: `dealloc` wrote the link into a block that it was given to free, and did not free.
            unsafe {
                let next = self.0.cast::<*mut u8>().read_unaligned();
                sys::mi_free(std::mem::replace(&mut self.0, next).cast());
            }
        }
    }
}

/// The bytes that the process has allocated, rounded up to size classes.
pub fn get_used_bytes() -> usize {
    (TOTAL_BYTES.load(SeqCst) + THREAD_BYTES.get() - PUBLISHED_BYTES.get()).max(0) as usize
}

/// This thread's allocated minus freed bytes.
pub fn get_thread_bytes() -> usize {
    THREAD_BYTES.get().max(0) as usize
}

/// Makes this thread's count exact in [`get_used_bytes`] for other threads.
pub fn publish_thread_bytes() {
    let drift_bytes = THREAD_BYTES.get() - PUBLISHED_BYTES.replace(THREAD_BYTES.get());
    // SAFETY: `run_metered` borrows the counter for as long as the pointer is set.
    let meter = unsafe { METER.get().as_ref() };
    // The meter rises before the total and falls after it, so the total never includes bytes that the meter lacks.
    let counters = if drift_bytes > 0 { [meter, Some(&TOTAL_BYTES)] } else { [Some(&TOTAL_BYTES), meter] };
    for counter in counters.into_iter().flatten() {
        counter.fetch_add(drift_bytes, SeqCst);
    }
}

/// Runs `work`, and adds its net allocation to `meter` as it goes. Returns its result and the bytes that were added.
pub fn run_metered<T>(meter: &AtomicIsize, work: impl FnOnce() -> T) -> (T, isize) {
    struct MeterGuard;
    impl Drop for MeterGuard {
        fn drop(&mut self) {
            publish_thread_bytes();
            METER.set(ptr::null());
        }
    }
    publish_thread_bytes();
    METER.set(meter);
    let (_guard, start_bytes) = (MeterGuard, THREAD_BYTES.get());
    (work(), THREAD_BYTES.get() - start_bytes)
}

/// mimalloc's size classes: steps of 16, then four to each doubling, then whole pages.
#[inline]
pub fn round_to_size_class(size: usize) -> usize {
    let step = match size {
        0..=128 => 16,
        129..=81_920 => 1 << ((size - 1).ilog2() - 2),
        _ => 4096,
    };
    (size + step - 1) & !(step - 1)
}

#[inline]
fn record_size_change(added_bytes: usize, removed_bytes: usize) {
    let net_bytes = THREAD_BYTES.get() + round_to_size_class(added_bytes) as isize
        - round_to_size_class(removed_bytes) as isize;
    THREAD_BYTES.set(net_bytes);
    if net_bytes.abs_diff(PUBLISHED_BYTES.get()) > MAX_DRIFT_BYTES {
        publish_thread_bytes();
    }
}

struct CountingAllocator;

// SAFETY: each method passes its arguments, and so its contract, to mimalloc. Counting does not allocate.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record_size_change(layout.size(), 0);
        // SAFETY: as above.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        record_size_change(layout.size(), 0);
        // SAFETY: as above.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        record_size_change(0, layout.size());
        if layout.size() >= LARGE_BLOCK_BYTES
            && let Some(next) = DEFERRED_BLOCKS.get()
            && let budget_bytes @ 1.. = DEFERRAL_BUDGET_BYTES.get()
        {
            DEFERRAL_BUDGET_BYTES.set(budget_bytes.saturating_sub(layout.size()));
            // SAFETY: the caller has given up the block, which is far larger than a pointer.
            unsafe { block.cast::<*mut u8>().write_unaligned(next) };
            return DEFERRED_BLOCKS.set(Some(block));
        }
        // SAFETY: as above.
        unsafe { MiMalloc.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        record_size_change(new_size, layout.size());
        // SAFETY: as above.
        unsafe { MiMalloc.realloc(block, layout, new_size) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_classes_match_mimalloc() {
        for size in (9..70_000).step_by(7).chain([300_000, 512 << 10]) {
            // SAFETY: a pure function of its argument.
            assert_eq!(round_to_size_class(size), unsafe { sys::mi_good_size(size) }, "{size}");
        }
    }

    #[test]
    fn thread_balance_tracks_allocations() {
        let initial_bytes = THREAD_BYTES.get();
        let mut block = vec![0u8; 1000];
        block.reserve_exact(3000);
        assert_eq!(THREAD_BYTES.get() - initial_bytes, 4096);
        drop(block);
        assert_eq!(THREAD_BYTES.get(), initial_bytes);
    }
}
