//! Gives each layer its arrays.
//!
//! A file stores arrays by position, so [`slots`] lists what each class creates, and in which
//! order. A layer whose arrays do not fit that list is marked, and blocks only if it is needed.

mod archive;
mod compression;
mod legacy;
mod slots;

use super::files::Content;
use super::model::Layer;

pub fn assign(root: &mut Layer, content: &Content) {
    match &content.members {
        Some(members) => archive::assign(root, content, members),
        None => legacy::assign(root, content),
    }
    compression::unwrap(root, content.release);
}
