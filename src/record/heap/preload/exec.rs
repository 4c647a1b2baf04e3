//! The hooks on the functions that start another program. They adjust `LD_PRELOAD` for it:
//!
//! - The library is removed where the loader could not load it, and would complain on the program's
//!   standard error: in a chroot, and in a 32-bit program. It is also removed where a seccomp
//!   filter would kill the program for the library's start-up calls, and once the recording is
//!   over.
//! - It is put back where a start script has replaced `LD_PRELOAD` with an allocator.
//!
//! These may run between `vfork` and `exec`, in the parent's memory, so they change only copies on
//! the stack.

use core::ffi::{CStr, c_char};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering};

use crate::exports::{Decision, ExportedFunction, SavedCall, hook_address};
use crate::protocol::{self, kind, obstacle};
use crate::system::{self, CStringList, RawFile};
use crate::{objects, record, ring, sandbox};

const PRELOAD: &str = "LD_PRELOAD";
/// A call with more variables or listed arguments than these goes ahead as it is.
const MAX_VARIABLES: usize = 1024;
const MAX_LISTED_ARGUMENTS: usize = 128;

/// The path of this library, as `LD_PRELOAD` has it.
static LIBRARY: AtomicPtr<c_char> = AtomicPtr::new(null_mut());
/// C's `environ`.
static ENVIRON: AtomicPtr<*const *const c_char> = AtomicPtr::new(null_mut());

pub fn install(library: &'static CStr) {
    let Some(environ) = objects::address_of("__environ") else {
        return;
    };
    LIBRARY.store(library.as_ptr().cast_mut(), Ordering::Relaxed);
    ENVIRON.store(environ as *mut _, Ordering::Relaxed);
    macro_rules! hook {
        ($($name:ident)*) => {
            $(ExportedFunction::$name.send_to(
                hook_address!(exec::<{ ExportedFunction::$name as usize }>)
            );)*
        };
    }
    hook!(execve execv execvp execvpe execl execle execlp fexecve posix_spawn posix_spawnp);
    ExportedFunction::system.send_to(hook_address!(
        shell::<{ ExportedFunction::system as usize }>
    ));
    ExportedFunction::popen.send_to(hook_address!(shell::<{ ExportedFunction::popen as usize }>));
}

fn library() -> &'static [u8] {
    // SAFETY: the hooks are installed only once this is the loader's own C string.
    unsafe { CStr::from_ptr(LIBRARY.load(Ordering::Relaxed)) }.to_bytes()
}

fn own_environment() -> CStringList {
    // SAFETY: the hooks are installed only once this is the C library's variable, which the hooked
    // call reads too.
    unsafe { CStringList::new(*ENVIRON.load(Ordering::Relaxed)) }
}

/// Our own path within a value of `LD_PRELOAD`.
fn own_entry(preloads: &[u8]) -> Option<&[u8]> {
    preloads
        .split(|byte| b": ".contains(byte))
        .find(|&entry| entry == library())
}

/// Whether the loader would fail to open this library. A full table of descriptors does not count,
/// as `exec` may free some.
fn is_library_unreachable() -> bool {
    const NOT_FOUND_DENIED_OR_NO_FOLDER: [usize; 3] = [2, 13, 20];
    RawFile::open(&[library()], RawFile::READ)
        .is_err_and(|error| NOT_FOUND_DENIED_OR_NO_FOLDER.contains(&error))
}

/// Returns the obstacle to preloading the library into `program`, if there is one. `folders` are
/// searched for a bare name. Without perf events, this also tells the recorder to expect the
/// program.
fn check_program(program: &[u8], folders: Option<&[u8]>) -> Option<u64> {
    let file = match folders.filter(|_| !program.contains(&b'/')) {
        Some(folders) => folders
            .split(|&byte| byte == b':')
            .find_map(|folder| RawFile::open(&[folder, b"/", program], RawFile::READ).ok()),
        None => RawFile::open(&[program], RawFile::READ).ok(),
    };
    match file?.start::<20>()? {
        [0x7f, b'E', b'L', b'F', class, .., machine, _] if (class, machine) != (2, 62) => {
            return Some(obstacle::OTHER_PROCESSOR);
        }
        [0x7f, b'E', b'L', b'F', ..] | [b'#', b'!', ..] if ring::polls_procfs() => {
            record::note_program(kind::EXPECTED, program, 0)
        }
        _ => {}
    }
    None
}

