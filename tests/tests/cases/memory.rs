//! Memory stays bounded.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

use neardag::{ErrorKind, Runtime, Scope};
use neardag_tests::{Event, in_own_process, peak_resident_bytes, runtime};

const MB: u64 = 1_000_000;

struct Counting;

static COUNTING: AtomicBool = AtomicBool::new(false);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
/// The bytes allocated while counting, less those freed.
static HELD_BYTES: AtomicI64 = AtomicI64::new(0);

// SAFETY: the allocator only counts, and passes each call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if COUNTING.load(Relaxed) {
            ALLOCATIONS.fetch_add(1, Relaxed);
            HELD_BYTES.fetch_add(layout.size() as i64, Relaxed);
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if COUNTING.load(Relaxed) {
            HELD_BYTES.fetch_sub(layout.size() as i64, Relaxed);
        }
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How far the peak of resident memory rises during `code`.
fn growth(code: impl FnOnce()) -> u64 {
    let before = peak_resident_bytes();
    code();
    peak_resident_bytes() - before
}

#[test]
fn a_task_of_any_kind_costs_under_a_twentieth_of_an_allocation() {
    const TASKS: usize = 200_000;
    in_own_process(&[], || {
        for workers in [1, 2] {
            let rt = runtime(workers);
            let mut cells = [0_u64; 16];
            let mut total = 0_u64;
            rt.scope(|s| {
                let cells = cells.each_mut().map(|cell| s.lend(cell));
                let sum = s.reduction(s.lend(&mut total), || 0, |a, b| *a += b);
                let at = |i: usize| cells[i % 16];
                let step =
                    s.record(|r| r.submit((at(0).read(), at(1).write()), |(a, b), _| *b = *a));
                let large = [1_u64; 64];
                let kinds: [(&str, &dyn Fn(usize)); 8] = [
                    ("independent", &|_| s.submit((), |()| {})),
                    ("stencil", &|i| {
                        s.submit(([7, 8, 9].map(|d| at(i + d).read()), at(i).write()), |_| {})
                    }),
                    ("many readers", &|i| match i % 100 {
                        0 => s.submit(at(0).write(), |_| {}),
                        _ => s.submit(at(0).read(), |_| {}),
                    }),
                    ("named", &|i| {
                        s.task("name").priority(i as i64 % 5).submit(at(i).write(), |_| {})
                    }),
                    ("large closure", &|i| {
                        s.submit(at(i).write(), move |cell| *cell = large[i % 64])
                    }),
                    ("commuting", &|i| s.submit((at(i).commute(), at(i + 1).commute()), |_| {})),
                    ("reducing", &|_| s.submit(sum.reduce(), |sum| *sum += 1)),
                    ("replayed", &|_| s.replay(&step, 1)),
                ];
                for (kind, submit) in kinds {
                    (0..TASKS / 4).for_each(submit);
                    COUNTING.store(true, Relaxed);
                    (0..TASKS).for_each(submit);
                    COUNTING.store(false, Relaxed);
                    let each = ALLOCATIONS.swap(0, Relaxed) as f64 / TASKS as f64;
                    assert!(
                        each < 0.05,
                        "{kind} tasks on {workers} workers allocate {each} times each"
                    );
                }
            })
            .unwrap();
        }
    });
}

#[test]
fn g1_fifty_million_tiny_tasks_run_in_flat_memory() {
    in_own_process(&[], || {
        let rt = runtime(2);
        let mut counts = [0_u64; 4];
        let mut constant = 1;
        let grown = growth(|| {
            rt.scope(|s| {
                // One datum has all fifty million as its readers.
                let counts = counts.each_mut().map(|c| s.lend(c));
                let constant = s.lend(&mut constant);
                for i in 0..50_000_000 {
                    s.submit((constant.read(), counts[i % 4].write()), |(one, count)| {
                        *count += one
                    });
                }
            })
            .unwrap();
        });
        assert_eq!(counts, [12_500_000; 4]);
        assert!(grown < 8 * MB, "{grown}");
    });
}

