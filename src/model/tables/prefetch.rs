//! Software prefetching. Large tables are read at random, and one cache miss costs more than all
//! the other work on an event.

/// Starts to load the cache line in which `value` begins. It takes an `Option` so that the result
/// of `slice.get(index)` can be passed as it is.
#[inline(always)]
pub fn prefetch<T>(value: Option<&T>) {
    if let Some(value) = value {
        prefetch_address(value);
    }
}

/// Starts to load `items[index]`. It saves a tight loop the test of whether there is such an item.
#[inline(always)]
pub fn prefetch_item<T>(items: &[T], index: usize) {
    prefetch_address(items.as_ptr().wrapping_add(index));
}

#[inline(always)]
fn prefetch_address<T>(address: *const T) {
    // SAFETY: every x86-64 processor has SSE. A prefetch changes nothing that a program can see,
    // and never faults, whatever its address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    // SAFETY: a prefetch changes nothing that a program can see, and never faults.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!(
            "prfm pldl1keep, [{}]",
            in(reg) address,
            options(nostack, readonly, preserves_flags)
        );
    }
    let _ = address;
}

/// Delays each item until sixteen more have been pushed. By then the memory that was prefetched for
/// it has arrived.
#[derive(Debug)]
pub struct PrefetchQueue<T> {
    items: [Option<T>; 16],
    next: usize,
}

impl<T> Default for PrefetchQueue<T> {
    fn default() -> Self {
        Self {
            items: Default::default(),
            next: 0,
        }
    }
}

impl<T> PrefetchQueue<T> {
    /// Adds `item`, and returns the oldest one if the queue was full.
    #[inline(always)]
    pub fn push(&mut self, item: T) -> Option<T> {
        self.next = self.next.wrapping_add(1);
        self.items[self.next % 16].replace(item)
    }

    /// Removes all the items, oldest first.
    pub fn drain(&mut self) -> impl Iterator<Item = T> + use<T> {
        let Self { mut items, next } = std::mem::take(self);
        items.rotate_left(next.wrapping_add(1) % 16);
        items.into_iter().flatten()
    }
}
