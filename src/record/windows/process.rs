//! A handle to another process: whether it can be sampled, and what is in its memory.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::time::Duration;

use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_INVALID_PARAMETER, FILETIME, HANDLE, WAIT_TIMEOUT,
};
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleW, GetProcAddress};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_IMAGE, MEMORY_BASIC_INFORMATION, PAGE_EXECUTE, PAGE_EXECUTE_READ,
    PAGE_EXECUTE_READWRITE, PAGE_EXECUTE_WRITECOPY, VirtualQueryEx,
};
use windows_sys::Win32::System::ProcessStatus::{K32GetMappedFileNameW, K32GetModuleFileNameExW};
use windows_sys::Win32::System::SystemInformation::{
    IMAGE_FILE_MACHINE_AMD64, IMAGE_FILE_MACHINE_UNKNOWN,
};
use windows_sys::Win32::System::Threading::{
    GetProcessTimes, IsWow64Process2, OpenProcess, PROCESS_NAME_WIN32, PROCESS_QUERY_INFORMATION,
    PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SYNCHRONIZE, PROCESS_VM_READ, PROTECTION_LEVEL_NONE,
    ProcessProtectionLevelInfo, QueryFullProcessImageNameW, WaitForSingleObject,
};

use crate::diagnostics::Unsampleable;

/// The longest path that Windows has, in UTF-16 units.
const MAX_PATH_UNITS: usize = 1 << 15;

/// A process that has been opened for sampling.
pub struct ProcessHandle {
    pub id: u32,
    handle: OwnedHandle,
}

/// A run of committed pages with the same attributes, as `VirtualQueryEx` reports it.
pub struct MemoryRegion {
    pub addresses: Range<u64>,
    /// The start of the whole reservation, which for an image is where it was loaded.
    pub base: u64,
    pub is_image: bool,
    pub is_code: bool,
}

fn open_handle(id: u32, rights: u32) -> io::Result<OwnedHandle> {
    // SAFETY: the call takes no pointer, and a handle that is not null is new and ours to close.
    unsafe {
        let handle = OpenProcess(rights, 0, id);
        if handle.is_null() {
            Err(io::Error::last_os_error())
        } else {
            Ok(OwnedHandle::from_raw_handle(handle))
        }
    }
}

/// Whether it is a protected process, which even an administrator may not read.
fn is_protected(id: u32) -> bool {
    type AnyFunction = unsafe extern "system" fn() -> isize;
    type GetProcessInformation = unsafe extern "system" fn(HANDLE, i32, *mut c_void, u32) -> i32;
    let Ok(handle) = open_handle(id, PROCESS_QUERY_LIMITED_INFORMATION) else {
        return false;
    };
    let mut level = PROTECTION_LEVEL_NONE;
    // SAFETY: the names end with zeros. The function, which wine lacks, has that type, and for this
    // class it writes one 32-bit level.
    unsafe {
        let kernel = GetModuleHandleW(windows_sys::w!("kernel32.dll"));
        let Some(function) = GetProcAddress(kernel, windows_sys::s!("GetProcessInformation"))
        else {
            return false;
        };
        let ask = std::mem::transmute::<AnyFunction, GetProcessInformation>(function);
        ask(
            handle.as_raw_handle(),
            ProcessProtectionLevelInfo,
            (&raw mut level).cast(),
            4,
        ) != 0
            && level != PROTECTION_LEVEL_NONE
    }
}

/// When a process was created, in Windows' own unit.
pub fn creation_time(id: u32) -> Option<u64> {
    let handle = open_handle(id, PROCESS_QUERY_LIMITED_INFORMATION).ok()?;
    let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the handle is open, and each pointer is to one time.
    let is_known = unsafe {
        GetProcessTimes(
            handle.as_raw_handle(),
            &raw mut created,
            &raw mut ended,
            &raw mut kernel,
            &raw mut user,
        ) != 0
    };
    is_known.then(|| u64::from(created.dwHighDateTime) << 32 | u64::from(created.dwLowDateTime))
}

/// Whether the process or thread behind `handle` ends within `time`.
pub fn ends_within(handle: &OwnedHandle, time: Duration) -> bool {
    // SAFETY: the handle is open.
    unsafe { WaitForSingleObject(handle.as_raw_handle(), time.as_millis() as u32) != WAIT_TIMEOUT }
}

