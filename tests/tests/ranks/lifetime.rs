//! Shared data that come and go, their parts, and owned scopes on many ranks.

use std::hint::black_box;
use std::time::{Duration, Instant};

use neardag::{ErrorKind, Handle, Submit, Sum};
use neardag_tests::job::{self, Job, on_ranks};
use neardag_tests::peak_resident_bytes;

use crate::{builder, words};

const MIB: usize = 1 << 20;
const NEAR: Job = Job { ranks: 2, victim: None, over_tcp: false };

#[test]
fn b2_a_chain_of_shared_blocks_that_are_discarded_stays_within_the_budget() {
    NEAR.run(|_| {
        let rt = builder().memory_budget(8 * MIB as u64).build().unwrap();
        let last = rt.world().unwrap().scope(|s| {
            let blocks = words(s, MIB / 8);
            for key in 1..200 {
                s.submit((blocks.get(key - 1).read(), blocks.get(key).write()), |(old, new)| {
                    new.fill(old[7] + 1)
                });
                s.discard(blocks.get(key - 1));
            }
            assert_eq!(
                s.inspect(blocks.get(0), |new| new[7]).unwrap(),
                0,
                "a discarded key starts anew"
            );
            s.inspect(blocks.get(199), |last| last[0]).unwrap()
        });
        assert_eq!(last.unwrap(), 199);
    });
}

#[test]
fn b1_keys_scratch_and_reductions_of_a_shared_scope_take_flat_memory() {
    NEAR.run(|_| {
        let rt = builder().build().unwrap();
        let scope = rt.world().unwrap().owned_scope().unwrap();
        let cells = scope.slices::<u64>("cells", |key| (key / 1000 % 2) as usize, |_| 4);
        let total = scope.values::<u64>("total", |_| 0).get(0);
        let run = |keys: std::ops::Range<u64>| {
            for key in keys {
                let cell = cells.get(key);
                let copy = scope.scratch_like(cell);
                let sum = scope.reduction(total, || 0, |a, b| *a += b);
                scope.submit(scope.split(cell, 2)[1].write(), |half| half.fill(1));
                scope
                    .submit((cell.read(), copy.write()), |(cell, copy)| copy.copy_from_slice(cell));
                scope.submit((copy.read(), sum.reduce()), |(copy, sum)| *sum += copy[3]);
                scope.discard(copy);
                scope.discard(cell);
            }
            scope.wait().unwrap();
            peak_resident_bytes()
        };
        let before = run(0..10_000);
        let growth = run(10_000..110_000) - before;
        assert!(growth < 4 << 20, "{growth} bytes");
        assert_eq!(scope.inspect(total, |total| *total).unwrap(), 110_000);
    });
}

#[test]
fn b3_a_datum_that_moves_for_good_frees_its_source_takes_no_second_copy_and_stays() {
    NEAR.run(|rank| {
        let rt = builder().build().unwrap();
        let scope = rt.world().unwrap().owned_scope().unwrap();
        let x = scope.slices::<u64>("x", |_| 0, |_| 128 * MIB / 8).get(0);
        scope.submit(x.write(), |x| x.fill(5));
        scope.move_for_good(x, 1);
        scope.submit(x.write(), |x| x[9] += x[10]);
        scope.wait().unwrap();
        assert_eq!(scope.owner(x), 1);
        assert_eq!(scope.memory().reserved_bytes as usize, [0, 128 * MIB][rank]);
        assert!(peak_resident_bytes() < 192 * MIB as u64);
        assert_eq!(scope.inspect(scope.split(x, 16)[0], |first| first[9]).unwrap(), 10);
        scope.end().unwrap();
        let received: u64 = rt.stats().peers.iter().map(|peer| peer.received.bytes).sum();
        assert_eq!(received > MIB as u64, rank == 1, "{received} bytes");
    });
}

