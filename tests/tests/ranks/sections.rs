//! Sections that all ranks have.

use neardag::{ErrorKind, Submit, Sum};
use neardag_tests::job::on_ranks;

use crate::{builder, words};

#[test]
fn a_failure_spoils_data_on_every_rank_that_they_reach_and_the_scope_goes_on() {
    on_ranks(3, |rank| {
        let rt = builder().build().unwrap();
        rt.world()
            .unwrap()
            .scope(|s| {
                let x = words(s, 50_000);
                let total = s.values::<u64>("total", |_| 0).get(0);
                let attempt = s.section(0, || {
                    s.task("bad").try_submit(x.get(1).write(), |_| Err("singular"));
                    s.submit((x.get(1).read(), x.get(2).write()), |(_, x)| x[0] = 1);
                    s.submit((x.get(2).read(), total.reduce(Sum)), |(_, total)| *total += 100);
                });
                s.submit((x.get(2).read(), x.get(0).write()), |(_, x)| x[0] = 1);
                s.submit(x.get(4).write(), |x| x[0] = 9);
                let error = attempt.wait().unwrap_err();
                assert!(
                    error.to_string().contains("\"bad\"") && error.to_string().contains("singular"),
                    "{error}"
                );
                assert_eq!(error.rank(), (rank != 1).then_some(1));
                assert!(s.inspect(x.get(0), |_| ()).unwrap_err().to_string().contains("singular"));
                assert_eq!(s.inspect(x.get(4), |x| x[0]).unwrap(), 9);
                for key in 0..3 {
                    s.recover(x.get(key));
                    assert_eq!(s.inspect(x.get(key), |x| x[0]).unwrap(), 0);
                }
                s.recover(total);
                s.submit((x.get(2).read(), total.reduce(Sum)), |(_, total)| *total += 1);
                assert_eq!(s.inspect(total, |total| *total).unwrap(), 1);
            })
            .unwrap();
    });
}

#[test]
fn a_failure_that_is_ignored_fails_the_scope_on_every_rank() {
    on_ranks(2, |_| {
        let rt = builder().build().unwrap();
        let world = rt.world().unwrap();
        let never_asked = world.scope(|s| {
            s.section(0, || s.try_submit(words(s, 1).get(1).write(), |_| Err("singular")));
        });
        assert!(never_asked.unwrap_err().to_string().contains("singular"));

        let not_recovered = world.scope(|s| {
            let x = words(s, 1);
            s.section(0, || s.try_submit(x.get(1).write(), |_| Err("singular")))
                .wait()
                .unwrap_err();
            s.submit((x.get(1).read(), x.get(0).write()), |_| {});
        });
        let error = not_recovered.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Misuse && error.to_string().contains("recover"),
            "{error}"
        );

        let owned = world.owned_scope().unwrap();
        owned.section(0, || owned.task("").on_rank(1).try_submit((), |()| Err("singular")));
        assert!(owned.wait().unwrap_err().to_string().contains("singular"));
        owned.end().unwrap();
    });
}

#[test]
fn every_rank_hears_of_a_failure_in_one_ranks_own_section_inside_a_shared_one() {
    on_ranks(2, |rank| {
        let rt = builder().build().unwrap();
        rt.world()
            .unwrap()
            .scope(|s| {
                let outer = s.section(0, || {
                    if rank == 1 {
                        s.local().section(0, || s.local().try_submit((), |()| Err("own")));
                    }
                });
                assert!(outer.wait().unwrap_err().to_string().contains("own"));
                s.section(0, || s.submit((), |()| {})).wait().unwrap();
            })
            .unwrap();
    });
}

#[test]
fn a_failed_contribution_loses_no_other_and_a_later_one_needs_recover() {
    on_ranks(2, |_| {
        let rt = builder().build().unwrap();
        let world = rt.world().unwrap();
        for (failing_rank, recovers) in [(0, true), (1, true), (0, false), (1, false)] {
            let outcome = world.scope(|s| {
                let total = s.values::<u64>("total", |_| 0).get(0);
                let add =
                    |rank| s.task("").on_rank(rank).submit(total.reduce(Sum), |total| *total += 1);
                add(0);
                add(1);
                let fail = || {
                    s.task("").on_rank(failing_rank).try_submit(total.reduce(Sum), |_| Err("bad"))
                };
                s.section(0, fail).wait().unwrap_err();
                if recovers {
                    s.recover(total);
                }
                add(1 - failing_rank);
                s.inspect(total, |total| *total).ok()
            });
            match outcome {
                Ok(total) => assert_eq!((total, recovers), (Some(3), true)),
                Err(error) => {
                    assert!(!recovers && error.to_string().contains("recover"), "{error}")
                }
            }
        }
    });
}

#[test]
fn a_spoiled_datum_cannot_be_moved_or_modified_but_goes_home_with_its_healthy_parts() {
    on_ranks(2, |rank| {
        let rt = builder().build().unwrap();
        let world = rt.world().unwrap();
        for moves_again in [false, true] {
            let mut lent = [7; 2];
            let outcome = world.scope(|s| {
                let words = words(s, 2);
                if rank == 0 {
                    words.lend(0, &mut lent[..]);
                }
                let x = words.get(0);
                let (left, right) = s.split_at(x, 1);
                s.move_to(x, 1);
                s.submit(right.write(), |right| right[0] = 5);
                s.section(0, || s.try_submit(left.write(), |_| Err("bad"))).wait().unwrap_err();
                assert!(s.modify(x, |x| x.fill(0)).unwrap_err().to_string().contains("bad"));
                if moves_again {
                    s.move_for_good(x, 0);
                }
            });
            match outcome {
                Ok(()) => assert!(!moves_again && (rank == 1 || lent == [7, 5]), "{lent:?}"),
                Err(error) => {
                    assert!(moves_again && error.to_string().contains("recover"), "{error}")
                }
            }
        }
    });
}

#[test]
fn a_failed_contribution_loses_all_of_its_sections_on_every_rank() {
    on_ranks(3, |_| {
        let rt = builder().build().unwrap();
        let scope = rt.world().unwrap().owned_scope().unwrap();
        let total = scope.values::<u64>("total", |_| 1).get(0);
        for failing_rank in 0..4 {
            let contribute = |rank| {
                scope.task("").on_rank(rank).try_submit(total.reduce(Sum), move |total| {
                    *total += 1;
                    if rank == failing_rank { Err("bad") } else { Ok(()) }
                });
            };
            let has_failed = scope.section(0, || (0..3).for_each(contribute)).wait().is_err();
            scope.recover(total);
            let expected = if failing_rank < 3 { (true, 0) } else { (false, 3) };
            assert_eq!((has_failed, scope.inspect(total, |total| *total).unwrap()), expected);
        }
    });
}
