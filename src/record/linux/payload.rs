//! Reads a tracepoint's format file, and builds payloads by it.

/// The number by which `perf_event_open` knows the tracepoint with this format.
pub fn id(format: &str) -> Option<u64> {
    format
        .lines()
        .find_map(|line| line.strip_prefix("ID:"))?
        .trim()
        .parse()
        .ok()
}

/// Builds the payload of a tracepoint that did not really fire. Fields that are not set are zero.
pub struct PayloadBuilder<'a> {
    format: &'a str,
    pub bytes: Vec<u8>,
}

/// A field of a tracepoint, and where it lies in the payload.
struct TracepointField<'a> {
    name: &'a str,
    range: std::ops::Range<usize>,
}

/// Parses the fields of a format file, from lines such as `field:char comm[16]; offset:8; size:16;
/// signed:0;`.
fn fields(format: &str) -> impl Iterator<Item = TracepointField<'_>> {
    format.lines().filter_map(|line| {
        let mut parts = line
            .trim()
            .strip_prefix("field:")?
            .split(';')
            .map(str::trim);
        let name = parts.next()?.rsplit([' ', '*']).next()?.split('[').next()?;
        let offset: usize = parts.next()?.strip_prefix("offset:")?.parse().ok()?;
        let size: usize = parts.next()?.strip_prefix("size:")?.parse().ok()?;
        Some(TracepointField {
            name,
            range: offset..offset + size,
        })
    })
}

impl<'a> PayloadBuilder<'a> {
    pub fn new(format: &'a str) -> Self {
        let size = fields(format)
            .map(|field| field.range.end)
            .max()
            .unwrap_or(0);
        let mut payload = Self {
            format,
            bytes: vec![0; size],
        };
        payload.set_number("common_type", id(format).unwrap_or(0));
        payload
    }

    pub fn set_number(&mut self, name: &str, number: u64) {
        self.set(name, &number.to_le_bytes());
    }

    pub fn set(&mut self, name: &str, value: &[u8]) {
        if let Some(field) = fields(self.format).find(|field| field.name == name) {
            self.bytes[field.range]
                .iter_mut()
                .zip(value)
                .for_each(|(slot, &byte)| *slot = byte);
        }
    }
}
