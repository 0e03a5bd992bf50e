//! Irregular data: values that keep some of their bytes on the heap.
#![forbid(unsafe_code)]

use crate::support::plain::{self, IsPlain, Plain};

/// One run of heap memory that a [`Payload`] owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// Where it starts.
    pub address: usize,
    /// The extent's length, unused capacity included.
    pub bytes: usize,
}

impl Extent {
    /// The `bytes` bytes at `start`, which the runtime never reads through.
    pub fn new<T>(start: *const T, bytes: usize) -> Self {
        Self { address: start.addr(), bytes }
    }
}

/// Data whose size can change from one version to the next, such as a `Vec` or a struct of them.
///
/// The runtime measures it after each task that writes it. It is implemented for every [`Plain`]
/// type, for `String`, and for a `Vec` of any payload.
///
/// ```
/// use neardag::{Extent, Payload};
///
/// #[derive(Debug, PartialEq)]
/// struct Sparse { rows: Vec<u32>, values: Vec<f64> }
///
/// impl Payload for Sparse {
///     fn extents(&self, visit: &mut dyn FnMut(Extent)) {
///         self.rows.extents(visit);
///         self.values.extents(visit);
///     }
///     fn pack(&self, out: &mut Vec<u8>) {
///         self.rows.pack(out);
///         self.values.pack(out);
///     }
///     fn unpack(bytes: &mut &[u8]) -> Option<Self> {
///         Some(Self { rows: Payload::unpack(bytes)?, values: Payload::unpack(bytes)? })
///     }
/// }
///
/// let column = Sparse { rows: vec![0, 7], values: vec![1.5, -2.0] };
/// assert_eq!(column.heap_bytes(), 24);
/// let mut bytes = Vec::new();
/// column.pack(&mut bytes);
/// assert_eq!(Sparse::unpack(&mut &bytes[..]), Some(column));
/// ```
#[diagnostic::on_unimplemented(
    message = "a scope cannot measure a value of `{Self}`",
    note = "implement `neardag::Payload` for it; or else `lend` it, or let an owned scope `adopt` it in a `Box`"
)]
pub trait Payload: Send + Sized {
    #[doc(hidden)]
    const PLAIN: Option<IsPlain<Self>> = None;

    /// Calls `visit` for each run of heap memory that the value owns.
    fn extents(&self, visit: &mut dyn FnMut(Extent));

    /// Appends the value to `out`, in this machine's byte order.
    fn pack(&self, out: &mut Vec<u8>);

    /// Reads a value that [`pack`](Self::pack) wrote from the start of `bytes`, and moves past
    /// it. Returns `None` if the bytes are cut short or malformed.
    fn unpack(bytes: &mut &[u8]) -> Option<Self>;

    /// The total length of the extents.
    fn heap_bytes(&self) -> usize {
        let mut total = 0_usize;
        self.extents(&mut |extent| total = total.saturating_add(extent.bytes));
        total
    }

    /// Appends each of `values` to `out`. A type may override this to be faster, but must write the
    /// bytes that [`pack`](Self::pack) would write for each value in turn.
    fn pack_all(values: &[Self], out: &mut Vec<u8>) {
        values.iter().for_each(|value| value.pack(out));
    }
}

impl<T: Plain> Payload for T {
    const PLAIN: Option<IsPlain<Self>> = Some(IsPlain::PROOF);

    fn extents(&self, _: &mut dyn FnMut(Extent)) {}

    fn pack(&self, out: &mut Vec<u8>) {
        Self::pack_all(std::slice::from_ref(self), out);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        plain::take(bytes)
    }

    fn pack_all(values: &[Self], out: &mut Vec<u8>) {
        out.extend_from_slice(plain::as_bytes(values));
    }
}

impl<T: Payload> Payload for Vec<T> {
    fn extents(&self, visit: &mut dyn FnMut(Extent)) {
        visit(Extent::new(self.as_ptr(), self.capacity() * size_of::<T>()));
        // A value that owns heap memory has a destructor.
        if std::mem::needs_drop::<T>() {
            self.iter().for_each(|value| value.extents(visit));
        }
    }

    fn pack(&self, out: &mut Vec<u8>) {
        (self.len() as u64).pack(out);
        T::pack_all(self, out);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        (0..u64::unpack(bytes)?).map(|_| T::unpack(bytes)).collect()
    }
}

impl Payload for String {
    fn extents(&self, visit: &mut dyn FnMut(Extent)) {
        visit(Extent::new(self.as_ptr(), self.capacity()));
    }

    fn pack(&self, out: &mut Vec<u8>) {
        (self.len() as u64).pack(out);
        out.extend_from_slice(self.as_bytes());
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(Vec::unpack(bytes)?).ok()
    }
}
