//! What travels, and where it lands.

use std::time::Duration;

use neardag::ranks::ReceiveNear;
use neardag::{ErrorKind, Placement, Runtime, ZoneId};
use neardag_lab::{Bench, Graph, Kernel, Pattern};
use neardag_linalg::{self as linalg, Backend, Kernels, Sample};
use neardag_tests::job::{Job, expected_transport, on_ranks};

use crate::{builder, words};

fn sent(rt: &Runtime) -> u64 {
    rt.stats().peers.iter().map(|peer| peer.sent().bytes).sum()
}

#[test]
fn a_version_travels_once_a_region_travels_alone_and_ucx_takes_no_signal() {
    on_ranks(2, |rank| {
        let handled = || neardag_tests::status_field("/proc/self/status", "SigCgt");
        let rt = builder().build().unwrap();
        let before = handled();
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libucp"));
        let outcome = rt.world().unwrap().scope(|s| {
            let x = words(s, 10_000);
            s.submit(x.get(0).write(), |x| x.iter_mut().zip(0..).for_each(|(x, i)| *x = i));
            let row = x.get(0).read_runs(7..8, 100, 100);
            for _ in 0..5 {
                s.submit((row, x.get(1).write()), |(row, _)| {
                    assert!(row.iter().copied().eq((7..10_000).step_by(100)))
                });
                s.submit((x.get(2).read(), x.get(1).write()), |(zeros, _)| {
                    assert_eq!(zeros, [0; 10_000])
                });
            }
        });
        outcome.unwrap();
        let peer = &rt.stats().peers[0];
        assert_eq!(
            (peer.sent().messages, peer.sent().bytes, peer.received.bytes),
            [(2, 80_800, 0), (0, 0, 80_800)][rank]
        );
        assert_eq!((&peer.transport, handled()), (&expected_transport(), before));
    });
}

#[test]
fn payloads_change_size_and_replay_carries_a_halo() {
    on_ranks(3, |_| {
        let rt = builder().build().unwrap();
        let world = rt.world().unwrap();
        let lines = world.scope(|s| {
            let text = s.values::<Vec<String>>("text", |key| key as usize % 3);
            let step = s.record(|r| {
                for key in 0..3 {
                    r.submit(
                        (text.get(key).read(), text.get((key + 1) % 3).write()),
                        move |(last, own), iteration| {
                            *own = [last.clone(), vec![format!("{iteration}.{key}").repeat(2000)]]
                                .concat();
                        },
                    );
                }
            });
            s.replay(&step, 2);
            s.replay(&step, 1);
            s.inspect(text.get(0), |lines| {
                lines.iter().map(|line| line[..3].to_owned()).collect::<Vec<_>>()
            })
        });
        assert_eq!(lines.unwrap().unwrap().join(" "), "0.0 0.1 0.2 1.0 1.1 1.2 2.0 2.1 2.2");
        for (&pattern, replay) in Pattern::ALL.iter().zip([false, true].into_iter().cycle()) {
            let graph = Graph::new(pattern, 8, 21, 3).unwrap();
            let run = Bench::new(graph, Kernel::Empty).replay(replay).run_on(&world).unwrap();
            assert_eq!(
                world.all_gather(run.stats.tasks).unwrap().iter().sum::<u64>(),
                graph.tasks()
            );
        }
    });
}

#[test]
fn a_version_that_many_ranks_wait_for_spreads_along_a_tree() {
    on_ranks(8, |rank| {
        let rt = builder().submitter_works(false).build().unwrap();
        let submitted = neardag_tests::Event::default();
        let outcome = rt.world().unwrap().scope(|s| {
            let x = words(s, 1 << 15);
            s.submit(x.get(0).write(), |x| (submitted.wait(1), x.fill(7)).1);
            (1..8).for_each(|key| {
                s.submit((x.get(0).read(), x.get(key).write()), |(x, _)| {
                    assert!(x.iter().all(|&x| x == 7))
                })
            });
            // Once `inspect` returns, rank 0 has heard from every reader.
            s.inspect(s.values::<u8>("nothing", |_| 0).get(0), |_| submitted.raise())
        });
        outcome.unwrap().unwrap();
        // Two copies may leave alone before the other sends are ready, and those sends take three.
        assert!(rank > 0 || sent(&rt) >> 18 <= 5, "{} copies", sent(&rt) >> 18);
    });
}

