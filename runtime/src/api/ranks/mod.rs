//! One program on many ranks.
//!
//! Every rank runs the same program, and opens a scope on a [`Group`]. Shared data belong to a
//! [`Collection`], which says who owns each key. A task runs on the owner of the first datum that it
//! writes, and what it needs is sent there. With no launcher there is one rank, and nothing is loaded.
//!
//! A shared scope also has all that [`Submit`](crate::Submit) has: sections, scratch data, splitting,
//! discarding and rebalancing.
//!
//! ```
//! let rt = neardag::Runtime::new()?;
//! let world = rt.world()?;
//! let total = world.scope(|s| {
//!     let ranks = s.size() as u64;
//!     let x = s.slices::<f64>("x", move |key| (key % ranks) as usize, |_| 1000);
//!     let total = s.values::<f64>("total", |_| 0).get(0);
//!     for key in 0..8 {
//!         s.submit(x.get(key).write(), |x| x.fill(0.5));
//!         s.submit((x.get(key).read(), total.reduce(neardag::Sum)), |(x, sum)| *sum += x.iter().sum::<f64>());
//!     }
//!     s.inspect(total, |total| *total)
//! })??;
//! assert_eq!(total, 4000.0);
//! # Ok::<(), neardag::Error>(())
//! ```

pub(crate) mod access;
pub(crate) mod collection;
pub(crate) mod group;
pub(crate) mod handle;
pub(crate) mod record;
pub(crate) mod reduce;
pub(crate) mod scope;
pub(crate) mod task;

pub use access::SharedAccess;
pub use collection::Collection;
pub use group::Group;
pub use handle::{Shared, SharedCommute, SharedRead, SharedWrite};
pub use neardag_comm::{PeerStats, Protocol, RailStats, Thresholds, Traffic, Tuning};
pub use record::{SharedRecordedTask, SharedRecorder, SharedRecording};
pub use reduce::{SharedReduce, SharedReduction};
pub use scope::{SharedScope, SharedTicket};
pub use task::SharedTask;

pub use crate::engines::ranks::codec::Shareable;
pub use crate::engines::ranks::lending::LendingStats;
pub use crate::engines::ranks::options::ReceiveNear;

/// What [`Group::survey`] takes and gives.
pub mod survey {
    pub use neardag_comm::survey::{
        Finding, MESSAGE_BYTES, Path, Plan, Point, SEGMENTS, Survey, Sweep,
    };
}
