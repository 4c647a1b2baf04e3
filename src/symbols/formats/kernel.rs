//! Symbols that Linux keeps outside any file on disk: the kernel's, in kallsyms, and the vdso's.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::build_id;
use super::object_file::ObjectFile;
use super::table::{AliasChoice, SymbolTable};
use crate::diagnostics::WhyUnnamed;
use crate::model::{AttachmentKind, Host, Module, Set};
use crate::symbols::SymbolOptions;
use crate::symbols::mapped::read_text;

/// The kernel's function symbols, parsed from `/proc/kallsyms` or a copy of it.
pub struct Kallsyms {
    pub table: SymbolTable,
    /// How far the recorded kernel's addresses are above those in `table`. The kernel is loaded at
    /// a random address on each boot.
    pub slide: u64,
    text: String,
    /// The symbol that `slide` was taken from, or empty.
    anchor: String,
}

pub const KALLSYMS: &str = "/proc/kallsyms";

/// Parses a line into its address, type and name, and whether the symbol belongs to a kernel module
/// or a BPF program.
fn symbol(line: &str) -> Option<(u64, &str, &str, bool)> {
    let mut words = line.split_ascii_whitespace();
    let address = hex_number(words.next()?).filter(|&address| address != 0)?;
    Some((
        address,
        words.next()?,
        words.next()?,
        words.next().is_some(),
    ))
}

impl Kallsyms {
    /// `anchor` is a symbol and where the recorded kernel had it. `None` if `text` has no function
    /// with an address.
    fn parse(text: String, anchor: Option<&(String, u64)>, may_be_same_boot: bool) -> Option<Self> {
        let symbols = || text.lines().filter_map(symbol);
        let found = anchor.and_then(|(anchor, recorded)| {
            let (address, ..) = symbols().find(|&(_, _, name, _)| name == anchor)?;
            Some((anchor.clone(), recorded.wrapping_sub(address)))
        });
        let (anchor, slide) = found.unwrap_or_default();
        // The kernel moves as a whole from one boot to the next, but each module moves by itself.
        let knows_modules = may_be_same_boot && slide == 0;
        let mut table = SymbolTable::default();
        for (address, kind, name, is_in_module) in symbols() {
            if matches!(kind, "t" | "T" | "w" | "W") && (knows_modules || !is_in_module) {
                // No function is this long, so the last symbol of a module does not take what lies
                // beyond.
                table.add_unsized(name, address, address.saturating_add(256 << 10));
            }
        }
        (!table.is_empty()).then(|| Self {
            table: table.sorted(AliasChoice::Last),
            slide,
            text,
            anchor,
        })
    }

    /// The lines of the text that are needed to symbolize `addresses`, which are without the slide.
    pub fn excerpt(&self, addresses: &[u64]) -> String {
        let symbols = addresses
            .iter()
            .filter_map(|&address| self.table.find(address));
        let (mut names, starts): (Set<_>, Set<_>) = symbols.unzip();
        if !names.is_empty() {
            names.insert(&self.anchor);
        }
        let is_needed = |line: &&str| {
            let mut words = line.split_ascii_whitespace();
            words
                .next()
                .and_then(hex_number)
                .is_some_and(|start| starts.contains(&start))
                || words.nth(1).is_some_and(|name| names.contains(name))
        };
        self.text
            .lines()
            .filter(is_needed)
            .flat_map(|line| [line, "\n"])
            .collect()
    }
}