#[test]
fn lent_memory_gets_a_datum_back_from_a_move_unless_that_was_for_good() {
    on_ranks(2, |rank| {
        let rt = builder().build().unwrap();
        let mut own = [[1_u64; 4]; 2];
        rt.world()
            .unwrap()
            .scope(|s| {
                let x = s.slices::<u64>("x", |_| 0, |_| 4);
                for (key, memory) in (0..).zip(&mut own).filter(|_| rank == 0) {
                    x.lend(key, memory);
                }
                s.move_to(x.get(0), 1);
                s.move_for_good(x.get(1), 1);
                // A later move lasts only until the end, when the datum goes back to rank 1.
                s.move_to(x.get(1), 0);
                (0..2).for_each(|key| s.submit(x.get(key).write(), |x| x[0] += 1));
            })
            .unwrap();
        assert_eq!(own.map(|x| x[0]), if rank == 0 { [2, 1] } else { [1, 1] });
    });
}

#[test]
fn another_rank_is_sent_only_the_part_that_it_reads_and_waits_for_no_other() {
    NEAR.run(|rank| {
        let rt = builder().workers(2).build().unwrap();
        rt.world()
            .unwrap()
            .scope(|s| {
                let x = words(s, MIB);
                let parts = s.split(x.get(0), 1024);
                s.submit(parts[0].write(), |_| job::wait_for("read"));
                s.submit(parts[1].write(), |part| part.fill(3));
                s.task("").on_rank(1).submit(
                    (parts[1].read(), parts[1].read_range(5..7)),
                    |(part, two)| {
                        assert_eq!((part, two), (&[3; 1024][..], &[3; 2][..]));
                        job::signal("read");
                    },
                );
                s.submit((parts[1].read_range(1023..1024), parts[2].write()), |(edge, part)| {
                    part[0] = edge[0]
                });
                assert_eq!(s.inspect(parts[2], |part| part[0]).unwrap(), 3);
            })
            .unwrap();
        let received: u64 = rt.stats().peers.iter().map(|peer| peer.received.bytes).sum();
        assert!(received < 64 << 10, "rank {rank} received {received} bytes");
    });
}

#[test]
fn misuse_of_shared_scratch_and_parts_names_its_cause() {
    let rt = builder().build().unwrap();
    let fails = |misuse: fn(&neardag::OwnedScope), cause: &str| {
        let scope = rt.owned_scope().unwrap();
        misuse(&scope);
        let error = scope.end().unwrap_err();
        assert!(error.kind() == ErrorKind::Misuse && error.to_string().contains(cause), "{error}");
    };
    fails(
        |s| {
            let x = s.scratch_on::<u8>(0, 4);
            s.discard(x);
            s.submit(x.read(), |_| {});
        },
        "scratch data that were discarded",
    );
    fails(
        |s| {
            let x = s.slices::<u8>("x", |_| 0, |_| 4).get(0);
            let part = s.split(x, 2)[0];
            s.discard(x);
            s.submit(part.read(), |_| {});
        },
        "a part of a shared datum that was discarded",
    );
    fails(|s| s.discard(s.split(s.scratch_on::<u8>(0, 4), 2)[0]), "was given a part");
    fails(
        |s| {
            let x = s.scratch_on::<u8>(0, 4);
            s.submit((x.read(), s.split(x, 2)[0].write()), |_| {});
        },
        "twice",
    );
    let error =
        rt.world().unwrap().scope(|s| Submit::submit(s.local(), words(s, 1).get(0).read(), |_| {}));
    assert!(error.unwrap_err().to_string().contains("`local()` side"));
}

