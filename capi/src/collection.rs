//! A collection of shared data, with the program's functions that describe its keys.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

use neardag::internal::untyped::{self, AccessMode, Shape};

use crate::array::neardag_array;
use crate::datum::{Access, Datum, Form};
use crate::object::{Object, ObjectType};
use crate::shapes;
use crate::status::{Failure, Result, call_back, misuse};

pub(crate) type OwnerOf = unsafe extern "C" fn(u64, *mut c_void) -> c_int;

/// What a collection's data hold.
#[derive(Clone, Copy)]
pub(crate) enum Contents {
    Bytes(unsafe extern "C" fn(u64, *mut c_void) -> usize),
    Arrays(unsafe extern "C" fn(u64, *mut neardag_array, *mut c_void)),
    Objects(&'static ObjectType),
}

/// A task's keys have usually just been given to `neardag_get`, or to an earlier task.
const RECENT_KEYS: usize = 64;

/// A key's accesses, made in advance so that submitting a task only has to copy one.
pub(crate) struct KnownKey {
    key: u64,
    pub(crate) read: Access,
    pub(crate) write: Access,
}

pub(crate) struct Collection {
    data: untyped::Collection<Object>,
    /// For messages.
    name: String,
    owner: OwnerOf,
    contents: Contents,
    context: *mut c_void,
    ranks: usize,
    recent: RefCell<[Option<KnownKey>; RECENT_KEYS]>,
    /// Saves taking the lock of `shapes`.
    tags: RefCell<BTreeMap<Shape, u32>>,
}

impl Collection {
    /// # Safety
    /// F1 must hold for the functions and their context, for as long as the collection lasts.
    pub(crate) unsafe fn new(
        data: untyped::Collection<Object>,
        name: String,
        owner: OwnerOf,
        contents: Contents,
        context: *mut c_void,
        ranks: usize,
    ) -> Self {
        let recent = RefCell::new([const { None }; RECENT_KEYS]);
        Self { data, name, owner, contents, context, ranks, recent, tags: RefCell::default() }
    }

    /// Calls `look` with the accesses of a key, unless the program's functions give no datum for it.
    #[inline(always)]
    pub(crate) fn with_key<R>(&self, key: u64, look: impl FnOnce(&KnownKey) -> R) -> Result<R> {
        // Fibonacci hashing keeps apart the keys of a matrix's row, which are a power of two apart.
        let slot = (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - RECENT_KEYS.ilog2())) as usize;
        loop {
            if let Some(known) =
                self.recent.borrow()[slot].as_ref().filter(|known| known.key == key)
            {
                return Ok(look(known));
            }
            self.learn(key, slot)?;
        }
    }

    #[inline(never)]
    fn learn(&self, key: u64, slot: usize) -> Result {
        let data = self.datum(key)?.data;
        let [read, write] = [AccessMode::Read, AccessMode::Write].map(|mode| data.access(mode));
        self.recent.borrow_mut()[slot] = Some(KnownKey { key, read, write });
        Ok(())
    }

    /// The datum of a key.
    #[inline(never)]
    pub(crate) fn datum(&self, key: u64) -> Result<Datum> {
        // SAFETY: F1, as promised to `new`.
        let owner = call_back(|| unsafe { (self.owner)(key, self.context) });
        if !(0..self.ranks as c_int).contains(&owner) {
            return Err(misuse(format!(
                "key {key} is given to rank {owner}, of {}, by the collection {:?}",
                self.ranks, self.name
            )));
        }
        let (form, size, tag) = match self.contents {
            Contents::Bytes(bytes_of) => {
                // SAFETY: F1, as promised to `new`.
                let bytes = call_back(|| unsafe { bytes_of(key, self.context) });
                (Form::Bytes(bytes), bytes, 0)
            }
            Contents::Arrays(shape_of) => {
                let mut array = neardag_array { extents: [1; 3], ..neardag_array::NONE };
                // SAFETY: F1, as promised to `new`.
                call_back(|| unsafe { shape_of(key, &raw mut array, self.context) });
                let shape = array.shape().map_err(|failure: Failure| {
                    failure.prefixed(&format!("{}[{key}]", self.name))
                })?;
                (Form::Array { shape, is_packed: false }, shape.bytes(), self.tag_of(shape)?)
            }
            Contents::Objects(of_type) => (Form::Object(of_type), of_type.kind, 0),
        };
        Ok(Datum::new(self.data.get(key, owner as u32, size, tag), form))
    }

    fn tag_of(&self, shape: Shape) -> Result<u32> {
        let mut tags = self.tags.borrow_mut();
        match tags.get(&shape) {
            Some(&tag) => Ok(tag),
            None => {
                let tag = shapes::tag_of(shape)?;
                tags.insert(shape, tag);
                Ok(tag)
            }
        }
    }
}
