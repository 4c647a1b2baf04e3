//! The hooks on the calls that change what is mapped.
//!
//! Each takes the trampoline's call, whose arguments are those of the C function.

use crate::exports::{Call, Decision, Export, deciding};
use crate::protocol::kind;
use crate::{PAGE, allocator, ending, record, thread, unwind};

const FAILED: usize = usize::MAX;

pub fn install() {
    Export::mmap.send_to(deciding!(mmap::<false>));
    Export::mmap64.send_to(deciding!(mmap::<true>));
    Export::munmap.send_to(deciding!(munmap));
    Export::mremap.send_to(deciding!(mremap));
    Export::dlopen.send_to(deciding!(dlopen));
    Export::dlmopen.send_to(deciding!(dlmopen));
    Export::dlclose.send_to(deciding!(dlclose));
}

/// An allocator's own mappings hold blocks that are recorded by themselves.
fn is_the_programs(call: &Call) -> bool {
    !allocator::has_code_at(call.return_address) && !allocator::is_nested(thread::current())
}

unsafe extern "C" fn mmap<const IS_64: bool>(call: &Call) -> Decision {
    const FIXED: usize = 0x10;
    const ANONYMOUS: usize = 0x20;
    let export = if IS_64 { Export::mmap64 } else { Export::mmap };
    let [_, length, _, flags, ..] = call.arguments;
    // SAFETY: the caller's arguments.
    let mapped = unsafe { export.call_next(call.arguments) };
    if mapped != FAILED && flags & ANONYMOUS != 0 && is_the_programs(call) {
        ending::note_room(length);
        record::mapping(mapped, length, flags as u32);
    } else if mapped != FAILED && flags & FIXED != 0 {
        record::unmapping(mapped, length);
    }
    Decision::returning(mapped)
}

extern "C" fn munmap(call: &Call) -> Decision {
    let [address, length, ..] = call.arguments;
    if address.is_multiple_of(PAGE) {
        record::unmapping(address, length);
    }
    Decision::jumping_to(Export::munmap.next())
}

unsafe extern "C" fn mremap(call: &Call) -> Decision {
    let [old, old_length, length, ..] = call.arguments;
    // SAFETY: the caller's arguments.
    let moved = unsafe { Export::mremap.call_next(call.arguments) };
    if moved != FAILED && is_the_programs(call) {
        record::remapping(old, old_length, moved, length);
    }
    Decision::returning(moved)
}

/// The loader goes by the return address for where to search, so these two must jump.
extern "C" fn dlopen(call: &Call) -> Decision {
    const DEEPBIND: usize = 8;
    if call.arguments[1] & DEEPBIND != 0 {
        note_isolated_plugin();
    }
    Decision::jumping_to(Export::dlopen.next())
}

extern "C" fn dlmopen(_: &Call) -> Decision {
    note_isolated_plugin();
    Decision::jumping_to(Export::dlmopen.next())
}

fn note_isolated_plugin() {
    record::note(kind::ISOLATED_PLUGIN, [0; 4]);
}

/// Another library may come to lie where this one was. A destructor that throws ends the program before any unwinding.
unsafe extern "C" fn dlclose(call: &Call) -> Decision {
    // SAFETY: the caller's handle.
    let status = unsafe { Export::dlclose.call_next(call.arguments) };
    unwind::forget_code();
    Decision::returning(status)
}
