//! Shared tasks that write local data, which each rank has for itself.

use neardag::ranks::SharedScope;
use neardag::{Data, Error, ErrorKind, Runtime};
use neardag_tests::job::Job;

use crate::{builder, words};

const THREE: Job = Job { ranks: 3, victim: None, over_tcp: false };

type Prelude = for<'s, 'env> fn(SharedScope<'s, 'env>, Data<'s, [u64]>);

/// Lets `prelude` write two local words, of which a task on each rank then copies the last.
fn spread(rt: &Runtime, prelude: Prelude) -> Result<Vec<u64>, Error> {
    let mut local = [0; 2];
    rt.world()?.scope(|s| {
        let local = s.local().lend(&mut local[..]);
        prelude(s, local);
        let x = words(s, 1);
        for key in 0..3 {
            s.task("reader")
                .submit((local.read(), x.get(key).write()), |(local, x)| x[0] = local[1]);
        }
        (0..3).map(|key| s.inspect(x.get(key), |x| x[0])).collect()
    })?
}

#[test]
fn w3_a_rank_may_not_use_local_data_whose_writer_it_dropped() {
    let preludes: [Prelude; 7] = [
        |s, local| s.task("writer").submit(local.write(), |local| local[1] = 2),
        |s, local| {
            s.task("writer").submit(s.local().split(local, 1)[1].write(), |part| part[0] = 2)
        },
        |s, local| s.task("writer").on_rank(1).submit(local.commute(), |local| local[1] = 2),
        |s, local| {
            s.task("writer")
                .submit((words(s, 1).get(2).read(), local.write()), |(_, local)| local[1] = 2)
        },
        |s, local| {
            s.replay(
                &s.record(|r| r.task("writer").submit(local.write(), |local, _| local[1] = 2)),
                2,
            )
        },
        |s, local| {
            let task = s.task("writer");
            if task.concerns(&local.write()) {
                task.submit(local.write(), |local| local[1] = 2);
            }
        },
        |s, local| {
            let halves = s.local().split(local, 1);
            s.task("writer").submit(halves[0].write(), |half| half[0] = 2);
            s.local().submit(halves[1].write(), |half| half[0] = 2);
            s.local().task("reader").submit(local.write(), |local| local[1] += local[0]);
        },
    ];
    THREE.run(|_| {
        let rt = builder().build().unwrap();
        for prelude in preludes {
            let error = spread(&rt, prelude).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Misuse, "{error}");
            for words in ["\"reader\"", "uses local data on rank", "\"writer\"", "`local()`"] {
                assert!(error.to_string().contains(words), "{error}");
            }
        }
    });
}

#[test]
fn w3_each_ranks_own_writes_and_tasks_for_rank_zero_alone_still_work() {
    let preludes: [Prelude; 4] = [
        |s, local| s.local().submit(local.write(), |local| local[1] = 2),
        |s, local| {
            (0..3).for_each(|rank| {
                s.task("").on_rank(rank).submit(local.write(), |local| local[1] = 2)
            })
        },
        |s, local| {
            let x = words(s, 1);
            (0..6).for_each(|key| {
                s.submit((x.get(key).read(), local.write()), |(_, count)| count[1] += 1)
            });
        },
        |s, local| {
            let log = s.local().own(0_u64);
            s.submit(log.write(), |log| *log = 7);
            s.submit(log.read(), |log| assert_eq!(*log, 7));
            if s.rank() == 0 {
                assert_eq!(s.local().inspect(log, |log| *log).unwrap(), 7);
            }
            s.local().discard(log);
            s.local().submit(local.write(), |local| local.fill(2));
        },
    ];
    THREE.run(|_| {
        let rt = builder().build().unwrap();
        for prelude in preludes {
            assert_eq!(spread(&rt, prelude).unwrap(), [2; 3]);
        }
    });
}

#[test]
fn w3_a_rank_may_not_update_local_data_whose_writer_it_dropped() {
    THREE.run(|_| {
        let rt = builder().build().unwrap();
        let mut local = 0;
        let updated = rt.world().unwrap().scope(|s| {
            let local = s.local().lend(&mut local);
            s.task("writer").submit(local.write(), |local| *local = 2);
            s.task("updater").on_rank(1).submit(local.write(), |local| *local += 1);
        });
        let error = updated.unwrap_err().to_string();
        for words in ["\"updater\"", "uses local data on rank 1", "\"writer\""] {
            assert!(error.contains(words), "{error}");
        }
    });
}

#[test]
fn w3_a_part_is_refused_for_a_writer_in_another_split_whatever_was_refused_before() {
    THREE.run(|_| {
        let rt = builder().build().unwrap();
        let read = spread(&rt, |s, local| {
            let first = s.local().split(local, 1);
            let second = s.local().split(local, 1);
            s.task("writer").submit(first[0].write(), |half| half[0] = 2);
            s.task("writer").submit(second[1].write(), |half| half[0] = 2);
            s.local().task("early").submit(first[1].read(), |_| {});
        });
        let error = read.unwrap_err().to_string();
        assert!(
            error.contains("\"early\"") && error.contains("uses local data on rank"),
            "{error}"
        );
    });
}

#[test]
fn w3_commuters_count_as_a_ranks_own_writes_only_after_the_dropped_writer() {
    fn commute<'s>(s: SharedScope<'s, '_>, local: Data<'s, [u64]>, times: usize) {
        for _ in 0..times {
            s.local().submit(local.commute(), |local| local[1] = 2);
        }
    }
    fn write_on_rank_zero<'s>(s: SharedScope<'s, '_>, local: Data<'s, [u64]>) {
        s.local().submit(local.read(), |_| {});
        s.task("writer").on_rank(0).submit(local.write(), |local| local[1] = 2);
    }
    fn after<'s, const TIMES: usize>(s: SharedScope<'s, '_>, local: Data<'s, [u64]>) {
        write_on_rank_zero(s, local);
        commute(s, local, TIMES);
    }
    fn before<'s>(s: SharedScope<'s, '_>, local: Data<'s, [u64]>) {
        commute(s, local, 3);
        s.task("writer").on_rank(0).submit(local.write(), |local| local[1] = 2);
        s.local().submit(local.read(), |_| {});
    }
    THREE.run(|_| {
        let rt = builder().build().unwrap();
        for prelude in [after::<1>, after::<2>, after::<5>] {
            assert_eq!(spread(&rt, prelude).unwrap(), [2; 3]);
        }
        assert_eq!(spread(&rt, before).unwrap_err().kind(), ErrorKind::Misuse);
    });
}

#[test]
fn w3_the_submitter_may_not_read_local_data_whose_writer_its_rank_dropped() {
    THREE.run(|_| {
        let rt = builder().build().unwrap();
        let read = spread(&rt, |s, local| {
            s.task("writer").submit(local.write(), |local| local[1] = 2);
            assert!(s.local().inspect(local, |_| ()).is_err() || s.rank() == 0);
        });
        assert!(read.unwrap_err().to_string().contains("uses local data on rank"));
    });
}
