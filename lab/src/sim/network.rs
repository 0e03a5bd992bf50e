//! The links between simulated ranks, and the time that each rank's progress engine takes.
//!
//! A rank sends one datum at a time, and receives one at a time, each at the full bandwidth. A message without a datum
//! passes those that are queued, unless the network keeps all in order. The network itself is never the limit.

use super::model::Model;
use crate::Parameters;

pub(super) struct Network {
    pub(super) latency: f64,
    /// The time of a byte on a link, and of taking one in.
    per_byte: f64,
    per_received_byte: f64,
    /// A core's time for a message, at each end.
    pub(super) per_message: f64,
    is_in_order: bool,
    /// A larger datum is only offered, and goes when its receiver asks for it.
    pub(super) rendezvous_bytes: u64,
    /// By rank, until when each is taken.
    sending_until: Vec<f64>,
    receiving_until: Vec<f64>,
    engine_until: Vec<f64>,
    pub(super) messages: u64,
    pub(super) bytes: u64,
}

/// Takes something that serves one user at a time, for `time` from `now` or from when it is free. Returns when that starts.
fn occupy(until: &mut f64, now: f64, time: f64) -> f64 {
    let start = until.max(now);
    *until = start + time;
    start
}

impl Network {
    pub(super) fn new(parameters: &Parameters, model: &Model, ranks: usize) -> Self {
        let ns = model.second * 1e-9;
        Self {
            latency: parameters.network_latency_ns * ns,
            per_byte: ns / parameters.network_gb_s,
            per_received_byte: parameters.receive_gb_s.map_or(0.0, |rate| ns / rate),
            per_message: parameters.message_ns.unwrap_or(Parameters::MESSAGE_NS) * ns,
            is_in_order: parameters.network_in_order,
            rendezvous_bytes: parameters.rendezvous_bytes,
            sending_until: vec![0.0; ranks],
            receiving_until: vec![0.0; ranks],
            engine_until: vec![0.0; ranks],
            messages: 0,
            bytes: 0,
        }
    }

    /// Sends `bytes`. Returns when their first reaches the receiver.
    pub(super) fn depart(&mut self, from: usize, now: f64, bytes: u64) -> f64 {
        self.bytes = self.bytes.saturating_add(bytes);
        let time = self.on_link(bytes);
        let passes = bytes == 0 && !self.is_in_order;
        let start = if passes { now } else { occupy(&mut self.sending_until[from], now, time) };
        start + self.latency
    }

    /// The first of `bytes` has reached a rank. Returns when the last has.
    pub(super) fn land(&mut self, to: usize, now: f64, bytes: u64) -> f64 {
        let time = self.on_link(bytes);
        if bytes == 0 { now } else { occupy(&mut self.receiving_until[to], now, time) + time }
    }

    pub(super) fn on_link(&self, bytes: u64) -> f64 {
        bytes as f64 * self.per_byte
    }

    /// A core's time to take in a message with so many bytes.
    pub(super) fn receiving_time(&self, bytes: u64) -> f64 {
        self.per_message + bytes as f64 * self.per_received_byte
    }

    /// Gives a rank's engine, which one thread drives at a time, work for `time`. Returns when that is done.
    pub(super) fn work(&mut self, rank: usize, now: f64, time: f64) -> f64 {
        occupy(&mut self.engine_until[rank], now, time) + time
    }
}
