//! Reads the dump that OSv's kernel writes: tagged chunks that hold the tracepoints, the modules,
//! the symbols and each CPU's ring buffer of events.

use nom::bytes::complete::take;
use nom::number::Endianness;
use nom::{IResult, Parser};

use super::translate::OsvTranslator;
use super::{OsvRecord, OsvTracepoint, PayloadSignature, RECORD_HEAD_BYTES};
use crate::diagnostics::{Error, Result};
use crate::input::ReadContext;
use crate::input::shared::binary::unsigned;
use crate::model::{Guest, GuestModule, GuestSymbol, Map};

/// The flag of an ELF section that is loaded into memory.
const SHF_ALLOC: u64 = 2;

/// A parsed dump. Its size is bounded by the guest's ring buffers, so all of it is kept in memory.
pub struct OsvDump<'a> {
    /// The tracepoints that have events.
    pub tracepoints: Vec<OsvTracepoint>,
    /// The events of all CPUs, in time order.
    pub records: Vec<OsvRecord<'a>>,
    /// Where and why parts could not be read.
    pub damage: Vec<String>,
    /// The guest's modules and symbols.
    guest: Guest,
    cpus: usize,
}

pub fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let bytes = source.rest()?;
    let dump = OsvDump::parse(&bytes)?;
    dump.damage
        .iter()
        .for_each(|damage| catalog.mark_truncated(damage));
    let mut translator = OsvTranslator::new(catalog, sink, &dump.tracepoints, dump.guest);
    dump.records
        .iter()
        .try_for_each(|record| translator.push(record))?;
    translator.finish(Some(dump.cpus));
    Ok(())
}

/// Makes the parsers for one dump. Every number in it is aligned to its own size, counted from the
/// start of the file.
#[derive(Clone, Copy)]
struct DumpParser {
    /// The address of the file's first byte in memory, from which offsets are worked out.
    start: usize,
    order: Endianness,
}

/// The input that is left, and what was parsed.
type ParseResult<'a, T> = IResult<&'a [u8], T>;

impl DumpParser {
    fn offset(self, input: &[u8]) -> usize {
        input.as_ptr().addr() - self.start
    }

    /// Skips the padding up to the next multiple of `size` in the file.
    fn align(self, input: &[u8], size: usize) -> &[u8] {
        &input[(self.offset(input).wrapping_neg() % size).min(input.len())..]
    }

    fn number<'a>(self, size: usize) -> impl Fn(&'a [u8]) -> ParseResult<'a, u64> + Copy {
        move |input| {
            take(size)
                .map(|bytes| unsigned(bytes, self.order))
                .parse(self.align(input, size))
        }
    }

    fn text<'a>(self) -> impl Fn(&'a [u8]) -> ParseResult<'a, String> + Copy {
        move |input| {
            self.number(2)
                .flat_map(take)
                .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
                .parse(input)
        }
    }

    /// Parses a count and that many items. The list grows as items parse, so a damaged count cannot
    /// ask for much memory.
    fn list<'a, T>(
        self,
        mut item: impl Parser<&'a [u8], Output = T, Error = nom::error::Error<&'a [u8]>>,
    ) -> impl FnMut(&'a [u8]) -> ParseResult<'a, Vec<T>> {
        move |input| {
            let (mut input, count) = self.number(4)(input)?;
            let mut items = Vec::new();
            for _ in 0..count {
                let (rest, parsed) = item.parse(input)?;
                items.push(parsed);
                input = rest;
            }
            Ok((input, items))
        }
    }

    /// Parses the `TRCD` chunk: the number of slots in a backtrace, and each tracepoint's key,
    /// name, format and signature letters.
    #[expect(
        clippy::type_complexity,
        reason = "the tuple is taken apart by the only caller"
    )]
    fn tracepoints(
        self,
        body: &[u8],
    ) -> ParseResult<'_, (u64, Vec<(u64, String, String, Vec<u8>)>)> {
        let text = self.text();
        let letters = self.list((text, self.number(1)).map(|(_name, letter)| letter as u8));
        let tracepoint = (self.number(8), text, text, text, text, letters)
            .map(|(key, _id, name, _provider, format, letters)| (key, name, format, letters));
        (self.number(4), self.list(tracepoint)).parse(body)
    }

    /// Parses the `MODS` chunk, which lists the loaded ELF files.
    fn modules(self, body: &[u8]) -> ParseResult<'_, Vec<GuestModule>> {
        let word = self.number(4);
        let long = self.number(8);
        let section = (self.text(), word, word, long, long, long, long).map(
            |(_name, _type, _info, flags, address, _offset, _size)| {
                (flags & SHF_ALLOC != 0).then_some(address)
            },
        );
        let module =
            (self.text(), long, long, self.list(section)).map(|(path, base, size, sections)| {
                // An executable that is not position-independent has the base 0, far below its
                // first section.
                let first_section = sections.into_iter().flatten().min().unwrap_or(0);
                let path = if path.is_empty() {
                    GuestModule::KERNEL.to_owned()
                } else {
                    path
                };
                GuestModule {
                    path,
                    base,
                    addresses: base.saturating_add(first_section)..base.saturating_add(size),
                }
            });
        self.list(module)(body)
    }

    /// Parses a `SYMB` chunk, which lists functions with their source lines.
    fn symbols(self, body: &[u8]) -> ParseResult<'_, Vec<GuestSymbol>> {
        let word = self.number(4);
        let long = self.number(8);
        let lines = self
            .list((word, word).map(|(offset, line)| (offset as u32, (line as i32).max(0) as u32)));
        let symbol = (self.text(), long, long, self.text(), lines);
        self.list(
            symbol.map(|(name, address, size, file, lines)| GuestSymbol {
                name,
                address,
                size,
                file,
                lines,
            }),
        )(body)
    }
}

