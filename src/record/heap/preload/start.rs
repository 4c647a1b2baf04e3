//! The library's start-up. Where it is preloaded, that runs once in each program, before there is a
//! second thread.

use core::ffi::c_char;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::exports::ExportedFunction;
use crate::objects::{self, ElfSegment, LinkMap};
use crate::protocol::state::PROCESS_FUNCTIONS;
use crate::protocol::{self, kind, obstacle};
use crate::system::CStringList;
use crate::{STATE, allocator, eh_frame, ending, exec, mappings, record, redirect, ring, sandbox};

/// The library is linked with `-z initfirst`, so this runs before any other constructor, a
/// sanitizer's included.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = constructor;

static IS_BOUND: AtomicBool = AtomicBool::new(false);
static IS_HOOKED: AtomicBool = AtomicBool::new(false);

extern "C" fn constructor() {
    bind();
    let is_hooked = IS_HOOKED.load(Ordering::Relaxed);
    let Some((sender, c_library)) = ring::sender().zip(c_library()).filter(|_| is_hooked) else {
        return;
    };
    // Only now is the loader sure to have finished with the tables that this changes, and with the
    // C library, whose functions the rest calls.
    if !redirect::all_allocators() {
        record::note(kind::OBSTACLE, [obstacle::NOT_REDIRECTED, 0, 0, 0]);
    }
    ending::register_handlers(c_library);
    ending::layout::describe(sender.ring, c_library);
    if sender.ring.delays_interrupts.load(Ordering::Relaxed) != 0 {
        ending::interrupt::install();
    }
    // Every allocator that the recorder knows has thread-local variables, and most programs have
    // none of their own. So most need not wait.
    let executable = objects::all().next().map_or(&[][..], LinkMap::segments);
    if executable
        .iter()
        .any(|segment| segment.kind == ElfSegment::TLS)
    {
        sender.ask(kind::READY_FOR_HOOKS);
    }
}

fn c_library() -> Option<&'static LinkMap> {
    objects::defining("gnu_get_libc_version")
}

/// Gives each export its target, and announces the program to the recorder.
pub fn bind() {
    // The recorder has done the rest. Several threads may do this at once, to the same effect.
    if STATE.threads.load(Ordering::Relaxed) != 0 {
        for export in PROCESS_FUNCTIONS
            .into_iter()
            .filter_map(ExportedFunction::named)
        {
            export.pass_on_to(export.look_up());
        }
        mappings::install();
        ending::install(0);
        ending::layout::hook_fork();
        return sandbox::install();
    }
    if IS_BOUND.swap(true, Ordering::Relaxed) {
        return;
    }
    for export in ExportedFunction::ALL {
        export.pass_on_to(export.look_up());
    }
    let Some(this_library) = objects::all().find(|object| object.is_this_library()) else {
        return;
    };
    let path = this_library.path();
    let is_sanitized = protocol::SANITIZERS
        .iter()
        .any(|name| objects::defining(name).is_some());
    if is_sanitized {
        // AddressSanitizer ends the program unless its runtime is the first library in the list.
        this_library.hide();
    }
    let Some(c_library) = c_library() else {
        return;
    };
    let Some(stack_end) = objects::address_of("__libc_stack_end") else {
        return;
    };
    // SAFETY: the loader's variable points to `argc`, which `argv`, a null pointer and the
    // environment follow. The C library's own `environ` is not set yet.
    let (arguments, environment) = unsafe {
        let arguments = *(stack_end as *const *const usize);
        (
            arguments,
            CStringList::new(arguments.add(*arguments + 2).cast::<*const c_char>()),
        )
    };
    objects::use_c_library(c_library);
    let Some(ring) = environment
        .variable(protocol::RING_VARIABLE)
        .and_then(ring::open)
    else {
        return;
    };
    let (statics, loaded_bytes) = data_of_objects();
    record::note(
        kind::START,
        [
            ring::PROCESS.writer.as_ptr() as u64,
            core::ptr::from_ref(ring) as u64,
            statics.start as u64,
            loaded_bytes as u64,
        ],
    );
    if ring::polls_procfs() {
        // SAFETY: the auxiliary vector follows the environment.
        let program = unsafe { environment.executed_path() };
        record::note_program(kind::ARRIVED, program, 0);
        // Wait while the recorder reads our mappings from `/proc`.
        ring::sender()
            .into_iter()
            .for_each(ring::RingSender::wait_until_read);
    }
    if is_sanitized {
        return record::note(kind::OBSTACLE, [obstacle::SANITIZER, 0, 0, 0]);
    }
    STATE
        .end_of_main_stack
        .store(arguments as u64, Ordering::Relaxed);
    eh_frame::use_loader();
    allocator::install(c_library);
    mappings::install();
    ending::install(statics.len());
    sandbox::install();
    exec::install(path);
    IS_HOOKED.store(true, Ordering::Relaxed);
}

/// Where the executable's zeroed variables are, and how many bytes of initialised data all the
/// objects have.
fn data_of_objects() -> (Range<usize>, usize) {
    let data = |object: &'static LinkMap| {
        object
            .segments()
            .iter()
            .filter(|one| one.kind == ElfSegment::LOAD && one.flags & ElfSegment::WRITABLE != 0)
    };
    let executable = objects::all().next();
    let statics = executable.and_then(|executable| {
        let last = data(executable).next_back()?;
        let range = last.range(executable.bias);
        Some(range.start + last.file_size..range.end)
    });
    (
        statics.unwrap_or(0..0),
        objects::all()
            .flat_map(data)
            .map(|segment| segment.file_size)
            .sum(),
    )
}
