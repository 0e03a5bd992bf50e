//! Times exchanges of messages. Rank 0 leads, and every other rank answers.

use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::protocol::Message;
use crate::{Error, Event, GatherFn, Network, PeerStats, Rank, Settings, TransferBuffer, Tuning};

/// An idle side spins until it has been idle for this long.
const SPIN: Duration = Duration::from_micros(50);
/// An idle side then gives way to other threads until it has been idle for this long, and then
/// sleeps.
const YIELD: Duration = Duration::from_millis(2);
/// The least time-out with several networks, since each sends no heartbeats while another is
/// measured.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A stream of requests, each with its reply.
#[derive(Clone, Copy, Debug)]
pub struct Drill<'a> {
    /// Which of the probe's tunings to use.
    pub tuning: usize,
    /// The sizes of a request's segments.
    pub segments: &'a [usize],
    /// The size of a reply.
    pub reply_bytes: u32,
    /// How many requests are under way at once.
    pub depth: usize,
    /// For how long new requests are started.
    pub duration: Duration,
}

/// What a [`Drill`] came to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DrillTiming {
    /// Requests answered per second, from the first's start to the last's end.
    pub rate: f64,
    /// The median time between replies. At depth one this is the round trip.
    pub median: Duration,
}

enum ProbeBuffer {
    Out(Rc<[Vec<u8>]>),
    /// Room for a request, with the size of the reply that it wants; or room for a reply.
    In(Vec<u8>, Option<u32>),
}

impl TransferBuffer for ProbeBuffer {
    fn segments(&self) -> usize {
        if let Self::Out(segments) = self { segments.len() } else { 0 }
    }

    fn segment(&self, index: usize) -> &[u8] {
        if let Self::Out(segments) = self { &segments[index] } else { &[] }
    }

    fn room(&mut self) -> &mut [u8] {
        if let Self::In(room, _) = self { room } else { &mut [] }
    }
}

/// What has ended a spell of listening.
enum Heard {
    /// A reply to one of this rank's requests has arrived.
    Reply,
    /// Rank 0 moves on to the next network, or a peer has confirmed what rank 0 told it.
    Next,
    /// Rank 0 has made its last drill.
    Bye,
}

/// A network for each of some tunings, apart from the one that tasks use.
pub struct ProbeNetworks {
    networks: Vec<Network<ProbeBuffer>>,
    /// By peer, the network that it listens to.
    listening: FxHashMap<Rank, usize>,
    /// Receive buffers that are free for reuse.
    rooms: Vec<Vec<u8>>,
    /// The bytes of the last reply, which are sent again while the size stays the same.
    reply: Rc<[Vec<u8>]>,
}

impl std::fmt::Debug for ProbeNetworks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ProbeNetworks").field(&self.networks).finish()
    }
}

impl ProbeNetworks {
    /// Starts a network for each of `tunings`, of which there must be one at least, and which every
    /// rank must give alike. Rank 0 then makes its drills while the others [`serve`](Self::serve),
    /// and all [`close`](Self::close).
    ///
    /// # Errors
    /// As [`Network::join`].
    pub fn join(
        rank: Rank,
        gather: &mut GatherFn<'_>,
        timeout: Duration,
        tunings: &[Tuning],
    ) -> Result<Self, Error> {
        let timeout = if tunings.len() > 1 { timeout.max(SHORTEST_TIMEOUT) } else { timeout };
        let join = |&tuning| Network::join(rank, gather, Settings { timeout, tuning });
        let mut networks = tunings.iter().map(join).collect::<Result<Vec<_>, _>>()?;
        let mut listening = FxHashMap::default();
        if rank == 0 {
            for peer in 1..networks[0].size() {
                networks[0].watch(peer);
                listening.insert(peer, 0);
            }
        }
        Ok(Self { networks, listening, rooms: Vec::new(), reply: Rc::new([Vec::new()]) })
    }

    pub(super) fn first(&self) -> &Network<impl TransferBuffer> {
        &self.networks[0]
    }

    /// What has passed to each peer under one tuning.
    pub fn stats(&self, tuning: usize) -> Vec<PeerStats> {
        self.networks[tuning].stats()
    }

