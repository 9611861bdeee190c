//! Removing a directory that a pod has had its hands on.

use std::io;
use std::path::Path;

/// Never follows a link or crosses a mount point: a mount is left, and the error names it. A missing path is no error.
pub fn remove_tree(_path: &Path) -> io::Result<()> {
    todo!()
}
