//! A line of the program's source, in Rust or in another language, as one word.
//!
//! SL1. The word is the address of a `&'static Location`; or one more than that of a `&'static ForeignLine`.
//!      Both types are aligned to more than a byte.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::panic::Location;
use std::ptr::NonNull;

/// A line of a program that is not in Rust.
#[derive(Debug)]
pub struct ForeignLine {
    /// The file, as its compiler names it.
    pub file: String,
    /// Counted from one.
    pub line: u32,
}

const _: () = assert!(align_of::<Location<'_>>() > 1 && align_of::<ForeignLine>() > 1);

/// Where a task was submitted, or a call was made.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct SourceLine(NonNull<u8>);

// SAFETY: SL1; either reference is `Send` and `Sync`.
unsafe impl Send for SourceLine {}
// SAFETY: SL1.
unsafe impl Sync for SourceLine {}

enum Language {
    Rust(&'static Location<'static>),
    Foreign(&'static ForeignLine),
}

impl SourceLine {
    /// The line of the calling Rust code.
    #[inline(always)]
    #[track_caller]
    pub fn caller() -> Self {
        Self(NonNull::from(Location::caller()).cast())
    }

    /// A line in another language.
    pub fn foreign(line: &'static ForeignLine) -> Self {
        Self(NonNull::from(line).cast().map_addr(|address| address | 1))
    }

    fn language(self) -> Language {
        let word = self.0.as_ptr();
        // SAFETY: SL1.
        unsafe {
            match word.addr() & 1 {
                0 => Language::Rust(&*word.cast()),
                _ => Language::Foreign(&*word.sub(1).cast()),
            }
        }
    }

    /// The location, if the line is in Rust.
    pub(crate) fn in_rust(self) -> Option<&'static Location<'static>> {
        if let Language::Rust(location) = self.language() { Some(location) } else { None }
    }

    /// Whether the line is in another language.
    pub fn is_foreign(self) -> bool {
        self.in_rust().is_none()
    }

    /// The file, the line and the column, which is zero in another language.
    pub(crate) fn coordinates(self) -> (&'static str, u32, u32) {
        match self.language() {
            Language::Rust(location) => (location.file(), location.line(), location.column()),
            Language::Foreign(ForeignLine { file, line }) => (file, *line, 0),
        }
    }

    /// A quick test that implies equality.
    #[inline]
    pub(crate) fn is_same_word(self, other: Self) -> bool {
        self.0 == other.0
    }

    #[inline(always)]
    pub(crate) fn into_word(self) -> u64 {
        self.0.as_ptr().expose_provenance() as u64
    }

    /// # Safety
    /// The word must have come from [`into_word`](Self::into_word).
    pub(crate) unsafe fn from_word(word: u64) -> Self {
        // SAFETY: the caller's promise gives SL1.
        Self(unsafe {
            NonNull::new_unchecked(std::ptr::with_exposed_provenance_mut(word as usize))
        })
    }
}

impl PartialEq for SourceLine {
    fn eq(&self, other: &Self) -> bool {
        self.coordinates() == other.coordinates()
    }
}

impl Eq for SourceLine {}

impl Hash for SourceLine {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.coordinates().hash(state);
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.language() {
            Language::Rust(location) => location.fmt(f),
            Language::Foreign(ForeignLine { file, line }) => write!(f, "{file}:{line}"),
        }
    }
}

impl fmt::Debug for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
