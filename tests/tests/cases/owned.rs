//! Scopes that are values.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use neardag::{Data, ErrorKind, Handle, OwnedScope, Recording, Runtime, Submit, Sum};
use neardag_tests::{Event, runtime};

struct Counter {
    scope: OwnedScope,
    count: Data<'static, u64>,
    step: Recording<'static>,
}

impl Counter {
    fn new(rt: &Runtime) -> Self {
        let scope = rt.owned_scope().unwrap();
        let count = scope.own(0);
        let step = scope
            .record(|r| (0..10).for_each(|_| r.submit(count.reduce(Sum), |count| *count += 1)));
        Self { scope, count, step }
    }

    fn step(&self) -> u64 {
        self.scope.replay(&self.step, 1);
        self.scope.inspect(self.count, |count| *count).unwrap()
    }
}

#[test]
fn it_moves_between_threads_with_tasks_pending_and_outlives_its_runtime() {
    let mut counter = Counter::new(&runtime(2));
    for round in 1..=20 {
        counter.scope.replay(&counter.step, 1);
        counter = std::thread::spawn(move || {
            assert_eq!(counter.step(), 20 * round);
            counter
        })
        .join()
        .unwrap();
    }
    counter.scope.end().unwrap();
}

#[test]
fn its_tasks_run_while_the_host_is_elsewhere_and_other_scopes_are_open() {
    let rt = runtime(1);
    let counters = [Counter::new(&rt), Counter::new(&rt)];
    let done = Arc::new(Event::default());
    for round in 1..=3 {
        assert_eq!(counters.each_ref().map(Counter::step), [10 * round as u64; 2]);
        let for_task = Arc::clone(&done);
        counters[0].scope.submit((), move |()| for_task.raise());
        done.wait(round);
        rt.scope(|s| s.submit((), |()| {})).unwrap();
    }
}

#[test]
fn it_lends_a_datum_in_place_between_tasks() {
    let scope = runtime(2).owned_scope().unwrap();
    let values = vec![1_u64; 1000];
    let address = values.as_ptr();
    let x = scope.adopt(values);
    let total = scope.own(0);
    for part in scope.split(x, 100) {
        scope.submit((part.read(), total.reduce(Sum)), |(part, total)| {
            *total += part.iter().sum::<u64>()
        });
    }
    scope
        .modify(x, |x| {
            assert_eq!(x.as_ptr(), address);
            x.fill(2);
        })
        .unwrap();
    scope.submit((x.read(), total.write()), |(x, total)| *total += x[999]);
    assert_eq!(scope.inspect(total, |total| *total).unwrap(), 1002);

    let list = scope.own(Vec::<u8>::new());
    scope.modify(list, |list| list.resize(1 << 20, 0)).unwrap();
    scope.wait().unwrap();
    assert!(scope.memory().reserved_bytes > 1 << 20);
    scope.modify(x, |_| scope.submit(x.read(), |_| {})).unwrap();
    assert!(scope.wait().unwrap_err().to_string().contains("inside `modify`"));
}

#[test]
fn every_call_refuses_the_handles_of_another_owned_scope_even_one_that_has_ended() {
    type Misuse = fn(&OwnedScope, Data<'static, [u64]>, &Recording<'static>);
    let misuses: [Misuse; 12] = [
        |s, x, _| s.submit(x.write(), |x| x.fill(1)),
        |s, x, _| s.submit(x.reduce(Sum), |x| x.fill(1)),
        |s, x, _| s.task("").blocking().submit(x.read(), |_| {}),
        |s, x, _| s.replay(&s.record(|r| r.submit(x.write(), |_| {})), 1),
        |s, x, _| s.submit(s.split(x, 2).pop().map(|part| part.write()), |_| {}),
        |s, x, _| s.submit(s.reduction(x, || vec![0; 4], |_, _| {}).reduce(), |_| {}),
        |s, x, _| _ = s.inspect(x, |_| ()),
        |s, x, _| _ = s.modify(x, |x| x.fill(1)),
        |s, x, _| _ = s.fetch(x).wait(),
        |s, x, _| s.discard(x),
        |s, x, _| s.recover(x),
        |s, _, recording| s.replay(recording, 1),
    ];
    for (index, misuse) in misuses.into_iter().enumerate() {
        for has_ended in [false, true] {
            let first = runtime(1).owned_scope().unwrap();
            let x = first.adopt(vec![7_u64; 4]);
            let recording = first.record(|r| r.submit(x.write(), |x| x.fill(1)));
            let first = Some(first).filter(|_| !has_ended);
            // This scope may be given the very slot that `x` had.
            let second = runtime(1).owned_scope().unwrap();
            let own = second.adopt(vec![7_u64; 4]);
            second.submit(own.read(), |own| assert_eq!(own, [7; 4]));
            misuse(&second, x, &recording);
            assert_eq!(second.end().unwrap_err().kind(), ErrorKind::Misuse, "misuse {index}");
            if let Some(first) = first {
                assert_eq!(first.inspect(x, <[u64]>::to_vec).unwrap(), [7; 4]);
            }
        }
    }
    let rt = runtime(1);
    let [first, second] = [(); 2].map(|()| rt.owned_scope().unwrap());
    second.values::<String>("of another type", |_| 0);
    second.submit(Handle::write(first.slices::<u64>("x", |_| 0, |_| 9).get(0)), |x| x.fill(1));
    assert!(second.wait().unwrap_err().to_string().contains("another scope"));
}

