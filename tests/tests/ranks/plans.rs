//! Replays and launches whose transfers are planned once.

use neardag::ranks::{Group, SharedScope};
use neardag::{AnyScope, ErrorKind, Grid, Submit, Sum, whole};
use neardag_tests::job::{Job, on_ranks};

use crate::{builder, words};

const WIDTH: u64 = 14;
/// The iterations of each replay. Other tasks come between them.
const REPLAYS: [u64; 5] = [1, 40, 2, 3, 300];

/// What a point becomes, from its left neighbour, itself and the last step's sum.
fn update(left: u64, own: u64, sum: u64) -> u64 {
    (left * 3 + own + sum + 1) % 1_000_003
}

fn ring_in_order() -> Vec<u64> {
    let mut row = vec![0; WIDTH as usize];
    let mut sum = 0;
    let mut seen = Vec::new();
    for times in REPLAYS {
        for _ in 0..2 * times {
            let left = |point: usize| row[(point + row.len() - 1) % row.len()];
            row = (0..row.len()).map(|point| update(left(point), row[point], sum)).collect();
            sum = row.iter().sum();
        }
        seen.push(sum);
        row[3] += times;
    }
    seen
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    ReplayedTasks,
    ReplayedLaunches,
    Launches,
}

/// A ring of slices of `len` words, with an all-reduce in each step.
fn ring(world: &Group<'_>, len: usize, form: Form) -> Vec<u64> {
    world.scope(|s| ring_in(s, len, form)).unwrap()
}

fn ring_in<'s>(s: SharedScope<'s, '_>, len: usize, form: Form) -> Vec<u64> {
    let x = words(s, len);
    let sums = s.values::<u64>("sum", |key| key as usize);
    let cell = |step: u64, point: u64| x.get(step % 2 * WIDTH + point % WIDTH);
    let rows = [0, 1].map(|step| Grid::new((0..WIDTH).map(|point| cell(step, point))));
    let body = move |left: &[u64], own: &[u64], last: &u64, next: &mut [u64], sum: &mut u64| {
        next.fill(update(left[len - 1], own[0], *last));
        *sum += next[0];
    };
    let two_steps = |r: AnyScope<'_, 's>| {
        for step in 0..2 {
            let [last, sum] = [step, 1 - step].map(|key| sums.get(key));
            r.submit(sum.write(), |sum| *sum = 0);
            let wholes = (last.read(), sum.reduce(Sum));
            if form != Form::ReplayedTasks {
                let old = &rows[step as usize];
                let projections =
                    (rows[1 - step as usize].write(), old.wrapped([-1]), old.read(), whole(wholes));
                r.task("").launch(
                    [WIDTH as usize],
                    projections,
                    move |_, (next, left, own, (last, sum))| {
                        body(left, own, last, next, sum);
                    },
                );
                continue;
            }
            for point in 0..WIDTH {
                let reads = (cell(step, point + WIDTH - 1).read(), cell(step, point).read());
                r.submit(
                    (cell(step + 1, point).write(), reads, wholes),
                    move |(next, (left, own), (last, sum))| {
                        body(left, own, last, next, sum);
                    },
                );
            }
        }
    };
    let recording = (form != Form::Launches).then(|| s.any().record(two_steps));
    Vec::from(REPLAYS.map(|times| {
        match &recording {
            Some(recording) => s.any().replay(recording, times),
            None => (0..times).for_each(|_| two_steps(s.any())),
        }
        s.submit(cell(0, 3).write(), move |x| x.iter_mut().for_each(|x| *x += times));
        if times == 2 {
            s.move_to(cell(1, 5), 0);
            s.release(sums.get(0));
        }
        s.inspect(sums.get(0), |sum| *sum).unwrap()
    }))
}

#[test]
fn replays_between_other_tasks_give_the_sequential_result_with_small_and_large_data() {
    on_ranks(3, |rank| {
        let rt = builder().window([1000, 20, 1000][rank]).build().unwrap();
        for (len, form) in [
            (1, Form::ReplayedTasks),
            (1, Form::ReplayedLaunches),
            (100, Form::ReplayedTasks),
            (5000, Form::ReplayedLaunches),
            (5000, Form::Launches),
        ] {
            assert_eq!(ring(&rt.world().unwrap(), len, form), ring_in_order(), "{len}");
        }
    });
}

#[test]
fn replays_give_the_sequential_result_along_trees_though_one_rank_cannot_plan() {
    Job { ranks: 7, victim: None, over_tcp: false }.run(|rank| {
        // A rank that records a trace submits every iteration.
        let rt = if rank == 2 { builder().trace_in_memory() } else { builder() }.build().unwrap();
        for (len, form) in
            [(1, Form::ReplayedTasks), (5000, Form::ReplayedLaunches), (1, Form::Launches)]
        {
            assert_eq!(ring(&rt.world().unwrap(), len, form), ring_in_order(), "{len}");
        }
    });
}

