//! The frames that Go lists under each record of a profile in text, innermost first.

use crate::diagnostics::Result;
use crate::input::shared::text::hex;
use crate::model::{Catalog, Frame, NamedFrame, StackId, limits};

/// One frame's line: `# ADDRESS NAME+OFFSET FILE:LINE` with tabs between the columns, or the
/// address alone if Go has no name for it.
#[derive(Default)]
pub struct GoFrameLine<'a> {
    /// One byte before the return address that the record has.
    address: u64,
    name: &'a str,
    /// The offset from the start of the compiled function. For an inlined frame, that is the
    /// function that it was inlined into.
    offset: u64,
    file: &'a str,
    line: u32,
}

impl<'a> GoFrameLine<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.strip_prefix('#')?.trim_ascii().strip_prefix("0x")?;
        let (address, rest) = split_word(text);
        let address = hex(address.as_bytes())?;
        if rest.is_empty() {
            return Some(Self {
                address,
                ..Self::default()
            });
        }
        // Both names and paths may have spaces.
        let (name, rest) = rest.split_once("+0x")?;
        let (offset, position) = split_word(rest);
        let (file, line) = position.rsplit_once(':')?;
        Some(Self {
            address,
            name,
            offset: hex(offset.as_bytes())?,
            file,
            line: line.parse().ok()?,
        })
    }
}

fn split_word(text: &str) -> (&str, &str) {
    text.split_once([' ', '\t'])
        .map_or((text, ""), |(word, rest)| (word, rest.trim_ascii_start()))
}

/// The frames of one record, each with the address at which its compiled function starts.
#[derive(Default)]
pub struct GoFrames(Vec<(NamedFrame, u64)>);

impl GoFrames {
    pub fn push(&mut self, catalog: &mut Catalog, frame: &GoFrameLine<'_>) -> Result<()> {
        let &GoFrameLine { address, line, .. } = frame;
        let [name, file] = [frame.name, frame.file].map(|text| catalog.frame_strings.intern(text));
        let named = NamedFrame {
            name,
            file,
            line,
            address,
            ..NamedFrame::default()
        };
        self.0.push((named, address.wrapping_sub(frame.offset)));
        limits::check_depth(self.0.len())
    }

    pub fn outermost_address(&self) -> Option<u64> {
        self.0.last().map(|(frame, _)| frame.address)
    }

    /// Empties the list, and returns the stack of its frames, or `None` if it had none.
    pub fn take_stack(&mut self, catalog: &mut Catalog) -> Result<Option<StackId>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        // Go pads the stacks of threads with zeros.
        self.0.retain(|(frame, _)| frame.address != 0);
        let mut ids = Vec::with_capacity(self.0.len());
        // Among the frames of one compiled function, the outermost is that function and the rest
        // were inlined, except that frames with its own name are recursive calls.
        for run in self
            .0
            .chunk_by(|(_, inner_start), (_, outer_start)| inner_start == outer_start)
        {
            let outer_function = run[run.len() - 1].0.name;
            let frames = run.iter().map(|&(frame, _)| NamedFrame {
                inlined: frame.name != outer_function,
                ..frame
            });
            ids.extend(frames.map(|frame| catalog.frame(Frame::Named(frame))));
        }
        self.0.clear();
        catalog.stack(&ids).map(Some)
    }
}
