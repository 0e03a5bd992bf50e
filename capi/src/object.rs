//! Data of changing size, which the program's own functions make, measure, pack and free.

use std::ffi::{c_char, c_int, c_void};
use std::sync::{PoisonError, RwLock};

use neardag::internal::untyped::Value;
use neardag::{Extent, Payload};

use crate::status::{Result, check_reserved, misuse, required, text};

/// What an object is packed into.
#[derive(Debug)]
pub struct neardag_packer(());

/// A type of object: a datum whose size can change. A body's view points to the object itself. The functions
/// are called on any thread, and must stay loaded for as long as the process uses neardag.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_object_type {
    /// Names the type on every rank, and in checkpoints. No other type of the process may have it.
    pub name: *const c_char,
    /// What a view's `bytes` is to say, such as the `sizeof` of the object's struct.
    pub view_bytes: usize,
    /// Makes an empty object, or returns NULL.
    pub create: Option<unsafe extern "C" fn(context: *mut c_void) -> *mut c_void>,
    /// Frees an object.
    pub destroy: Option<unsafe extern "C" fn(object: *mut c_void, context: *mut c_void)>,
    /// Gives all the memory that an object takes, for the budget. If it is NULL, `view_bytes` counts.
    pub bytes: Option<unsafe extern "C" fn(object: *const c_void, context: *mut c_void) -> usize>,
    /// Writes an object out with `neardag_pack`. It may be NULL for a type that is neither shared nor saved.
    pub pack: Option<
        unsafe extern "C" fn(
            object: *const c_void,
            packer: *mut neardag_packer,
            context: *mut c_void,
        ),
    >,
    /// Fills an empty object from all that `pack` wrote, which need not be aligned; and returns zero.
    pub unpack: Option<
        unsafe extern "C" fn(
            object: *mut c_void,
            from: *const c_void,
            bytes: usize,
            context: *mut c_void,
        ) -> c_int,
    >,
    /// What the functions are given.
    pub context: *mut c_void,
    /// Room for later releases, which must be zeros.
    pub reserved: [u64; 4],
}

/// For a type's `pack`: appends bytes to what it has written so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_pack(
    packer: *mut neardag_packer,
    from: *const c_void,
    bytes: usize,
) {
    if bytes > 0 {
        // SAFETY: F1; a packer is the vector that `Object::pack` was given.
        unsafe {
            (*packer.cast::<Vec<u8>>())
                .extend_from_slice(std::slice::from_raw_parts(from.cast(), bytes))
        };
    }
}

/// A type that the program has used. It is kept for good, since an object may arrive at any time.
pub(crate) struct ObjectType {
    pub(crate) name: String,
    /// The type's index in `TYPES`.
    pub(crate) kind: usize,
    functions: neardag_object_type,
}

// SAFETY: F1; the header says that the functions are called on any thread. The name's pointer is not followed again.
unsafe impl Sync for ObjectType {}

static TYPES: RwLock<Vec<&'static ObjectType>> = RwLock::new(Vec::new());

/// The last type to be registered of those that are `wanted`.
fn find(wanted: impl Fn(&ObjectType) -> bool) -> Option<&'static ObjectType> {
    TYPES
        .read()
        .unwrap_or_else(PoisonError::into_inner)
        .iter()
        .rev()
        .find(|own| wanted(own))
        .copied()
}

/// The addresses in a type, which tell it from another of its name.
fn identity(own: &neardag_object_type) -> [usize; 7] {
    macro_rules! address {
        ($function:ident) => {
            own.$function.map_or(0, |function| function as usize)
        };
    }
    [
        address!(create),
        address!(destroy),
        address!(bytes),
        address!(pack),
        address!(unpack),
        own.context.addr(),
        own.view_bytes,
    ]
}