    /// Answers requests until something else is heard.
    fn listen(&mut self, tuning: usize) -> Result<Heard, Error> {
        let network = &mut self.networks[tuning];
        let mut idle_since = None;
        loop {
            match network.next_event() {
                Some(Event::Message(_, Message::Drill { reply, answer }, body)) => {
                    let mut room = self.rooms.pop().unwrap_or_default();
                    room.resize(body.bytes(), 0);
                    let buffer = ProbeBuffer::In(room, (!answer).then_some(reply));
                    if let Some(pull) = network.fetch(body, buffer) {
                        network.finish_pull(pull);
                    }
                }
                Some(Event::Message(_, message, body)) => {
                    network.decline(body);
                    return Ok(if message == (Message::Farewell {}) {
                        Heard::Next
                    } else {
                        Heard::Bye
                    });
                }
                Some(Event::Complete { buffer: ProbeBuffer::In(room, wanted), .. }) => {
                    self.rooms.push(room);
                    let Some(bytes) = wanted else { return Ok(Heard::Reply) };
                    if self.reply[0].len() != bytes as usize {
                        self.reply = Rc::new([vec![1; bytes as usize]]);
                    }
                    let reply = ProbeBuffer::Out(Rc::clone(&self.reply));
                    network.send(0, Message::Drill { reply: 0, answer: true }, Some(reply));
                }
                Some(Event::Complete { .. } | Event::LauncherEnded) => {}
                Some(Event::Lost { peer, cause, .. }) => {
                    return Err(Error::PeerLost { peer, cause });
                }
                None if network.progress() => idle_since = None,
                None => match idle_since.get_or_insert_with(Instant::now).elapsed() {
                    idle if idle < SPIN => std::hint::spin_loop(),
                    idle if idle < YIELD => std::thread::yield_now(),
                    _ => network.sleep(Duration::MAX),
                },
            }
        }
    }

    /// Answers rank 0 until rank 0 dismisses this rank.
    ///
    /// # Errors
    /// If rank 0 is lost.
    pub fn serve(&mut self) -> Result<(), Error> {
        for tuning in (0..self.networks.len()).cycle() {
            self.networks[tuning].watch(0);
            let heard = self.listen(tuning)?;
            self.networks[tuning].send(0, Message::Farewell {}, None);
            self.networks[tuning].drain();
            if let Heard::Bye = heard {
                break;
            }
        }
        Ok(())
    }

    /// Tells a peer something on the network that it listens to, and waits for it to have heard.
    fn tell(&mut self, peer: Rank, message: Message) -> Result<(), Error> {
        let tuning = self.listening[&peer];
        self.networks[tuning].send(peer, message, None);
        self.listening.insert(peer, (tuning + 1) % self.networks.len());
        self.listen(tuning)?;
        Ok(())
    }

    /// Runs a drill with a peer, after one exchange to warm up.
    ///
    /// # Errors
    /// If a rank is lost.
    pub fn drill(&mut self, peer: Rank, drill: Drill<'_>) -> Result<DrillTiming, Error> {
        // Each `Farewell` moves the peer on to the next network.
        while self.listening[&peer] != drill.tuning {
            self.tell(peer, Message::Farewell {})?;
        }
        let request: Rc<[_]> = drill.segments.iter().map(|&bytes| vec![1; bytes]).collect();
        let ask = |probe: &mut Self| {
            let message = Message::Drill { reply: drill.reply_bytes, answer: false };
            probe.networks[drill.tuning].send(
                peer,
                message,
                Some(ProbeBuffer::Out(Rc::clone(&request))),
            );
        };
        ask(self);
        self.listen(drill.tuning)?;
        let start = Instant::now();
        let mut last = Duration::ZERO;
        let mut gaps = Vec::new();
        let mut under_way = drill.depth.max(1);
        for _ in 0..under_way {
            ask(self);
        }
        while under_way > 0 {
            self.listen(drill.tuning)?;
            let now = start.elapsed();
            gaps.push(now - last);
            last = now;
            if now < drill.duration { ask(self) } else { under_way -= 1 }
        }
        gaps.sort_unstable();
        Ok(DrillTiming {
            rate: gaps.len() as f64 / last.as_secs_f64(),
            median: gaps[gaps.len() / 2],
        })
    }

    /// On rank 0, lets every other rank return from [`serve`](Self::serve).
    ///
    /// # Errors
    /// If a rank is lost.
    pub fn dismiss(&mut self) -> Result<(), Error> {
        let peers: Vec<_> = self.listening.keys().copied().collect();
        for peer in peers {
            self.tell(peer, Message::Bye { opened: Vec::new() })?;
        }
        Ok(())
    }

    /// Waits for all ranks to be done, lest one take another's leaving for a loss, and closes.
    ///
    /// # Errors
    /// If the ranks cannot meet.
    pub fn close(self, gather: &mut GatherFn<'_>) -> Result<(), Error> {
        gather(&[])?;
        Ok(())
    }
}
