//! Decodes the payloads of tracepoints, by the tracefs `format` files that a recording carries.

use nom::bytes::complete::{tag, take, take_till};
use nom::multi::length_data;
use nom::number::Endianness::Little;
use nom::number::complete::{le_u32, le_u64};
use nom::{IResult, Parser};

use crate::input::shared::binary::{c_string, signed, unsigned};
use crate::model::{CpuContext, Decode, FieldValue};

/// The layout of one tracepoint's payload.
#[derive(Debug)]
pub struct TracepointFormat {
    pub id: u64,
    /// The tracepoint's name, as `group:event`.
    pub name: String,
    /// Its fields, without the `common_` ones that every tracepoint has.
    fields: Vec<PayloadField>,
}

/// One field of a payload. Its offset and its size are in bytes.
#[derive(Debug, Clone)]
struct PayloadField {
    name: String,
    offset: usize,
    size: usize,
    field_type: FieldType,
}

/// How the bytes of a field are read and shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FieldType {
    Signed,
    Unsigned,
    /// An unsigned number that is shown in hexadecimal.
    Address,
    Text,
    Bytes,
    /// A `__data_loc` or `__rel_loc` field, which holds the offset and the length of its data. The
    /// offset counts from the start of the payload, or if relative from the end of the field.
    Dynamic {
        is_relative: bool,
        is_text: bool,
    },
}

/// Parses the formats in perf's tracing data, up to any damage.
pub fn layouts(input: &[u8]) -> Vec<TracepointFormat> {
    fn name(input: &[u8]) -> IResult<&[u8], &[u8]> {
        (take_till(|byte| byte == 0), take(1usize))
            .map(|(name, _)| name)
            .parse(input)
    }
    fn group<'a>(
        input: &'a [u8],
        group: &str,
        found: &mut Vec<TracepointFormat>,
    ) -> IResult<&'a [u8], ()> {
        let (mut rest, count) = le_u32(input)?;
        for _ in 0..count {
            let (after, text) = length_data(le_u64).parse(rest)?;
            found.extend(TracepointFormat::parse(
                group,
                &String::from_utf8_lossy(text),
            ));
            rest = after;
        }
        Ok((rest, ()))
    }
    fn all<'a>(input: &'a [u8], found: &mut Vec<TracepointFormat>) -> IResult<&'a [u8], ()> {
        // The magic, a version, the machine's byte order and sizes, and the layouts of ftrace's own
        // headers.
        let file = || (name, length_data(le_u64));
        let (rest, _) = (
            tag(&b"\x17\x08Dtracing"[..]),
            name,
            take(6usize),
            file(),
            file(),
        )
            .parse(input)?;
        let (mut rest, groups) = le_u32(group(rest, "ftrace", found)?.0)?;
        for _ in 0..groups {
            let (after, name) = name(rest)?;
            rest = group(after, &String::from_utf8_lossy(name), found)?.0;
        }
        Ok((rest, ()))
    }
    let mut found = Vec::new();
    all(input, &mut found).ok();
    found
}

impl TracepointFormat {
    fn parse(group: &str, text: &str) -> Option<Self> {
        let value = |key| {
            text.lines()
                .find_map(|line| line.strip_prefix(key))
                .map(str::trim)
        };
        let fields = text
            .lines()
            .filter_map(|line| PayloadField::parse(line.trim().strip_prefix("field:")?))
            .flatten();
        let fields = fields
            .filter(|field| !field.name.starts_with("common_"))
            .collect();
        Some(Self {
            id: value("ID:")?.parse().ok()?,
            name: format!("{group}:{}", value("name:")?),
            fields,
        })
    }
}