/// The new value for `LD_PRELOAD`, as parts to join, or `None` if it is right as it is. If all
/// parts are empty, the variable is to be unset.
fn new_preloads(
    environment: CStringList,
    program: &[u8],
    folders: Option<&[u8]>,
) -> Option<[&'static [u8]; 3]> {
    let preloads = environment.variable(PRELOAD).unwrap_or_default();
    let setup = environment.variable(protocol::RING_VARIABLE);
    // The program may be another recorder, with a ring of its own.
    if setup.is_some_and(|setup| !ring::is_named_by(setup)) {
        return None;
    }
    // The recorder recognises a fork by its memory, which `exec` replaces. If it missed that, it
    // would take the fork to have ended, and its blocks to be leaks.
    if let Some(fork) =
        ring::existing_sender().filter(|sender| sender.writer.parent() != 0 && ring::polls_procfs())
    {
        fork.wait_until_read();
    }
    let obstacle = if setup.is_none() || preloads.is_empty() {
        Some(obstacle::ENVIRONMENT_CLEARED)
    } else if !sandbox::allows_starting() {
        Some(obstacle::SECCOMP)
    } else if is_library_unreachable() {
        Some(obstacle::LIBRARY_UNREACHABLE)
    } else {
        check_program(program, folders)
    };
    obstacle
        .into_iter()
        .for_each(|obstacle| record::note_program(kind::LEFT_OUT, program, obstacle));
    match (own_entry(preloads), obstacle.is_none() && ring::is_open()) {
        (None, true) => Some([library(), b":", preloads]),
        (Some(entry), false) => {
            let (before, rest) =
                preloads.split_at(entry.as_ptr() as usize - preloads.as_ptr() as usize);
            // One of the two separators around the entry goes with it.
            Some(match rest.get(entry.len() + 1..) {
                Some(after) => [before, after, b""],
                None => [
                    before.split_last().map_or(before, |(_, before)| before),
                    b"",
                    b"",
                ],
            })
        }
        _ => None,
    }
}

/// The hook on each function of the `exec` and `posix_spawn` families.
///
/// # Safety
///
/// `call` is the trampoline's, and has the arguments of the export with the index `EXPORT`.
unsafe extern "C" fn exec<const EXPORT: usize>(call: *const SavedCall) -> Decision {
    // SAFETY: as the caller promised.
    unsafe { decide(ExportedFunction::ALL[EXPORT], call) }
}

/// Lets the call go ahead as it is, or makes it here with a corrected environment.
///
/// # Safety
///
/// `call` is the trampoline's, and has the arguments of `export`.
#[inline(never)]
unsafe fn decide(export: ExportedFunction, call: *const SavedCall) -> Decision {
    // SAFETY: only arguments that `export` takes are read. A list of them ends with a null pointer,
    // and `execle` has its environment after that.
    let (program, environment) = unsafe {
        let argument = |index| SavedCall::argument(call, index);
        let path = match export {
            ExportedFunction::fexecve => 0,
            ExportedFunction::posix_spawn | ExportedFunction::posix_spawnp => argument(1),
            _ => argument(0),
        };
        let list = match export {
            ExportedFunction::execve | ExportedFunction::execvpe | ExportedFunction::fexecve => {
                Some(argument(2))
            }
            ExportedFunction::posix_spawn | ExportedFunction::posix_spawnp => Some(argument(5)),
            ExportedFunction::execle => (1..)
                .find(|&index| argument(index) == 0)
                .map(|last| argument(last + 1)),
            _ => None,
        };
        let program = if path == 0 {
            c""
        } else {
            CStr::from_ptr(path as *const c_char)
        };
        (
            program.to_bytes(),
            list.map_or_else(own_environment, |list| CStringList::new(list as *const _)),
        )
    };
    let searches = matches!(
        export,
        ExportedFunction::execvp
            | ExportedFunction::execvpe
            | ExportedFunction::execlp
            | ExportedFunction::posix_spawnp
    );
    let folders = own_environment().variable("PATH").filter(|_| searches);
    // SAFETY: as the caller promised.
    let result = new_preloads(environment, program, folders)
        .and_then(|parts| unsafe { call_with(export, call, environment, parts) });
    result.map_or(Decision::jumping_to(export.next()), Decision::returning)
}

