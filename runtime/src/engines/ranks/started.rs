//! The transfer tasks of one scope that have been started and not finished, by ticket.
#![forbid(unsafe_code)]

use neardag_comm::Rank;
use neardag_comm::protocol::Ticket;

use super::in_flight::SendBuffer;
use super::operation::Transfer;
use super::transfer_task::TransferToken;

pub(super) struct StartedTask {
    pub(super) token: TransferToken,
    /// The number of a send or a receive, in its present iteration.
    pub(super) count: u64,
    /// For a send, what is to go, once that is known; unless the scope has failed, or a device has it.
    pub(super) send_buffer: Option<SendBuffer>,
    /// For a trace: the rank at the other end, when the task started or its datum came, and the datum's size.
    pub(super) peer: Rank,
    pub(super) began_at: u64,
    pub(super) bytes: usize,
}

impl StartedTask {
    pub(super) fn transfer(&self) -> &Transfer {
        self.token.operation().transfer().expect("the ticket is a send's or a receive's")
    }
}

/// A ticket's low half is an index, and its high half counts the tasks so far. So a lookup needs no hash,
/// a stale ticket finds nothing, and older tickets sort first.
#[derive(Default)]
pub(super) struct Started {
    places: Vec<Option<(Ticket, StartedTask)>>,
    free: Vec<u32>,
    /// How many tasks have ever been added.
    added: u64,
}

fn index_of(ticket: Ticket) -> usize {
    ticket as u32 as usize
}

impl Started {
    pub(super) fn len(&self) -> usize {
        self.places.len() - self.free.len()
    }

    /// How many tasks, or iterations of them, have been finished.
    pub(super) fn finished(&self) -> u64 {
        self.added - self.len() as u64
    }

    #[inline]
    pub(super) fn add(&mut self, task: StartedTask) -> Ticket {
        let index = self.free.pop().unwrap_or_else(|| {
            self.places.push(None);
            (self.places.len() - 1) as u32
        });
        let ticket = self.added << 32 | u64::from(index);
        self.added += 1;
        self.places[index as usize] = Some((ticket, task));
        ticket
    }

    /// `None` if the task has been finished.
    #[inline]
    pub(super) fn find(&self, ticket: Ticket) -> Option<&StartedTask> {
        let (own, task) = self.places[index_of(ticket)].as_ref()?;
        (*own == ticket).then_some(task)
    }

    #[inline]
    pub(super) fn get(&self, ticket: Ticket) -> &StartedTask {
        self.find(ticket).expect("the task is unfinished")
    }

    #[inline]
    pub(super) fn get_mut(&mut self, ticket: Ticket) -> &mut StartedTask {
        let place = self.places[index_of(ticket)].as_mut().filter(|(own, _)| *own == ticket);
        &mut place.expect("the task is unfinished").1
    }

    #[inline]
    pub(super) fn remove(&mut self, ticket: Ticket) -> StartedTask {
        let place = self.places[index_of(ticket)].take_if(|(own, _)| *own == ticket);
        self.free.push(ticket as u32);
        place.expect("a ticket is done once").1
    }
}