#[test]
fn leaking_it_is_sound_and_its_tasks_go_on() {
    let rt = runtime(2);
    let counter = Counter::new(&rt);
    let (completer, completion) = neardag::completion();
    let done = Arc::new(Event::default());
    let for_task = Arc::clone(&done);
    counter.scope.task("").deferred().submit_async(counter.count.write(), async |count| {
        completion.await.map(|value| *count = value)
    });
    counter.scope.replay(&counter.step, 3);
    counter.scope.submit(counter.count.read(), move |count| {
        assert_eq!(*count, 35);
        for_task.raise();
    });
    let Counter { scope, step, .. } = counter;
    std::mem::forget(scope);
    drop((step, rt));
    completer.complete(5);
    done.wait(1);
}

#[test]
fn its_own_task_may_drop_it_but_not_wait_for_it() {
    let rt = runtime(1);
    for waits in [false, true] {
        let holder = Arc::new(Mutex::new(Some(rt.owned_scope().unwrap())));
        let for_task = Arc::clone(&holder);
        let (sender, receiver) = std::sync::mpsc::channel();
        let guard = holder.lock().unwrap();
        let scope = guard.as_ref().unwrap();
        // The channel closes only when the scope has dropped its data.
        let sender = scope.adopt(Box::new(sender));
        scope.submit(sender.write(), move |sender| {
            let scope = for_task.lock().unwrap().take().unwrap();
            sender.send(waits.then(|| scope.wait().unwrap_err().kind())).unwrap();
        });
        drop(guard);
        assert_eq!(receiver.iter().collect::<Vec<_>>(), [waits.then_some(ErrorKind::Misuse)]);
    }
}

#[test]
fn a_failure_is_for_good_unless_it_is_a_sections_and_is_never_lost() {
    let rt = runtime(2);
    let scope = rt.owned_scope().unwrap();
    let x = scope.own(1);
    scope.section(0, || scope.try_submit(x.write(), |_| Err("once")));
    assert!(scope.wait().unwrap_err().to_string().contains("once"));
    scope.recover(x);
    scope.wait().unwrap();
    scope.try_submit(x.write(), |_| Err("for good"));
    for _ in 0..2 {
        assert!(scope.wait().unwrap_err().to_string().contains("for good"));
    }
    drop(scope);
    let mentions = |cause| rt.warnings().iter().any(|warning| warning.contains(cause));
    assert!(!mentions("for good"));
    rt.owned_scope().unwrap().try_submit((), |()| Err("unseen"));
    assert!(mentions("unseen"));
}

#[test]
fn an_idle_one_lets_every_thread_sleep() {
    neardag_tests::in_own_process(&[], || {
        let counter = Counter::new(&runtime(2));
        counter.step();
        let wake_ups = || {
            let threads = std::fs::read_dir("/proc/self/task")
                .unwrap()
                .map(|thread| thread.unwrap().path().join("status"));
            let ours = threads.filter(|status| {
                neardag_tests::status_field(status, "Name").starts_with("neardag")
            });
            ours.map(|status| neardag_tests::status_field(status, "voluntary_ctxt_switches"))
                .collect::<Vec<_>>()
        };
        let stays_asleep = |_| {
            let before = wake_ups();
            std::thread::sleep(Duration::from_millis(200));
            before.len() == 3 && before == wake_ups()
        };
        assert!((0..50).any(stays_asleep));
    });
}

#[test]
fn a_scope_is_unaffected_by_the_tasks_of_one_that_had_its_slots() {
    for tasks in [100, 1] {
        let scope = runtime(1).owned_scope().unwrap();
        let [a, b] = [0; 2].map(|zero| scope.own(zero));
        (0..tasks).for_each(|_| scope.submit((a.write(), b.write()), |_| {}));
        scope.end().unwrap();
    }
}

#[test]
fn its_own_blocking_task_may_not_wait_for_it() {
    let scope = Arc::new(Mutex::new(runtime(1).owned_scope().unwrap()));
    let (sender, outcome) = std::sync::mpsc::channel();
    let inside = Arc::clone(&scope);
    let wait = move |()| sender.send(inside.lock().unwrap().wait());
    scope.lock().unwrap().task("").blocking().submit((), wait);
    assert_eq!(outcome.recv().unwrap().unwrap_err().kind(), ErrorKind::Misuse);
}

#[test]
fn a_reduction_that_one_refused_is_of_no_use_in_the_targets_own() {
    let rt = runtime(2);
    let [own, other] = [(); 2].map(|()| rt.owned_scope().unwrap());
    let x = own.values::<u64>("x", |_| 0).get(0);
    own.deterministic_reduction(x, 4, || 0, |a, b| *a += b);
    own.submit(other.reduction(x, || 0, |a, b| *a += b).reduce(), |x| *x += 1);
    for scope in [own, other] {
        assert!(scope.wait().unwrap_err().to_string().contains("another scope"));
    }
}

#[test]
fn many_failures_that_only_the_scopes_wait_collects_are_each_given_once() {
    let scope = runtime(1).owned_scope().unwrap();
    for round in 0..20_000 {
        scope.section(0, || scope.try_submit((), move |()| Err(format!("round {round}."))));
        assert!(scope.wait().unwrap_err().to_string().contains(&format!("round {round}.")));
    }
    scope.end().unwrap();
}
