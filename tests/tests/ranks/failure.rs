//! Ranks that die, stop, fail, or disagree.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use neardag::ranks::Group;
use neardag::{Error, ErrorKind, OwnedScope};
use neardag_tests::job::{Job, is_rank, on_ranks, signal, wait_for};

use crate::{builder, words};

/// Passes large data round the ranks for ever; on rank 1, the fifth task raises `fate`.
fn ring(world: &Group<'_>, fate: i32) -> Error {
    let outcome = world.scope(|s| {
        let x = words(s, 1 << 17);
        for key in (1..).take_while(|_| !s.local().has_failed()) {
            s.submit((x.get((key - 1) % 30).read(), x.get(key % 30).write()), move |_| {
                if key == 13 {
                    // SAFETY: `raise` only signals this process.
                    unsafe { libc::raise(fate) };
                }
            });
            s.throttle(32 << 20);
        }
    });
    outcome.unwrap_err()
}

#[test]
fn r1_a_killed_rank_is_named_without_waiting_for_the_time_out() {
    Job { ranks: 3, victim: Some(1), over_tcp: true }.run(|_| {
        let rt = builder().peer_timeout(Duration::from_secs(1000)).build().unwrap();
        let world = rt.world().unwrap();
        let start = Instant::now();
        let error = ring(&world, libc::SIGKILL);
        println!("noticed after {:?}", start.elapsed());
        assert!(
            error.kind() == ErrorKind::Rank
                && error.rank() == Some(1)
                && error.to_string().contains("rank 1"),
            "{error}"
        );
        assert_eq!(world.scope(|_| {}).unwrap_err().kind(), ErrorKind::Rank);
    });
}

/// UCX's own checks, which take most of a minute, are put off for good here.
#[test]
#[ignore = "runs in the emulated machine; see `make test-cluster`"]
fn c11_a_rank_that_is_killed_over_rdma_is_noticed_by_its_lifeline() {
    let job = Job { ranks: 2, victim: Some(1), over_tcp: false };
    job.run_on(true, &[], &[("UCX_UD_TIMEOUT", "1000s")], |_| {
        let rt = builder().peer_timeout(Duration::from_secs(1000)).build().unwrap();
        let world = rt.world().unwrap();
        world.all_gather(0_u8).unwrap();
        assert_eq!(rt.stats().peers[0].transport, "rc_verbs");
        let error = ring(&world, libc::SIGKILL).to_string();
        assert!(error.contains("rank 1 is lost: its process has ended"), "{error}");
    });
}

#[test]
fn r1_a_stopped_rank_is_named_after_the_time_out() {
    Job { ranks: 3, victim: Some(1), over_tcp: true }.run(|_| {
        let rt = builder().peer_timeout(Duration::from_secs(3)).build().unwrap();
        let error = ring(&rt.world().unwrap(), libc::SIGSTOP);
        assert!(error.rank() == Some(1) && error.to_string().contains("rank 1"), "{error}");
    });
}

/// Some of these moments find the victim writing to a survivor's queue in shared memory.
#[test]
fn r1_a_rank_that_dies_amid_large_transfers_leaves_nobody_waiting() {
    let jobs = if is_rank() { 1 } else { 6 };
    for _ in 0..jobs {
        Job { ranks: 3, victim: Some(1), over_tcp: false }.run(|rank| {
            let rt = builder().peer_timeout(Duration::from_secs(3)).build().unwrap();
            let world = rt.world().unwrap();
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_millis(200));
                if rank == 1 {
                    // SAFETY: `raise` only signals this process.
                    unsafe { libc::raise(libc::SIGKILL) };
                }
            });
            let outcome = world.scope(|s| {
                let x = words(s, 1 << 18);
                for key in (0..).take_while(|_| !s.local().has_failed()) {
                    let [a, b, to] = [1, 2, 0].map(|ahead| x.get((key + ahead) % 6));
                    s.submit((a.read(), b.read(), to.write()), |_| {});
                    s.throttle(32 << 20);
                }
            });
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Rank);
        });
    }
}

#[test]
fn r2_r6_a_panic_reaches_every_rank_and_nothing_of_its_scope_reaches_the_next() {
    on_ranks(3, |_| {
        let rt = builder().build().unwrap();
        for round in 0..30 {
            let fails = round % 2 == 0;
            let outcome = rt.world().unwrap().scope(|s| {
                let x = words(s, if round % 4 < 2 { 4 } else { 1 << 14 });
                for key in 0..30 {
                    s.submit(x.get(key).write(), move |x| x.fill(round));
                    s.task("check").on_rank((key as usize + 1) % 3).submit(
                        x.get(key).read(),
                        move |x| {
                            assert!(x.iter().all(|&x| x == round), "stale");
                            assert!(!(fails && key == 9), "on purpose");
                        },
                    );
                }
            });
            let cause = outcome.err().map(|error| (error.kind(), error.to_string()));
            assert_eq!(
                cause.as_ref().map(|(kind, text)| (
                    *kind,
                    text.contains("\"check\"") && text.contains("on purpose")
                )),
                fails.then_some((ErrorKind::Panicked, true)),
                "{cause:?}"
            );
        }
    });
}