impl PayloadField {
    /// Parses a declaration such as `char comm[16]; offset:8; size:16; signed:0;`. A short array of
    /// numbers becomes several fields: `name.0`, `name.1` and so on.
    fn parse(line: &str) -> Option<Vec<Self>> {
        let mut parts = line.split(';').map(str::trim);
        let declaration = parts.next()?;
        let mut number = |key| {
            parts
                .next()?
                .strip_prefix(key)?
                .parse::<u16>()
                .ok()
                .map(usize::from)
        };
        let offset = number("offset:")?;
        let size = number("size:")?;
        let is_signed = number("signed:") == Some(1);
        let (head, count) = declaration
            .strip_suffix(']')
            .and_then(|rest| rest.rsplit_once('['))
            .map_or((declaration, None), |(head, count)| (head, Some(count)));
        let (kind, name) = head.rsplit_once([' ', '*'])?;
        let is_text = kind.contains("char") && !head.contains('*');
        let is_number = |size| matches!(size, 1 | 2 | 4 | 8);
        let numeric = match name {
            _ if head.contains('*') => FieldType::Address,
            "call_site" | "ip" | "parent_ip" | "addr" | "address" | "gfp_flags" | "args"
            | "__probe_ip" | "__probe_func" | "__probe_ret_ip" => FieldType::Address,
            _ if is_signed => FieldType::Signed,
            _ => FieldType::Unsigned,
        };
        let field_type = match count.map(|count| count.parse::<usize>().unwrap_or(0)) {
            _ if size == 4 && (kind.starts_with("__data_loc") || kind.starts_with("__rel_loc")) => {
                FieldType::Dynamic {
                    is_relative: kind.starts_with("__rel_loc"),
                    is_text,
                }
            }
            None if is_number(size) => numeric,
            Some(_) if is_text => FieldType::Text,
            Some(count @ 1..=8) if size / count > 1 && is_number(size / count) => {
                let size = size / count;
                return Some(
                    (0..count)
                        .map(|at| Self {
                            name: format!("{name}.{at}"),
                            offset: offset + at * size,
                            size,
                            field_type: numeric,
                        })
                        .collect(),
                );
            }
            _ => FieldType::Bytes,
        };
        Some(vec![Self {
            name: name.to_owned(),
            offset,
            size,
            field_type,
        }])
    }

    fn value<'a>(&self, payload: &'a [u8]) -> Option<FieldValue<'a>> {
        // An array without a size runs to the end.
        let end = if self.size == 0 {
            payload.len()
        } else {
            self.offset + self.size
        };
        let bytes = payload.get(self.offset..end)?;
        Some(match self.field_type {
            FieldType::Signed => FieldValue::Int(signed(bytes, Little).into()),
            FieldType::Unsigned | FieldType::Address => {
                FieldValue::Int(unsigned(bytes, Little).into())
            }
            FieldType::Text => FieldValue::Text(c_string(bytes)),
            FieldType::Bytes => FieldValue::Bytes(bytes),
            FieldType::Dynamic {
                is_relative,
                is_text,
            } => {
                let start =
                    unsigned(&bytes[..2], Little) as usize + if is_relative { end } else { 0 };
                let bytes = payload.get(start..start + unsigned(&bytes[2..], Little) as usize)?;
                if is_text {
                    FieldValue::Text(c_string(bytes))
                } else {
                    FieldValue::Bytes(bytes)
                }
            }
        })
    }
}

impl Decode for TracepointFormat {
    fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, FieldValue<'a>)> {
        self.fields
            .iter()
            .filter_map(|field| Some((field.name.as_str(), field.value(payload)?)))
            .collect()
    }

    fn field<'a>(&'a self, payload: &'a [u8], name: &str) -> Option<FieldValue<'a>> {
        self.fields
            .iter()
            .find(|field| field.name == name)?
            .value(payload)
    }

    fn context(&self, payload: &[u8]) -> Option<CpuContext> {
        // Every payload starts with its type, in two bytes, and then `common_flags`.
        payload.get(2).copied().map(CpuContext::of_trace_flags)
    }

    fn describe(&self, payload: &[u8]) -> String {
        let shown = self
            .fields
            .iter()
            .filter(|field| field.name != "__syscall_nr")
            .filter_map(|field| match field.value(payload)? {
                FieldValue::Int(address) if field.field_type == FieldType::Address => {
                    Some(format!("{}={address:#x}", field.name))
                }
                value => Some(format!("{}={value}", field.name)),
            });
        shown.collect::<Vec<_>>().join(" ")
    }
}