#[test]
fn rebalancing_gives_each_rank_a_run_of_equal_time_and_keeps_the_values() {
    Job { ranks: 3, ..NEAR }.run(|_| {
        let rt = builder().build().unwrap();
        let scope = rt.world().unwrap().owned_scope().unwrap();
        let all_on_rank_0 = scope.values::<Vec<u64>>("cells", |_| 0);
        let cells: Vec<_> = (0..9).map(|key| all_on_rank_0.get(key)).collect();
        assert!(scope.rebalance(&[scope.scratch::<u8>(1)]).unwrap().moved.is_empty());
        scope.time_tasks(&cells);
        for (key, cell) in (0..).zip(&cells) {
            scope.submit(cell.write(), move |cell| {
                let start = Instant::now();
                while black_box(start.elapsed()) < Duration::from_millis(30) {}
                cell.push(key);
            });
        }
        let balance = scope.rebalance(&cells).unwrap();
        // However the machine has stretched the times, they were all on one of three ranks.
        assert!(
            (balance.imbalance_before - 3.0).abs() < 1e-9 && balance.imbalance_after < 2.7,
            "{balance:?}"
        );
        let owners: Vec<_> = cells.iter().map(|&cell| scope.owner(cell)).collect();
        assert!(owners.is_sorted() && owners[8] > 0, "{owners:?}");
        assert_eq!(balance.moved, (0..9).filter(|&cell| owners[cell] > 0).collect::<Vec<_>>());
        for (key, &cell) in (0..).zip(&cells) {
            assert_eq!(scope.inspect(cell, Vec::clone).unwrap(), [key]);
        }
        assert!(scope.rebalance(&cells).unwrap().moved.is_empty(), "no task has run since");
        // The failure must not reach a rank that is still in the call above.
        rt.world().unwrap().all_gather(0_u8).unwrap();
        let untimed = scope.rebalance(&[all_on_rank_0.get(9)]).unwrap_err();
        assert!(untimed.to_string().contains("time_tasks"), "{untimed}");
    });
}

#[test]
fn an_owned_scope_keeps_its_replicas_between_calls_while_other_scopes_come_and_go() {
    on_ranks(2, |rank| {
        let rt = builder().build().unwrap();
        let world = rt.world().unwrap();
        let scope = world.owned_scope().unwrap();
        let table = scope.slices::<u64>("table", |_| 0, |_| MIB / 8).get(0);
        let total = scope.values::<u64>("total", |_| 1).get(0);
        scope.modify(table, |table| table.fill(2)).unwrap();
        for call in 1..=5 {
            scope.submit((table.read(), total.write()), |(table, total)| *total += table[0]);
            scope.wait().unwrap();
            assert_eq!(world.all_gather(call).unwrap(), [call; 2]);
        }
        assert_eq!(scope.inspect(total, |total| *total).unwrap(), 10);
        let received: u64 = rt.stats().peers.iter().map(|peer| peer.received.bytes).sum();
        assert_eq!(received / MIB as u64, rank as u64);
        rt.world().unwrap().all_gather(0_u8).unwrap();
        scope.task("late").on_rank(1).try_submit((), |()| Err("no good"));
        assert!(scope.wait().unwrap_err().to_string().contains("no good"));
    });
}

#[test]
fn a_deterministic_reduction_gives_the_same_bits_whatever_workers_the_ranks_have() {
    NEAR.run(|_| {
        let rt = builder().workers(3).build().unwrap();
        let sum = rt.world().unwrap().scope(|s| {
            let sum = s.values::<f64>("sum", |_| 0).get(0);
            for i in 0..2000 {
                let task = s.task("").on_rank(i % 2).cost(1.0).near(neardag::ZoneId(0));
                task.submit(sum.reduce_in_lanes(Sum, 4), move |sum| *sum += 1.0 / (i + 1) as f64);
            }
            s.inspect(sum, |sum| *sum).unwrap()
        });
        let of_rank = |rank: usize| {
            let lane = |lane: usize| {
                (rank + 2 * lane..2000).step_by(8).map(|i| 1.0 / (i + 1) as f64).sum::<f64>()
            };
            (lane(0) + lane(1)) + (lane(2) + lane(3))
        };
        assert_eq!(sum.unwrap().to_bits(), (of_rank(0) + of_rank(1)).to_bits());
    });
}

