//! The communication thread: it drives the courier whenever no worker does, and sleeps when idle.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use super::mailbox::Mailbox;
use crate::sync::lock;

/// An answer often comes within this, which is about what sleeping and waking would cost.
const SPIN: Duration = Duration::from_micros(30);
/// While workers drive, naps double from the one to the other. Each takes a core from a worker for
/// some microseconds.
const FIRST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(1);

pub(super) fn serve(mailbox: &Mailbox) {
    let (mut busy_at, mut nap, mut process_ended) = (Instant::now(), FIRST_NAP, false);
    loop {
        let (naps, leaving) = mailbox.look_around();
        if naps && !process_ended {
            mailbox.waker.nap(nap).wait();
            nap = LONGEST_NAP.min(2 * nap);
            continue;
        }
        nap = FIRST_NAP;
        let mut held = lock(&mailbox.courier);
        let Some((courier, _)) = held.as_mut() else { return };
        std::mem::take(&mut process_ended).then(|| courier.network().check_processes());
        let busy = courier.round();
        if leaving && courier.take_leave() {
            return held.take().into_iter().for_each(|(courier, _)| courier.close());
        }
        let next_look = courier.look_for_trouble();
        if busy {
            busy_at = Instant::now();
        } else if busy_at.elapsed() < SPIN {
            drop(held);
            std::thread::yield_now();
        } else if let Some(sleep) = courier.network().prepare_sleep(next_look)
            && mailbox.may_sleep(leaving)
        {
            drop(held);
            process_ended = sleep.wait();
        }
    }
}
