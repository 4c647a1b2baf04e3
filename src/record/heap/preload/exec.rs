//! The hooks on starting another program. They keep `LD_PRELOAD` right for it:
//!
//! - The library is taken out where the loader could not load it and would say so on the program's standard error. That
//!   is in a chroot and in a 32-bit program. So it is where a seccomp filter would punish its start, and once the recording
//!   is over.
//! - It is put back where a start script has replaced `LD_PRELOAD` with an allocator.
//!
//! These may run between `vfork` and `exec`, in the parent's memory, so they change only copies on the stack.

use core::ffi::{CStr, c_char};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering};

use crate::exports::{Call, Decision, Export, deciding};
use crate::protocol::{self, kind, obstacle};
use crate::system::{self, File, Strings};
use crate::{objects, record, ring, sandbox};

const PRELOAD: &str = "LD_PRELOAD";
/// A call with more variables or listed arguments than these goes ahead as it is.
const MOST_VARIABLES: usize = 1024;
const MOST_LISTED: usize = 128;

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
        ($($name:ident)*) => { $(Export::$name.send_to(deciding!(exec::<{ Export::$name as usize }>));)* };
    }
    hook!(execve execv execvp execvpe execl execle execlp fexecve posix_spawn posix_spawnp);
    Export::system.send_to(deciding!(shell::<{ Export::system as usize }>));
    Export::popen.send_to(deciding!(shell::<{ Export::popen as usize }>));
}

fn library() -> &'static [u8] {
    // SAFETY: the hooks are installed only once this is the loader's own C string.
    unsafe { CStr::from_ptr(LIBRARY.load(Ordering::Relaxed)) }.to_bytes()
}

fn own_environment() -> Strings {
    // SAFETY: the hooks are installed only once this is the C library's variable, which the hooked call reads too.
    unsafe { Strings::new(*ENVIRON.load(Ordering::Relaxed)) }
}

/// Our own path within a value of `LD_PRELOAD`.
fn own_entry(preloads: &[u8]) -> Option<&[u8]> {
    preloads
        .split(|byte| b": ".contains(byte))
        .find(|&entry| entry == library())
}

/// Whether the loader would fail to open this library. A full table of descriptors does not count, as `exec` may free some.
fn is_library_unreachable() -> bool {
    const NOT_FOUND_DENIED_OR_NO_FOLDER: [usize; 3] = [2, 13, 20];
    File::open(&[library()], File::READ)
        .is_err_and(|error| NOT_FOUND_DENIED_OR_NO_FOLDER.contains(&error))
}

/// What is in the way of the library in the file of `program`, if anything. `folders` are searched for a bare name.
fn check_program(program: &[u8], folders: Option<&[u8]>) -> Option<u64> {
    let file = match folders.filter(|_| !program.contains(&b'/')) {
        Some(folders) => folders
            .split(|&byte| byte == b':')
            .find_map(|folder| File::open(&[folder, b"/", program], File::READ).ok()),
        None => File::open(&[program], File::READ).ok(),
    };
    match file?.start::<20>()? {
        [0x7f, b'E', b'L', b'F', class, .., machine, _] if (class, machine) != (2, 62) => {
            return Some(obstacle::OTHER_PROCESSOR);
        }
        [0x7f, b'E', b'L', b'F', ..] | [b'#', b'!', ..] if ring::is_unaided() => {
            record::note_program(kind::EXPECTED, program, 0)
        }
        _ => {}
    }
    None
}

