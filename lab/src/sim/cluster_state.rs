//! The state of a simulated job: its ranks, and what is on its way between them.

use neardag::internal::protocol::{Exchange, Frame, Members, Ticket, Tickets};
use rustc_hash::FxHashMap;

use super::agenda::Agenda;
use super::elsewhere::Request;
use super::network::Network;
use super::simulation::Simulation;
use super::timers::Timers;

pub(super) struct Cluster<'m> {
    pub(super) ranks: Vec<Rank<'m>>,
    /// By rank, when its own next event is.
    pub(super) timers: Timers,
    /// Each event has the rank at which it happens.
    pub(super) agenda: Agenda<(usize, Event)>,
    pub(super) network: Network,
    pub(super) now: f64,
    /// What a rank's protocol has failed with.
    pub(super) failure: Option<String>,
}

pub(super) struct Rank<'m> {
    pub(super) simulation: Simulation<'m>,
    /// The runtime's own protocol. A ticket is a task's number.
    pub(super) exchange: Exchange<Body, &'static str>,
    /// What the submitter has asked of the engine, and the engine has not yet taken.
    pub(super) batch: Vec<(Request, usize)>,
    /// When each send or agreement that is under way began.
    pub(super) began: FxHashMap<usize, f64>,
}

/// What a frame has with it.
#[derive(Default)]
pub(super) struct Body {
    pub(super) bytes: u64,
    /// Set if the bytes wait at the sender until the receiver asks for them.
    pub(super) offer: Option<Box<Offer>>,
}

pub(super) struct Offer {
    pub(super) holder: usize,
    pub(super) send: Send,
}

/// What ends when a datum has gone.
#[derive(Default)]
pub(super) struct Send {
    pub(super) tickets: Tickets,
    pub(super) version: Option<u128>,
}

/// A receive that has met its datum.
pub(super) struct Receive {
    pub(super) ticket: Ticket,
    pub(super) bytes: u64,
    pub(super) began: f64,
    /// The ranks that the datum goes on to, each with its frame.
    pub(super) relays: Vec<(u32, Frame)>,
}

/// What travels from one rank to another as a unit.
pub(super) enum Payload {
    Frames {
        from: usize,
        frames: Vec<(Frame, Body)>,
    },
    /// The bytes of an offer.
    Datum(Receive),
}

pub(super) enum Event {
    Asked(Request, usize),
    /// A task that no worker runs is over. It began at this time.
    Ends {
        task: usize,
        began: f64,
    },
    /// The receiver's request for the bytes of an offer has come.
    Fetched {
        to: usize,
        send: Send,
        receive: Receive,
    },
    Sent(Send),
    /// The first of so many bytes have come.
    Arrives(Payload, u64),
    /// The last of them have.
    Arrived(Payload, u64),
    /// The engine has taken them in.
    Received(Payload),
}

impl<'m> Cluster<'m> {
    pub(super) fn new(simulations: Vec<Simulation<'m>>, network: Network) -> Self {
        let size = simulations.len();
        let rank = |(simulation, rank)| Rank {
            simulation,
            exchange: Exchange::new(rank, Members::world(size as u32)),
            batch: Vec::new(),
            began: FxHashMap::default(),
        };
        Self {
            ranks: simulations.into_iter().zip(0..).map(rank).collect(),
            timers: Timers::new(size),
            agenda: Agenda::new(),
            network,
            now: 0.0,
            failure: None,
        }
    }
}
