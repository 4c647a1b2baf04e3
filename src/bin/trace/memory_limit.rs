//! Ends the command with an error, rather than an abort, when a limit such as `ulimit -v` refuses
//! it memory.
//!
//! Readers bound what an input may repeat. But a large profile of distinct names and stacks is no
//! fault, and whether it fits depends on the limit and on the report, so any allocation may be the
//! one that fails.

use std::io::Write;
use std::sync::OnceLock;

static COMMAND: OnceLock<String> = OnceLock::new();

/// Keeps the command line, which names the inputs, since it cannot be put together once memory has
/// run out.
pub fn remember_command() {
    let words = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().escape_debug().collect());
    COMMAND.get_or_init(|| words.collect::<Vec<String>>().join(" "));
}

/// Passes on what the allocator gave for a request of `size` bytes, unless it is null because of a
/// limit.
#[inline(always)]
pub fn checked(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() {
        exit_if_limited(size);
    }
    block
}

/// Prints an error and exits, if a resource limit explains why `size` bytes were refused. Nothing
/// here may allocate.
#[cold]
fn exit_if_limited(size: usize) {
    let limits = [(libc::RLIMIT_AS, 'v'), (libc::RLIMIT_DATA, 'd')].map(|(resource, flag)| {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: `limit` is valid for writing. If the call fails it stays infinite.
        unsafe { libc::getrlimit(resource, &mut limit) };
        (limit.rlim_cur, flag)
    });
    let (bytes, flag) = limits[0].min(limits[1]);
    // A table that doubles asks for less than twice the limit. A larger request is for a size that
    // a file declared, and its caller expects that it may fail.
    if bytes == libc::RLIM_INFINITY || size as libc::rlim_t / 2 > bytes {
        return;
    }
    let mut message = std::io::Cursor::new([0; 1024]);
    let kibibytes = bytes >> 10;
    let command = COMMAND
        .get()
        .map_or("", |command| &command[..command.floor_char_boundary(800)]);
    writeln!(
        message,
        "error: out of memory: `trace {command}` needs more than the limit of {kibibytes} KiB \
         that `ulimit -{flag}` sets"
    )
    .ok();
    // SAFETY: the bytes up to the cursor's position are in its buffer. `_exit` runs no code that
    // could allocate.
    unsafe {
        libc::write(
            libc::STDERR_FILENO,
            message.get_ref().as_ptr().cast(),
            message.position() as usize,
        );
        libc::_exit(1)
    }
}
