//! Life as a guest in someone else's program.

use std::collections::HashSet;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use neardag::{ErrorKind, Runtime};
use neardag_tests::{Event, cpu_time, in_own_process, runtime};

/// The share of one CPU that the process uses during `during`.
fn cpu_share(during: impl FnOnce()) -> f64 {
    let cpu = cpu_time();
    let start = Instant::now();
    during();
    (cpu_time() - cpu).as_secs_f64() / start.elapsed().as_secs_f64()
}

#[test]
fn a1_an_idle_runtime_and_a_sleeping_task_use_under_one_percent_of_a_cpu() {
    in_own_process(&[], || {
        let nap = || thread::sleep(Duration::from_secs(2));
        for submitter_works in [true, false] {
            let rt =
                Runtime::builder().workers(2).submitter_works(submitter_works).build().unwrap();
            // Tasks that are left waiting make the watchdog look more often from then on.
            let started = Event::default();
            rt.scope(|s| {
                (0..2).for_each(|_| s.submit((), |()| _ = (started.raise(), started.wait(2))));
                started.wait(2);
            })
            .unwrap();
            let stolen = Event::default();
            let waiting_join = || _ = rt.join(|| stolen.wait(1), || (stolen.raise(), nap()));
            let shares = [
                cpu_share(|| rt.scope(|s| s.submit((), |()| nap())).unwrap()),
                cpu_share(nap),
                cpu_share(waiting_join),
            ];
            assert!(shares.iter().all(|&share| share < 0.01), "{shares:?}");
        }
    });
}

#[test]
fn a2_a_threaded_blas_has_one_thread_in_tasks_and_its_setting_back_afterwards() {
    in_own_process(&[], || {
        let rt = runtime(2);
        // SAFETY: OpenBLAS's initialiser is harmless, and these are its signatures.
        let (get, set) = unsafe {
            let blas = Box::leak(Box::new(libloading::Library::new("libopenblas.so.0").unwrap()));
            let get = *blas.get::<extern "C" fn() -> c_int>(b"openblas_get_num_threads").unwrap();
            (get, *blas.get::<extern "C" fn(c_int)>(b"openblas_set_num_threads").unwrap())
        };
        set(3);
        let one_thread = |()| assert_eq!(get(), 1);
        rt.scope(|outer| {
            runtime(1).scope(|inner| inner.submit((), one_thread)).unwrap();
            outer.submit((), one_thread);
        })
        .unwrap();
        assert_eq!(get(), 3);
        rt.scope(|s| s.submit((), |()| panic!("on purpose"))).unwrap_err();
        assert_eq!(get(), 3);
    });
}

#[test]
fn a2_the_start_hook_runs_on_each_pool_thread_and_its_panic_is_an_error() {
    let started = Arc::new(Mutex::new(HashSet::new()));
    let seen = Arc::clone(&started);
    let hook = move |worker| _ = seen.lock().unwrap().insert((worker, thread::current().id()));
    let _rt = Runtime::builder().workers(3).on_worker_start(hook).build().unwrap();
    assert_eq!(started.lock().unwrap().len(), 3);
    let error = Runtime::builder().on_worker_start(|_| panic!("no licence")).build().unwrap_err();
    assert!(error.to_string().contains("no licence"), "{error}");
}

/// Whether this is the child. The parent returns once the child has exited with status zero.
fn fork() -> bool {
    let mut status = 0;
    // SAFETY: the child goes on to use only the allocator, which glibc makes safe, and neardag.
    let child = unsafe { libc::fork() };
    // SAFETY: the pointer is to a valid integer.
    assert!(child == 0 || unsafe { libc::waitpid(child, &mut status, 0) } == child);
    assert_eq!(status, 0);
    child == 0
}

fn exit_child(passed: bool) -> ! {
    // SAFETY: `_exit` only ends the process.
    unsafe { libc::_exit(if passed { 0 } else { 1 }) }
}

#[test]
fn a3_a_forked_child_gets_a_prompt_error_and_can_drop_the_runtime_and_make_another() {
    in_own_process(&[], || {
        let count = |rt: &Runtime| {
            let mut n = 0;
            rt.scope(|s| s.submit(s.lend(&mut n).write(), |n| *n += 1))
                .map(|()| n)
                .map_err(|e| e.kind())
        };
        let rt = runtime(2);
        assert_eq!(count(&rt), Ok(1));
        if fork() {
            let refused = count(&rt) == Err(ErrorKind::Forked);
            drop(rt);
            exit_child(refused && count(&runtime(2)) == Ok(1));
        }
        // Fork with a scope open, and its task running on a thread that the child does not have.
        let mut in_child = false;
        let (started, forked) = <(Event, Event)>::default();
        let result = rt.scope(|s| {
            s.submit((), |()| {
                started.raise();
                forked.wait(1);
            });
            started.wait(1);
            in_child = fork();
            if !in_child {
                forked.raise();
            }
        });
        if in_child {
            exit_child(result.is_err_and(|error| error.kind() == ErrorKind::Forked));
        }
        result.unwrap();
    });
}

