//! Ranks that are late, busy, flooded or stuck.

use std::sync::mpsc;
use std::time::Duration;

use neardag::{Extent, Payload};
use neardag_tests::job::{expected_transport, on_ranks, signal, wait_for};
use neardag_tests::{Event, cpu_time, status_field};

use crate::{builder, words};

#[test]
fn r5_a_late_rank_changes_nothing_and_early_data_are_bounded() {
    on_ranks(2, |rank| {
        let dawdle = || {
            if rank == 1 {
                std::thread::sleep(Duration::from_secs(1));
            }
        };
        let rt = builder().window(4096).build().unwrap();
        dawdle();
        let world = rt.world().unwrap();
        dawdle();
        let sum = world.scope(|s| {
            let x = words(s, 1024);
            let sum = s.values::<u64>("sum", |_| 1).get(0);
            dawdle();
            for key in (0..2000).step_by(2) {
                s.submit(x.get(key).write(), move |x| x.fill(key));
                s.submit((x.get(key).read(), sum.write()), |(x, sum)| *sum += x[1023]);
                s.release(x.get(key));
                if (rank, key) == (1, 0) {
                    // A scope of another group brings the statistics up to date.
                    wait_for("submitted");
                    world.subset("aside", &[0, 1]).unwrap().unwrap().scope(|_| {}).unwrap();
                    assert!(rt.stats().peers[0].received.bytes <= 264 << 10);
                }
            }
            if rank == 0 {
                s.throttle(u64::MAX);
                signal("submitted");
                world.subset("aside", &[0, 1]).unwrap().unwrap().scope(|_| {}).unwrap();
            }
            s.inspect(sum, |sum| *sum)
        });
        assert_eq!(
            (sum.unwrap().unwrap(), &rt.stats().peers[0].transport),
            (999_000, &expected_transport())
        );
    });
}

#[test]
fn r8_finished_data_leave_while_every_worker_is_busy() {
    on_ranks(2, |_| {
        let rt = builder().submitter_works(false).build().unwrap();
        let busy = Event::default();
        let outcome = rt.world().unwrap().scope(|s| {
            let x = words(s, 1 << 17);
            s.submit(x.get(0).write(), |x| x.fill(5));
            s.submit((x.get(0).read(), x.get(2).write()), |_| {
                (busy.raise(), wait_for("arrived")).1
            });
            if s.rank() == 0 {
                busy.wait(1);
            }
            s.submit((x.get(0).read(), x.get(1).write()), |(x, _)| {
                (assert_eq!(x[9], 5), signal("arrived")).1
            });
        });
        outcome.unwrap();
    });
}

/// The producer's next task stops its whole process, so no other thread can send the result for it.
#[test]
fn c1_a_result_leaves_before_its_producer_starts_another_task() {
    on_ranks(2, |rank| {
        let rt = builder().submitter_works(false).build().unwrap();
        let world = rt.world().unwrap();
        let producer = world.all_gather(std::process::id()).unwrap()[0];
        let (arrival, arrivals) = mpsc::channel();
        let consumer = (rank == 1).then(|| {
            std::thread::spawn(move || {
                while !status_field(format!("/proc/{producer}/status"), "State").starts_with('T') {
                    std::thread::sleep(Duration::from_millis(5));
                }
                let has_arrived = arrivals.recv_timeout(Duration::from_secs(20));
                // SAFETY: `kill` only signals the other rank.
                unsafe { libc::kill(producer as i32, libc::SIGCONT) };
                has_arrived
            })
        });
        let submitted = Event::default();
        let outcome = world.scope(|s| {
            let x = words(s, 2);
            s.submit(x.get(0).write(), |x| {
                submitted.wait(1);
                // The communication thread has time to fall asleep.
                std::thread::sleep(Duration::from_millis(200));
                x.fill(5);
            });
            s.submit((x.get(0).read(), x.get(2).write()), |_| {
                // SAFETY: `raise` only signals this process.
                unsafe { libc::raise(libc::SIGSTOP) };
            });
            s.submit((x.get(0).read(), x.get(1).write()), |(x, _)| _ = arrival.send(x[1]));
            submitted.raise();
        });
        outcome.unwrap();
        if let Some(consumer) = consumer {
            assert_eq!(consumer.join().unwrap(), Ok(5));
        }
    });
}

