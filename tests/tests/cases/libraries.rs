//! What a library's routines meet when they are called again and again, nested, or recorded.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use neardag::{Data, ErrorKind, Grid, Handle, Max, Min, Runtime, Scope, Submit, Sum, Vector};
use neardag_tests::{Event, cpu_time, in_own_process, peak_resident_bytes, runtime};

const MIB: usize = 1 << 20;

/// Calls `routine` in one scope, and checks that all but the first calls take no more memory.
fn assert_flat(
    calls: u64,
    routine: impl for<'s> Fn(&'s Scope<'s, '_>, Data<'s, [u64]>, Data<'s, u64>),
) {
    in_own_process(&[], || {
        let mut x = [1; 8];
        let mut total = 0;
        runtime(2)
            .scope(|s| {
                let x = s.lend(&mut x[..]);
                let total = s.lend(&mut total);
                (0..calls / 10).for_each(|_| routine(s, x, total));
                let before = peak_resident_bytes();
                (calls / 10..calls).for_each(|_| routine(s, x, total));
                let growth = peak_resident_bytes() - before;
                assert!(growth < 4 << 20, "{growth} bytes");
            })
            .unwrap();
        assert_eq!(total, calls);
    });
}

#[test]
fn b1_a_routine_that_declares_its_own_reduction_takes_flat_memory() {
    assert_flat(1_000_000, |s, x, total| {
        let sum = s.reduction(total, || 0, |a, b| *a += b);
        s.submit((x.read(), sum.reduce()), |(x, sum)| *sum += x[0]);
    });
}

#[test]
fn b1_a_reduction_ends_with_its_target_or_when_it_is_discarded() {
    assert_flat(100_000, |s, x, total| {
        let len = 4;
        let partial = s.scratch::<u64>(len);
        let sum = s.reduction(partial, move || vec![0; len], |a, b| a[0] += b[0]);
        s.submit((x.read(), sum.reduce()), |(x, sum)| sum[0] += x[0]);
        let outer = s.deterministic_reduction(total, 2, move || len as u64 - 4, |a, b| *a += b);
        s.submit((partial.read(), outer.reduce()), |(partial, total)| *total += partial[0]);
        s.discard_reduction(outer);
        s.discard(partial);
    });
}

#[test]
fn b1_a_routine_that_splits_takes_flat_memory() {
    assert_flat(300_000, |s, x, total| {
        let (left, _) = s.split_at(s.split(x, 4)[1], 1);
        s.submit((left.read(), total.reduce(Sum)), |(left, total)| *total += left[0]);
    });
}

#[test]
fn b1_a_routine_that_records_takes_flat_memory() {
    assert_flat(100_000, |s, x, total| {
        let recording = s.record(|r| {
            let copy = r.scratch::<u64>(64);
            r.task(format!("copy {}", 1))
                .submit((x.read(), copy.write()), |(x, copy), _| copy[0] += x[0]);
            r.submit((copy.read(), total.write()), |(copy, total), _| *total += copy[0]);
            r.discard(copy);
        });
        s.replay(&recording, 1);
    });
}

#[test]
fn a_reduction_that_has_ended_is_refused() {
    let rt = runtime(1);
    for ends_with_target in [false, true] {
        let result = rt.scope(|s| {
            let zero = 0;
            let target = s.own(0);
            let sum = s.reduction(target, move || zero, |a, b| *a += b);
            if ends_with_target {
                s.discard(target)
            } else {
                s.discard_reduction(sum)
            }
            s.submit(sum.reduce(), |sum| *sum += 1);
        });
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Misuse);
    }
}