#[test]
fn launches_that_differ_only_in_a_region_do_not_share_their_transfers() {
    on_ranks(2, |_| {
        let rt = builder().build().unwrap();
        let sums = rt.world().unwrap().scope(|s| {
            let x = words(s, 3);
            let [from, to] =
                [0, 4].map(|first| Grid::new((first..first + 4).map(|key| x.get(key))));
            for step in 0..12 {
                s.task("").launch([4], from.write(), move |_, x| {
                    x.copy_from_slice(&[1, 100, 10_000].map(|unit| unit * step));
                });
                let place = step as usize / 4;
                let projections = (to.write(), from.shifted([-1]).range(place..place + 1));
                s.task("")
                    .launch([4], projections, |_, (to, from)| to[0] += from.map_or(0, |x| x[0]));
            }
            [4, 5, 6, 7].map(|key| s.inspect(x.get(key), |x| x[0]).unwrap())
        });
        assert_eq!(sums.unwrap(), [0, 382_206, 382_206, 382_206]);
    });
}

#[test]
fn a_replay_counts_its_iterations_and_sends_each_version_once() {
    on_ranks(2, |_| {
        let rt = builder().build().unwrap();
        let last = rt.world().unwrap().scope(|s| {
            let x = words(s, 1);
            let to_and_fro = s.record(|r| {
                for key in 0..2 {
                    let access = (x.get(key).read(), x.get(1 - key).write());
                    r.submit(access, |(from, to), iteration| to[0] = from[0] + iteration);
                }
            });
            s.replay(&to_and_fro, 1000);
            s.inspect(x.get(0), |x| x[0])
        });
        assert_eq!(last.unwrap().unwrap(), 999 * 1000);
        assert!((1000..=1001).contains(&rt.stats().peers[0].sent().messages));
    });
}

#[test]
fn a_failure_in_a_late_iteration_or_a_different_count_fails_every_rank() {
    on_ranks(2, |rank| {
        let rt = builder().build().unwrap();
        let replay = |times, failing| {
            let outcome = rt.world().unwrap().scope(|s| {
                let x = words(s, 1);
                let to_and_fro = s.record(|r| {
                    for key in 0..2 {
                        r.try_submit(
                            (x.get(key).read(), x.get(1 - key).write()),
                            move |_, iteration| {
                                if (key, iteration) == (1, failing) {
                                    Err("singular")
                                } else {
                                    Ok(())
                                }
                            },
                        );
                    }
                });
                s.replay(&to_and_fro, times);
            });
            outcome.unwrap_err()
        };
        assert!(replay(u64::MAX / 4, 500).to_string().contains("singular"));
        assert_eq!(replay(500 + rank as u64, u64::MAX).kind(), ErrorKind::Mismatch);
    });
}

#[test]
fn a_part_that_nothing_writes_is_sent_in_every_iteration_of_overlapping_replays() {
    on_ranks(2, |_| {
        let rt = builder().build().unwrap();
        let count = rt.world().unwrap().scope(|s| {
            let x = words(s, 4);
            let (changed, constant) = s.split_at(x.get(0), 2);
            let step = s.any().record(|r| {
                r.submit(changed.write(), |changed| changed[0] += 1);
                r.submit((constant.read(), x.get(1).write()), |(constant, count)| {
                    count[0] += constant[0] + 1
                });
            });
            (0..50).for_each(|_| s.any().replay(&step, 20));
            s.inspect(x.get(1), |count| count[0])
        });
        assert_eq!(count.unwrap().unwrap(), 1000);
    });
}

#[test]
fn the_plans_of_many_recordings_keep_no_more_than_a_quarter_of_the_budget() {
    on_ranks(2, |rank| {
        const WORDS: usize = 1 << 17;
        let rt = builder().memory_budget([1 << 30, 8 << 20][rank]).build().unwrap();
        let held = rt.world().unwrap().scope(|s| {
            let slices = s.slices::<u64>("slice", |_| 0, |_| WORDS);
            let values = s.values::<Vec<u64>>("value", |_| 0);
            let seen = s.values::<u64>("seen", |_| 1).get(0);
            let of_slice = |key| {
                s.any().record(|r| {
                    r.submit((slices.get(key).read(), seen.write()), |_| {});
                    r.submit(slices.get(key).write(), |_| {});
                })
            };
            let of_value = |key| {
                s.any().record(|r| {
                    r.submit((values.get(key).read(), seen.write()), |_| {});
                    r.submit(values.get(key).write(), |value| *value = vec![0; WORDS]);
                })
            };
            let recordings: Vec<_> =
                (0..12).flat_map(|key| [of_slice(key), of_value(key)]).collect();
            for recording in &recordings {
                s.any().replay(recording, 6);
                s.inspect(seen, |_| ()).unwrap();
            }
            s.local().memory().reserved_bytes
        });
        // The last replica that was submitted may not have been freed yet.
        assert!(held.unwrap() <= 4 << 20 || rank == 0);
    });
}
