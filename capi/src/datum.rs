//! What the library knows of a datum beside the runtime's handle.
#![forbid(unsafe_code)]

use neardag::internal::untyped::{self, Footprint, Layout, Shape};

use crate::loans::Loan;
use crate::object::{Object, ObjectType};
use crate::types::neardag_data;

/// cbindgen:ignore
pub(crate) type Access = untyped::Access<Object>;
/// cbindgen:ignore
pub(crate) type LocalAccess = untyped::LocalAccess<Object>;

/// A local or a shared datum, or a part of one.
#[derive(Clone, Copy)]
pub(crate) struct Datum {
    pub(crate) data: untyped::Datum<Object>,
    pub(crate) form: Form,
    pub(crate) origin: Origin,
    /// Whether it is, or is a part of, memory that was lent as const.
    pub(crate) is_const: bool,
}

/// What a datum holds.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// So many adjacent bytes.
    Bytes(usize),
    Array {
        shape: Shape,
        /// Whether every copy of it is known to have no gaps.
        is_packed: bool,
    },
    Object(&'static ObjectType),
}

/// Where a datum has come from.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// The scope has made it, or been given it by an expanding task.
    Scope,
    Lent(Loan),
    Part(Place),
}

/// A way of splitting a datum.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cut {
    /// Into parts of so many bytes.
    Every(usize),
    /// In two, before this byte.
    At(usize),
    /// Into blocks of these extents.
    Blocks([usize; 3]),
}

/// Where a datum lies in its outermost whole, if that were packed.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) root: neardag_data,
    pub(crate) offset: usize,
    pub(crate) layout: Layout,
}

impl Place {
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let footprint = |place: &Self| Footprint::new(place.offset, &place.layout);
        self.root == other.root && footprint(self).overlaps(&footprint(other))
    }
}

impl Form {
    /// Bytes are an array of one dimension, and an object is one element.
    pub(crate) fn shape(self) -> Shape {
        match self {
            Self::Bytes(bytes) => Shape::of_bytes(bytes),
            Self::Array { shape, .. } => shape,
            Self::Object(of_type) => {
                Shape { element_bytes: of_type.view_bytes().max(1), extents: [1; 3] }
            }
        }
    }
}

impl Datum {
    /// A datum that the scope has made.
    #[inline]
    pub(crate) fn new(data: untyped::Datum<Object>, form: Form) -> Self {
        Self { data, form, origin: Origin::Scope, is_const: false }
    }

    /// Where the datum lies, given its own `handle`.
    pub(crate) fn place(&self, handle: neardag_data) -> Place {
        match self.origin {
            Origin::Part(place) => place,
            _ => Place { root: handle, offset: 0, layout: self.form.shape().packed() },
        }
    }
}

/// Evaluates `$call` with `$handle` as the typed handle of an untyped datum.
macro_rules! with_typed {
    ($datum:expr, |$handle:ident| $call:expr) => {
        match $datum.typed() {
            neardag::internal::untyped::Typed::Bytes($handle) => $call,
            neardag::internal::untyped::Typed::Value($handle) => $call,
        }
    };
}
pub(crate) use with_typed;