/// The test's own files stand for the host's collective.
#[test]
fn b9_a_host_that_blocks_in_an_open_scope_does_not_keep_its_only_worker_from_the_tasks() {
    on_ranks(2, |rank| {
        let rt = builder().build().unwrap();
        rt.world()
            .unwrap()
            .scope(|s| {
                let x = words(s, 1);
                // After this wait, the opener has the only worker.
                s.inspect(x.get(2), |_| ()).unwrap();
                s.submit(x.get(0).write(), |x| x[0] = 7);
                s.submit((x.get(0).read(), x.get(1).write()), |_| job::signal("used"));
                if rank == 0 {
                    job::wait_for("used");
                }
            })
            .unwrap();
    });
}

#[test]
fn ranks_that_wait_for_the_outside_world_are_not_taken_to_be_deadlocked() {
    NEAR.run(|_| {
        let rt = builder().stall_after(Duration::from_millis(200)).build().unwrap();
        let value = rt.world().unwrap().scope(|s| {
            let x = words(s, 1).get(0);
            s.task("slow").blocking().submit(x.write(), |x| {
                std::thread::sleep(Duration::from_millis(2500));
                x[0] = 1;
            });
            s.inspect(x, |x| x[0]).unwrap()
        });
        assert_eq!(value.unwrap(), 1);
    });
}

#[test]
fn a_dropped_recording_and_a_release_free_their_reductions() {
    const LEN: usize = 1 << 16;
    NEAR.run(|_| {
        let rt = builder().build().unwrap();
        let scope = rt.world().unwrap().owned_scope().unwrap();
        let sums = scope.slices::<u64>("sums", |_| 0, |_| LEN);
        let run = |keys: std::ops::Range<u64>| {
            for key in keys {
                let recording = scope.record(|r| {
                    let target = r.scratch_on::<u64>(0, LEN);
                    let first =
                        r.reduction(target, || vec![1; LEN], |into, from| into[0] += from[0]);
                    r.task("").on_rank(1).submit(first.reduce(), |first| first[0] += 1);
                    r.discard(target);
                });
                scope.replay(&recording, 1);
                scope.task("").on_rank(1).submit(sums.get(key).reduce(Sum), |sum| sum.fill(1));
                assert_eq!(scope.inspect(sums.get(key), |sum| sum[9]).unwrap(), 1);
                scope.release(sums.get(key));
                scope.wait().unwrap();
            }
            peak_resident_bytes()
        };
        let before = run(0..50);
        let growth = run(50..250) - before;
        // The owner keeps 100 MiB of sums.
        let most = if scope.rank() == 0 { 150 << 20 } else { 50 << 20 };
        assert!(growth < most, "{growth} bytes");
    });
}

#[test]
fn a_recording_refuses_a_move_that_its_iterations_would_undo() {
    let scope = builder().build().unwrap().owned_scope().unwrap();
    scope.record(|r| r.move_for_good(r.scratch_on::<u8>(0, 1), 0));
    assert!(scope.wait().unwrap_err().to_string().contains("move_for_good"));
}

#[test]
fn a_collection_that_changes_its_mind_on_a_length_gives_no_part_of_another_datum() {
    let scope = builder().build().unwrap().owned_scope().unwrap();
    let lengths = std::sync::Mutex::new(2..);
    let x = scope.slices::<u64>("x", |_| 0, move |_| lengths.lock().unwrap().next().unwrap());
    let other = scope.scratch_on::<u64>(0, 1);
    scope.submit(scope.split(x.get(0), 1)[0].write(), |_| {});
    scope.split(other, 1);
    scope.submit(scope.split(x.get(0), 1)[2].write(), |part| part.fill(9));
    assert_eq!(scope.wait().unwrap_err().kind(), neardag::ErrorKind::Misuse);
}

#[test]
fn a_rank_that_alone_modifies_anothers_datum_is_a_mismatch() {
    NEAR.run(|rank| {
        let rt = builder().build().unwrap();
        let outcome = rt.world().unwrap().scope(|s| {
            let x = s.scratch_on::<u8>(1, 1);
            if rank == 0 {
                _ = s.modify(x, |x| x[0] = 7);
            }
        });
        assert_eq!(outcome.unwrap_err().kind(), neardag::ErrorKind::Mismatch);
    });
}
