//! Gives one scope's exchange what has happened, and carries out what the exchange decides.
#![forbid(unsafe_code)]

use neardag_comm::protocol::{Action, Message, Ticket};

use super::command::{Share, Stretch};
use super::in_flight::{Arrival, Direction, InFlight, SendInFlight};
use super::open_scope::OpenScope;
use super::operation::{Operation, Role};
use super::resources::Resources;
use super::started::StartedTask;
use super::transfer_task::{Numbers, TransferToken};
use super::{failure, receiving, sending};

/// Starts a transfer task that is ready.
pub(super) fn start(scope: &mut OpenScope, token: TransferToken, resources: &mut Resources) {
    scope.notice_failure();
    let numbers = token.numbers();
    let own_count = || token.operation().transfer().map_or(0, |transfer| transfer.count);
    let count = numbers.as_ref().map_or_else(own_count, |numbers| numbers.counts[0]);
    let peer = token.operation().transfer().map_or(scope.rank, |transfer| transfer.peer);
    let began_at = resources.trace_time();
    let ticket = scope.started.add(StartedTask {
        token,
        count,
        send_buffer: None,
        peer,
        began_at,
        bytes: 0,
    });
    let exchange = &mut scope.exchange;
    match scope.started.get(ticket).token.operation() {
        Operation::Send(_) | Operation::HandIn(_) => sending::start(scope, ticket, resources),
        Operation::Receive(transfer) => {
            exchange.handle_receive(ticket, (transfer.peer, count), transfer.tag);
        }
        Operation::Gather(_) => start_gathering(scope, ticket, numbers),
        Operation::Agree { last: false, call: Some(call) } => {
            exchange.handle_read(ticket, call.clone())
        }
        &Operation::Agree { last, .. } => exchange.handle_agreement(ticket, last),
        &Operation::Throttle { entries } => exchange.handle_throttle(ticket, entries),
    }
}

fn start_gathering(scope: &mut OpenScope, ticket: Ticket, numbers: Option<Numbers>) {
    let Operation::Gather(gathering) = scope.started.get(ticket).token.operation() else { return };
    let exchange = &mut scope.exchange;
    match (&gathering.role, numbers) {
        (&Role::Contributor((owner, count)), numbers) => {
            exchange.handle_gather(ticket, (owner, numbers.map_or(count, |own| own.counts[0])));
        }
        (Role::Owner { epoch, tag, contributors }, None) => {
            exchange.handle_merge(ticket, *epoch, *tag, contributors);
        }
        (Role::Owner { tag, contributors, .. }, Some(Numbers { epoch, counts })) => {
            let contributors: Vec<_> =
                contributors.iter().map(|&(rank, _)| rank).zip(counts).collect();
            exchange.handle_merge(ticket, epoch, *tag, &contributors);
        }
    }
}

pub(super) fn begin_stretch(scope: &mut OpenScope, stretch: Stretch) {
    let exchange = &mut scope.exchange;
    for (peer, cycle) in &stretch.entries {
        exchange.handle_entries(*peer, cycle, stretch.iterations);
    }
    for (peer, promise) in stretch.promises {
        exchange.handle_promise(peer, promise);
    }
    for (Share { id: (owner, first), tag, description }, step) in stretch.shares {
        for iteration in 0..stretch.iterations {
            exchange.handle_share((owner, first + iteration * step), tag, description.clone());
        }
    }
}

/// Does everything that the exchange has decided.
#[inline]
pub(super) fn act(scope: &mut OpenScope, resources: &mut Resources) {
    while let Some(action) = scope.exchange.poll() {
        match action {
            Action::SendFrame { to, frame } => {
                let message = Message::Scope { id: scope.id, frame };
                resources.network.send(scope.world_rank(to), message, None);
            }
            Action::SendData { to, frame, tickets, version } => {
                let first = scope.started.get_mut(tickets[0]);
                // A total goes to whichever rank has ordered it.
                first.peer = to;
                let buffer = first.send_buffer.take();
                let buffer =
                    buffer.unwrap_or_else(|| sending::find_now(first.transfer(), resources));
                scope.send_data(to, frame, SendInFlight { buffer, tickets, version }, resources);
            }
            Action::Receive { ticket, body, is_notice, relays } => {
                receiving::receive(scope, Arrival { ticket, body, is_notice }, relays, resources);
            }
            Action::ReceiveTotal { ticket, from, share, body, is_notice } => {
                receiving::receive_total(
                    scope,
                    Arrival { ticket, body, is_notice },
                    (from, share),
                    resources,
                );
            }
            Action::Decline(body) => resources.network.decline(body),
            Action::Done(ticket) => scope.finish(ticket, None, resources),
            Action::Fail(cause) => {
                scope.state.failures.fail_scope(scope.scope_number, failure::to_error(cause));
            }
        }
    }
}

/// The network has let go of a send or a receive. Unless that `is_whole`, its peer was lost.
pub(super) fn complete(
    scope: &mut OpenScope,
    done: InFlight,
    is_whole: bool,
    resources: &mut Resources,
) {
    scope.in_flight -= 1;
    match done.direction {
        Direction::Send(send) => sending::complete(scope, send, resources),
        Direction::Receive(receive) => receiving::complete(scope, *receive, is_whole, resources),
    }
}
