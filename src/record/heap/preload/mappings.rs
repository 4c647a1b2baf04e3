//! The hooks on the calls that change what is mapped.
//!
//! Each takes the trampoline's call, whose arguments are those of the C function.

use core::sync::atomic::Ordering;

use crate::ending::layout::note_owner;
use crate::exports::{Decision, ExportedFunction, SavedCall, hook_address};
use crate::protocol::{kind, owner};
use crate::{PAGE, STATE, allocator, ending, hooks, record, thread, unwind};

const FAILED: usize = usize::MAX;

pub fn install() {
    ExportedFunction::mmap.send_to(hook_address!(mmap::<false>));
    ExportedFunction::mmap64.send_to(hook_address!(mmap::<true>));
    ExportedFunction::munmap.send_to(hook_address!(munmap));
    ExportedFunction::mremap.send_to(hook_address!(mremap));
    ExportedFunction::brk.send_to(hook_address!(move_break::<false>));
    ExportedFunction::sbrk.send_to(hook_address!(move_break::<true>));
    ExportedFunction::dlopen.send_to(hook_address!(dlopen));
    ExportedFunction::dlmopen.send_to(hook_address!(dlmopen));
    ExportedFunction::dlclose.send_to(hook_address!(dlclose));
}

/// Whether the program made this call itself. An allocator's own mappings are not recorded, since
/// the blocks in them are.
fn is_the_programs(call: &SavedCall) -> bool {
    !allocator::has_code_at(call.return_address) && !hooks::is_nested(thread::current())
}

unsafe extern "C" fn mmap<const IS_64: bool>(call: &SavedCall) -> Decision {
    const FIXED: usize = 0x10;
    const ANONYMOUS: usize = 0x20;
    let export = if IS_64 {
        ExportedFunction::mmap64
    } else {
        ExportedFunction::mmap
    };
    let [_, length, _, flags, ..] = call.arguments;
    // SAFETY: the program's arguments go unchanged to the function that it called.
    let mapped = unsafe { export.call_next(call.arguments) };
    if mapped == FAILED {
        return Decision::returning(mapped);
    }
    let is_anonymous = flags & ANONYMOUS != 0;
    if is_anonymous && is_the_programs(call) {
        ending::note_own_memory(length);
        record::mapping(mapped, length, flags as u32);
        return Decision::returning(mapped);
    }
    if flags & FIXED != 0 {
        record::unmapping(mapped, length);
    }
    if is_anonymous {
        note_allocators_mapping(mapped, length);
    }
    Decision::returning(mapped)
}

fn note_allocators_mapping(address: usize, length: usize) {
    if STATE.has_only_glibc.load(Ordering::Relaxed) == 0 {
        note_owner(address..address + length, owner::ALLOCATOR);
    }
}

extern "C" fn munmap(call: &SavedCall) -> Decision {
    let [address, length, ..] = call.arguments;
    if address.is_multiple_of(PAGE) {
        record::unmapping(address, length);
    }
    Decision::jumping_to(ExportedFunction::munmap.next())
}

unsafe extern "C" fn mremap(call: &SavedCall) -> Decision {
    let [old, old_length, length, ..] = call.arguments;
    // SAFETY: the program's arguments go unchanged to the function that it called.
    let moved = unsafe { ExportedFunction::mremap.call_next(call.arguments) };
    if moved != FAILED && is_the_programs(call) {
        record::remapping(old, old_length, moved, length);
    } else if moved != FAILED {
        record::unmapping(old, old_length);
        note_allocators_mapping(moved, length);
    }
    Decision::returning(moved)
}

/// The recorder takes the memory below the break for glibc's, unless it is told otherwise. glibc's
/// own calls do not come here.
unsafe extern "C" fn move_break<const IS_RELATIVE: bool>(call: &SavedCall) -> Decision {
    let export = if IS_RELATIVE {
        ExportedFunction::sbrk
    } else {
        ExportedFunction::brk
    };
    // SAFETY: moving the break by 0 only reads it. The program's arguments go unchanged to the
    // function that it called.
    let [old, result, new] = unsafe {
        let current = || ExportedFunction::sbrk.call_next([0; 6]);
        [current(), export.call_next(call.arguments), current()]
    };
    if new < old {
        record::unmapping(new, old - new);
    } else if new > old && is_the_programs(call) {
        note_owner(old..new, owner::PROGRAM);
    } else if new > old {
        note_owner(old..new, owner::ALLOCATOR);
    }
    Decision::returning(result)
}

/// The loader picks its search path by the return address, so this hook and that of `dlmopen` must
/// jump to the real function and not call it.
extern "C" fn dlopen(call: &SavedCall) -> Decision {
    const DEEPBIND: usize = 8;
    if call.arguments[1] & DEEPBIND != 0 {
        note_isolated_plugin();
    }
    Decision::jumping_to(ExportedFunction::dlopen.next())
}

extern "C" fn dlmopen(_: &SavedCall) -> Decision {
    note_isolated_plugin();
    Decision::jumping_to(ExportedFunction::dlmopen.next())
}

fn note_isolated_plugin() {
    record::note(kind::ISOLATED_PLUGIN, [0; 4]);
}

/// Clears the unwind caches, since another library may be loaded where this one was. It is safe to
/// call the real function: a destructor that throws ends the program before any unwinding.
unsafe extern "C" fn dlclose(call: &SavedCall) -> Decision {
    // SAFETY: the caller's handle.
    let status = unsafe { ExportedFunction::dlclose.call_next(call.arguments) };
    unwind::invalidate_caches();
    Decision::returning(status)
}
