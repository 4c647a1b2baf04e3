//! Keeps an archive from being readable by more users than the files in it are. Windows has no such
//! modes, so there this does nothing.

use std::fs::{File, Metadata, OpenOptions};

/// Has `options` create a file with no permission that one of the `originals` lacks. Restricting it
/// only afterwards would let another user open it in between.
#[cfg(unix)]
pub fn creating<'a>(options: &'a mut OpenOptions, originals: &[Metadata]) -> &'a mut OpenOptions {
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
    options.mode(
        originals
            .iter()
            .fold(0o666, |mode, original| mode & (original.mode() | OWNER)),
    )
}

/// The permission bits of a file's owner, which are never taken away.
#[cfg(unix)]
const OWNER: u32 = 0o700;

/// Takes from a regular `file` each permission of its group and of others that one of the
/// `originals` lacks.
#[cfg(unix)]
pub fn restrict(file: &File, originals: &[Metadata]) -> std::io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    const OTHERS: u32 = 0o007;
    let about = file.metadata()?;
    let allowed = |original: &Metadata| match original.mode() {
        mode if original.gid() == about.gid() => mode | OWNER,
        // The members of a group other than the original's have only its permissions for others.
        mode => OWNER | (mode & OTHERS) << 3 | mode & OTHERS,
    };
    let old = about.mode() & 0o777;
    let new = originals
        .iter()
        .fold(old, |mode, original| mode & allowed(original));
    if about.is_file() && new != old {
        file.set_permissions(PermissionsExt::from_mode(new))
    } else {
        Ok(())
    }
}

#[cfg(not(unix))]
pub fn creating<'a>(options: &'a mut OpenOptions, _: &[Metadata]) -> &'a mut OpenOptions {
    options
}

#[cfg(not(unix))]
pub fn restrict(_: &File, _: &[Metadata]) -> std::io::Result<()> {
    Ok(())
}