#[test]
fn replicas_count_against_the_budget_until_they_are_released() {
    on_ranks(2, |rank| {
        let rt = builder().memory_budget([1 << 30, 3 << 20][rank]).build().unwrap();
        let read_all = |release: bool| {
            rt.world().unwrap().scope(|s| {
                let x = words(s, 1 << 17);
                for key in (0..40).step_by(2) {
                    s.task("").on_rank(1).submit(x.get(key).read(), |_| {});
                    if release {
                        s.release(x.get(key));
                    }
                }
                s.local().memory().peak_bytes
            })
        };
        assert!(read_all(true).unwrap() <= 3 << 20 || rank == 0);
        assert_eq!(read_all(false).unwrap_err().kind(), ErrorKind::Budget);
    });
}

#[test]
fn activations_split_between_the_zones_as_the_data_do() {
    on_ranks(2, |rank| {
        for (rule, remote_share) in [(ReceiveNear::Consumer, 0), (ReceiveNear::Zone(ZoneId(1)), 30)]
        {
            let builder =
                Runtime::builder().topology("pack:2 [numa] core:1 pu:1").scheduler("isolated");
            let rt = builder.receive_near(rule).build().unwrap();
            let place = |key: usize| Placement::Zone(ZoneId(usize::from(key.is_multiple_of(4))));
            let mut own: Vec<_> =
                (0..40).map(|key| rt.buffer_placed::<u64>(8192, place(key)).unwrap()).collect();
            let submitted = neardag_tests::Event::default();
            let outcome = rt.world().unwrap().scope(|s| {
                let x = words(s, 8192);
                for (own, key) in own.iter_mut().zip((0..).step_by(2)) {
                    x.lend(key + rank as u64, own);
                    s.submit(x.get(key).write(), |_| submitted.wait(1));
                    s.submit((x.get(key).read(), x.get(key + 1).write()), |_| {});
                }
                if rank == 1 {
                    neardag_tests::job::signal(&rule.to_string());
                }
                neardag_tests::job::wait_for(&rule.to_string());
                submitted.raise();
            });
            outcome.unwrap();
            let stats = rt.stats();
            assert!(
                rank == 0
                    || (&stats.activations_per_zone[..], stats.remote_bytes >> 16)
                        == (&[30, 10], remote_share),
                "{stats:?}"
            );
        }
    });
}

#[test]
fn l3_the_factor_is_the_same_bit_for_bit_on_any_number_of_ranks_and_l2_all_name_a_bad_pivot() {
    on_ranks(4, |rank| {
        let rt = Runtime::builder().workers(1 + rank % 2).build().unwrap();
        let world = rt.world().unwrap();
        let sample = Sample::PositiveDefinite(3);
        for (order, tile) in [(150, 16), (290, 48)] {
            let kernels = Kernels::<f64>::new(Backend::Auto, tile).unwrap();
            let mut alone = sample.matrix(&rt, order, order, tile).unwrap();
            rt.scope(|s| linalg::cholesky(kernels, &alone.lend(s))).unwrap().unwrap();
            for ranks in [&[0, 1][..], &[2, 0, 1], &[0, 1, 2, 3]] {
                let Some(group) = world.subset("some", ranks).unwrap() else { continue };
                let mut l = sample.matrix(&group, order, order, tile).unwrap();
                group.scope(|s| linalg::cholesky(kernels, &l.lend(s))).unwrap().unwrap();
                assert!(l.entries().all(|(at, value)| value.to_bits() == alone[at].to_bits()));
            }
        }
        // Of three ranks in a row, the second in this order owns the third tile.
        let Some(group) = world.subset("bad", &[0, 2, 1]).unwrap() else { return };
        let mut l = sample.matrix(&group, 150, 150, 16).unwrap();
        l.change(&group, |i, j, value| if (i, j) == (40, 40) { -1.0 } else { value }).unwrap();
        let before = rt.stats().tasks;
        let kernels = Kernels::new(Backend::Faer, 16).unwrap();
        let error = group.scope(|s| linalg::cholesky(kernels, &l.lend(s))).unwrap_err();
        assert!(
            error.to_string().contains("row 41") && error.rank() == (rank != 1).then_some(1),
            "{error}"
        );
        assert!(rt.stats().tasks - before < 50);
    });
}

