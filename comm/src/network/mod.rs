//! Messages between the ranks of one job, with word of any rank that is lost.
//!
//! [`Network::send`] only queues. Whatever has been queued for a peer by the next
//! [`flush`](Network::flush) leaves together.
//!
//! A *port* is one UCX worker, and a *link* joins one of this rank's ports to one of a peer's. A
//! *packet* is one UCX message on a link: a batch of small messages, one large datum, or a *stripe*
//! of one.
//!
//! `state` has the [`Network`] itself, whose methods lie in `connect`, `send`, `receive`, `pull`,
//! `sleep`, `loss` and `close`. The other files hold its parts.

mod body;
mod close;
mod connect;
mod device_path;
mod event;
mod lease;
mod lifeline;
mod loss;
mod outbox;
mod packet;
mod peer;
mod peer_table;
mod pull;
mod receive;
mod send;
mod sleep;
mod state;
mod waker;

pub use self::connect::Settings;
pub use self::event::{Body, Event};
pub use self::pull::Pull;
pub use self::state::Network;
pub use self::waker::{PreparedWait, Waker};
