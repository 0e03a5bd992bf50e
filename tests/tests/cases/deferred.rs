//! Tasks that wait for the outside world.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Poll, Waker};
use std::time::Duration;

use neardag::{Error, ErrorKind, Runtime, Scope, Sum, completion};
use neardag_tests::{Event, runtime};

/// Counts its drop.
struct Witness<'a>(&'a AtomicUsize);

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn b9_a_receive_that_is_submitted_before_its_send_does_not_hold_the_only_worker() {
    let rt = runtime(1);
    let mut got = [0; 4];
    let channels = got.map(|_| mpsc::channel());
    rt.scope(|s| {
        let [a, b, c, d] = got.each_mut().map(|got| s.lend(got).write());
        let [(to_a, for_a), (to_b, for_b), (to_c, for_c), _] = channels;
        let poll = |receiver: mpsc::Receiver<i32>| {
            move |x: &mut i32| {
                let Ok(value) = receiver.try_recv() else { return Poll::Pending };
                *x = value;
                Poll::Ready(())
            }
        };
        let (completer, for_d) = completion();
        s.task("").deferred().submit_polled(a, poll(for_a));
        s.task("").on_submitter().submit_polled(b, poll(for_b));
        s.task("").blocking().submit(c, move |x| for_c.recv().map(|value| *x = value));
        s.task("").deferred().submit_async(d, async |x| for_d.await.map(|value| *x = value));
        s.task("send").priority(-1).submit((), move |()| {
            [to_a, to_b, to_c]
                .iter()
                .zip(1..)
                .for_each(|(sender, value)| sender.send(value).unwrap());
            completer.complete(4);
        });
    })
    .unwrap();
    assert_eq!(got, [1, 2, 3, 4]);
}

#[test]
fn b9_tasks_run_while_the_submitter_is_blocked_outside_neardag() {
    let rt = crate::opener_alone();
    let done = Event::default();
    rt.scope(|s| {
        for round in 1..=3 {
            let x = s.own(0);
            s.submit(x.write(), |_| done.raise());
            done.wait(round);
            s.inspect(x, |_| ()).unwrap();
        }
    })
    .unwrap();
}

#[test]
fn each_kind_of_body_runs_on_its_own_kind_of_thread() {
    let rt = Runtime::builder().workers(2).blocking_threads(3).build().unwrap();
    let submitter = std::thread::current().id();
    let three = Event::default();
    let blocking = Mutex::new(std::collections::HashSet::new());
    rt.scope(|s| {
        for _ in 0..9 {
            s.task("").on_submitter().submit((), |()| {
                assert_eq!((std::thread::current().id(), neardag::worker()), (submitter, None))
            });
            s.task("").deferred().submit_async((), async |()| assert!(neardag::worker().is_some()));
            s.task("").blocking().submit((), |()| {
                three.meet(3);
                assert_eq!(neardag::worker(), None);
                blocking.lock().unwrap().insert(std::thread::current().id());
            });
        }
    })
    .unwrap();
    assert_eq!(blocking.lock().unwrap().len(), 3);
    assert_eq!(rt.stats().tasks, 27);
}

#[test]
fn a_deferred_task_keeps_its_accesses_until_it_ends() {
    let rt = runtime(2);
    let mut log = Vec::new();
    let mut sum = 0;
    let (completer, completion) = completion();
    let is_waiting = Event::default();
    rt.scope(|s| {
        let log = s.lend(&mut log);
        let sum = s.lend(&mut sum);
        s.task("").deferred().submit_async(
            (log.commute(), sum.reduce_in_lanes(Sum, 2)),
            async |(log, sum)| {
                log.push("begun");
                is_waiting.raise();
                *sum += completion.await.unwrap();
                log.push("ended");
            },
        );
        is_waiting.wait(1);
        s.submit(log.commute(), |log| log.push("next"));
        s.submit((), |()| completer.complete(5));
    })
    .unwrap();
    assert_eq!((log, sum), (vec!["begun", "ended", "next"], 5));
}

