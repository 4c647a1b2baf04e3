//! The kernel's own dump: tagged chunks of tracepoints, modules, symbols and each CPU's events.

use nom::bytes::complete::take;
use nom::number::Endianness;
use nom::{IResult, Parser};

use super::translate::Translator;
use super::{HEAD_BYTES, Record, Signature, Tracepoint};
use crate::diagnostics::{Error, Result};
use crate::input::ReadContext;
use crate::input::shared::binary::unsigned;
use crate::model::{Guest, GuestModule, GuestSymbol, Map};

/// The flag of an ELF section that is loaded into memory.
const SHF_ALLOC: u64 = 2;

/// A parsed dump. Its size is bounded by the guest's rings, so it is held whole.
pub struct Dump<'a> {
    /// Those that have events.
    pub tracepoints: Vec<Tracepoint>,
    /// Of all CPUs, by time.
    pub records: Vec<Record<'a>>,
    /// Where and why parts could not be read.
    pub damage: Vec<String>,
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
    let dump = Dump::parse(&bytes)?;
    dump.damage.iter().for_each(|damage| catalog.cut(damage));
    let mut translator = Translator::new(catalog, sink, &dump.tracepoints, dump.guest);
    dump.records
        .iter()
        .try_for_each(|record| translator.push(record))?;
    translator.finish(Some(dump.cpus));
    Ok(())
}

/// Parsers for one file, in which every number is aligned to its own size, counted from the file's start.
#[derive(Clone, Copy)]
struct Layout {
    start: usize,
    order: Endianness,
}

type Parsed<'a, T> = IResult<&'a [u8], T>;

impl Layout {
    fn offset(self, input: &[u8]) -> usize {
        input.as_ptr().addr() - self.start
    }

    fn align(self, input: &[u8], size: usize) -> &[u8] {
        &input[(self.offset(input).wrapping_neg() % size).min(input.len())..]
    }

    fn number<'a>(self, size: usize) -> impl Fn(&'a [u8]) -> Parsed<'a, u64> + Copy {
        move |input| {
            take(size)
                .map(|bytes| unsigned(bytes, self.order))
                .parse(self.align(input, size))
        }
    }

    fn text<'a>(self) -> impl Fn(&'a [u8]) -> Parsed<'a, String> + Copy {
        move |input| {
            self.number(2)
                .flat_map(take)
                .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
                .parse(input)
        }
    }

    /// A count and that many items. The list grows as items parse, so the count is never trusted.
    fn list<'a, T>(
        self,
        mut item: impl Parser<&'a [u8], Output = T, Error = nom::error::Error<&'a [u8]>>,
    ) -> impl FnMut(&'a [u8]) -> Parsed<'a, Vec<T>> {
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

    /// The slots in a backtrace, and each tracepoint's key, name, format and signature letters.
    #[expect(
        clippy::type_complexity,
        reason = "the tuple is taken apart by the only caller"
    )]
    fn tracepoints(self, body: &[u8]) -> Parsed<'_, (u64, Vec<(u64, String, String, Vec<u8>)>)> {
        let text = self.text();
        let letters = self.list((text, self.number(1)).map(|(_name, letter)| letter as u8));
        let tracepoint = (self.number(8), text, text, text, text, letters)
            .map(|(key, _id, name, _provider, format, letters)| (key, name, format, letters));
        (self.number(4), self.list(tracepoint)).parse(body)
    }

    fn modules(self, body: &[u8]) -> Parsed<'_, Vec<GuestModule>> {
        let word = self.number(4);
        let long = self.number(8);
        let section = (self.text(), word, word, long, long, long, long).map(
            |(_name, _type, _info, flags, address, _offset, _size)| {
                (flags & SHF_ALLOC != 0).then_some(address)
            },
        );
        let module =
            (self.text(), long, long, self.list(section)).map(|(path, base, size, sections)| {
                // An executable that is not position-independent has the base 0, far below its first section.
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

    fn symbols(self, body: &[u8]) -> Parsed<'_, Vec<GuestSymbol>> {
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

/// The tracepoints declared so far.
#[derive(Default)]
struct Declarations {
    slots: usize,
    /// With each one's place in [`Dump::tracepoints`], once it has an event.
    by_key: Map<u64, (Result<Tracepoint, String>, Option<usize>)>,
}

impl<'a> Dump<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let order = if bytes.starts_with(b"OSVT") {
            Endianness::Big
        } else {
            Endianness::Little
        };
        let layout = Layout {
            start: bytes.as_ptr().addr(),
            order,
        };
        let word = layout.number(4);
        let long = layout.number(8);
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
        let mut declarations = Declarations::default();
        let mut rings = Vec::new();
        while let Ok((rest, (tag, size))) = (word, long).parse(layout.align(input, 8)) {
            let (body, after) = rest.split_at(size.min(rest.len() as u64) as usize);
            input = after;
            let tag = (tag as u32).to_be_bytes();
            let parsed = match &tag {
                b"TRCD" => layout.tracepoints(body).map(|(_, (slots, declared))| {
                    declarations.slots = slots as usize;
                    for (key, name, format, letters) in declared {
                        let point = Signature::parse(&letters, order).map(|signature| Tracepoint {
                            key,
                            name,
                            signature,
                            format,
                        });
                        declarations.by_key.insert(key, (point, None));
                    }
                }),
                b"MODS" => layout
                    .modules(body)
                    .map(|(_, modules)| dump.guest.modules.extend(modules)),
                b"SYMB" => layout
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
                let at = layout.offset(body) - 16;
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
            if let Err(damage) = dump.read_ring(layout, &mut declarations, ring) {
                dump.damage.push(damage);
            }
        }
        if let (Some(damage), true) = (dump.damage.first(), dump.records.is_empty()) {
            return Err(Error::input(format!("{damage}, before any event")));
        }
        dump.records.sort_by_key(Record::time);
        Ok(dump)
    }

    fn read_ring(
        &mut self,
        layout: Layout,
        declarations: &mut Declarations,
        mut ring: &'a [u8],
    ) -> Result<(), String> {
        while !ring.is_empty() {
            let at = layout.offset(ring);
            let cut = || format!("truncated inside the event at offset {at}");
            let (head, rest) = ring.split_first_chunk::<HEAD_BYTES>().ok_or_else(cut)?;
            let (flags, rest) = rest.split_first_chunk::<4>().ok_or_else(cut)?;
            let key = unsigned(&head[..8], layout.order);
            let (declared, place) = declarations.by_key.get_mut(&key).ok_or_else(|| {
                format!("damaged at offset {at}: no tracepoint has the key {key:#x}")
            })?;
            let declared = declared
                .as_ref()
                .map_err(|cause| format!("cannot read the event at offset {at}: {cause}"))?;
            // The flag is a C bit-field, which starts from the other end of the byte on a big-endian machine.
            let has_backtrace = flags[0]
                & if layout.order == Endianness::Big {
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
            let tracepoint = *place.get_or_insert_with(|| {
                self.tracepoints.push(declared.clone());
                self.tracepoints.len() - 1
            });
            self.records.push(Record {
                tracepoint,
                head,
                backtrace: &slots[..depth * 8],
                payload,
                order: layout.order,
            });
            ring = layout.align(&rest[payload.len()..], 8);
        }
        Ok(())
    }
}