/// A value that is neither packed nor unpacked until another datum has passed it.
#[derive(Default)]
struct Overtaken;

impl Payload for Overtaken {
    fn extents(&self, _: &mut dyn FnMut(Extent)) {}

    fn pack(&self, _: &mut Vec<u8>) {
        signal("packing");
        wait_for("passed 0");
    }

    fn unpack(_: &mut &[u8]) -> Option<Self> {
        signal("unpacking");
        wait_for("passed 1");
        Some(Self)
    }
}

#[test]
fn other_data_travel_while_a_value_is_being_packed_or_unpacked() {
    on_ranks(2, |_| {
        let rt = builder().workers(3).submitter_works(false).build().unwrap();
        let outcome = rt.world().unwrap().scope(|s| {
            let x = words(s, 2);
            let slow = s.values::<Overtaken>("slow", |_| 0).get(0);
            s.submit(slow.write(), |_| {});
            s.task("").on_rank(1).submit(slow.read(), |_| {});
            for (turn, stage) in ["packing", "unpacking"].into_iter().enumerate() {
                s.submit(x.get(0).write(), move |_| wait_for(stage));
                s.task("")
                    .on_rank(1)
                    .submit(x.get(0).read(), move |_| signal(&format!("passed {turn}")));
            }
        });
        outcome.unwrap();
    });
}

#[test]
fn r9_a_flood_from_one_peer_does_not_stop_the_others() {
    on_ranks(3, |rank| {
        let rt = builder().submitter_works(false).build().unwrap();
        let world = rt.world().unwrap();
        let [flooded, calm] = [[0, 1], [0, 2]].map(|ranks| world.subset("pair", &ranks).unwrap());
        std::thread::scope(|threads| {
            // The flood lasts until the other pair has finished.
            flooded.map(|group| {
                threads.spawn(move || {
                    let outcome = group.scope(|s| {
                        let x = words(s, 8);
                        for turn in (0..).take_while(|_| !s.local().has_failed()) {
                            s.submit(x.get(1).write(), |_| {});
                            s.task("").on_rank(0).submit(x.get(1).read(), move |_| {
                                if turn == 2000 {
                                    signal("flooding");
                                }
                            });
                            if turn % 512 == 0 && neardag_tests::job::folder().join("done").exists()
                            {
                                s.local().cancel();
                            }
                        }
                    });
                    assert_eq!(outcome.unwrap_err().kind(), neardag::ErrorKind::Cancelled);
                })
            });
            let Some(group) = calm else { return };
            wait_for("flooding");
            let outcome = group.scope(|s| {
                let x = words(s, 1 << 12);
                (1..40).for_each(|key| {
                    s.submit((x.get(key - 1).read(), x.get(key).write()), |(a, b)| b[0] = a[0] + 1)
                });
                s.inspect(x.get(39), |x| x[0])
            });
            assert_eq!(outcome.unwrap().unwrap(), 39);
            if rank == 0 {
                signal("done");
            }
        });
    });
}

#[test]
fn r10_a1_a_waiting_rank_is_idle_and_says_what_it_waits_for() {
    on_ranks(2, |rank| {
        let builder = builder().stall_after(Duration::from_secs(3));
        let rt = builder.on_stall(move |_| signal(&format!("stalled {rank}"))).build().unwrap();
        let world = rt.world().unwrap();
        world.all_gather(0_u8).unwrap();
        let before = cpu_time();
        let outcome = world.scope(|s| {
            let x = words(s, 4);
            s.submit(x.get(0).write(), |_| {
                while !neardag_tests::job::folder().join("stalled 1").exists() {
                    std::thread::sleep(Duration::from_millis(50));
                }
            });
            s.task("hungry").submit((x.get(0).read(), x.get(1).write()), |_| {});
        });
        outcome.unwrap();
        let used = cpu_time() - before;
        let warnings = rt.warnings().concat();
        assert!(rank == 0 || used < Duration::from_millis(30), "{used:?}");
        assert!(
            rank == 0
                || warnings.contains("\"hungry\"")
                    && warnings.contains("x[0], waits for that from rank 0"),
            "{warnings}"
        );
    });
}