/// Submits a task of each kind that never ends, and whose body holds a witness.
fn submit_endless<'s>(s: &'s Scope<'s, '_>, begun: &'s Event, dropped: &'s AtomicUsize) {
    let endless_poll = || {
        let witness = Witness(dropped);
        let mut has_begun = false;
        move |()| {
            let _held = &witness;
            if !std::mem::replace(&mut has_begun, true) {
                begun.raise();
            }
            Poll::<()>::Pending
        }
    };
    s.task("poll").deferred().submit_polled((), endless_poll());
    s.task("slow poll").blocking().submit_polled((), endless_poll());
    s.task("funnelled").on_submitter().submit_polled((), endless_poll());
    s.task("future").deferred().submit_async((), async move |()| {
        let _witness = Witness(dropped);
        let (completer, completion) = completion::<()>();
        // A handle that is leaked can never end its task.
        std::mem::forget(completer);
        begun.raise();
        completion.await
    });
}

#[test]
fn cancelling_and_failing_end_every_kind_of_deferred_task() {
    let rt = runtime(1);
    for fails in [false, true] {
        let begun = Event::default();
        let dropped = AtomicUsize::new(0);
        let result = rt.scope(|s| {
            submit_endless(s, &begun, &dropped);
            let canceller = s.canceller();
            let begun = &begun;
            s.task("").blocking().submit((), move |()| {
                begun.wait(4);
                if fails {
                    return Err("on purpose");
                }
                canceller.cancel();
                Ok(())
            });
        });
        assert_eq!(
            result.unwrap_err().kind(),
            if fails { ErrorKind::Failed } else { ErrorKind::Cancelled }
        );
        assert_eq!(dropped.load(SeqCst), 4);
    }
}

#[test]
fn a_stall_report_names_each_deferred_task_and_what_it_waits_for() {
    let canceller = Arc::new(Mutex::new(None::<neardag::Canceller>));
    let for_hook = Arc::clone(&canceller);
    let cancel = move |report: &str| {
        if ["\"poll\"", "\"slow poll\"", "\"funnelled\"", "\"future\""]
            .iter()
            .all(|name| report.contains(name))
        {
            for_hook.lock().unwrap().as_ref().unwrap().cancel_because(report);
        }
    };
    let rt = Runtime::builder()
        .workers(1)
        .stall_after(Duration::from_millis(500))
        .on_stall(cancel)
        .build()
        .unwrap();
    let (begun, dropped) = Default::default();
    let result = rt.scope(|s| {
        *canceller.lock().unwrap() = Some(s.canceller());
        submit_endless(s, &begun, &dropped);
    });
    let report = result.unwrap_err().to_string();
    for clause in [
        "waiting for a future: task \"future\" (submitted at",
        "waiting for a poll: task \"poll\"",
        "on a blocking thread, or waiting for one: task \"slow poll\"",
        "inside a wait: task \"funnelled\"",
    ] {
        assert!(report.contains(clause), "{report}");
    }
}

#[test]
fn a_deferred_tasks_error_or_panic_is_that_of_any_task() {
    let rt = runtime(2);
    let fails = |submit: for<'s> fn(&'s Scope<'s, '_>), kind, cause: &str| {
        let error: Error = rt.scope(submit).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
        assert_eq!(error.task_name(), Some("it"));
    };
    fails(
        |s| s.task("it").blocking().submit((), |()| std::fs::read("/no/such/file").map(drop)),
        ErrorKind::Failed,
        "No such file",
    );
    fails(
        |s| {
            s.task("it")
                .on_submitter()
                .submit((), |()| assert!(std::hint::black_box(false), "boom"))
        },
        ErrorKind::Panicked,
        "boom",
    );
    fails(
        |s| {
            let (_, abandoned) = completion::<()>();
            s.task("it").deferred().submit_async((), async |()| abandoned.await);
        },
        ErrorKind::Failed,
        "dropped",
    );
    fails(
        |s| s.task("it").blocking().submit(s.own(0).reduce(Sum), |_| {}),
        ErrorKind::Misuse,
        "reduce_in_lanes",
    );

    let is_skipped = AtomicBool::new(true);
    rt.scope(|s| {
        let x = s.own(0);
        let section = s.section(0, || {
            s.task("").deferred().submit_polled(x.write(), |_| Poll::Ready(Err("no")));
            s.task("").blocking().submit(x.read(), |_| is_skipped.store(false, SeqCst));
        });
        section.wait().unwrap_err();
    })
    .unwrap();
    assert!(is_skipped.load(SeqCst));
}