#[test]
fn r3_r4_the_first_difference_is_located_and_other_captured_values_are_none() {
    on_ranks(3, |rank| {
        let rt = builder().build().unwrap();
        let run = |keys_of_rank_1: &[u64]| {
            let outcome = rt.world().unwrap().scope(|s| {
                let x = words(s, 4);
                let own = Box::new(rank);
                for &key in if rank == 1 { keys_of_rank_1 } else { &[0, 3, 6] } {
                    let own = own.clone();
                    s.task("pass").submit((x.get(key).read(), x.get(1).write()), move |(_, x)| {
                        x[0] += *own as u64
                    });
                }
                s.inspect(x.get(1), |x| x[0])
            });
            outcome.flatten()
        };
        for (keys, step, of_0, of_1) in [
            (&[0, 6][..], 2, "needs x[3]", "needs x[6]"),
            (&[0, 3, 9, 6], 3, "needs x[6]", "needs x[9]"),
            (&[3, 0, 6], 1, "needs x[0]", "needs x[3]"),
            (&[0, 3], 3, "needs x[6]", "\"inspect\""),
        ] {
            let error = run(keys).unwrap_err();
            let text = error.to_string();
            let (first, second) =
                text.split_once("and rank 1 has").unwrap_or_else(|| panic!("{text}"));
            assert!(
                error.kind() == ErrorKind::Mismatch
                    && first.contains(&format!("step {step} "))
                    && first.contains("failure.rs:"),
                "{text}"
            );
            assert!(first.contains(of_0) && second.contains(of_1), "{text}");
        }
        assert_eq!(run(&[0, 3, 6]).unwrap(), 3);
    });
}

#[test]
fn a_read_that_one_rank_alone_makes_is_named() {
    on_ranks(2, |rank| {
        let rt = builder().build().unwrap();
        for ends_with_a_transfer in [false, true] {
            let outcome = rt.world().unwrap().scope(|s| {
                let x = words(s, 1);
                // Both ranks then have `x[0]`, so that reading it takes no transfer.
                s.broadcast(x.get(0).read());
                if ends_with_a_transfer {
                    // The scope's end moves this back.
                    s.move_to(x.get(1), 0);
                }
                if rank == 0 {
                    _ = s.inspect(x.get(0), |_| ());
                }
            });
            let text = outcome.unwrap_err().to_string();
            assert!(
                text.contains("the call of \"inspect\" at tests/tests/ranks/failure.rs:"),
                "{text}"
            );
            assert_eq!(text.contains("nothing more before"), ends_with_a_transfer, "{text}");
        }
    });
}

#[test]
fn misuse_of_a_shared_datum_names_it() {
    let rt = builder().build().unwrap();
    let fails = |misuse: fn(&OwnedScope), cause: &str| {
        let scope = rt.owned_scope().unwrap();
        let text = match catch_unwind(AssertUnwindSafe(|| misuse(&scope))) {
            Ok(()) => scope.end().unwrap_err().to_string(),
            Err(panic) => *panic.downcast::<String>().unwrap(),
        };
        assert!(text.contains(cause), "{text}");
    };
    fails(
        |s| _ = s.slices::<u8>("rows", |_| 5, |_| 4).get(2),
        "there is no rank 5 in a group of 1, to own rows[2]",
    );
    fails(
        |s| _ = s.slices::<u8>("rows", |_| 0, |_| 4).get(2).read_range(3..6),
        "the range 3..6 is not within a slice of 4",
    );
    fails(
        |s| {
            let row = s.slices::<u8>("rows", |_| 0, |_| 4).get(2);
            s.submit((row.read_range(0..1), row.write()), |_| ());
        },
        "twice, and changes it: rows[2]",
    );
}

#[test]
fn r3_a_stale_replica_never_reaches_a_result() {
    on_ranks(3, |rank| {
        let rt = builder().build().unwrap();
        let mut seen = None;
        let outcome = rt.world().unwrap().scope(|s| {
            let x = words(s, 1);
            for version in 1..3 {
                // Rank 1 holds a replica by the second round, and so should not leave this write
                // out.
                if rank != 1 {
                    s.submit(x.get(0).write(), move |x| x[0] = version);
                }
                s.submit((x.get(0).read(), x.get(1).write()), |(from, to)| to[0] = from[0]);
            }
            s.submit((x.get(1).read(), x.get(2).write()), |(from, to)| to[0] = from[0]);
            seen = s.inspect(x.get(2), |x| x[0]).ok();
        });
        let error = outcome.unwrap_err().to_string();
        assert!(
            seen.is_none() && error.contains("outdates a replica of x[0]"),
            "{seen:?}, {error}"
        );
        let lengths = rt
            .world()
            .unwrap()
            .scope(|s| s.task("").on_rank(1).submit(words(s, 1 + rank).get(0).read(), |_| {}));
        assert!(lengths.unwrap_err().to_string().contains("of 16 bytes, but rank 0 sent 8"));
    });
}

