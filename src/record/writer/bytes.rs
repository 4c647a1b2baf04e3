//! The pieces that perf.data is made of, in this machine's byte order.

/// A record's size has 16 bits, and is a multiple of eight.
pub const MAX_RECORD_BYTES: usize = 65_528;

/// Appends perf.data's kinds of field to a buffer.
pub trait PutFields {
    fn put_u32(&mut self, number: u32);
    fn put_u64(&mut self, number: u64);
    fn put_words(&mut self, numbers: &[u64]);
    /// Appends `text` with at least one zero after it, in a multiple of eight bytes.
    fn put_padded(&mut self, text: &str);
    /// Appends the padded length of `text`, and then the padded text.
    fn put_counted(&mut self, text: &str);
    /// Appends a record, whose body `fill` writes. A record that turns out too large is dropped.
    fn put_record(&mut self, kind: u32, misc: u16, fill: impl FnOnce(&mut Self));
}

fn padded_length(text: &str) -> usize {
    (text.len() + 1).next_multiple_of(8)
}

impl PutFields for Vec<u8> {
    fn put_u32(&mut self, number: u32) {
        self.extend(number.to_ne_bytes());
    }

    fn put_u64(&mut self, number: u64) {
        self.extend(number.to_ne_bytes());
    }

    fn put_words(&mut self, numbers: &[u64]) {
        self.extend_from_slice(bytemuck::cast_slice(numbers));
    }

    fn put_padded(&mut self, text: &str) {
        let end = self.len() + padded_length(text);
        self.extend(text.as_bytes());
        self.resize(end, 0);
    }

    fn put_counted(&mut self, text: &str) {
        self.put_u32(padded_length(text) as u32);
        self.put_padded(text);
    }

    fn put_record(&mut self, kind: u32, misc: u16, fill: impl FnOnce(&mut Self)) {
        let start = self.len();
        self.put_u32(kind);
        self.extend(misc.to_ne_bytes());
        self.extend([0; 2]);
        fill(self);
        let size = (self.len() - start).next_multiple_of(8);
        self.resize(start + size, 0);
        match u16::try_from(size) {
            Ok(size) => self[start + 6..start + 8].copy_from_slice(&size.to_ne_bytes()),
            // A wrong size would garble all that follows.
            Err(_) => self.truncate(start),
        }
    }
}
