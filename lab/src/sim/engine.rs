//! A simulated rank's progress engine. It drives the runtime's own `Exchange`, and gives the network what that decides.

use std::collections::BTreeMap;

use neardag::internal::protocol::{Action, Frame, Outgoing, mix};

use super::cluster_state::{Body, Cluster, Event, Offer, Payload, Receive, Send};
use super::elsewhere::Request;
use crate::workload::Crossing;

/// As in the runtime, the engine takes a busy submitter's commands when so many have collected.
const COMMANDS_PER_BATCH: usize = 64;

/// By receiver, the frames of one round. They go as one message.
type Outbox = BTreeMap<usize, Vec<(Frame, Body)>>;

impl Cluster<'_> {
    pub(super) fn handle(&mut self, rank: usize, event: Event) {
        let now = self.now;
        let mut outbox = Outbox::new();
        match event {
            Event::Asked(request, task) => return self.ask(rank, request, task),
            Event::Ends { task, began } => {
                return self.ranks[rank].simulation.finish_elsewhere(task, began..now);
            }
            Event::Fetched { to, send, receive } => {
                let bytes = receive.bytes;
                let first = self.network.depart(rank, now, bytes);
                self.agenda.add(first, (to, Event::Arrives(Payload::Datum(receive), bytes)));
                // The sender has its datum back when the receiver's answer comes.
                let answered = first + self.network.on_link(bytes) + self.network.latency;
                return self.agenda.add(answered, (rank, Event::Sent(send)));
            }
            Event::Arrives(payload, bytes) => {
                let last = self.network.land(rank, now, bytes);
                return self.agenda.add(last, (rank, Event::Arrived(payload, bytes)));
            }
            Event::Arrived(payload, bytes) => {
                let done = self.work(rank, self.network.receiving_time(bytes));
                return self.agenda.add(done, (rank, Event::Received(payload)));
            }
            Event::Sent(send) => self.end_send(rank, send),
            Event::Received(Payload::Datum(receive)) => {
                self.end_receive(rank, receive, &mut outbox)
            }
            Event::Received(Payload::Frames { from, frames }) => {
                for (frame, body) in frames {
                    let bytes = body.bytes;
                    self.ranks[rank].exchange.handle_frame(from as u32, frame, body, bytes);
                }
            }
        }
        self.act(rank, outbox);
    }

    /// Gives the engine work for `time`, and returns when that is done. A busy rank's tasks are held up by as much,
    /// unless their times are from a trace, and so have that in them.
    fn work(&mut self, rank: usize, time: f64) -> f64 {
        let simulation = &mut self.ranks[rank].simulation;
        if !simulation.has_free_core() && simulation.model.dag().recorded.is_none() {
            simulation.elsewhere.owed += time;
        }
        self.network.work(rank, self.now, time)
    }

    fn ask(&mut self, rank: usize, request: Request, task: usize) {
        let own = &mut self.ranks[rank];
        let model = own.simulation.model;
        let Some(crossing) = model.dag().crossing_of(task) else {
            let ends = self.now + model.dag().tasks[task].work * model.work_unit;
            return self.agenda.add(ends, (rank, Event::Ends { task, began: self.now }));
        };
        own.batch.push((request, task));
        let is_result = request == Request::Ready && matches!(crossing, Crossing::Send(_));
        if is_result || own.batch.len() >= COMMANDS_PER_BATCH {
            self.take_batch(rank);
        }
    }

    /// The engine carries out the commands that have collected.
    pub(super) fn take_batch(&mut self, rank: usize) {
        let own = &mut self.ranks[rank];
        let dag = own.simulation.model.dag();
        // A trace does not have all the audit's entries, and so is simulated with none.
        let is_audited = dag.recorded.is_none();
        for (request, task) in own.batch.drain(..) {
            let ticket = task as u64;
            match (request, dag.crossing_of(task).expect("only crossings are batched")) {
                (Request::Submitted, Crossing::Send(passage) | Crossing::Receive(passage))
                    if is_audited =>
                {
                    own.exchange.handle_entry(passage.peer, 0, "a transfer");
                }
                (Request::Submitted, Crossing::Expiry { peer }) => {
                    own.exchange.handle_entry(peer, 0, "an expiry")
                }
                (Request::Submitted, _) => {}
                (Request::Ready, Crossing::Send(passage)) => {
                    own.began.insert(task, self.now);
                    // Sends that follow the same task, and have the same datum and tag, have the same bytes.
                    let writer = dag.after[task].last().map_or(0, |&writer| u64::from(writer) + 1);
                    let contents = mix(mix(writer, passage.tag.into()), passage.bytes);
                    own.exchange.handle_ready(Outgoing {
                        ticket,
                        destination: (passage.peer, passage.count.into()),
                        tag: passage.tag,
                        version: u128::from(passage.datum) << 64 | u128::from(contents),
                        bytes: passage.bytes,
                        eager: passage.bytes <= self.network.rendezvous_bytes,
                    });
                }
                (Request::Ready, Crossing::Receive(passage)) => {
                    own.exchange.handle_receive(
                        ticket,
                        (passage.peer, passage.count.into()),
                        passage.tag,
                    );
                }
                (Request::Ready, Crossing::Expiry { .. }) => {
                    self.agenda.add(self.now, (rank, Event::Ends { task, began: self.now }));
                }
                (Request::Ready, Crossing::Agreement) => {
                    own.began.insert(task, self.now);
                    own.exchange.handle_agreement(ticket, false);
                }
            }
        }
        self.act(rank, Outbox::new());
    }

    /// Does all that a rank's exchange has decided, and sends the frames of this round.
    fn act(&mut self, rank: usize, mut outbox: Outbox) {
        while let Some(action) = self.ranks[rank].exchange.poll() {
            match action {
                Action::SendFrame { to, frame } => {
                    outbox.entry(to as usize).or_default().push((frame, Body::default()))
                }
                Action::SendData { to, frame, tickets, version } => {
                    let dag = self.ranks[rank].simulation.model.dag();
                    let Some(Crossing::Send(passage)) = dag.crossing_of(tickets[0] as usize) else {
                        unreachable!("only a send has data");
                    };
                    let body = self.body(rank, passage.bytes, Send { tickets, version });
                    outbox.entry(to as usize).or_default().push((frame, body));
                }
                Action::Receive { ticket, body: Body { bytes, offer }, relays, .. } => {
                    let receive = Receive { ticket, bytes, began: self.now, relays };
                    let Some(Offer { holder, send }) = offer.map(|offer| *offer) else {
                        self.end_receive(rank, receive, &mut outbox);
                        continue;
                    };
                    let asked = self.network.depart(rank, self.now, 0);
                    self.agenda.add(asked, (holder, Event::Fetched { to: rank, send, receive }));
                }
                Action::Done(ticket) => self.end_begun(rank, ticket as usize),
                Action::Fail(failure) => self.failure = Some(failure.text),
                Action::Decline(_) => {}
                Action::ReceiveTotal { .. } => {
                    unreachable!("a total is simulated as any other transfer")
                }
            }
        }
        for (to, frames) in outbox {
            let carried = frames
                .iter()
                .filter(|(_, body)| body.offer.is_none())
                .map(|(_, body)| body.bytes)
                .sum();
            let ready = self.work(rank, self.network.per_message);
            self.network.messages += 1;
            let first = self.network.depart(rank, ready, carried);
            self.agenda
                .add(first, (to, Event::Arrives(Payload::Frames { from: rank, frames }, carried)));
        }
    }

    /// A small datum is copied into its message, which ends its `send`. A large one is only offered.
    fn body(&mut self, holder: usize, bytes: u64, send: Send) -> Body {
        if bytes > self.network.rendezvous_bytes {
            return Body { bytes, offer: Some(Box::new(Offer { holder, send })) };
        }
        self.end_send(holder, send);
        Body { bytes, offer: None }
    }

    fn end_send(&mut self, rank: usize, Send { tickets, version }: Send) {
        if let Some(version) = version {
            self.ranks[rank].exchange.handle_sent(version);
        }
        for ticket in tickets {
            self.end_begun(rank, ticket as usize);
        }
    }

    fn end_receive(
        &mut self,
        rank: usize,
        Receive { ticket, bytes, began, relays }: Receive,
        outbox: &mut Outbox,
    ) {
        for (to, frame) in relays {
            let body = self.body(rank, bytes, Send::default());
            outbox.entry(to as usize).or_default().push((frame, body));
        }
        self.agenda.add(self.now, (rank, Event::Ends { task: ticket as usize, began }));
    }

    fn end_begun(&mut self, rank: usize, task: usize) {
        let began = self.ranks[rank].began.remove(&task).unwrap_or(self.now);
        self.agenda.add(self.now, (rank, Event::Ends { task, began }));
    }
}
