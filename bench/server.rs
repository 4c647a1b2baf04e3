//! A threaded key-value server, and a fixed job that counts its own allocations, for `attach.py`.
//! The features `mimalloc` and `jemalloc` link those allocators in.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

#[cfg(feature = "mimalloc")]
use mimalloc::MiMalloc as Inner;
#[cfg(not(any(feature = "mimalloc", feature = "jemalloc")))]
use std::alloc::System as Inner;
#[cfg(feature = "jemalloc")]
use tikv_jemallocator::Jemalloc as Inner;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
static BYTES: AtomicU64 = AtomicU64::new(0);
static FREES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The standard library allocates a little through the C library, so only the job is counted.
    static IS_COUNTING: Cell<bool> = const { Cell::new(false) };
}

fn add(counter: &AtomicU64, amount: usize) {
    if IS_COUNTING.get() {
        counter.fetch_add(amount as u64, Relaxed);
    }
}

fn count(bytes: usize) {
    add(&ALLOCATIONS, 1);
    add(&BYTES, bytes);
}

// SAFETY: every call goes unchanged to an allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size());
        // SAFETY: the caller's arguments.
        unsafe { Inner.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size());
        // SAFETY: the caller's arguments.
        unsafe { Inner.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size);
        add(&FREES, 1);
        // SAFETY: the caller's arguments.
        unsafe { Inner.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        add(&FREES, 1);
        // SAFETY: the caller's arguments.
        unsafe { Inner.dealloc(block, layout) }
    }
}

/// Answers each line `KEY VALUE` with the value that the key had before.
fn serve(mut stream: UnixStream, table: &Mutex<HashMap<String, String>>) {
    let reader = BufReader::new(stream.try_clone().unwrap());
    for line in reader.lines().map_while(Result::ok) {
        let (key, value) = line.split_once(' ').unwrap();
        let old = table.lock().unwrap().insert(key.into(), value.into());
        let answer = old.unwrap_or_default() + "\n";
        stream.write_all(answer.as_bytes()).unwrap();
    }
}

#[repr(align(256))]
struct Aligned(#[allow(dead_code)] [u8; 300]);

#[inline(never)]
fn counted_job(seed: usize) {
    IS_COUNTING.set(true);
    let mut rows = BTreeMap::new();
    for index in 0..50_000 {
        let mut text = format!("{seed}:{index}");
        text.extend(std::iter::repeat_n('x', index % 300));
        let zeros = vec![0u8; 1 + index % 5000];
        rows.insert(index % 1000, (text, zeros, Box::new(Aligned([1; 300]))));
    }
    std::mem::forget(std::hint::black_box(rows.pop_first()));
    drop(rows);
    IS_COUNTING.set(false);
}

fn main() {
    let Some(path) = std::env::args().nth(1) else {
        std::thread::scope(|scope| {
            (0..4).for_each(|seed| _ = scope.spawn(move || counted_job(seed)))
        });
        let [allocations, bytes, frees] = [&ALLOCATIONS, &BYTES, &FREES].map(|n| n.load(Relaxed));
        return println!("{allocations} {bytes} {frees}");
    };
    let table = Arc::default();
    for stream in UnixListener::bind(path).unwrap().incoming() {
        let table = Arc::clone(&table);
        std::thread::spawn(move || serve(stream.unwrap(), &table));
    }
}
