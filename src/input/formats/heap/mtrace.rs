//! Reads glibc's `mtrace` log, which has a line for each call, with one frame of its stack:
//!
//! ```text
//! = Start
//! @ /opt/demo/bin/leaky:[0x12da] + 0x55d3b7ba72a0 0x18
//! @ /opt/demo/bin/leaky:[0x12f6] - 0x55d3b7ba72a0
//! ```
//!
//! `+ ADDRESS SIZE` is an allocation and `- ADDRESS` a free. A `realloc` is a `<` for the old block
//! and a `>` for the new one, or a `!` if it failed.

use super::declare_calls;
use crate::diagnostics::Result;
use crate::input::shared::text::{BadLines, hex};
use crate::input::{InputFormat, ReadContext};
use crate::model::{
    Addressing, AllocationSite, Catalog, Conventions, Frame, Map, Meaning, Module, NO_CPU,
    NamedFrame, StackId,
};

pub const FORMAT: InputFormat = InputFormat {
    name: "mtrace log",
    recognise: |head| head.trim_ascii_start().starts_with(b"= Start"),
    read,
    conventions: &Conventions::HEAP,
};

/// One line of the log.
struct MtraceCall<'a> {
    caller: &'a str,
    sign: char,
    address: u64,
    size: Option<u64>,
}

impl<'a> MtraceCall<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (caller, rest) = match line.strip_prefix("@ ") {
            Some(rest) => rest.rsplit_once("] ")?,
            None => ("", line),
        };
        let number = |word: &str| {
            if word == "(nil)" {
                Some(0)
            } else {
                hex(word.as_bytes())
            }
        };
        let mut words = rest.split_ascii_whitespace();
        let sign = words.next()?.parse().ok()?;
        let address = number(words.next()?)?;
        Some(Self {
            caller,
            sign,
            address,
            size: words.next().and_then(number),
        })
    }
}

/// Parses a caller, `PATH:(SYMBOL+OFFSET)[ADDRESS`, whose closing bracket has been removed. From
/// glibc 2.34 on, the address is relative to where the file was loaded.
fn caller_frame(catalog: &mut Catalog, caller: &str) -> Option<Frame> {
    let (place, address) = caller.rsplit_once('[')?;
    let (path, symbol) = place
        .strip_suffix(')')
        .and_then(|place| place.rsplit_once(":("))
        .unwrap_or((place.trim_end_matches(':'), ""));
    let address = hex(address.as_bytes())?.saturating_sub(1);
    let is_offset = address < 1 << 32 && !path.is_empty();
    let module = catalog.module(Module::new(
        path,
        if is_offset {
            Addressing::ImageOffset
        } else {
            Addressing::Opaque
        },
    ));
    let name = catalog
        .frame_strings
        .intern(symbol.split(['+', '-']).next().unwrap_or_default());
    Some(if is_offset && symbol.is_empty() {
        Frame::Address { module, address }
    } else {
        Frame::Named(NamedFrame {
            name,
            module,
            address,
            ..NamedFrame::default()
        })
    })
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let calls = declare_calls(catalog, true);
    let mut bad_lines = BadLines::default();
    let mut stacks = Map::<String, StackId>::default();
    while let Some(line) = source.next_line()? {
        let text = String::from_utf8_lossy(line.text.trim_ascii());
        if text.is_empty() || text.starts_with('=') {
            continue;
        }
        match MtraceCall::parse(&text) {
            // A call that failed, or a free of a null pointer.
            Some(
                MtraceCall { sign: '!', .. }
                | MtraceCall {
                    sign: '+' | '-',
                    address: 0,
                    ..
                },
            ) => {}
            Some(MtraceCall {
                sign: '-' | '<',
                address,
                size: None,
                ..
            }) => calls.free(sink, catalog, Meaning::Free(address), address)?,
            Some(MtraceCall {
                caller,
                sign: '+' | '>',
                address,
                size: Some(requested),
            }) => {
                if !stacks.contains_key(caller) {
                    let frame = caller_frame(catalog, caller).map(|frame| catalog.frame(frame));
                    stacks.insert(caller.to_owned(), catalog.stack(frame.as_slice())?);
                }
                let site = catalog.site(AllocationSite {
                    stack: stacks[caller],
                    requested,
                    cpu: NO_CPU,
                    ..AllocationSite::default()
                });
                calls.allocate(sink, catalog, site, Some(address))?;
            }
            _ if !line.ended => {
                catalog.mark_truncated(format!("truncated inside line {}", line.number))
            }
            _ => bad_lines.add(line.number),
        }
    }
    bad_lines.report(catalog, "an mtrace call");
    Ok(())
}