impl ObjectType {
    /// Checks a type, and keeps it unless it is known.
    pub(crate) unsafe fn register(given: *const neardag_object_type) -> Result<&'static Self> {
        // SAFETY: F1.
        let (functions, name) =
            unsafe { required(given, "the type").map(|given| (*given, text(given.name)))? };
        check_reserved(functions.reserved, "the type")?;
        if name.is_empty() || functions.create.is_none() || functions.destroy.is_none() {
            return Err(misuse("a type needs a name, `create` and `destroy`"));
        }
        if let Some(known) =
            find(|own| own.name == name && identity(&own.functions) == identity(&functions))
        {
            return Ok(known);
        }
        let mut types = TYPES.write().unwrap_or_else(PoisonError::into_inner);
        let new =
            Box::leak(Box::new(Self { name: name.into_owned(), kind: types.len(), functions }));
        types.push(new);
        Ok(new)
    }

    pub(crate) fn view_bytes(&self) -> usize {
        self.functions.view_bytes
    }

    /// Refuses a type whose objects cannot become bytes.
    pub(crate) fn check_packable(&self) -> Result {
        if self.functions.pack.is_none() || self.functions.unpack.is_none() {
            return Err(misuse(format!(
                "the type {:?} needs `pack` and `unpack` to be shared or saved",
                self.name
            )));
        }
        Ok(())
    }
}

/// One of the program's objects, which this owns.
///
/// ThreadSanitizer is not to check the calls of its type's functions. They are made outside tasks, in an order that it is not told.
pub(crate) struct Object {
    /// The program's object, or null if `create` has failed. No task is run on a null object.
    pub(crate) pointer: *mut c_void,
    pub(crate) of_type: &'static ObjectType,
}

// SAFETY: F1; the header says that an object is used on any thread, and tasks' accesses give the exclusion.
unsafe impl Send for Object {}
// SAFETY: F1; tasks share an object only to read it.
unsafe impl Sync for Object {}

impl Object {
    /// An empty object.
    pub(crate) fn new(of_type: &'static ObjectType) -> Self {
        let neardag_object_type { create, context, .. } = of_type.functions;
        // SAFETY: F1.
        let pointer = create.map_or(std::ptr::null_mut(), |create| unsafe { create(context) });
        Self { pointer, of_type }
    }

    /// The object's address, unless it could not be made.
    pub(crate) fn address(&self) -> std::result::Result<*mut c_void, String> {
        if self.pointer.is_null() {
            return Err(format!("`create` of the type {:?} returned NULL", self.of_type.name));
        }
        Ok(self.pointer)
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let neardag_object_type { destroy, context, .. } = self.of_type.functions;
        if let Some(destroy) = destroy.filter(|_| !self.pointer.is_null()) {
            // SAFETY: F1; this is the only call for the object.
            unsafe { destroy(self.pointer, context) };
        }
    }
}

impl Value for Object {
    fn create(kind: usize) -> Self {
        Self::new(find(|own| own.kind == kind).expect("a kind is a registered type's"))
    }
}

/// The packed form is the type's name, as a `String`, and then all that the type's `pack` writes.
impl Payload for Object {
    /// Where an object keeps its bytes is not known.
    fn extents(&self, _: &mut dyn FnMut(Extent)) {}

    fn heap_bytes(&self) -> usize {
        let neardag_object_type { bytes, context, view_bytes, .. } = self.of_type.functions;
        let bytes = bytes.filter(|_| !self.pointer.is_null());
        // SAFETY: F1.
        bytes.map_or(view_bytes, |bytes| unsafe { bytes(self.pointer, context) })
    }

    fn pack(&self, out: &mut Vec<u8>) {
        let neardag_object_type { pack, context, .. } = self.of_type.functions;
        // With no name, the bytes cannot be unpacked, which fails the scope.
        if let Some(pack) = pack.filter(|_| !self.pointer.is_null()) {
            self.of_type.name.pack(out);
            // SAFETY: F1.
            unsafe { pack(self.pointer, std::ptr::from_mut(out).cast(), context) };
        }
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        let name = String::unpack(bytes)?;
        let object = Self::new(find(|own| own.name == name && own.functions.unpack.is_some())?);
        let neardag_object_type { unpack, context, .. } = object.of_type.functions;
        let (unpack, address) = unpack.zip(object.address().ok())?;
        let from = std::mem::take(bytes);
        // SAFETY: F1.
        let status = unsafe { unpack(address, from.as_ptr().cast(), from.len(), context) };
        if status == 0 { Some(object) } else { None }
    }
}