#[test]
fn the_common_operators_serve_numbers_arrays_and_slices_and_keep_nan() {
    let mut least = [9.0, 9.0];
    let mut most = [i32::MIN; 3];
    runtime(2)
        .scope(|s| {
            let least = s.lend(&mut least);
            let most = s.lend(&mut most[..]);
            for i in 0..50 {
                s.submit(
                    (least.reduce(Min), most.reduce_in_lanes(Max, 4)),
                    move |(least, most)| {
                        least[0] = f64::from(i + 2).min(least[0]);
                        most[2] = most[2].max(-i);
                    },
                );
            }
            s.submit(least.reduce(Min), |least| least[1] = f64::NAN);
        })
        .unwrap();
    assert!(least[0] == 2.0 && least[1].is_nan());
    assert_eq!(most, [i32::MIN, i32::MIN, 0]);
}

#[test]
fn b4_nested_scopes_wait_for_one_budget_and_the_oldest_may_have_a_whole_one() {
    let rt = Runtime::builder().workers(8).memory_budget(64 * MIB as u64).build().unwrap();
    let live = AtomicU64::new(0);
    let peak = AtomicU64::new(0);
    let all_begun = Event::default();
    let routine = |()| {
        all_begun.meet(8);
        rt.scope(|s| {
            let blocks: Vec<_> = (0..6).map(|_| s.scratch::<u8>(10 * MIB).write()).collect();
            s.submit(blocks, |_| {
                peak.fetch_max(live.fetch_add(60, Relaxed) + 60, Relaxed);
                std::thread::sleep(Duration::from_millis(20));
                live.fetch_sub(60, Relaxed);
            });
        })
    };
    rt.scope(|s| (0..8).for_each(|_| s.try_submit((), routine))).unwrap();
    assert!(peak.load(Relaxed) <= 128, "{peak:?} MiB");
    assert_eq!(rt.warnings().iter().find(|warning| warning.contains("budget")), None);
}

#[test]
fn b4_a_scope_inside_the_oldest_never_waits_for_it() {
    fn descend(rt: &Runtime, depth: u32) -> Result<(), neardag::Error> {
        rt.scope(|s| {
            let block = s.scratch::<u8>(3 * MIB);
            let children = if depth > 0 { 2 } else { 0 };
            s.submit(block.write(), |_| {});
            (0..children).for_each(|_| s.try_submit(block.read(), move |_| descend(rt, depth - 1)));
        })
    }
    let rt = Runtime::builder().workers(3).memory_budget(4 * MIB as u64).build().unwrap();
    descend(&rt, 4).unwrap();
    assert_eq!(rt.warnings().iter().find(|warning| warning.contains("budget")), None);
}

#[test]
fn b5_buffers_and_growing_values_are_placed_and_counted_and_the_rest_shows_as_unplaced() {
    let rt = Runtime::builder().topology("pack:2 [numa] core:1 pu:1").build().unwrap();
    let counted = |program: &mut dyn FnMut()| {
        let before = rt.stats();
        program();
        let stats = rt.stats().since(&before);
        (
            (stats.local_bytes + stats.remote_bytes) as usize / MIB,
            stats.unplaced_bytes as usize / MIB,
        )
    };
    let mut buffer = rt.buffer::<u8>(4 * MIB).unwrap();
    assert_eq!(
        counted(&mut || rt.scope(|s| s.submit(s.lend(&mut buffer).write(), |_| {})).unwrap()),
        (4, 0)
    );
    let in_parts = &mut || {
        rt.scope(|s| {
            s.split(s.lend(&mut buffer[..]), 32 << 10)
                .iter()
                .for_each(|part| s.submit(part.write(), |_| {}))
        })
        .unwrap();
    };
    assert_eq!(counted(in_parts), (4, 0));
    let growing = &mut || {
        rt.world()
            .unwrap()
            .scope(|s| {
                let own = s.local().own(Vec::new());
                let shared = s.values::<Vec<u8>>("cells", |_| 0).get(0);
                let placed = s.local().own(Vector::new());
                s.submit((own.write(), shared.write(), placed.write()), |(own, shared, placed)| {
                    own.resize(MIB, 1_u8);
                    shared.resize(MIB, 1);
                    placed.resize(MIB, 1_u8);
                    assert_eq!(placed.zone(), Some(neardag::worker().unwrap().zone));
                });
                s.submit((own.read(), shared.read(), placed.read()), |_| {});
            })
            .unwrap();
    };
    assert_eq!(counted(growing), (3, 0));
    // On a machine that is only described, the kernel cannot say where the program's own memory is.
    let mut foreign = vec![1_u8; 2 * MIB];
    assert_eq!(
        counted(&mut || rt.scope(|s| s.submit(s.lend(&mut foreign[..]).read(), |_| {})).unwrap()),
        (0, 2)
    );
}

