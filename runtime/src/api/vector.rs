//! A growable slice on the runtime's own allocator.
#![forbid(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};

use neardag_topology::ZoneId;

use super::body::on_own_zone;
use crate::memory::buffer::Buffer;
use crate::memory::payload::{Extent, Payload};
use crate::support::plain::{self, Plain};

/// A vector of [`Plain`] values whose memory the runtime places. It derefs to `[T]`.
///
/// Whenever it grows inside a task, it moves to the zone of that task's worker; and as a [`Payload`] it
/// then draws its later tasks there. Its memory is recycled, and its zone is known with no system call.
/// Under 4 KiB, or until it first grows inside a task, it is not placed.
///
/// ```
/// let rt = neardag::Runtime::new()?;
/// rt.scope(|s| {
///     let found = s.own(neardag::Vector::<u64>::new());
///     s.submit(found.write(), |found| found.extend(0..1000));
///     s.submit(found.write(), |found| found.retain(|x| x % 2 == 0));
///     assert_eq!(s.inspect(found, |found| found.len()).unwrap(), 500);
/// })?;
/// # Ok::<(), neardag::Error>(())
/// ```
///
/// A method that grows it panics if the system refuses the memory.
pub struct Vector<T: Plain> {
    buffer: Buffer<T>,
    len: usize,
}

impl<T: Plain> Vector<T> {
    /// An empty vector, which has allocated nothing.
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// An empty vector with room for `capacity` values.
    pub fn with_capacity(capacity: usize) -> Self {
        Self { buffer: allocate(capacity, None), len: 0 }
    }

    /// How many values it has room for.
    pub fn capacity(&self) -> usize {
        self.buffer.len()
    }

    /// As [`Buffer::zone`].
    pub fn zone(&self) -> Option<ZoneId> {
        self.buffer.zone()
    }

    /// Makes room for at least `more` further values.
    #[inline]
    pub fn reserve(&mut self, more: usize) {
        if more > self.capacity() - self.len {
            self.reallocate(self.len.saturating_add(more).max(2 * self.capacity()).max(4));
        }
    }

    /// Gives back the room that holds no value.
    pub fn shrink_to_fit(&mut self) {
        if self.len < self.capacity() {
            self.reallocate(self.len);
        }
    }

    #[cold]
    fn reallocate(&mut self, capacity: usize) {
        let mut buffer = allocate(capacity, Some(&self.buffer));
        buffer[..self.len].copy_from_slice(self);
        self.buffer = buffer;
    }

    /// Appends a value.
    #[inline]
    pub fn push(&mut self, value: T) {
        self.reserve(1);
        self.buffer[self.len] = value;
        self.len += 1;
    }

    /// Takes the last value off.
    pub fn pop(&mut self) -> Option<T> {
        let last = *self.last()?;
        self.len -= 1;
        Some(last)
    }

    /// Appends a copy of `values`.
    pub fn extend_from_slice(&mut self, values: &[T]) {
        self.reserve(values.len());
        self.buffer[self.len..][..values.len()].copy_from_slice(values);
        self.len += values.len();
    }

    /// Cuts the vector to `len` values, or fills it up to that many with `value`.
    pub fn resize(&mut self, len: usize, value: T) {
        if len > self.len {
            self.reserve(len - self.len);
            self.buffer[self.len..len].fill(value);
        }
        self.len = len;
    }

    /// Keeps at most the first `len` values.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Removes every value, and keeps the room.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Takes a value out, and puts the last in its place.
    ///
    /// # Panics
    /// If there is no such value.
    #[track_caller]
    pub fn swap_remove(&mut self, index: usize) -> T {
        let value = self[index];
        self.len -= 1;
        self.buffer[index] = self.buffer[self.len];
        value
    }

    /// Keeps the values for which `keep` holds, in their order.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut kept = 0;
        for index in 0..self.len {
            let value = self.buffer[index];
            if keep(&value) {
                self.buffer[kept] = value;
                kept += 1;
            }
        }
        self.len = kept;
    }
}

/// A buffer on the calling worker's zone; or else from where `old` came.
fn allocate<T: Plain>(len: usize, old: Option<&Buffer<T>>) -> Buffer<T> {
    let buffer = on_own_zone(len).unwrap_or_else(|| match old.and_then(Buffer::zones) {
        Some(zones) => Buffer::zeroed(zones, len, None, old.and_then(Buffer::zone)),
        None => Buffer::unplaced(len),
    });
    buffer.unwrap_or_else(|error| panic!("{error}"))
}

impl<T: Plain> Default for Vector<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Plain> Deref for Vector<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.buffer[..self.len]
    }
}

impl<T: Plain> DerefMut for Vector<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.buffer[..self.len]
    }
}

impl<T: Plain> From<&[T]> for Vector<T> {
    fn from(values: &[T]) -> Self {
        let mut vector = Self::with_capacity(values.len());
        vector.extend_from_slice(values);
        vector
    }
}

impl<T: Plain> Clone for Vector<T> {
    fn clone(&self) -> Self {
        Self::from(&**self)
    }
}

impl<T: Plain> Extend<T> for Vector<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, values: I) {
        let values = values.into_iter();
        self.reserve(values.size_hint().0);
        values.for_each(|value| self.push(value));
    }
}

impl<T: Plain> FromIterator<T> for Vector<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut vector = Self::new();
        vector.extend(values);
        vector
    }
}

impl<'a, T: Plain> IntoIterator for &'a Vector<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T: Plain> IntoIterator for &'a mut Vector<T> {
    type Item = &'a mut T;
    type IntoIter = std::slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl<T: Plain + PartialEq> PartialEq for Vector<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: Plain + fmt::Debug> fmt::Debug for Vector<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// A vector packs as a `Vec` does.
impl<T: Plain> Payload for Vector<T> {
    fn extents(&self, visit: &mut dyn FnMut(Extent)) {
        visit(Extent::new(self.as_ptr(), self.capacity() * size_of::<T>()));
    }

    fn pack(&self, out: &mut Vec<u8>) {
        (self.len as u64).pack(out);
        T::pack_all(self, out);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        let len = usize::try_from(u64::unpack(bytes)?).ok()?;
        let values = bytes.split_off(..len.checked_mul(size_of::<T>())?)?;
        let mut buffer = allocate(len, None);
        plain::as_bytes_mut(&mut buffer).copy_from_slice(values);
        Some(Self { buffer, len })
    }
}