#[test]
fn r3_ranks_that_fill_their_windows_before_any_pair_differs_do_not_hang() {
    on_ranks(3, |rank| {
        let rt = builder().window(1).submitter_works(rank != 1).build().unwrap();
        // Each rank first asks its neighbour for data, and only then would it serve the other.
        let outcome = rt.world().unwrap().scope(|s| {
            let x = words(s, 4);
            for key in [rank as u64, rank as u64 + 2] {
                s.task("pass")
                    .submit((x.get((key + 1) % 3).read(), x.get(key % 3).write()), |_| {});
            }
        });
        let error = outcome.unwrap_err();
        let own = format!("needs x[{0}], but rank {0} has not come to that", (rank + 1) % 3);
        assert!(error.kind() == ErrorKind::Mismatch && error.to_string().contains(&own), "{error}");
    });
}

#[test]
fn a_rank_that_leaves_or_cancels_fails_the_others_at_once() {
    on_ranks(3, |rank| {
        let rt = builder().peer_timeout(Duration::from_secs(1000)).build().unwrap();
        let world = rt.world().unwrap();
        assert_eq!(
            world
                .scope(|s| {
                    if rank == 1 {
                        s.local().cancel();
                    }
                })
                .unwrap_err()
                .kind(),
            ErrorKind::Cancelled
        );
        if rank == 2 {
            drop(rt);
            return signal("left");
        }
        wait_for("left");
        let error = world.scope(|_| {}).unwrap_err();
        assert!(
            error.rank() == Some(2) && error.to_string().contains("rank 2 has ended its runtime"),
            "{error}"
        );
    });
}

/// Rank 1 has never been connected to rank 2, and so only rank 0 can tell it why rank 2 is gone.
#[test]
fn a_rank_that_has_left_is_not_taken_for_lost_by_one_that_never_met_it() {
    on_ranks(3, |rank| {
        let rt = builder().build().unwrap();
        let world = rt.world().unwrap();
        if rank == 2 {
            drop(rt);
            return signal("left");
        }
        wait_for(if rank == 1 { "left" } else { "asked" });
        let outcome = world.scope(|s| {
            s.task("").on_rank(1).submit(words(s, 1).get(2).read(), |_| {});
            std::thread::sleep(Duration::from_millis(100));
            if rank == 1 {
                signal("asked");
            }
        });
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains("rank 2 has ended its runtime"), "{error}");
    });
}

#[test]
fn r7_starting_and_stopping_with_messages_in_flight_leaks_nothing() {
    on_ranks(2, |rank| {
        let count = || {
            ["task", "fd"]
                .map(|what| std::fs::read_dir(format!("/proc/self/{what}")).unwrap().count())
        };
        let mut settled = None;
        for cycle in 0..200 {
            let rt = builder().build().unwrap();
            let outcome = rt.world().unwrap().scope(|s| {
                let x = words(s, 1 << (cycle % 16));
                (0..8).for_each(|key| {
                    s.task("").on_rank((key as usize + 1) % 2).submit(x.get(key).read(), |_| {})
                });
                if cycle % 3 == rank {
                    s.local().cancel();
                }
            });
            assert_eq!(
                outcome.map_err(|error| error.kind()),
                if cycle % 3 == 2 { Ok(()) } else { Err(ErrorKind::Cancelled) }
            );
            drop(rt);
            // A thread can linger in `/proc` for a moment after it has been joined.
            let [threads, descriptors] = *settled.get_or_insert_with(count);
            assert!((0..1000).any(|_| count()[0] <= threads && count()[1] <= descriptors
                || (std::thread::sleep(Duration::from_millis(1)), false).1));
        }
    });
}

#[test]
fn a_spoiled_datum_is_never_sent_as_good_and_two_lengths_are_an_error() {
    Job { ranks: 2, victim: None, over_tcp: false }.run(|_| {
        let rt = builder().build().unwrap();
        let submitted = neardag_tests::Event::default();
        let outcome = rt.world().unwrap().scope(|s| {
            let x = words(s, 4);
            let own = s.local().scratch::<u8>(1);
            let fail = |_: &mut [u8]| {
                submitted.wait(1);
                Err("no")
            };
            let section = s.local().section(0, || s.local().try_submit(own.write(), fail));
            s.submit((x.get(0).write(), own.read()), |_| {});
            s.submit((x.get(1).write(), x.get(0).read()), |_| panic!("it has the old version"));
            submitted.raise();
            section.wait().is_err()
        });
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Failed);
        let calls = std::sync::atomic::AtomicUsize::new(0);
        let outcome = rt.world().unwrap().scope(|s| {
            let x = s.slices::<u8>(
                "x",
                |_| 0,
                |_| 4 + 100 * calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed),
            );
            s.submit(x.get(0).write(), |_| {});
            s.task("").on_rank(1).submit(x.get(0).read_range(50..60), |_| {});
        });
        assert!(outcome.unwrap_err().to_string().contains("two lengths"));
    });
}
