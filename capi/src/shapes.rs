//! Numbers the shapes of shared arrays. A replica is only bytes, so its access carries the number as its tag.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use neardag::internal::untyped::{LARGEST_TAG, Shape};

use crate::runtime::lock;
use crate::status::{Result, misuse};

/// Lower tags are the runtime's own.
const FIRST_TAG: u32 = 2;

static TAGS: Mutex<BTreeMap<Shape, u32>> = Mutex::new(BTreeMap::new());

/// The shapes by their tags, for bodies to read without a lock. Chunk `n` has the tags from two to that power on.
static SHAPES: [OnceLock<Box<[OnceLock<Shape>]>>; 24] = [const { OnceLock::new() }; 24];

fn place_of(tag: u32) -> &'static OnceLock<Shape> {
    let first = 1 << tag.ilog2();
    let chunk =
        SHAPES[tag.ilog2() as usize].get_or_init(|| (0..first).map(|_| OnceLock::new()).collect());
    &chunk[(tag - first) as usize]
}

/// The tag of a shape.
pub(crate) fn tag_of(shape: Shape) -> Result<u32> {
    let mut tags = lock(&TAGS);
    if let Some(&tag) = tags.get(&shape) {
        return Ok(tag);
    }
    let tag = FIRST_TAG + tags.len() as u32;
    if tag > LARGEST_TAG {
        return Err(misuse(format!(
            "a process's shared arrays cannot have over {} different shapes",
            tags.len()
        )));
    }
    place_of(tag).get_or_init(|| shape);
    tags.insert(shape, tag);
    Ok(tag)
}

/// The shape that has a tag, if one has.
pub(crate) fn shape_of(tag: u32) -> Option<Shape> {
    if tag < FIRST_TAG { None } else { place_of(tag).get().copied() }
}
