//! Hooks allocators that no preloaded library can reach: those of a process that is running
//! already, of a static program, and those that are linked into an executable.
//!
//! It is all done from outside, while ptrace keeps every thread stopped:
//!
//! 1. `survey`, `object` and `allocators` find the functions to hook, from the symbols of the
//!    files.
//! 2. `image` maps the library, unless it was preloaded. The loader is not involved, so none of its
//!    locks matter. `remote` has a thread of the process make the system calls for that, and
//!    `state` tells the library about the process.
//! 3. `stubs` writes a jump over the first five bytes of each function, which `detour` makes room
//!    for. That catches every call, however the caller came by the function's address.
//! 4. `unwind_index` and `call_frames` supply the unwind tables that a static program lacks.
//!
//! The process must run on whenever we are killed, so every step leaves it in a state that it can
//! run in for good. Hooks without a recorder only pass their calls on, and the next recorder takes
//! them away. Leaving restores the five bytes, and unmaps no code.

mod allocators;
mod call_frames;
mod detour;
mod image;
mod launch;
mod object;
mod refusal;
mod remote;
mod state;
mod stopped;
mod stubs;
mod survey;
mod symbols;
mod unwind_index;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use image::LibraryImage;
pub use launch::Gatekeeper;
use object::ObjectPlan;
pub use refusal::Refusal;
use remote::RemoteThread;
use state::library_state;
use stopped::{StoppedProcess, at_safe_moment};
use stubs::{SiteState, StubArea};
use survey::{LoadedObject, PlanCache, Survey};

use super::library::PreloadLibrary;
use super::protocol::WriterId;
use super::shared_ring::SharedRing;
use crate::model::AllocatorModel;
use crate::record::linux::clock::now;
use crate::record::linux::procfs;
use crate::record::ptrace::tracer::Tracer;
use crate::record::records::TaskId;
use crate::record::snapshot::{self, MemoryOwner};

/// For how long a process is stopped again and again, in the hope of a safe moment.
const PATIENCE: Duration = Duration::from_secs(3);

/// Hooks and unhooks the processes of one recording.
pub struct Injector {
    pub library: PreloadLibrary,
    file: File,
    plans: PlanCache,
    executables: PlanCache,
}

/// The allocators that have been hooked in one process.
#[derive(Default)]
pub struct HookedAllocators {
    pub names: Vec<String>,
    pub model: Option<AllocatorModel>,
    pub owners: Vec<(Range<u64>, MemoryOwner)>,
    /// Whether any is linked into the executable.
    pub is_in_executable: bool,
    /// Why one that is linked into the executable was not hooked.
    pub missed: Option<Refusal>,
}

/// What became of a process that was to be hooked.
pub enum Injection {
    Done(InjectedProcess),
    /// It is a fork of one that had been hooked, and so has the hooks already.
    Inherited,
}

/// A process into which the library has been injected.
pub struct InjectedProcess {
    pub writer: WriterId,
    pub allocators: HookedAllocators,
    /// Addresses in the process: of the writer's id, the ring and the table of threads.
    pub writer_address: u64,
    pub ring: u64,
    pub thread_table: u64,
    pub thread_local_bytes: u64,
    /// Where the executable's zeroed variables start.
    pub statics: u64,
    /// A time at which it was stopped with its hooks in place, and the threads that it had then.
    pub time: u64,
    pub threads: Vec<TaskId>,
}

/// Refuses an executable that could not be hooked as it started.
pub fn check_executable(file: &File, path: &str) -> Result<(), Refusal> {
    match ObjectPlan::of(file, path, true)?.and_then(|plan| plan.c_library) {
        Some(_) => Ok(()),
        None => Err(Refusal::UnknownCLibrary),
    }
}

/// Makes the hooks of a stopped process pass calls on without recording them. Its library keeps its
/// writer's id at `writer_address`.
pub fn mute(pid: u32, writer_address: u64) {
    let switch = LibraryImage::with_writer_at(writer_address).ring_pointer();
    let memory = snapshot::live_thread(pid).map(|task| procfs::path(task, "mem"));
    if let Some(Ok(memory)) = memory.map(|path| File::options().write(true).open(path)) {
        memory.write_all_at(&[0; 8], switch).ok();
    }
}

impl Injector {
    pub fn new(library: PreloadLibrary) -> std::io::Result<Self> {
        Ok(Self {
            file: File::open(library.path())?,
            library,
            plans: PlanCache::default(),
            executables: PlanCache::of_executables(),
        })
    }

    /// Does all that can be done before process `pid` is stopped, and refuses it if that shows a
    /// reason to.
    pub fn prepare(&mut self, pid: u32) -> Result<(), Refusal> {
        self.survey(pid)?.check()?.c_library()?;
        let mut threads = procfs::threads(pid).into_iter();
        threads.try_for_each(survey::check_thread)
    }

    fn survey(&mut self, pid: u32) -> Result<Survey, Refusal> {
        let task = snapshot::live_thread(pid).ok_or(Refusal::Ended)?;
        Survey::of(task, &mut self.plans)
    }

