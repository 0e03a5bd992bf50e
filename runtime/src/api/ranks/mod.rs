//! One program on many ranks.
//!
//! Every rank runs the same program, and opens a scope on a [`Group`]. Shared data belong to a
//! [`Collection`], which says who owns each key. A task runs on the owner of the first datum that it
//! writes, and what it needs is sent there. With no launcher there is one rank, and nothing is loaded.
//!
//! ```
//! let rt = neardag::Runtime::new()?;
//! let world = rt.world()?;
//! let total = world.scope(|s| {
//!     let ranks = s.size() as u64;
//!     let x = s.slices::<f64>("x", move |key| (key % ranks) as usize, |_| 1000);
//!     let total = s.values::<f64>("total", |_| 0).get(0);
//!     let sum = s.reduction(total, || 0.0, |a, b| *a += b);
//!     for key in 0..8 {
//!         s.submit(x.get(key).write(), |x| x.fill(0.5));
//!         s.submit((x.get(key).read(), sum.reduce()), |(x, sum)| *sum += x.iter().sum::<f64>());
//!     }
//!     s.inspect(total, |total| *total)
//! })??;
//! assert_eq!(total, 4000.0);
//! # Ok::<(), neardag::Error>(())
//! ```

mod access;
mod collection;
mod group;
mod handle;
mod record;
mod reduce;
mod scope;
mod task;

pub use access::SharedAccess;
pub use collection::Collection;
pub use group::Group;
pub use handle::{Shared, SharedRead, SharedWrite};
pub use neardag_comm::{PeerStats, Protocol, RailStats, Thresholds, Traffic, Tuning};
pub use record::{SharedRecordedTask, SharedRecorder, SharedRecording};
pub use reduce::{SharedReduce, SharedReduction};
pub use scope::{SharedScope, SharedTicket};
pub use task::SharedTask;

pub use crate::engines::ranks::codec::Shareable;
pub use crate::engines::ranks::options::ReceiveNear;

/// What [`Group::survey`] takes and gives.
pub mod survey {
    pub use neardag_comm::survey::{
        Finding, MESSAGE_BYTES, Path, Plan, Point, SEGMENTS, Survey, Sweep,
    };
}