fn hex_number(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// Whether this machine runs the same kernel release as `host`.
fn runs_release(host: &Host) -> bool {
    read_text(Path::new("/proc/sys/kernel/osrelease"))
        .is_ok_and(|release| release.trim() == host.release)
}

/// The build id of the running kernel, from its ELF notes.
pub fn running_kernel_build_id() -> Option<Vec<u8>> {
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    // Each note has the lengths of its owner's name and of its contents, its type (3 for a build
    // id), and those two.
    let type_and_owner = [&3u32.to_ne_bytes()[..], b"GNU\0"].concat();
    let (before, rest) = notes.split_at(memchr::memmem::find(&notes, &type_and_owner)?);
    let length = u32::from_ne_bytes(*before.last_chunk()?);
    Some(
        rest[type_and_owner.len()..]
            .get(..length as usize)?
            .to_vec(),
    )
}

/// Whether this machine runs the kernel with the `recorded` build id.
fn runs_build(recorded: &[u8]) -> bool {
    running_kernel_build_id().is_some_and(|running| build_id::is_same(recorded, &running))
}

/// Whether `/proc/kallsyms` gives this user addresses rather than zeros.
fn shows_addresses() -> bool {
    use std::io::BufRead;
    let Ok(file) = std::fs::File::open(KALLSYMS) else {
        return false;
    };
    let first_code = std::io::BufReader::new(file)
        .lines()
        .map_while(Result::ok)
        .find(|line| line.contains(" T "));
    first_code.is_some_and(|line| !line.trim_start_matches('0').starts_with(' '))
}

/// Whether a file was last written before this machine booted, and so knows nothing of where
/// modules are now.
fn is_from_earlier_boot(path: &Path) -> bool {
    let booted = || {
        let statistics = read_text(Path::new("/proc/stat")).ok()?;
        let seconds = statistics
            .lines()
            .find_map(|line| line.strip_prefix("btime "))?
            .parse()
            .ok()?;
        Some(UNIX_EPOCH + Duration::from_secs(seconds))
    };
    let written = path.metadata().and_then(|about| about.modified()).ok();
    written
        .zip(booted())
        .is_some_and(|(written, booted)| written < booted)
}

/// Finds the symbols of the kernel with `build_id`, for the input at `recording`.
///
/// Kernel modules move on each boot, so symbols stored in the recording come before any that are
/// found by build id. The running kernel's are used only if it is the recorded kernel.
pub fn kallsyms(
    options: &SymbolOptions,
    build_id: &[u8],
    host: &Host,
    recording: Option<&Path>,
) -> Result<Kallsyms, WhyUnnamed> {
    let anchor = host.kernel_anchor.as_ref();
    if let Some(own) = host
        .attached(0, AttachmentKind::KernelSymbols)
        .filter(|_| options.kallsyms.is_none())
    {
        return Kallsyms::parse(String::from_utf8_lossy(own).into_owned(), anchor, true)
            .ok_or(WhyUnnamed::NoKallsyms);
    }
    let is_running = options.symfs.is_none()
        && if build_id.is_empty() {
            host.release.is_empty() || runs_release(host)
        } else {
            runs_build(build_id)
        };
    let may_be_this_boot = !recording.is_some_and(is_from_earlier_boot);
    let is_stale = |cached: &PathBuf| {
        is_running && is_from_earlier_boot(cached) && may_be_this_boot && shows_addresses()
    };
    let cached = options
        .cache_paths(build_id, "kallsyms")
        .into_iter()
        .filter(|cached| !is_stale(cached));
    let under_root = options.symfs.as_ref().map(|_| options.local_path(KALLSYMS));
    let stored = options
        .kallsyms
        .iter()
        .cloned()
        .chain(cached)
        .chain(under_root)
        .find(|path| options.is_file(path));
    let is_live = stored.is_none();
    let path = stored
        .or_else(|| is_running.then(|| PathBuf::from(KALLSYMS)))
        .ok_or(WhyUnnamed::NoKallsyms)?;
    let text = options
        .read_text(&path)
        .map_err(|error| WhyUnnamed::UnreadableKallsyms {
            path: path.clone(),
            cause: error.to_string(),
        })?;
    let kallsyms = Kallsyms::parse(text, anchor, !is_live || may_be_this_boot)
        .ok_or(WhyUnnamed::HiddenKallsyms(path))?;
    // Without a build id, only an unchanged address shows that this is the same kernel.
    if is_live && build_id.is_empty() && (kallsyms.anchor.is_empty() || kallsyms.slide != 0) {
        return Err(WhyUnnamed::OtherBoot);
    }
    Ok(kallsyms)
}

/// The lines of `/proc/kallsyms` that cover `addresses`, and the line of `anchor`. `None` if this
/// user may not see kernel addresses.
#[cfg(target_os = "linux")]
pub fn running_kernel_symbols(anchor: &(String, u64), addresses: &[u64]) -> Option<String> {
    Some(
        Kallsyms::parse(read_text(Path::new(KALLSYMS)).ok()?, Some(anchor), true)?
            .excerpt(addresses),
    )
}

/// The vdso of this process.
pub fn running_vdso() -> Option<ObjectFile> {
    use std::io::{Read, Seek, SeekFrom};
    let maps = read_text(Path::new("/proc/self/maps")).ok()?;
    let (start, end) = maps
        .lines()
        .find(|line| line.ends_with("[vdso]"))?
        .split(' ')
        .next()?
        .split_once('-')?;
    let start = hex_number(start)?;
    let end = hex_number(end)?;
    let mut memory = std::fs::File::open("/proc/self/mem").ok()?;
    let mut image = Vec::new();
    memory.seek(SeekFrom::Start(start)).ok()?;
    memory.take(end - start).read_to_end(&mut image).ok()?;
    ObjectFile::parse(Path::new("[vdso]"), image.into(), None).ok()
}

/// The vdso of this process, if it is the same as the recorded `module`.
pub fn own_vdso(module: &Module, host: &Host) -> Option<ObjectFile> {
    let file = running_vdso()?;
    let is_same = if module.build_id.is_empty() {
        runs_release(host)
    } else {
        build_id::is_same(&module.build_id, &file.build_id)
    };
    is_same.then_some(file)
}
