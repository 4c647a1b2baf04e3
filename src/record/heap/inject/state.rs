//! Works out what an injected library needs to know of its process.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::image::LibraryImage;
use super::object::{CLibrary, SiteRole};
use super::refusal::Refusal;
use super::stopped::StoppedProcess;
use super::stubs::StubArea;
use super::survey::LoadedObject;
use super::unwind_index::UnwindIndex;
use crate::record::heap::protocol::WriterId;
use crate::record::heap::protocol::state::LibraryState;
use crate::record::heap::shared_ring::SharedRing;
use crate::record::linux::procfs::TaskStat;

/// The state of the library at `image`, but for the address of the ring.
pub fn library_state(
    process: &StoppedProcess,
    areas: &[StubArea],
    image: LibraryImage,
    ring: &SharedRing,
    writer: WriterId,
) -> Result<LibraryState, Refusal> {
    let objects = || process.survey.objects.iter();
    let find_object = objects()
        .rev()
        .find_map(|one| Some(one.at(one.plan.find_object?)));
    let is_musl = process.survey.c_library()?.1 == CLibrary::Musl;
    let has_others = areas
        .iter()
        .any(|area| area.object.plan.model.is_some() || area.object.plan.c_library.is_none());
    let mut state = LibraryState {
        ring: 0.into(),
        interval: ring.interval.load(Relaxed).into(),
        latest_number: u64::from(writer.number()).into(),
        end_of_main_stack: TaskStat::of(process.task)
            .map_or(0, |stat| stat.stack_start)
            .into(),
        find_object: (find_object.unwrap_or(0) as usize).into(),
        iterate_objects: 0.into(),
        is_musl: u64::from(is_musl).into(),
        has_only_glibc: u64::from(!is_musl && !has_others).into(),
        threads: (image.threads() as usize).into(),
        originals: Default::default(),
        objects: std::array::from_fn(|_| Default::default()),
    };
    for area in areas {
        for (index, site) in area.object.plan.sites.iter().enumerate() {
            if let SiteRole::Process(function) = site.role {
                state.originals[function] = (area.trampoline(index) as usize).into();
            }
        }
    }
    let entry_of = |object: &LoadedObject| {
        let area = areas.iter().find(|area| area.object.bias == object.bias);
        let index = match object.plan.unwind_index {
            UnwindIndex::Loaded(index) => object.at(index),
            UnwindIndex::Rows(_) | UnwindIndex::None => area?.unwind_index()?,
        };
        // musl never unloads a library. An index of ours does not show whether glibc has.
        let is_loaded = matches!(object.plan.unwind_index, UnwindIndex::Loaded(_));
        let mark = match object.is_executable || is_musl {
            true => 0,
            false if is_loaded && find_object.is_none() => process.read(index + 4)?,
            false => return None,
        };
        let Range { start, end } = object.image();
        Some([start, end, index, mark])
    };
    let listed = [image.as_object()]
        .into_iter()
        .chain(objects().filter_map(entry_of));
    for (entry, words) in state.objects.iter_mut().zip(listed) {
        *entry = words.map(|word| (word as usize).into());
    }
    Ok(state)
}