#[test]
fn a_vector_does_what_a_vec_does() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut ours = Vector::new();
    let mut theirs = Vec::new();
    for value in 0..3000_u32 {
        macro_rules! both {
            ($($call:tt)*) => { assert_eq!(ours.$($call)*, theirs.$($call)*) };
        }
        let len = rng.usize(..2 * theirs.len() + 2).min(5000);
        match rng.usize(..12) {
            0 => both!(pop()),
            1 => both!(resize(len, value)),
            2 => both!(truncate(len)),
            3 => both!(retain(|x| x % 7 != value % 7)),
            4 if len < theirs.len() => both!(swap_remove(len)),
            5 => both!(extend_from_slice(&[value; 30])),
            6 => both!(extend((0..value % 50).filter(|x| x % 2 == 0))),
            7 => both!(shrink_to_fit()),
            _ => both!(push(value)),
        }
        assert_eq!(ours[..], theirs[..]);
    }
    let mut bytes = Vec::new();
    neardag::Payload::pack(&theirs, &mut bytes);
    assert_eq!(neardag::Payload::unpack(&mut &bytes[..]), Some(ours));
    assert_eq!(<Vector<u32> as neardag::Payload>::unpack(&mut &[0xff; 12][..]), None);
}

/// Adds `x` to itself by way of `count` temporaries, each of which must start as zeros.
fn double<'s>(s: impl Submit<'s>, x: impl Handle<'s, [u64]>, count: usize) {
    for _ in 0..count {
        let copy = s.scratch_like(x);
        s.submit((x.read(), copy.write()), |(x, copy)| copy[0] += x[0]);
        s.submit((copy.read(), x.write()), |(copy, x)| x[0] += copy[0]);
        s.discard(copy);
    }
}

#[test]
fn b6_a_recorded_routine_may_discard_its_temporaries_even_if_they_would_not_fit_together() {
    let rt = Runtime::builder().workers(2).memory_budget(8 * MIB as u64).build().unwrap();
    for count in [1, 20] {
        let mut x = vec![1; MIB / 8];
        rt.scope(|s| {
            let x = s.lend(&mut x[..]);
            let recording = s.record(|r| double(r, x, count));
            s.replay(&recording, 2);
            s.replay(&recording, 1);
        })
        .unwrap();
        assert_eq!(x[0], 1 << (3 * count));
    }
}

#[test]
fn a_recordings_temporaries_are_new_in_each_iteration_and_stale_outside() {
    let rt = runtime(2);
    let mut lengths = Vec::new();
    rt.scope(|s| {
        let lengths = s.lend(&mut lengths);
        let recording = s.record(|r| {
            let list = r.own_default::<Vec<u8>>();
            // The scope's own scratch data last from one iteration to the next, unless they are discarded.
            let count = s.scratch::<usize>(1);
            r.submit(
                (list.write(), count.write(), lengths.write()),
                |(list, count, lengths), _| {
                    list.push(0);
                    count[0] += 1;
                    lengths.push((list.len(), count[0]));
                },
            );
        });
        s.replay(&recording, 3);
    })
    .unwrap();
    assert_eq!(lengths, [(1, 1), (1, 2), (1, 3)]);

    let used_later = rt.scope(|s| {
        let mut temporary = None;
        let recording = s.record(|r| {
            let x = *temporary.insert(s.scratch::<u8>(1));
            r.submit(x.write(), |_, _| {});
            s.discard(x);
        });
        s.replay(&recording, 1);
        s.submit(temporary.unwrap().read(), |_| {});
    });
    assert!(used_later.unwrap_err().to_string().contains("discarded"));
    let cannot_be_renewed = rt.scope(|s| {
        s.record(|r| {
            let x = s.own(vec![1_u8]);
            r.submit(x.write(), |x, _| x.clear());
            s.discard(x);
        });
    });
    assert!(cannot_be_renewed.unwrap_err().to_string().contains("own_default"));
}

