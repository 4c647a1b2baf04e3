//! Reads the symbols that `jeprof --raw` and gperftools' `pprof --raw` put before a profile, so
//! that it needs no binary. They are lines of `ADDRESS NAME`, between `--- symbol` and `--- heap`.

use crate::diagnostics::{Error, Result};
use crate::input::io::source::ByteWindow;
use crate::input::shared::text::hex;
use crate::model::{AddressSpace, Catalog, Frame, FrameId, Map, NamedFrame, StackId, limits};

/// Bounds the inlined functions at one address. No compiler inlines more deeply.
const MAX_FUNCTIONS_AT_ADDRESS: usize = 256;

/// Whether `head` starts with a symbol section.
pub fn is_at_start(head: &[u8]) -> bool {
    head.trim_ascii_start()
        .strip_prefix(b"--- symbol")
        .is_some_and(|rest| rest.first().is_some_and(u8::is_ascii_whitespace))
}

/// The frames at each address, innermost first.
pub struct SymbolSection(Map<u64, Vec<FrameId>>);

impl SymbolSection {
    /// Reads lines of `ADDRESS NAME`, up to and including the heading of the profile.
    pub fn read(source: &mut ByteWindow, catalog: &mut Catalog) -> Result<Self> {
        let mut symbols = Map::default();
        while let Some(line) = source.next_line()? {
            let text = String::from_utf8_lossy(line.text.trim_ascii());
            match text.split_once(' ') {
                Some(("---", "symbol")) | None => {}
                Some(("---", "heap" | "growth")) => break,
                Some(("---", _)) => {
                    return Err(Error::input(
                        "this is a CPU or contention profile from `pprof --raw`, which trace \
                         does not read; give the profile that it was made from",
                    ));
                }
                Some((address, names)) => {
                    symbols.extend(
                        hex(address.as_bytes())
                            .map(|address| (address, frames(catalog, address, names))),
                    );
                }
            }
        }
        Ok(Self(symbols))
    }

    /// The stack of `addresses`. The section lists a stack's first address as it is, and the others
    /// one byte earlier. An address that it does not list is left for the symbolizer.
    pub fn stack(
        &self,
        catalog: &mut Catalog,
        space: &AddressSpace,
        addresses: &[u64],
    ) -> Result<StackId> {
        let mut frames = Vec::new();
        for (depth, &address) in addresses.iter().enumerate() {
            let in_call = address.wrapping_sub(1);
            let listed_as = if depth == 0 {
                [address, in_call]
            } else {
                [in_call, address]
            };
            match listed_as
                .iter()
                .find_map(|listed| self.0.get(listed))
                .filter(|named| !named.is_empty())
            {
                Some(named) => frames.extend(named),
                None => frames.push(catalog.frame(space.frame(address, true))),
            }
            limits::check_depth(frames.len())?;
        }
        catalog.stack(&frames)
    }
}

/// The frames at `address`, innermost first. `names` are joined by `--`, outermost first. An
/// address that had no name is listed as itself, or as `??`.
fn frames(catalog: &mut Catalog, address: u64, names: &str) -> Vec<FrameId> {
    let is_separator = |&at: &usize| !names[..at].ends_with("operator");
    let ends = names
        .match_indices("--")
        .map(|(at, _)| at)
        .filter(is_separator)
        .take(MAX_FUNCTIONS_AT_ADDRESS);
    let mut frames = Vec::new();
    let mut start = 0;
    for end in ends.chain([names.len()]) {
        let name = names[start.min(end)..end].trim();
        start = end + "--".len();
        if !matches!(name, "" | "??") && hex(name.as_bytes()) != Some(address) {
            let name = catalog.frame_strings.intern(name);
            let frame = NamedFrame {
                name,
                address,
                inlined: !frames.is_empty(),
                ..NamedFrame::default()
            };
            frames.push(catalog.frame(Frame::Named(frame)));
        }
    }
    frames.reverse();
    frames
}