/// The tracepoints that the dump has declared so far.
#[derive(Default)]
struct DeclaredTracepoints {
    /// How many addresses a backtrace has room for.
    slots: usize,
    /// Each tracepoint, or why its signature is unreadable, and its index in
    /// [`OsvDump::tracepoints`] once it has an event.
    by_key: Map<u64, (Result<OsvTracepoint, String>, Option<usize>)>,
}

impl<'a> OsvDump<'a> {
    /// Parses a whole dump. Damage is an error only if no event can be read.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let order = if bytes.starts_with(b"OSVT") {
            Endianness::Big
        } else {
            Endianness::Little
        };
        let parser = DumpParser {
            start: bytes.as_ptr().addr(),
            order,
        };
        let word = parser.number(4);
        let long = parser.number(8);
        let (mut input, (_tag, length, mark, version)) =
            (word, long, word, word).parse(bytes).map_err(|_| {
                Error::input(format!(
                    "truncated at offset {}, inside the dump's header",
                    bytes.len()
                ))
            })?;
        if mark != 1 || version >> 16 != 0 {
            let major = version >> 16;
            let minor = version & 0xffff;
            return Err(Error::input(format!(
                "unknown dump version {major}.{minor} or byte-order mark {mark:#x} at offset 16"
            )));
        }
        let mut dump = Self {
            tracepoints: vec![],
            records: vec![],
            damage: vec![],
            guest: Guest::default(),
            cpus: 0,
        };
        let mut declarations = DeclaredTracepoints::default();
        let mut rings = Vec::new();
        while let Ok((rest, (tag, size))) = (word, long).parse(parser.align(input, 8)) {
            let (body, after) = rest.split_at(size.min(rest.len() as u64) as usize);
            input = after;
            let tag = (tag as u32).to_be_bytes();
            let parsed = match &tag {
                b"TRCD" => parser.tracepoints(body).map(|(_, (slots, declared))| {
                    declarations.slots = slots as usize;
                    for (key, name, format, letters) in declared {
                        let point = PayloadSignature::parse(&letters, order).map(|signature| {
                            OsvTracepoint {
                                key,
                                name,
                                signature,
                                format,
                            }
                        });
                        declarations.by_key.insert(key, (point, None));
                    }
                }),
                b"MODS" => parser
                    .modules(body)
                    .map(|(_, modules)| dump.guest.modules.extend(modules)),
                b"SYMB" => parser
                    .symbols(body)
                    .map(|(_, symbols)| dump.guest.symbols.extend(symbols)),
                b"TRCS" => {
                    rings.push(body);
                    Ok(())
                }
                _ => Ok(()),
            };
            if parsed.is_err() || size > body.len() as u64 {
                let tag = tag.escape_ascii();
                let at = parser.offset(body) - 16;
                dump.damage.push(format!(
                    "the {tag} chunk at offset {at} is truncated or damaged"
                ));
            }
        }
        if dump.damage.is_empty() && (bytes.len() as u64) < length.saturating_add(16) {
            dump.damage.push(format!(
                "truncated at offset {} of {}",
                bytes.len(),
                length.saturating_add(16)
            ));
        }
        dump.cpus = rings.len();
        for ring in rings {
            if let Err(damage) = dump.read_ring(parser, &mut declarations, ring) {
                dump.damage.push(damage);
            }
        }
        if let (Some(damage), true) = (dump.damage.first(), dump.records.is_empty()) {
            return Err(Error::input(format!("{damage}, before any event")));
        }
        dump.records.sort_by_key(OsvRecord::time);
        Ok(dump)
    }

    /// Adds the records of one CPU's ring buffer, up to any damage, which the error describes.
    fn read_ring(
        &mut self,
        parser: DumpParser,
        declarations: &mut DeclaredTracepoints,
        mut ring: &'a [u8],
    ) -> Result<(), String> {
        while !ring.is_empty() {
            let at = parser.offset(ring);
            let cut = || format!("truncated inside the event at offset {at}");
            let (head, rest) = ring
                .split_first_chunk::<RECORD_HEAD_BYTES>()
                .ok_or_else(cut)?;
            let (flags, rest) = rest.split_first_chunk::<4>().ok_or_else(cut)?;
            let key = unsigned(&head[..8], parser.order);
            let (declared, index) = declarations.by_key.get_mut(&key).ok_or_else(|| {
                format!("damaged at offset {at}: no tracepoint has the key {key:#x}")
            })?;
            let declared = declared
                .as_ref()
                .map_err(|cause| format!("cannot read the event at offset {at}: {cause}"))?;
            // The flag is a C bit-field, which starts from the other end of the byte on a
            // big-endian machine.
            let has_backtrace = flags[0]
                & if parser.order == Endianness::Big {
                    0x80
                } else {
                    1
                }
                != 0;
            let slots = if has_backtrace {
                declarations.slots.saturating_mul(8)
            } else {
                0
            };
            let (slots, rest) = rest.split_at_checked(slots).ok_or_else(cut)?;
            let depth = slots
                .chunks_exact(8)
                .take_while(|word| *word != [0; 8])
                .count();
            let payload = declared.signature.payload(rest).ok_or_else(cut)?;
            let tracepoint = *index.get_or_insert_with(|| {
                self.tracepoints.push(declared.clone());
                self.tracepoints.len() - 1
            });
            self.records.push(OsvRecord {
                tracepoint,
                head,
                backtrace: &slots[..depth * 8],
                payload,
                order: parser.order,
            });
            ring = parser.align(&rest[payload.len()..], 8);
        }
        Ok(())
    }
}