/// Checks that eight times the size takes far less than the 64 times of a quadratic cost. The times are
/// the process's own, so a busy machine does not stretch them.
fn assert_near_linear(size: usize, program: impl Fn(&Runtime, usize)) {
    in_own_process(&[], || {
        let rt = Runtime::builder().workers(1).stack_size(256 * MIB).build().unwrap();
        let least_time = |size| {
            let time = |_| {
                let start = cpu_time();
                program(&rt, size);
                cpu_time() - start
            };
            (0..3).map(time).min().unwrap()
        };
        let ratio = least_time(8 * size).as_secs_f64() / least_time(size).as_secs_f64();
        assert!(ratio < 32.0, "{ratio}");
    });
}

/// `n` tasks that each use the whole of `n` parts.
fn use_the_whole<'s>(s: impl Submit<'s>, x: Data<'s, [u64]>, n: usize, writes: bool) {
    for part in s.split(x, 1) {
        s.submit(part.write(), |part| part[0] += 1);
    }
    for i in 0..n {
        if writes {
            s.submit(x.write(), move |x| assert_eq!(x[i], x[0]));
        } else {
            s.submit(x.read(), move |x| assert_eq!(x[i], x[0]));
        }
    }
}

#[test]
fn b7_many_uses_of_a_whole_of_many_parts_take_near_linear_time() {
    assert_near_linear(2000, |rt, n| {
        for writes in [false, true] {
            rt.scope(|s| use_the_whole(s, s.scratch(n), n, writes)).unwrap();
        }
    });
}

#[test]
fn b7_expansions_that_read_them_take_near_linear_time_and_keep_their_order() {
    assert_near_linear(1000, |rt, n| {
        rt.scope(|s| {
            let x = s.scratch::<u64>(n);
            for round in 1..=2 {
                for part in s.split(x, 1) {
                    s.submit(part.write(), |part| part[0] += 1);
                }
                for i in 0..n {
                    s.task("").expand(x.read(), move |e, x| {
                        e.submit(x.read(), move |x: &[u64]| assert_eq!(x[i], round));
                    });
                }
            }
        })
        .unwrap();
    });
}

#[test]
fn b7_recording_them_takes_near_linear_time() {
    assert_near_linear(2000, |rt, n| {
        rt.scope(|s| {
            let x = s.scratch(n);
            s.replay(&s.record(|r| use_the_whole(r, x, n, false)), 2);
        })
        .unwrap();
    });
}

#[test]
fn b7_splitting_each_remainder_takes_near_linear_time() {
    assert_near_linear(4000, |rt, n| {
        let mut x = vec![0; n];
        rt.scope(|s| {
            let whole = s.lend(&mut x[..]);
            let total = s.own(0);
            let mut rest = whole;
            for _ in 0..n {
                let first;
                (first, rest) = s.split_at(rest, 1);
                s.submit((first.write(), total.write()), |(first, total)| {
                    *total += 1;
                    first[0] = *total;
                });
            }
            s.submit(whole.write(), |whole| whole.reverse());
        })
        .unwrap();
        assert_eq!(x[0], n);
    });
}

