//! Makes room before the data of a recording that is being finished.

use std::fs::File;
use std::io::{Read, Result, Seek, SeekFrom, Write};
use std::ops::Range;

/// Moves `data`, which ends the file, up to put `bytes` before it. Returns where it is then.
pub fn before(mut file: &File, data: Range<u64>, bytes: &[u8]) -> Result<Range<u64>> {
    let distance = bytes.len() as u64;
    // The room is taken first, so that a full disk is found while the data is still whole.
    file.seek(SeekFrom::Start(data.end))?;
    file.write_all(bytes)?;
    let mut block = Vec::new();
    let mut end = data.end;
    while end > data.start {
        block.resize((end - data.start).min(1 << 20) as usize, 0);
        end -= block.len() as u64;
        file.seek(SeekFrom::Start(end))?;
        file.read_exact(&mut block)?;
        file.seek(SeekFrom::Start(end + distance))?;
        file.write_all(&block)?;
    }
    file.seek(SeekFrom::Start(data.start))?;
    file.write_all(bytes)?;
    Ok(data.start + distance..data.end + distance)
}