#[test]
fn a_nested_scope_takes_deferred_tasks_but_none_for_its_submitter() {
    let rt = runtime(1);
    let mut x = 0;
    let result = rt.scope(|s| {
        s.try_submit(s.lend(&mut x).write(), |x| {
            rt.scope(|inner| inner.task("").blocking().submit(inner.lend(x).write(), |x| *x = 1))?;
            rt.scope(|inner| inner.task("").on_submitter().submit((), |()| {}))
        });
    });
    assert!(result.unwrap_err().to_string().contains("nested scope"));
    assert_eq!(x, 1);
}

#[test]
fn a_waker_may_be_used_at_any_time_and_long_after_its_runtime() {
    let wakers = Mutex::new(Vec::<Waker>::new());
    let is_over = AtomicBool::new(false);
    let wake_all = || wakers.lock().unwrap().clone().into_iter().for_each(Waker::wake);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_over.load(SeqCst) {
                wake_all();
                std::thread::yield_now();
            }
        });
        for _ in 0..20 {
            runtime(2)
                .scope(|s| {
                    for _ in 0..10 {
                        s.task("").deferred().submit_async((), async |()| {
                            let mut polls = 0;
                            std::future::poll_fn(|context| {
                                polls += 1;
                                if polls == 1 {
                                    wakers.lock().unwrap().push(context.waker().clone());
                                }
                                if polls < 3 { Poll::Pending } else { Poll::Ready(()) }
                            })
                            .await;
                        });
                    }
                })
                .unwrap();
        }
        is_over.store(true, SeqCst);
    });
    wake_all();
    assert_eq!(wakers.lock().unwrap().len(), 200);
}

#[test]
fn a_recording_gives_each_iteration_a_clone_of_a_deferred_body() {
    let mut log = Vec::new();
    runtime(2)
        .scope(|s| {
            let log = s.lend(&mut log);
            let recording = s.record(|r| {
                let mut polls = 0;
                r.task("").deferred().submit_polled(log.write(), move |log| {
                    polls += 1;
                    if polls < 3 {
                        return Poll::Pending;
                    }
                    log.push(polls);
                    Poll::Ready(())
                });
                r.submit(log.write(), |log, iteration| log.push(iteration));
            });
            s.replay(&recording, 2);
        })
        .unwrap();
    assert_eq!(log, [3, 0, 3, 1]);
}

#[test]
fn futures_that_keep_waking_themselves_on_warm_data_do_not_starve_other_tasks() {
    for topology in ["l3:1 l2:2 core:1 pu:1", "pack:2 [numa] l3:1 l2:1 core:1 pu:1"] {
        let rt = Runtime::builder().topology(topology).build().unwrap();
        let mut buffers = [(); 8].map(|()| rt.buffer::<u8>(8192).unwrap());
        let begun = &Event::default();
        let may_end = &AtomicBool::new(false);
        rt.scope(|s| {
            for buffer in &mut buffers {
                let buffer = s.lend(&mut buffer[..]);
                s.submit(buffer.write(), |buffer| buffer.fill(1));
                s.task("spins").deferred().submit_async(buffer.write(), async |_| {
                    begun.raise();
                    std::future::poll_fn(|context| {
                        context.waker().wake_by_ref();
                        if may_end.load(SeqCst) { Poll::Ready(()) } else { Poll::Pending }
                    })
                    .await;
                });
            }
            let gate = s.own(0);
            s.task("waits").blocking().submit(gate.write(), |_| begun.wait(8));
            s.submit(gate.read(), |_| may_end.store(true, SeqCst));
        })
        .unwrap();
    }
}