#[inline(never)]
fn use_stack(kib: usize) -> usize {
    let frame = std::hint::black_box([1_u8; 1024]);
    if kib == 0 {
        0
    } else {
        use_stack(kib - 1) + usize::from(std::hint::black_box(&frame)[kib % 1024])
    }
}

#[test]
fn a6_tasks_get_the_configured_stack_on_any_thread() {
    for (builder, kib) in
        [(Runtime::builder(), 4 << 10), (Runtime::builder().stack_size(128 << 20), 40 << 10)]
    {
        let rt = builder.workers(2).build().unwrap();
        let both = Event::default();
        let deep = |()| {
            both.meet(2);
            assert_eq!(use_stack(kib), kib);
        };
        thread::scope(|threads| {
            let open = || rt.scope(|s| (0..2).for_each(|_| s.submit((), deep))).unwrap();
            thread::Builder::new().stack_size(2 << 20).spawn_scoped(threads, open).unwrap();
        });
    }
}

#[test]
fn many_threads_open_scopes_and_no_more_than_the_workers_compute() {
    for workers in [1, 2, 3] {
        let rt = Runtime::builder().workers(workers).window(8).build().unwrap();
        let running = &AtomicUsize::new(0);
        let most = &AtomicUsize::new(0);
        let opener = || {
            let own = thread::current().id();
            for _ in 0..200 {
                let mut counts = [0; 4];
                rt.scope(|s| {
                    let counts = counts.each_mut().map(|count| s.lend(count));
                    for i in 0..20 {
                        s.submit(counts[i % 4].write(), move |count| {
                            most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                            let here = thread::current();
                            assert!(
                                here.id() == own
                                    || here.name().is_some_and(|n| n.starts_with("neardag-"))
                            );
                            *count += 1;
                            running.fetch_sub(1, SeqCst);
                        });
                    }
                })
                .unwrap();
                assert_eq!(counts, [5; 4]);
            }
        };
        thread::scope(|threads| (0..4).for_each(|_| _ = threads.spawn(opener)));
        assert!(most.load(SeqCst) <= workers);
    }
}

#[test]
fn a_second_scope_runs_while_the_first_ones_opener_is_blocked_elsewhere() {
    let rt = runtime(1);
    let mut x = 0;
    let second = || rt.scope(|s| s.submit(s.lend(&mut x).write(), |x| *x = 1)).unwrap();
    rt.scope(|_| thread::scope(|threads| _ = threads.spawn(second))).unwrap();
    assert_eq!(x, 1);
}

#[test]
fn the_opener_runs_tasks_unless_it_is_kept_out_of_the_seat() {
    assert!(crate::opener_runs_a_task(&runtime(1)));
    let (sender, receiver) = mpsc::channel();
    let report = |()| sender.send(thread::current().id()).unwrap();
    let rt = Runtime::builder().workers(1).submitter_works(false).build().unwrap();
    let ran_on = rt.scope(|s| {
        s.submit((), report);
        receiver.recv().unwrap()
    });
    assert_ne!(ran_on.unwrap(), thread::current().id());
}

#[test]
fn starting_and_stopping_leaks_no_thread_or_descriptor() {
    in_own_process(&[], || {
        let count = |folder| std::fs::read_dir(folder).unwrap().count();
        let before = (count("/proc/self/task"), count("/proc/self/fd"));
        for _ in 0..50 {
            assert_eq!(runtime(3).join(|| 1, || 2), (1, 2));
        }
        // A thread's entry can outlast its join by a moment.
        assert!(count("/proc/self/task") <= before.0 + 3);
        assert_eq!(count("/proc/self/fd"), before.1);
    });
}

#[test]
fn starting_a_runtime_starts_no_driver_and_takes_no_signal() {
    in_own_process(&[], || {
        let handled = || neardag_tests::status_field("/proc/self/status", "SigCgt");
        let before = handled();
        let _rt = runtime(2);
        assert_eq!(handled(), before);
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libpocl"));
    });
}
