//! Names that Linux keeps outside any binary: the kernel's and the vdso's.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::NameOptions;
use super::binary::Binary;
use super::build_id;
use super::mapped::read_text;
use super::object_file::ObjectFile;
use super::table::{Alias, SymbolTable};
use crate::model::{Host, Module, Set, WhyUnnamed};

/// The kernel's symbols, and how far the recorded kernel's addresses are above them.
pub struct Kallsyms {
    pub table: SymbolTable,
    pub slide: u64,
    text: String,
    anchor: String,
}

pub const KALLSYMS: &str = "/proc/kallsyms";

impl Kallsyms {
    /// The lines that are enough to give `addresses`, as in the table, the same names.
    pub fn excerpt(&self, addresses: &[u64]) -> String {
        let symbols = addresses.iter().filter_map(|&address| self.table.find(address));
        let (mut names, starts): (Set<_>, Set<_>) = symbols.unzip();
        if !names.is_empty() {
            names.insert(&self.anchor);
        }
        let is_needed = |line: &&str| {
            let mut words = line.split_ascii_whitespace();
            words.next().and_then(hex_number).is_some_and(|start| starts.contains(&start))
                || words.nth(1).is_some_and(|name| names.contains(name))
        };
        self.text.lines().filter(is_needed).flat_map(|line| [line, "\n"]).collect()
    }
}

fn hex_number(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

fn runs_release(host: &Host) -> bool {
    read_text(Path::new("/proc/sys/kernel/osrelease")).is_ok_and(|release| release.trim() == host.release)
}

pub fn running_kernel_build_id() -> Option<Vec<u8>> {
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    // Each note has the lengths of its owner's name and of its contents, its type (3 for a build id), and those two.
    let type_and_owner = [&3u32.to_ne_bytes()[..], b"GNU\0"].concat();
    let (before, rest) = notes.split_at(memchr::memmem::find(&notes, &type_and_owner)?);
    let length = u32::from_ne_bytes(*before.last_chunk()?);
    Some(rest[type_and_owner.len()..].get(..length as usize)?.to_vec())
}

fn runs_build(recorded: &[u8]) -> bool {
    running_kernel_build_id().is_some_and(|running| build_id::is_same(recorded, &running))
}

/// Whether `/proc/kallsyms` gives this user addresses rather than zeros.
#[cfg(target_os = "linux")]
pub fn shows_addresses() -> bool {
    use std::io::BufRead;
    let Ok(file) = std::fs::File::open(KALLSYMS) else { return false };
    let first_code = std::io::BufReader::new(file).lines().map_while(Result::ok).find(|line| line.contains(" T "));
    first_code.is_some_and(|line| !line.trim_start_matches('0').starts_with(' '))
}

/// The symbols of the kernel with `build_id`. The running kernel's serve only if it is that kernel.
pub fn kallsyms(options: &NameOptions, build_id: &[u8], host: &Host) -> Result<Kallsyms, WhyUnnamed> {
    let under_root = options.symfs.as_ref().map(|_| options.rooted(KALLSYMS));
    let mut stored = options.kallsyms.iter().cloned().chain(options.cached(build_id, "kallsyms")).chain(under_root);
    let stored = stored.find(|path| options.is_file(path));
    let may_be_running =
        if build_id.is_empty() { host.release.is_empty() || runs_release(host) } else { runs_build(build_id) };
    let is_live = stored.is_none();
    let path = stored.or_else(|| (options.symfs.is_none() && may_be_running).then(|| PathBuf::from(KALLSYMS)));
    let path = path.ok_or(WhyUnnamed::NoKallsyms)?;
    let text = options
        .read_text(&path)
        .map_err(|error| WhyUnnamed::UnreadableKallsyms { path: path.clone(), cause: error.to_string() })?;
    let mut table = SymbolTable::default();
    let mut slide = None;
    for line in text.lines() {
        let mut words = line.split_ascii_whitespace();
        let (Some(address @ 1..), Some(kind), Some(name)) =
            (words.next().and_then(hex_number), words.next(), words.next())
        else {
            continue;
        };
        if let Some((_, recorded)) = host.kernel_anchor.as_ref().filter(|anchor| anchor.0 == name) {
            slide = Some(recorded.wrapping_sub(address));
        }
        if matches!(kind, "t" | "T" | "w" | "W") {
            // No function is this long, so the last symbol of a module does not take what lies beyond.
            table.add_unsized(name, address, address.saturating_add(256 << 10));
        }
    }
    if table.is_empty() {
        return Err(WhyUnnamed::HiddenKallsyms(path));
    }
    // Without a build id, only an unchanged address shows that this is the same kernel.
    if is_live && build_id.is_empty() && slide != Some(0) {
        return Err(WhyUnnamed::OtherBoot);
    }
    let anchor = host.kernel_anchor.as_ref().map(|anchor| anchor.0.clone()).unwrap_or_default();
    Ok(Kallsyms { table: table.sorted(Alias::Last), slide: slide.unwrap_or(0), text, anchor })
}

/// The vdso of this process.
pub fn running_vdso() -> Option<ObjectFile> {
    use std::io::{Read, Seek, SeekFrom};
    let maps = read_text(Path::new("/proc/self/maps")).ok()?;
    let (start, end) = maps.lines().find(|line| line.ends_with("[vdso]"))?.split(' ').next()?.split_once('-')?;
    let start = hex_number(start)?;
    let end = hex_number(end)?;
    let mut memory = std::fs::File::open("/proc/self/mem").ok()?;
    let mut image = Vec::new();
    memory.seek(SeekFrom::Start(start)).ok()?;
    memory.take(end - start).read_to_end(&mut image).ok()?;
    ObjectFile::parse(Path::new("[vdso]"), image.into(), None).ok()
}

/// The same, if it is the one recorded.
pub fn own_vdso(module: &Module, host: &Host) -> Option<Arc<Binary>> {
    let file = running_vdso()?;
    let is_same = if module.build_id.is_empty() {
        runs_release(host)
    } else {
        build_id::is_same(&module.build_id, &file.build_id)
    };
    is_same.then(|| Arc::new(file.into()))
}
