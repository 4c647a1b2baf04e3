//! Finds running processes by their programs and by their parents.

use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::time::{Duration, Instant};

use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, PROCESSENTRY32W, Process32FirstW, Process32NextW, TH32CS_SNAPPROCESS,
};

use super::process::creation_time;
use crate::diagnostics::{Error, Result};
use crate::model::Map;

/// Listing the processes takes milliseconds, during which nothing is sampled.
const LISTING_INTERVAL: Duration = Duration::from_secs(1);

/// One process in a Toolhelp snapshot.
pub struct ListedProcess {
    pub id: u32,
    parent: u32,
    pub program: String,
}

/// All processes but the recorder.
pub fn list() -> Result<Vec<ListedProcess>> {
    // SAFETY: the call takes no pointer, and a valid handle is new and ours to close.
    let snapshot = unsafe {
        match CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0) {
            INVALID_HANDLE_VALUE => {
                return Err(Error::system(
                    "list the processes",
                    std::io::Error::last_os_error(),
                ));
            }
            handle => OwnedHandle::from_raw_handle(handle),
        }
    };
    let mut entry = PROCESSENTRY32W {
        dwSize: size_of::<PROCESSENTRY32W>() as u32,
        ..PROCESSENTRY32W::default()
    };
    let mut all = Vec::new();
    // SAFETY: the handle is open, and the entry gives its own size.
    let mut has_entry = unsafe { Process32FirstW(snapshot.as_raw_handle(), &raw mut entry) };
    while has_entry != 0 {
        let program = String::from_utf16_lossy(
            entry
                .szExeFile
                .split(|&unit| unit == 0)
                .next()
                .unwrap_or_default(),
        );
        all.push(ListedProcess {
            id: entry.th32ProcessID,
            parent: entry.th32ParentProcessID,
            program,
        });
        // SAFETY: the handle is open, and the entry gives its own size.
        has_entry = unsafe { Process32NextW(snapshot.as_raw_handle(), &raw mut entry) };
    }
    all.retain(|process| process.id != std::process::id());
    Ok(all)
}

/// The ids of the processes whose program is called `name`, with or without `.exe`.
pub fn running(name: &str) -> Result<Vec<u32>> {
    let wanted = name.to_lowercase();
    let is_wanted = |process: &ListedProcess| {
        let program = process.program.to_lowercase();
        program == wanted || program.strip_suffix(".exe") == Some(&wanted)
    };
    Ok(list()?
        .into_iter()
        .filter(is_wanted)
        .map(|process| process.id)
        .collect())
}

/// Keeps track of some processes and their descendants, by listing all processes now and then.
pub struct DescendantTracker {
    /// The creation time of each member, by process id, as of the last listing.
    members: Map<u32, u64>,
    listed_at: Option<Instant>,
}

impl DescendantTracker {
    pub fn new(roots: impl Iterator<Item = u32>) -> Self {
        Self {
            members: roots
                .filter_map(|id| Some((id, creation_time(id)?)))
                .collect(),
            listed_at: None,
        }
    }

    /// The members as of a recent listing, or with `forces_listing` of a new one.
    pub fn members(&mut self, forces_listing: bool) -> impl Iterator<Item = u32> {
        if forces_listing
            || self
                .listed_at
                .is_none_or(|time| time.elapsed() >= LISTING_INTERVAL)
        {
            self.update(&list().unwrap_or_default());
            self.listed_at = Some(Instant::now());
        }
        self.members.keys().copied()
    }

    /// Windows keeps a parent's id after that has ended, and uses ids again. So a child must be
    /// younger than its parent, and a member is forgotten once it has ended.
    fn update(&mut self, all: &[ListedProcess]) {
        self.members
            .retain(|&id, &mut created| creation_time(id).is_none_or(|time| time == created));
        let new_child = |members: &Map<u32, u64>, process: &ListedProcess| {
            let parent_created = *members
                .get(&process.parent)
                .filter(|_| !members.contains_key(&process.id))?;
            creation_time(process.id)
                .filter(|&created| created >= parent_created)
                .map(|created| (process.id, created))
        };
        while let Some((id, created)) = all
            .iter()
            .find_map(|process| new_child(&self.members, process))
        {
            self.members.insert(id, created);
        }
        self.members
            .retain(|&id, _| all.iter().any(|process| process.id == id));
    }
}