#[test]
fn g9_fifty_million_discarded_data_run_in_flat_memory_and_a_stale_handle_is_an_error() {
    in_own_process(&[], || {
        let rt = runtime(1);
        let mut sum = 0;
        let mut result = Ok(());
        let grown = growth(|| {
            result = rt.scope(|s| {
                let sum = s.lend(&mut sum);
                let first = s.scratch::<u64>(1);
                s.discard(first);
                for i in 0..50_000_000 {
                    let datum = s.scratch::<u64>(1);
                    if i % 100 == 0 {
                        s.submit((datum.write(), sum.write()), |(datum, sum)| *sum += datum[0] + 1);
                    }
                    s.discard(datum);
                }
                assert_eq!(s.inspect(sum, |sum| *sum).unwrap(), 500_000);
                s.task("late").submit(first.read(), |_| unreachable!());
            });
        });
        let error = result.unwrap_err();
        assert!(
            error.task_name() == Some("late") && error.to_string().contains("discarded"),
            "{error}"
        );
        assert!(grown < 8 * MB, "{grown}");
    });
}

#[test]
fn splitting_again_and_again_runs_in_flat_memory_with_unsplit() {
    in_own_process(&[], || {
        let rt = runtime(2);
        let mut values = [0_u32; 8];
        let split_often = || {
            rt.scope(|s| {
                let values = s.lend(&mut values[..]);
                for _ in 0..100_000 {
                    s.split(values, 4)
                        .iter()
                        .for_each(|half| s.submit(half.write(), |half| half[0] += 1));
                    s.unsplit(values);
                }
            })
            .unwrap();
        };
        assert!(growth(split_often) < 8 * MB);
        assert_eq!(values, [100_000, 0, 0, 0, 100_000, 0, 0, 0]);
    });
}

/// Submits 1,000 producers of 8 MB, each with a fold into 8 MB. Producers run first if they can.
fn produce_and_fold<'s>(s: &'s Scope<'s, '_>, total: &'s mut [u64], discard: bool) {
    let len = total.len();
    let add = |into: &mut [u64], from: &[u64]| into.iter_mut().zip(from).for_each(|(a, b)| *a += b);
    let total = s.reduction(s.lend(total), move || vec![0; len], add);
    let touched = move || (0..len).step_by(512);
    for _ in 0..1000 {
        let batch = s.scratch::<u64>(len);
        s.task("produce")
            .priority(1)
            .submit(batch.write(), move |batch| touched().for_each(|i| batch[i] = 1));
        s.task("fold").priority(-1).submit(
            (batch.read(), total.reduce()),
            move |(batch, total)| {
                touched().for_each(|i| total[i] += batch[i]);
            },
        );
        if discard {
            s.discard(batch);
        }
    }
}

#[test]
fn g2_producers_and_reduction_copies_stay_within_the_budget_or_fail_with_the_bytes() {
    // With 40 workers, their copies alone would be more than the budget.
    in_own_process(&["env", "MALLOC_MMAP_THRESHOLD_=1000000"], || {
        let mut total = vec![1_u64; 1_000_000];
        let runtimes =
            [2, 40].map(|n| Runtime::builder().workers(n).memory_budget(256 * MB).build().unwrap());
        let grown = growth(|| {
            for rt in &runtimes {
                let memory =
                    rt.scope(|s| (produce_and_fold(s, &mut total, true), s.memory()).1).unwrap();
                assert!((128 * MB..=256 * MB).contains(&memory.peak_bytes), "{memory:?}");
            }
            assert_eq!((total[0], total[512], total[1]), (2001, 2001, 1));
            let error = runtimes[0].scope(|s| produce_and_fold(s, &mut total, false)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Budget);
            assert!(error.to_string().contains("needs 8000000 bytes"), "{error}");
        });
        // The margin is for what the budget does not cover: task blocks, stacks and code. It is less than one datum.
        assert!(grown < 263 * MB, "{grown}");
    });
}

