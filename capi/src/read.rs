//! Copies a datum out for the submitter.

use std::ffi::{c_int, c_void};

use neardag::Submit;
use neardag::internal::untyped::{Footprint, PackedCopy, Typed};

use crate::enter::{claim, with_scope};
use crate::loans::{Intent, Loan};
use crate::state::ScopeState;
use crate::status::{Failure, Result, checked_slice, misuse, store_result};
use crate::table::Entry;
use crate::types::{neardag_data, neardag_scope};

/// A copy of a datum that is going to be made.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_ticket {
    /// Private.
    pub id: u64,
}

/// Asks for a copy of a datum as the tasks so far will leave it.
fn fetch(s: &ScopeState, handle: neardag_data) -> Result<neardag_ticket> {
    s.check_not_recorded(handle)?;
    let Typed::Bytes(data) = s.datum(handle)?.data.typed() else {
        return Err(misuse("an object cannot be copied as bytes; use neardag_acquire"));
    };
    Ok(neardag_ticket { id: s.add(Entry::Ticket(s.any.fetch(data))) })
}

/// Waits for a ticket's copy, stores it at `into`, and ends the ticket.
unsafe fn redeem(
    s: &ScopeState,
    ticket: neardag_ticket,
    into: *mut c_void,
    bytes: usize,
) -> Result {
    let into = checked_slice(into.cast::<u8>(), bytes, "the place for the copy")?;
    claim(s, &Loan { footprint: Footprint::of_bytes(into.addr(), bytes), intent: Intent::Write })?;
    if !matches!(s.table.borrow().get(ticket.id)?, Entry::Ticket(_)) {
        return Err(misuse("the handle is no ticket"));
    }
    // Waiting can run tasks, so the table must not be borrowed meanwhile.
    let entry = s.table.borrow_mut().remove(ticket.id);
    let Entry::Ticket(ticket) = entry else { unreachable!("it was just looked at") };
    let PackedCopy(copy) = ticket.wait().map_err(|error| Failure::from(error).into_answer())?;
    if copy.len() != bytes {
        return Err(misuse(format!("the datum has {} bytes, not {bytes}", copy.len())));
    }
    // SAFETY: F1.
    unsafe { into.cast::<u8>().copy_from_nonoverlapping(copy.as_ptr(), bytes) };
    Ok(())
}

/// Waits for the tasks so far that write a datum, and copies all its `bytes`, with no gaps. Other tasks go on. For a
/// shared datum, every rank must call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_copy(
    scope: *mut neardag_scope,
    data: neardag_data,
    into: *mut c_void,
    bytes: usize,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_copy", |s| unsafe { redeem(s, fetch(s, data)?, into, bytes) })
}

/// The first half of `neardag_copy`, which does not wait: later tasks do not change the copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_fetch(
    scope: *mut neardag_scope,
    data: neardag_data,
    ticket: *mut neardag_ticket,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_fetch", |s| unsafe { store_result(ticket, || fetch(s, data)) })
}

/// Gives 1 if `neardag_wait` would return at once for a ticket, and otherwise 0. Ranks may differ in this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_is_ready(
    scope: *mut neardag_scope,
    ticket: neardag_ticket,
    answer: *mut c_int,
) -> c_int {
    let is_ready = |s: &ScopeState| match s.table.borrow().get(ticket.id)? {
        Entry::Ticket(ticket) => Ok(ticket.is_ready().into()),
        _ => Err(misuse("the handle is no ticket")),
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_is_ready", |s| unsafe { store_result(answer, || is_ready(s)) })
}

/// The second half of `neardag_copy`: waits for a ticket's copy, and ends the ticket.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_wait(
    scope: *mut neardag_scope,
    ticket: neardag_ticket,
    into: *mut c_void,
    bytes: usize,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_wait", |s| unsafe { redeem(s, ticket, into, bytes) })
}
