//! Reads the MD5 checksums of source files that DWARF 5 line tables may hold.

use gimli::{AttributeValue, DebugLine, DebugLineOffset, DebugLineStr, EndianSlice, RunTimeEndian};
use md5::{Digest, Md5};
use object::Object;

use super::paths::path_parts;
use crate::model::Map;
use crate::symbols::BinaryImage;

type Md5Sum = [u8; 16];

/// The source checksums of one binary, keyed by normalised path. A file that changed between two
/// compilations has several.
#[derive(Default)]
pub struct Checksums(Map<String, Vec<Md5Sum>>);

impl Checksums {
    pub fn of(image: &BinaryImage) -> Self {
        let mut sums = Self::default();
        if let (Some(object), Some(lines)) = (image.object(), image.debug_section(".debug_line")) {
            let order = if object.is_little_endian() {
                RunTimeEndian::Little
            } else {
                RunTimeEndian::Big
            };
            let strings = image.debug_section(".debug_line_str");
            sums.read(
                &lines,
                DebugLineStr::new(strings.as_deref().unwrap_or_default(), order),
                order,
            );
        }
        sums
    }

    /// Reads each header in `.debug_line`. Version 5 headers are self-contained, so no compilation
    /// unit has to be parsed.
    fn read(
        &mut self,
        section: &[u8],
        strings: DebugLineStr<EndianSlice<'_, RunTimeEndian>>,
        order: RunTimeEndian,
    ) {
        let text = |value: AttributeValue<EndianSlice<'_, RunTimeEndian>>| match value {
            AttributeValue::String(text) => Some(text.to_string_lossy().into_owned()),
            AttributeValue::DebugLineStrRef(at) => {
                Some(strings.get_str(at).ok()?.to_string_lossy().into_owned())
            }
            _ => None,
        };
        let mut offset = 0;
        while let Ok(program) =
            DebugLine::new(section, order).program(DebugLineOffset(offset), 8, None, None)
        {
            let header = program.header();
            offset += header.unit_length() + usize::from(header.format().initial_length_size());
            for file in header
                .file_names()
                .iter()
                .filter(|file| header.file_has_md5() && *file.md5() != [0; 16])
            {
                let folder = file
                    .directory(header)
                    .filter(|_| file.directory_index() != 0);
                let pieces = [header.directory(0), folder, Some(file.path_name())];
                let path = pieces
                    .into_iter()
                    .filter_map(|piece| text(piece?))
                    .fold(String::new(), joined);
                let known = self.0.entry(path_parts(&path).join("/")).or_default();
                if !known.contains(file.md5()) {
                    known.push(*file.md5());
                }
            }
        }
    }

    /// Whether `bytes` are what was compiled as `file`, or `None` if it has no checksum. A file
    /// that differs only in its line endings matches, since its line numbers are the same.
    pub fn matches(&self, file: &str, bytes: &[u8]) -> Option<bool> {
        let sums = self.0.get(&path_parts(file).join("/"))?;
        let lines = || {
            bytes
                .split(|&byte| byte == b'\n')
                .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
        };
        let with_ending = |ending: &[u8]| lines().collect::<Vec<_>>().join(ending);
        let is_known = |bytes: &[u8]| sums.contains(&Md5::digest(bytes).into());
        Some(is_known(bytes) || is_known(&with_ending(b"\n")) || is_known(&with_ending(b"\r\n")))
    }
}

fn joined(folder: String, rest: String) -> String {
    let is_absolute = rest.starts_with(['/', '\\']) || rest.get(1..2) == Some(":");
    if is_absolute {
        rest
    } else {
        format!("{folder}/{rest}")
    }
}
