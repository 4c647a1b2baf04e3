//! The frames of ftrace's stack traces, each of which is a line that starts with `=>`.

use crate::input::shared::linux::{KERNEL, user_module};
use crate::input::shared::text::hex;
use crate::model::{Addressing, Catalog, Frame, FrameId, Module, NamedFrame, SliceInterner};

/// The text after the `=>`, or `None` if the line is not a frame.
pub fn frame_line_text(line: &[u8]) -> Option<&[u8]> {
    line.trim_ascii()
        .strip_prefix(b"=>")
        .map(<[u8]>::trim_ascii)
}

/// Whether a frame belongs to the tracing code that logged the event. Such frames are the innermost
/// of a stack, and are dropped.
pub fn is_tracing_function(text: &[u8]) -> bool {
    const STARTS: [&str; 12] = [
        "trace_syscall_",
        "event_hist_trigger",
        "trace_event_",
        "do_trace_event_",
        "__traceiter_",
        "trace_buffer_",
        "__ftrace_trace_stack",
        "ftrace_syscall_",
        "stacktrace_trigger",
        "event_triggers_",
        "kprobe_trace_func",
        "kprobe_dispatcher",
    ];
    STARTS
        .iter()
        .any(|start| text.starts_with(start.as_bytes()))
}

/// Turns the text of frames into ids, and parses each distinct text only once.
#[derive(Default)]
pub struct FrameCache {
    texts: SliceInterner<u8>,
    /// The parsed frames, indexed by the number of their text in `texts`.
    frames: Vec<Frame>,
}

impl FrameCache {
    /// The id of the frame that `text` describes. Unless it `is_first` in its stack, an address is
    /// a return address, and is moved back by one byte into the call.
    pub fn get(&mut self, catalog: &mut Catalog, text: &[u8], is_first: bool) -> FrameId {
        let number = self.texts.intern(text) as usize;
        if number == self.frames.len() {
            self.frames
                .push(parse(catalog, &String::from_utf8_lossy(text)));
        }
        catalog.frame(match self.frames[number] {
            Frame::Address { module, address } if !is_first => Frame::Address {
                module,
                address: address.saturating_sub(1),
            },
            frame => frame,
        })
    }
}

/// Parses a frame. The kernel prints `name+0x1f/0x80 [module] <address>`, where any of the last
/// three may be left out, and trace-cmd prints `name (address)`. A user frame is `/path[+0x1f]` or
/// `<address>`.
fn parse(catalog: &mut Catalog, text: &str) -> Frame {
    if let Some((path, rest)) = text.rsplit_once("[+0x") {
        // The offset is from the start of the mapping, which the text does not place in the file.
        let module = catalog.module(Module {
            addressing: Addressing::Opaque,
            ..user_module(path)
        });
        let address = rest
            .split(']')
            .next()
            .and_then(|digits| hex(digits.as_bytes()))
            .unwrap_or(0);
        return Frame::Address { module, address };
    }
    let mut words = text.split_ascii_whitespace();
    let symbol = words.next().unwrap_or_default();
    let is_bare = symbol.starts_with(['<', '(']) || symbol.starts_with("0x") || symbol.len() == 16;
    match hex(symbol.trim_matches(['<', '>', '(', ')']).as_bytes()).filter(|_| is_bare) {
        Some(address) if address >> 63 == 1 => {
            return Frame::Address {
                module: catalog.module(Module::new(KERNEL, Addressing::Kernel)),
                address,
            };
        }
        Some(_) => return Frame::UNKNOWN,
        None if symbol == "??" => return Frame::UNKNOWN,
        None => {}
    }
    let module = catalog.module(Module::new(
        words.find(|word| word.starts_with('[')).unwrap_or(KERNEL),
        Addressing::Kernel,
    ));
    let name = catalog
        .frame_strings
        .intern(symbol.split('+').next().unwrap_or_default());
    Frame::Named(NamedFrame {
        name,
        module,
        ..NamedFrame::default()
    })
}