#[test]
fn a_payloads_size_follows_its_versions_and_holds_back_new_data() {
    let rt = Runtime::builder().workers(2).memory_budget(MB).build().unwrap();
    let result = rt.scope(|s| {
        let list = s.own(Vec::<Vec<u8>>::new());
        let reserved = || s.inspect(list, |_| s.memory().reserved_bytes).unwrap();
        s.submit(list.write(), |list| *list = vec![vec![0; 300_000]; 3]);
        assert_eq!(reserved(), 24 + 3 * (24 + 300_000));
        // The scratch buffer fits only once the list has shrunk.
        s.submit(list.write(), |list| *list = Vec::new());
        s.submit(s.scratch::<u8>(500_000).write(), |_| {});
        assert_eq!(reserved(), 24 + 500_000);
        s.own_expecting(String::new(), 600_000);
    });
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Budget);
}

#[test]
fn memory_that_cannot_be_had_is_an_error() {
    let rt = Runtime::builder().workers(1).memory_budget(u64::MAX).build().unwrap();
    for len in [1 << 58, usize::MAX] {
        assert_eq!(rt.buffer::<f64>(len).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
    let result = rt.scope(|s| {
        let huge = s.scratch::<u8>(1 << 61);
        s.submit(s.split_at(huge, 1).0.write(), |_| unreachable!());
    });
    assert_eq!(result.unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn handled_failures_shared_loans_and_a_refused_split_stay_in_flat_memory() {
    in_own_process(&[], || {
        let rt = Runtime::builder().workers(1).memory_budget(MB).build().unwrap();
        let mut x = 0;
        let table = [1; 4];
        let grown = growth(|| {
            let result = rt.scope(|s| {
                let x = s.lend(&mut x);
                for _ in 0..100_000 {
                    let table = s.lend_const(&table);
                    s.section(0, || s.try_submit((table, x.write()), |_| Err("no")))
                        .wait()
                        .unwrap_err();
                    s.recover(x);
                    s.discard_const(table);
                }
                s.split(s.scratch::<u8>(1 << 27), 1 << 10);
            });
            assert_eq!(result.unwrap_err().kind(), ErrorKind::Budget);
        });
        assert!(grown < 8 * MB, "{grown}");
    });
}

#[test]
fn a_deterministic_reduction_reserves_only_the_copies_that_it_has_used() {
    let rt = Runtime::builder().workers(2).memory_budget(2 << 20).build().unwrap();
    let mut total = [0_u64; 1024];
    rt.scope(|s| {
        let add = |into: &mut [u64; 1024], from: &[u64; 1024]| into[0] += from[0];
        let sum = s.deterministic_reduction(s.lend(&mut total), 8, || [0; 1024], add);
        s.submit(sum.reduce(), |sum| sum[0] += 1);
        assert_eq!(s.memory().reserved_bytes, 8 << 10);
    })
    .unwrap();
    assert_eq!(total[0], 1);
}

#[test]
fn finished_expansions_keep_little_for_the_data_that_they_had() {
    const EXPANSIONS: usize = 400;
    in_own_process(&[], || {
        let rt = Runtime::builder().workers(3).window(4096).build().unwrap();
        let begun = Event::default();
        let mut input = 0;
        COUNTING.store(true, Relaxed);
        rt.scope(|s| {
            let input = s.lend(&mut input);
            // No expansion can end until all have begun.
            s.submit(input.write(), |_| begun.wait(EXPANSIONS));
            for _ in 0..EXPANSIONS {
                s.task("many data").expand(input.read(), |e, _| {
                    (0..250).for_each(|value| _ = e.own(value));
                    begun.raise();
                });
            }
        })
        .unwrap();
        let held_bytes = HELD_BYTES.load(Relaxed);
        assert!(held_bytes < 10 * MB as i64, "{held_bytes} bytes are held");
    });
}
