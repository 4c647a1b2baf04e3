//! A program or a DLL as another process has loaded it. It is read from there, since its file may
//! have been replaced.

use std::ops::Range;

use object::LittleEndian as LE;
use object::pe::{self, ImageDebugDirectory, ImageDosHeader, ImageNtHeaders64};
use object::read::pe::{DataDirectories, ExportTable, ImageNtHeaders};

use super::cpu_budget::Activity;
use super::process::ProcessHandle;
use crate::model::{Map, base_name};

const PAGE_BYTES: usize = 4096;
/// No table of a real image comes near this.
const MAX_TABLE_BYTES: usize = 1 << 28;
/// Each system call has a function of this size, which does nothing else.
const STUB_BYTES: u32 = 32;
/// Prefixes of the names of the system calls whose purpose is to block.
const WAIT_CALL_PREFIXES: [&str; 8] = [
    "NtWaitFor",
    "NtDelayExecution",
    "NtSignalAndWait",
    "NtRemoveIoCompletion",
    "NtReplyWait",
    "NtUserGetMessage",
    "NtUserWaitMessage",
    "NtUserMsgWait",
];

/// A PE image in another process. Its 32-bit addresses are relative to `base`.
pub struct LoadedImage {
    pub base: u64,
    pub size: u32,
    pub path: String,
    /// Its PDB's identity, or nothing.
    pub build_id: Vec<u8>,
    pub code: Vec<CodeSection>,
    /// The contents of `.pdata`: for each function, its bounds and where its unwinding codes are.
    pub functions: Vec<u8>,
    /// The stubs of its system calls, sorted by address.
    system_calls: Vec<SyscallStub>,
    /// The pages that have been read so far, by page number.
    pages: Map<u32, Vec<u8>>,
}

/// An executable section of an image.
pub struct CodeSection {
    pub addresses: Range<u32>,
    pub file_offset: u32,
}

/// The function through which one system call enters the kernel.
struct SyscallStub {
    start: u32,
    activity: Activity,
}

/// Reads whole tables of an image.
struct ImageTables<'a> {
    process: &'a ProcessHandle,
    base: u64,
    directories: DataDirectories<'a>,
}

impl ImageTables<'_> {
    fn bytes(&self, address: u32, size: u32) -> Option<Vec<u8>> {
        let mut bytes = vec![0; Some(size as usize).filter(|&size| size <= MAX_TABLE_BYTES)?];
        self.process
            .read(self.base + u64::from(address), &mut bytes)
            .map(|()| bytes)
    }

    fn directory(&self, index: usize) -> Option<Vec<u8>> {
        let (address, size) = self.directories.get(index)?.address_range();
        self.bytes(address, size)
    }

    fn build_id(&self) -> Option<Vec<u8>> {
        let directory = self.directory(pe::IMAGE_DIRECTORY_ENTRY_DEBUG)?;
        let entries = object::pod::slice_from_all_bytes::<ImageDebugDirectory>(&directory).ok()?;
        let entry = entries
            .iter()
            .find(|entry| entry.typ.get(LE) == pe::IMAGE_DEBUG_TYPE_CODEVIEW)?;
        let record = self.bytes(
            entry.address_of_raw_data.get(LE),
            entry.size_of_data.get(LE),
        )?;
        let (guid, rest) = record.strip_prefix(b"RSDS")?.split_first_chunk()?;
        Some(crate::symbols::formats::pdb::identity(
            *guid,
            u32::from_le_bytes(*rest.first_chunk()?),
        ))
    }

    fn system_calls(&self) -> Option<Vec<SyscallStub>> {
        let (address, size) = self
            .directories
            .get(pe::IMAGE_DIRECTORY_ENTRY_EXPORT)?
            .address_range();
        let directory = self.bytes(address, size)?;
        let exports = ExportTable::parse(&directory, address).ok()?;
        let stub = |(name, index)| {
            let name = str::from_utf8(exports.name_from_pointer(name).ok()?).ok()?;
            let is_wait = WAIT_CALL_PREFIXES
                .iter()
                .any(|start| name.starts_with(start));
            let activity = if is_wait {
                Activity::Wait
            } else {
                Activity::SystemCall
            };
            name.starts_with("Nt").then_some(SyscallStub {
                start: exports.address_by_index(index).ok()?,
                activity,
            })
        };
        let mut stubs: Vec<_> = exports.name_iter().filter_map(stub).collect();
        stubs.sort_by_key(|stub| stub.start);
        Some(stubs)
    }
}

impl LoadedImage {
    pub fn read(process: &ProcessHandle, base: u64, path: String) -> Option<Self> {
        let mut page = vec![0; PAGE_BYTES];
        process.read(base, &mut page)?;
        let mut offset = ImageDosHeader::parse(&*page)
            .ok()?
            .nt_headers_offset()
            .into();
        let (headers, directories) = ImageNtHeaders64::parse(&*page, &mut offset).ok()?;
        let code_section = |section: &pe::ImageSectionHeader| {
            let (start, size) = section.pe_address_range();
            let is_code = section
                .characteristics
                .get(LE)
                .contains(pe::IMAGE_SCN_MEM_EXECUTE);
            let addresses = start..start.checked_add(size).filter(|_| is_code)?;
            Some(CodeSection {
                addresses,
                file_offset: section.pointer_to_raw_data.get(LE),
            })
        };
        let tables = ImageTables {
            process,
            base,
            directories,
        };
        let enters_kernel = ["ntdll.dll", "win32u.dll"]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(base_name(&path)));
        Some(Self {
            base,
            size: headers.optional_header.size_of_image.get(LE),
            path,
            build_id: tables.build_id().unwrap_or_default(),
            code: headers
                .sections(&*page, offset)
                .ok()?
                .iter()
                .filter_map(code_section)
                .collect(),
            functions: tables
                .directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION)
                .unwrap_or_default(),
            system_calls: enters_kernel
                .then(|| tables.system_calls())
                .flatten()
                .unwrap_or_default(),
            pages: Map::default(),
        })
    }

    /// Whether it is ntdll, which has the outermost frame of every thread and fiber.
    pub fn starts_threads(&self) -> bool {
        base_name(&self.path).eq_ignore_ascii_case("ntdll.dll")
    }

    pub fn is_code(&self, address: u32) -> bool {
        self.code
            .iter()
            .any(|section| section.addresses.contains(&address))
    }

    /// What a thread that was suspended at `address` was probably doing.
    pub fn activity(&self, address: u32) -> Activity {
        let before = &self.system_calls[..self
            .system_calls
            .partition_point(|stub| stub.start <= address)];
        before
            .last()
            .filter(|stub| address - stub.start < STUB_BYTES)
            .map_or(Activity::Code, |stub| stub.activity)
    }

    /// The `count` bytes at `address`, or as many as can be read.
    pub fn bytes(&mut self, process: &ProcessHandle, address: u32, count: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(count);
        let mut skipped = address as usize % PAGE_BYTES;
        for number in address / PAGE_BYTES as u32..self.size.div_ceil(PAGE_BYTES as u32) {
            let page = self.pages.entry(number).or_insert_with(|| {
                let mut page = vec![0; PAGE_BYTES];
                let read =
                    process.read(self.base + u64::from(number) * PAGE_BYTES as u64, &mut page);
                read.map(|()| page).unwrap_or_default()
            });
            let rest = page.get(std::mem::take(&mut skipped)..).unwrap_or_default();
            bytes.extend_from_slice(&rest[..rest.len().min(count - bytes.len())]);
            if bytes.len() == count || page.is_empty() {
                break;
            }
        }
        bytes
    }
}