#[test]
fn a_host_application_can_do_the_gathering_and_versions_refuse_each_other() {
    Job { ranks: 1, victim: None, over_tcp: false }.run(|_| {
        let join = |tamper: bool| {
            let (to_0, at_0) = std::sync::mpsc::channel();
            let (to_1, at_1) = std::sync::mpsc::channel::<Vec<u8>>();
            let ranks = [(0, to_1, at_0), (1, to_0, at_1)].map(|(rank, to, from)| {
                let gather = move |own: &[u8]| {
                    to.send(
                        own.iter()
                            .map(|&byte| if tamper && byte == b'2' { b'9' } else { byte })
                            .collect(),
                    )
                    .unwrap();
                    let mut all = vec![own.to_vec(), from.recv_timeout(Duration::from_secs(60))?];
                    all.rotate_left(rank);
                    Ok::<_, std::sync::mpsc::RecvTimeoutError>(all)
                };
                std::thread::spawn(move || {
                    builder().ranks(rank, 2, gather).build()?.world()?.all_gather(rank + 10)
                })
            });
            ranks.map(|rank| rank.join().unwrap().map_err(|error| error.to_string()))
        };
        assert_eq!(join(false), [Ok(vec![10, 11]), Ok(vec![10, 11])]);
        let [refusal, _] = join(true);
        assert!(
            refusal
                .unwrap_err()
                .contains("rank 1 speaks neardag protocol 9, but rank 0 speaks neardag protocol 2")
        );
    });
}

#[test]
fn r11_a_datum_of_two_and_a_half_gibibytes_arrives_whole() {
    let available = neardag::topology::internal::available_memory_bytes("/".as_ref()).unwrap_or(0);
    if available < 7 << 30 && std::env::var_os("NEARDAG_RANK").is_none() {
        use std::io::Write;
        _ = writeln!(std::io::stderr(), "SKIPPED r11: it needs 7 GiB of memory");
        return;
    }
    on_ranks(2, |_| {
        let rt = builder().memory_budget(3 << 30).build().unwrap();
        let outcome = rt.world().unwrap().scope(|s| {
            let x = words(s, 5 << 26).get(0);
            s.submit(x.write(), |x| x.iter_mut().zip(0..).for_each(|(x, i)| *x = i));
            s.task("check")
                .on_rank(1)
                .submit(x.read(), |x| assert!(x.iter().copied().eq(0..5 << 26)));
        });
        outcome.unwrap();
    });
}

#[test]
fn a_move_does_not_share_a_tree_with_replicas_of_the_same_version() {
    on_ranks(4, |_| {
        let rt = builder().build().unwrap();
        let outcome = rt.world().unwrap().scope(|s| {
            let x = words(s, 1 << 14);
            // The writer is slow, so that all three sends are ready together.
            s.submit(x.get(0).write(), |x| {
                std::thread::sleep(std::time::Duration::from_millis(200));
                x.fill(7);
            });
            for key in [2, 3] {
                s.submit((x.get(0).read(), x.get(key).write()), |(from, to)| to[0] = from[0]);
            }
            s.move_to(x.get(0), 1);
            [0, 2, 3].map(|key| s.inspect(x.get(key), |x| x[0]).unwrap())
        });
        assert_eq!(outcome.unwrap(), [7; 3]);
    });
}

#[test]
fn two_reductions_of_one_datum_are_merged_in_the_order_of_their_tasks() {
    on_ranks(3, |_| {
        let rt = builder().build().unwrap();
        let outcome = rt.world().unwrap().scope(|s| {
            let x = words(s, 1).get(0);
            let product = s.reduction(x, || vec![1], |a: &mut [u64], b: &[u64]| a[0] *= b[0]);
            let sum = s.reduction(x, || vec![0], |a: &mut [u64], b: &[u64]| a[0] += b[0]);
            for (adder, multiplier) in [(0, 0), (2, 1), (1, 0)] {
                s.task("add").on_rank(adder).submit(sum.reduce(), |x| x[0] += 1);
                s.task("multiply").on_rank(multiplier).submit(product.reduce(), |x| x[0] *= 3);
            }
            s.inspect(x, |x| x[0])
        });
        assert_eq!(outcome.flatten().unwrap(), ((3 + 1) * 3 + 1) * 3);
    });
}