    /// Injects the library into process `pid`, and hooks all its allocators. Returns the longest
    /// that it was stopped for too.
    pub fn inject(
        &mut self,
        tracer: &mut Tracer<'_>,
        pid: u32,
        ring: &SharedRing,
    ) -> Result<(Injection, Duration), Refusal> {
        self.prepare(pid)?;
        let library = (&self.library, &self.file);
        at_safe_moment(tracer, pid, &mut self.plans, PATIENCE, |process| {
            try_to_inject(process, library, ring)
        })
    }

    /// Injects the library into a command that `tracer` holds at its first instruction. There is no
    /// other moment, and it is held still if this fails.
    pub fn inject_before_start(
        &mut self,
        tracer: &mut Tracer<'_>,
        pid: u32,
        ring: &SharedRing,
    ) -> Result<InjectedProcess, Refusal> {
        let process = StoppedProcess::stop(tracer, pid, &mut self.plans)?;
        match try_to_inject(&process, (&self.library, &self.file), ring)? {
            Some(Injection::Done(process)) => Ok(process),
            Some(Injection::Inherited) | None => Err(Refusal::NoSafeMoment),
        }
    }

    /// Whether the executable of process `pid` has an allocator to hook.
    pub fn has_linked_allocator(&mut self, pid: u32) -> Result<bool, Refusal> {
        let task = snapshot::live_thread(pid).ok_or(Refusal::Ended)?;
        let survey = Survey::of(task, &mut self.executables);
        // The memory of one that may not be traced can still be explained: see `unexplained`.
        let Ok(survey) = survey else { return Ok(false) };
        let Some(LoadedObject { plan, .. }) = survey.check()?.objects.first() else {
            return Ok(false);
        };
        match &plan.missed {
            Some(refusal) if plan.sites.is_empty() => Err(refusal.clone()),
            _ => Ok(!plan.sites.is_empty()),
        }
    }

    /// Hooks the allocators in the executable of process `pid`, which has preloaded the library.
    /// That keeps the id of `writer` at `writer_address`, and has mapped `ring` at `ring_address`.
    pub fn hook_executable(
        &mut self,
        tracer: &mut Tracer<'_>,
        pid: u32,
        (writer, writer_address): (WriterId, u64),
        (ring, ring_address): (&SharedRing, u64),
    ) -> Result<HookedAllocators, Refusal> {
        let library = (LibraryImage::with_writer_at(writer_address), ring_address);
        let hooked = at_safe_moment(tracer, pid, &mut self.executables, PATIENCE, |process| {
            // It may have tired of waiting, and have started another program since.
            if process.read(writer_address) != Some(writer.0) {
                return Err(Refusal::Ended);
            }
            let objects = Vec::from_iter(&process.survey.objects);
            remove_patches(process, &objects, ring, false)?;
            if !can_patch(process, &objects) {
                return Ok(None);
            }
            let Some(mut remote) = RemoteThread::borrow(process)? else {
                return Ok(None);
            };
            let areas = place_stubs(process, &mut remote, &objects, library, Vec::new())?;
            drop(remote);
            Ok(Some(HookedAllocators {
                missed: objects
                    .first()
                    .and_then(|object| object.plan.missed.clone()),
                ..patch(process, &areas)?
            }))
        });
        Ok(hooked?.0)
    }

    /// Takes our hooks out of process `pid`, and gives back their memory if that is safe. Returns
    /// the longest that it was stopped for.
    pub fn leave(
        &mut self,
        tracer: &mut Tracer<'_>,
        pid: u32,
        ring: &SharedRing,
    ) -> Result<Duration, Refusal> {
        const MAX_ATTEMPTS: u32 = 5;
        self.survey(pid)?;
        let mut attempts = 0;
        let left = at_safe_moment(tracer, pid, &mut self.plans, PATIENCE, |process| {
            let objects = Vec::from_iter(&process.survey.objects);
            remove_patches(process, &objects, ring, true)?;
            let Some(image) = LibraryImage::find(process, &self.library) else {
                return Ok(Some(()));
            };
            image.mute(process)?;
            attempts += 1;
            // A thread that waits for room in the ring must see it move.
            let is_quiet = process.is_complete && !process.runs_code_in(&image.code());
            match is_quiet.then(|| RemoteThread::borrow(process)) {
                Some(Ok(Some(mut remote))) => image.release(&mut remote).map(Some),
                Some(Err(_)) => Ok(Some(())),
                Some(Ok(None)) | None => Ok((attempts == MAX_ATTEMPTS).then_some(())),
            }
        });
        Ok(left?.1)
    }
}

