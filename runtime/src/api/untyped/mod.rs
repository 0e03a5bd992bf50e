//! The model without its types, for a binding to a language whose access lists are known only as it runs.
//!
//! A datum is either [`Strided`] bytes, or a value of the binding's one [`Value`] type. Handles are `'static`,
//! and the binding checks them.
//!
//! UT1. A binding gives a scope only that scope's own handles, and uses nothing of a scope that has ended.
//! UT2. An access's word has `IS_VALUE` if its datum is a `V`; and otherwise the datum is a `Strided`.
//! UT3. An access has a slot unless its word has `IS_ABSENT`, and the bits of its mode came from `mode_bits`.

mod access;
mod data;
mod host;
mod launch;
mod list;
mod task;

pub use self::access::{Access, AccessMode, Datum, LARGEST_TAG, LocalAccess, Typed, Value, View};
pub use self::data::Collection;
pub use self::host::{Acquired, Stage, Submitting};
pub use self::launch::{Grid, Member, Projections, Side};
pub use self::list::{AccessVec, Granted, LocalList};
pub use crate::api::launch::grid::MOST_MEMBERS;
pub use crate::graph::reduction::MOST_LANES;
pub use crate::graph::strided::Lent;
pub use crate::kernel::series::geometry::Edge;
pub use crate::memory::strided::{Descriptor, PackedCopy, Strided};
pub use crate::support::footprint::Footprint;
pub use crate::support::footprint_map::FootprintMap;
pub use crate::support::layout::{Layout, Runs, Shape, Tile};
pub use crate::support::source_line::{ForeignLine, SourceLine};
