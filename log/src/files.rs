//! Files and folders that only their owner can open.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use spoke_proto::{Error, Result};

/// Creates the folder and its parents, if they are missing.
pub fn private_dir(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|cause| unusable(path, &cause))
}

/// Opens the file for reading and writing, and creates it if it is missing.
pub fn private_file(path: &Path) -> Result<File> {
    let opened = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
    opened.map_err(|cause| unusable(path, &cause))
}

fn unusable(path: &Path, cause: &io::Error) -> Error {
    Error::failed(format!("could not write to {}", path.display()))
        .detail(cause)
        .hint("Check that this user may write there and that the disk has room.")
}
