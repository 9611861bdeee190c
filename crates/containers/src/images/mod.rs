//! Making sure that a container's image is on the node.

mod back_off;
mod keyring;
mod limits;
mod manager;
mod providers;
mod records;
mod reference;

pub use self::manager::{ImageManager, ImageRequest};
pub use self::providers::Providers;
pub use self::records::{ImageRecords, UnusedImage};
pub use self::reference::Reference;