#[test]
fn every_call_on_each_of_many_parts_takes_near_linear_time() {
    assert_near_linear(1500, |rt, n| {
        let mut x = vec![0_u64; 2 * n];
        rt.scope(|s| {
            let whole = s.lend(&mut x[..]);
            // The whole also has a split that is not active.
            s.split(whole, 1);
            let parts = s.split(whole, 2);
            parts.iter().for_each(|&part| s.recover(part));
            for &part in &parts {
                s.submit(s.split(part, 1)[0].write(), |half| half[0] += 1);
                s.unsplit(part);
                s.task("").expand(part.write(), |e, part| e.submit(part.write(), add_one));
                s.task("").launch([1], Grid::new([part]).write(), |_, part| add_one(part));
                s.replay(&s.record(|r| r.submit(part.write(), |part, _| add_one(part))), 2);
                s.modify(part, add_one).unwrap();
                assert_eq!(s.fetch(part).wait().unwrap(), [6, 0]);
            }
        })
        .unwrap();
        rt.scope(|s| {
            let whole = s.lend(&mut x[..]);
            let singles = s.split(whole, 1);
            for part in s.split(whole, 2) {
                s.submit(part.reduce(Sum), add_one);
                s.recover(part);
            }
            singles.iter().for_each(|&single| s.recover(single));
        })
        .unwrap();
        assert!(x.chunks(2).all(|part| part == [7, 0]));
    });

    fn add_one(values: &mut [u64]) {
        values[0] += 1;
    }
}

#[test]
fn b7_deeply_nested_scopes_take_near_linear_time() {
    fn descend(rt: &Runtime, depth: usize) -> Result<(), neardag::Error> {
        rt.scope(|s| {
            s.try_submit((), move |()| if depth > 0 { descend(rt, depth - 1) } else { Ok(()) })
        })
    }
    assert_near_linear(1250, |rt, depth| descend(rt, depth).unwrap());
}

#[test]
fn a_body_knows_its_worker_and_has_that_workers_scratch() {
    let rt = Runtime::builder().topology("pack:2 [numa] core:2 pu:1").build().unwrap();
    let mut seen = [None; 4];
    rt.scope(|s| {
        for (number, seen) in seen.iter_mut().enumerate() {
            let seen = s.lend(seen);
            for _ in 0..20 {
                s.task("").on_worker(number).try_submit(seen.write(), move |seen| {
                    let worker = neardag::worker().unwrap();
                    assert_eq!((worker.number, worker.zone.0), (number, number / 2));
                    neardag::with_worker_scratch(5000, |outer: &mut [u32]| {
                        outer.fill(1);
                        neardag::with_worker_scratch(100, |inner: &mut [u32]| inner.fill(2))
                            .unwrap();
                        assert_eq!(outer[..100], [1; 100]);
                        let now = (std::thread::current().id(), outer.as_ptr().addr());
                        assert_eq!(*seen.get_or_insert(now), now);
                    })
                });
            }
        }
    })
    .unwrap();
    let error = rt.scope(|s| s.task("far").on_worker(4).submit((), |()| {})).unwrap_err();
    assert!(error.to_string().contains("worker 4, which does not exist"), "{error}");
    assert_eq!(
        neardag::with_worker_scratch::<u8, _>(usize::MAX, |_| {}).unwrap_err().kind(),
        ErrorKind::OutOfMemory
    );
}

#[test]
fn the_same_contributions_in_lanes_give_the_same_bits_each_time() {
    let scope = runtime(2).owned_scope().unwrap();
    let total = scope.own(0.0_f64);
    let sum = || {
        scope.submit(total.write(), |total| *total = 0.0);
        for term in [1e16, 1.0, -1e16, 1.0, 3.0] {
            scope.submit(total.reduce_in_lanes(Sum, 4), move |total| *total += term);
        }
        scope.inspect(total, |total| total.to_bits()).unwrap()
    };
    assert_eq!([sum(), sum(), sum()], [sum(); 3]);
}

#[test]
fn a_temporary_cannot_be_made_for_a_recording_from_inside_another() {
    let outcome = runtime(1).scope(|s| {
        s.any().record(|outer| _ = outer.record(|_| _ = outer.scratch::<u8>(1)));
    });
    assert!(outcome.unwrap_err().to_string().contains("another is open"));
}