/// Makes the call with a copy of `environment` that has the new `preloads`. `None` if that does not
/// fit.
///
/// # Safety
///
/// As for [`decide`].
#[cold]
#[inline(never)]
unsafe fn call_with(
    export: ExportedFunction,
    call: *const SavedCall,
    environment: CStringList,
    preloads: [&[u8]; 3],
) -> Option<usize> {
    let mut text = [0; 2048];
    let changed = system::join(
        &mut text,
        &[
            PRELOAD.as_bytes(),
            b"=",
            preloads[0],
            preloads[1],
            preloads[2],
        ],
    )?;
    let changed = preloads
        .iter()
        .any(|part| !part.is_empty())
        .then_some(changed);
    let mut variables = [null(); MAX_VARIABLES + 1];
    let mut buffer = variables[..MAX_VARIABLES].iter_mut();
    for entry in environment.iter() {
        if let Some(entry) = if system::value_of(entry, PRELOAD).is_some() {
            changed
        } else {
            Some(entry.as_ptr())
        } {
            *buffer.next()? = entry;
        }
    }
    let variables = variables.as_ptr() as usize;

    let mut listed = [0; MAX_LISTED_ARGUMENTS];
    // SAFETY: the caller's arguments, with an environment that outlives the call. A list is read up
    // to its null pointer.
    unsafe {
        let mut arguments = (*call).arguments;
        if matches!(
            export,
            ExportedFunction::execl | ExportedFunction::execle | ExportedFunction::execlp
        ) {
            for index in 0.. {
                *listed.get_mut(index)? = SavedCall::argument(call, index + 1);
                if listed[index] == 0 {
                    break;
                }
            }
            arguments[1] = listed.as_ptr() as usize;
        }
        let (function, position) = match export {
            ExportedFunction::posix_spawn | ExportedFunction::posix_spawnp => (export, 5),
            ExportedFunction::fexecve => (export, 2),
            ExportedFunction::execvp | ExportedFunction::execvpe | ExportedFunction::execlp => {
                (ExportedFunction::execvpe, 2)
            }
            _ => (ExportedFunction::execve, 2),
        };
        arguments[position] = variables;
        Some(function.call_next(arguments))
    }
}

/// The hook on `system` and `popen`, which take no environment. If the library cannot be loaded,
/// that holds for the whole process, so its path is blanked out of `LD_PRELOAD` in place.
extern "C" fn shell<const EXPORT: usize>(_: &SavedCall) -> Decision {
    let obstacle = || match sandbox::allows_starting() {
        true => is_library_unreachable().then_some(obstacle::LIBRARY_UNREACHABLE),
        false => Some(obstacle::SECCOMP),
    };
    if let Some(entry) = own_environment().variable(PRELOAD).and_then(own_entry)
        && let Some(obstacle) = obstacle()
    {
        record::note_program(kind::LEFT_OUT, b"sh", obstacle);
        // SAFETY: a string that has our path in it was made at run time, so it can be written to.
        unsafe { entry.as_ptr().cast_mut().write_bytes(b' ', entry.len()) };
    }
    Decision::jumping_to(ExportedFunction::ALL[EXPORT].next())
}
