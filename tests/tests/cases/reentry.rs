//! Users' code that runs in the middle of a call on an owned scope, and calls that scope again.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use neardag::{Data, ErrorKind, Extent, Operator, OwnedScope, Payload, Recording, Runtime, Submit};
use neardag_tests::Event;
use neardag_tests::job::Job;

thread_local!(static HOOK: RefCell<Option<Box<dyn FnOnce()>>> = RefCell::new(None));

fn run_hook() {
    if let Some(hook) = HOOK.take() {
        hook();
    }
}

/// A value that runs the hook when it is made.
struct Hooked;

impl Default for Hooked {
    fn default() -> Self {
        run_hook();
        Self
    }
}

impl Payload for Hooked {
    fn extents(&self, _: &mut dyn FnMut(Extent)) {}

    fn pack(&self, _: &mut Vec<u8>) {}

    fn unpack(_: &mut &[u8]) -> Option<Self> {
        Some(Self)
    }
}

/// A capture that runs the hook when it is dropped.
struct HookOnDrop;

impl Drop for HookOnDrop {
    fn drop(&mut self) {
        run_hook();
    }
}

/// An operator that runs the hook when its identity is taken.
struct HookedSum;

impl Operator<u64> for HookedSum {
    fn identity() -> u64 {
        run_hook();
        0
    }

    fn merge(into: &mut u64, from: &u64) {
        *into += from;
    }
}

fn runtime() -> Runtime {
    Runtime::builder().workers(1).submitter_works(false).build().unwrap()
}

/// A recording with a shared task and a temporary, and the temporary's handle, which is stale outside a replay.
fn record_with_temporary(s: &OwnedScope) -> (Recording<'static>, Data<'static, String>) {
    let shared = s.values::<Hooked>("hooked", |_| 0).get(0);
    let mut kept = None;
    let recording = s.record(|r| {
        let temporary = r.own_default::<String>();
        r.submit(temporary.read(), |text| assert!(text.is_empty()));
        r.discard(temporary);
        r.submit(shared.write(), |_| {});
        kept = Some(temporary);
    });
    (recording, kept.unwrap())
}

/// Replays a recording while the hook discards its temporary, and gives the slot to a datum of another type.
fn assert_discard_is_refused(
    s: Rc<OwnedScope>,
    recording: &Recording<'static>,
    temporary: Data<'static, String>,
) {
    let again = Rc::clone(&s);
    HOOK.set(Some(Box::new(move || {
        again.discard(temporary);
        again.own([0x1000_usize; 3]);
    })));
    let failure = (0..6).find_map(|_| {
        s.replay(recording, 1);
        s.wait().err()
    });
    assert!(HOOK.take().is_none());
    let failure = failure.unwrap();
    assert_eq!(failure.kind(), ErrorKind::Misuse);
    assert!(failure.to_string().contains("from inside"), "{failure}");
}

#[test]
fn a_shared_values_default_cannot_discard_a_replays_temporary() {
    let s = Rc::new(runtime().owned_scope().unwrap());
    let (recording, temporary) = record_with_temporary(&s);
    assert_discard_is_refused(s, &recording, temporary);
}

#[test]
fn a_dropped_recordings_destructor_cannot_discard_a_replays_temporary() {
    let s = Rc::new(runtime().owned_scope().unwrap());
    let gate = Arc::new(Event::default());
    // Dropped recordings are freed in batches. This batch is still in use at the next `record`, and so waits for a replay.
    let mut dropped: Vec<_> = (0..63).map(|_| s.record(|_| {})).collect();
    let captured = Arc::new((HookOnDrop, Arc::clone(&gate)));
    dropped.push(s.record(|r| r.submit((), move |()| captured.1.wait(1))));
    s.replay(&dropped[63], 1);
    drop(dropped);
    let (recording, temporary) = record_with_temporary(&s);
    gate.raise();
    s.wait().unwrap();
    assert_discard_is_refused(s, &recording, temporary);
}

#[test]
fn an_operators_identity_cannot_release_a_replica_that_a_replay_reads() {
    Job { ranks: 2, victim: None, over_tcp: false }.run(|_| {
        let rt = runtime();
        let s = Rc::new(rt.world().unwrap().owned_scope().unwrap());
        let values = s.values::<u64>("values", |_| 0);
        let [x, sum] = [0, 1].map(|key| values.get(key));
        let recording = s.record(|r| {
            r.task("read").on_rank(1).submit(x.read(), |x| assert_eq!(*x, 0));
            r.task("add").on_rank(1).submit(sum.reduce(HookedSum), |sum| *sum += 1);
        });
        let again = Rc::clone(&s);
        HOOK.set(Some(Box::new(move || again.release(x))));
        s.replay(&recording, 4);
        assert_eq!(s.wait().unwrap_err().kind(), ErrorKind::Misuse);
        HOOK.take();
    });
}

#[test]
fn a_section_that_a_binding_leaves_open_ends_with_its_scope() {
    let rt = runtime();
    rt.scope(|s| s.any().begin_section(0)).unwrap();
    // Inside a section, this failure would not be the scope's.
    let outcome = rt.scope(|s| s.try_submit((), |()| Err::<(), _>("no pivot")));
    assert!(outcome.unwrap_err().to_string().contains("no pivot"));
    rt.scope(|s| assert!(s.section(0, || {}).is_finished())).unwrap();
}