/// `None` if this is no moment for it.
fn try_to_inject(
    process: &StoppedProcess,
    library: (&PreloadLibrary, &File),
    ring: &SharedRing,
) -> Result<Option<Injection>, Refusal> {
    let (c_library, _) = process.survey.check()?.c_library()?;
    // The library has room for the functions of one C library.
    let is_hooked = |object: &&LoadedObject| {
        (!object.plan.sites.is_empty() || object.plan.unwind_index.is_made())
            && (object.plan.c_library.is_none() || object.bias == c_library.bias)
    };
    let objects = Vec::from_iter(process.survey.objects.iter().filter(is_hooked));
    if remove_patches(process, &objects, ring, false)? {
        return Ok(Some(Injection::Inherited));
    }
    let earlier = LibraryImage::find(process, library.0);
    // A thread that is in the library would take what it knows of the old ring to the new.
    let is_in_library = earlier.is_some_and(|image| process.runs_code_in(&image.code()));
    if is_in_library || !can_patch(process, &objects) {
        return Ok(None);
    }
    let Some(mut remote) = RemoteThread::borrow(process)? else {
        return Ok(None);
    };
    remote.check_counter()?;
    let image = LibraryImage::map(earlier, process, &mut remote, library, ring)?;
    // The kernel chose where the library lies, which may be just below a binary.
    let taken = vec![image.range()];
    let areas = place_stubs(process, &mut remote, &objects, (image, image.ring()), taken)?;
    drop(remote);
    let number = (ring.processes.0.fetch_add(1, Relaxed) as u32).wrapping_add(1);
    let writer = WriterId::new(number, 0);
    let state = library_state(process, &areas, image, ring, writer)?;
    image.start(process, &state, writer.0)?;
    let mut allocators = patch(process, &areas)?;
    allocators
        .owners
        .push((image.range(), MemoryOwner::Recorder));
    let objects = || process.survey.objects.iter();
    let executable = objects().find(|object| object.is_executable);
    allocators.missed = executable.and_then(|object| object.plan.missed.clone());
    Ok(Some(Injection::Done(InjectedProcess {
        writer,
        allocators,
        writer_address: image.writer_address(),
        ring: image.ring(),
        thread_table: image.threads(),
        thread_local_bytes: objects().map(|one| one.plan.thread_local_bytes).sum(),
        statics: executable.map_or(0, |object| object.at(object.plan.statics())),
        time: now(),
        threads: procfs::threads(process.task.pid),
    })))
}

/// Takes away the patches that dead recorders have left, and with `is_leaving` our own. Returns
/// whether there were any of our own.
fn remove_patches(
    process: &StoppedProcess,
    objects: &[&LoadedObject],
    ring: &SharedRing,
    is_leaving: bool,
) -> Result<bool, Refusal> {
    let mut has_ours = false;
    for object in objects {
        for site in &object.plan.sites {
            let state = stubs::state_of(process, object, site);
            let is_ours = state == SiteState::InUse(ring.token());
            has_ours |= is_ours;
            match state {
                SiteState::InUse(_) if is_ours && !is_leaving => {}
                SiteState::InUse(_) if !is_ours => return Err(Refusal::BeingRecorded),
                SiteState::InUse(_) | SiteState::Abandoned => {
                    stubs::restore(process, object, site)?
                }
                SiteState::Foreign if !is_leaving => {
                    return Err(Refusal::Patched(site.name.clone()));
                }
                SiteState::Foreign | SiteState::Original => {}
            }
        }
    }
    Ok(has_ours)
}

/// Whether no thread would go on in the middle of one of the jumps.
fn can_patch(process: &StoppedProcess, objects: &[&LoadedObject]) -> bool {
    let mut covered = Vec::new();
    for object in objects {
        for detour in object.plan.sites.iter().map(|site| &site.detour) {
            let start = object.at(detour.address);
            covered.extend(detour.covered_offsets.iter().map(|offset| start + offset));
        }
    }
    covered.sort_unstable();
    process.is_complete && !process.may_resume_at(&covered)
}

fn place_stubs(
    process: &StoppedProcess,
    remote: &mut RemoteThread<'_>,
    objects: &[&LoadedObject],
    library: (LibraryImage, u64),
    mut taken: Vec<Range<u64>>,
) -> Result<Vec<StubArea>, Refusal> {
    let mut areas = Vec::new();
    for object in objects {
        let area = StubArea::place(process, remote, object, library, &taken)?;
        taken.push(area.range.clone());
        areas.push(area);
    }
    Ok(areas)
}

/// Patches every function of `areas`, or none.
fn patch(process: &StoppedProcess, areas: &[StubArea]) -> Result<HookedAllocators, Refusal> {
    if let Err(refusal) = areas.iter().try_for_each(|area| area.patch(process)) {
        for StubArea { object, .. } in areas {
            object
                .plan
                .sites
                .iter()
                .for_each(|site| _ = stubs::restore(process, object, site));
        }
        return Err(refusal);
    }
    let mut hooked = HookedAllocators::default();
    for StubArea { object, range } in areas {
        hooked.names.extend(object.plan.allocator_name.clone());
        hooked.is_in_executable |= object.is_executable && object.plan.allocator_name.is_some();
        hooked.model = hooked.model.or(object.plan.model);
        let owners = object.plan.owners.iter();
        hooked.owners.extend(
            owners.map(|(range, owner)| (object.at(range.start)..object.at(range.end), *owner)),
        );
        hooked.owners.push((range.clone(), MemoryOwner::Recorder));
    }
    Ok(hooked)
}