/// The text that `fill` writes, given a buffer and its length. It returns how much it wrote, or 0
/// if it failed.
fn wide_text(fill: impl FnOnce(*mut u16, u32) -> u32) -> Option<String> {
    let mut buffer = vec![0; MAX_PATH_UNITS];
    let length = fill(buffer.as_mut_ptr(), MAX_PATH_UNITS as u32) as usize;
    let text = String::from_utf16_lossy(buffer.get(..length)?);
    Some(text.trim_end_matches('\0').to_owned()).filter(|text| !text.is_empty())
}

impl ProcessHandle {
    /// Opens a process with only the rights to query and read it, which any user has over their own
    /// programs.
    pub fn open(id: u32) -> Result<Self, Unsampleable> {
        let refusal = |error: io::Error| match error.raw_os_error().map(|code| code as u32) {
            Some(ERROR_INVALID_PARAMETER) => Unsampleable::NotRunning,
            Some(ERROR_ACCESS_DENIED) if is_protected(id) => Unsampleable::Protected,
            Some(ERROR_ACCESS_DENIED) => Unsampleable::Denied,
            _ => Unsampleable::Other(error.to_string()),
        };
        if id == std::process::id() {
            return Err(Unsampleable::Itself);
        }
        let handle = open_handle(
            id,
            PROCESS_QUERY_INFORMATION | PROCESS_VM_READ | PROCESS_SYNCHRONIZE,
        );
        let process = Self {
            id,
            handle: handle.map_err(refusal)?,
        };
        let mut emulated = IMAGE_FILE_MACHINE_UNKNOWN;
        let mut native = IMAGE_FILE_MACHINE_AMD64;
        // SAFETY: the handle is open, and each pointer is to one number of the right type.
        unsafe { IsWow64Process2(process.raw(), &raw mut emulated, &raw mut native) };
        if emulated != IMAGE_FILE_MACHINE_UNKNOWN {
            Err(Unsampleable::ThirtyTwoBit)
        } else if native != IMAGE_FILE_MACHINE_AMD64 {
            Err(Unsampleable::OtherProcessor)
        } else {
            Ok(process)
        }
    }

    pub fn raw(&self) -> HANDLE {
        self.handle.as_raw_handle()
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        ends_within(&self.handle, time)
    }

    pub fn has_ended(&self) -> bool {
        self.ends_within(Duration::ZERO)
    }

    /// The path of its program.
    pub fn program(&self) -> Option<String> {
        wide_text(|buffer, mut length| {
            // SAFETY: the buffer has that length.
            let succeeded = unsafe {
                QueryFullProcessImageNameW(self.raw(), PROCESS_NAME_WIN32, buffer, &raw mut length)
            };
            if succeeded == 0 { 0 } else { length }
        })
    }

    /// The path of the module at `base`, once the loader has listed it.
    pub fn module_path(&self, base: u64) -> Option<String> {
        // SAFETY: the buffer has that length, and the base is an address only in the other process.
        wide_text(|buffer, length| unsafe {
            K32GetModuleFileNameExW(self.raw(), base as _, buffer, length)
        })
    }

    /// The kernel's name for the file at `address`. It has no drive letter, but takes only one call
    /// to find.
    pub fn mapped_file(&self, address: u64) -> Option<String> {
        // SAFETY: the buffer has that length, and the address is one only in the other process.
        wide_text(|buffer, length| unsafe {
            K32GetMappedFileNameW(self.raw(), address as _, buffer, length)
        })
    }

    /// The pages from that of `address` upwards, unless nothing is there.
    pub fn region(&self, address: u64) -> Option<MemoryRegion> {
        const EXECUTABLE: u32 =
            PAGE_EXECUTE | PAGE_EXECUTE_READ | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY;
        let mut about = MEMORY_BASIC_INFORMATION::default();
        // SAFETY: the structure has that size, and the address is one only in the other process.
        let size = unsafe {
            VirtualQueryEx(
                self.raw(),
                address as _,
                &raw mut about,
                size_of_val(&about),
            )
        };
        let start = about.BaseAddress as u64;
        (size > 0 && about.State == MEM_COMMIT).then(|| MemoryRegion {
            addresses: start..start + about.RegionSize as u64,
            base: about.AllocationBase as u64,
            is_image: about.Type == MEM_IMAGE,
            is_code: about.Protect & EXECUTABLE != 0,
        })
    }

    /// Fills all of `into` from `address`, or fails.
    pub fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let mut count = 0;
        // SAFETY: the buffer has that length, and the address is one only in the other process.
        let succeeded = unsafe {
            ReadProcessMemory(
                self.raw(),
                address as _,
                into.as_mut_ptr().cast(),
                into.len(),
                &raw mut count,
            )
        };
        (succeeded != 0 && count == into.len()).then_some(())
    }
}