/// The parts of the value that `LD_PRELOAD` should have, if that is not the one that it has. No parts unset it.
fn new_preloads(
    environment: Strings,
    program: &[u8],
    folders: Option<&[u8]>,
) -> Option<[&'static [u8]; 3]> {
    let preloads = environment.variable(PRELOAD).unwrap_or_default();
    let setup = environment.variable(protocol::VARIABLE);
    // The program may be another recorder, with a ring of its own.
    if setup.is_some_and(|setup| !ring::is_named_by(setup)) {
        return None;
    }
    // The recorder recognises a fork by its memory, which `exec` replaces. If it missed that, it would take the fork to have
    // ended, and its blocks to be leaks.
    if let Some(fork) =
        ring::existing_sender().filter(|sender| sender.writer.parent() != 0 && ring::is_unaided())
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

/// # Safety
///
/// `call` is the trampoline's, and has the arguments of the export with the index `EXPORT`.
unsafe extern "C" fn exec<const EXPORT: usize>(call: *const Call) -> Decision {
    // SAFETY: as the caller promised.
    unsafe { decide(Export::ALL[EXPORT], call) }
}

/// # Safety
///
/// `call` is the trampoline's, and has the arguments of `export`.
#[inline(never)]
unsafe fn decide(export: Export, call: *const Call) -> Decision {
    // SAFETY: only arguments that `export` takes are read. A list of them ends with a null pointer, and `execle` has its
    // environment after that.
    let (program, environment) = unsafe {
        let argument = |index| Call::argument(call, index);
        let path = match export {
            Export::fexecve => 0,
            Export::posix_spawn | Export::posix_spawnp => argument(1),
            _ => argument(0),
        };
        let list = match export {
            Export::execve | Export::execvpe | Export::fexecve => Some(argument(2)),
            Export::posix_spawn | Export::posix_spawnp => Some(argument(5)),
            Export::execle => (1..)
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
            list.map_or_else(own_environment, |list| Strings::new(list as *const _)),
        )
    };
    let searches = matches!(
        export,
        Export::execvp | Export::execvpe | Export::execlp | Export::posix_spawnp
    );
    let folders = own_environment().variable("PATH").filter(|_| searches);
    // SAFETY: as the caller promised.
    let result = new_preloads(environment, program, folders)
        .and_then(|parts| unsafe { call_with(export, call, environment, parts) });
    result.map_or(Decision::jumping_to(export.next()), Decision::returning)
}

/// Makes the call with a copy of `environment` that has the new `preloads`. `None` if that does not fit.
///
/// # Safety
///
/// As for [`decide`].
#[cold]
#[inline(never)]
unsafe fn call_with(
    export: Export,
    call: *const Call,
    environment: Strings,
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
    let mut variables = [null(); MOST_VARIABLES + 1];
    let mut room = variables[..MOST_VARIABLES].iter_mut();
    for entry in environment.iter() {
        if let Some(entry) = if system::value_of(entry, PRELOAD).is_some() {
            changed
        } else {
            Some(entry.as_ptr())
        } {
            *room.next()? = entry;
        }
    }
    let variables = variables.as_ptr() as usize;

    let mut listed = [0; MOST_LISTED];
    // SAFETY: the caller's arguments, with an environment that outlives the call. A list is read up to its null pointer.
    unsafe {
        let mut arguments = (*call).arguments;
        if matches!(export, Export::execl | Export::execle | Export::execlp) {
            for index in 0.. {
                *listed.get_mut(index)? = Call::argument(call, index + 1);
                if listed[index] == 0 {
                    break;
                }
            }
            arguments[1] = listed.as_ptr() as usize;
        }
        let (function, position) = match export {
            Export::posix_spawn | Export::posix_spawnp => (export, 5),
            Export::fexecve => (export, 2),
            Export::execvp | Export::execvpe | Export::execlp => (Export::execvpe, 2),
            _ => (Export::execve, 2),
        };
        arguments[position] = variables;
        Some(function.call_next(arguments))
    }
}

/// `system` and `popen` take no environment. Where the library is out of reach, it is so for the whole process, and its
/// path is blanked out in place.
extern "C" fn shell<const EXPORT: usize>(_: &Call) -> Decision {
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
    Decision::jumping_to(Export::ALL[EXPORT].next())
}
