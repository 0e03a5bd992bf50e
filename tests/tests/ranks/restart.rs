//! Runs that lose ranks, and go on from a checkpoint: in a new job, or among the survivors.

use std::path::PathBuf;
use std::time::Duration;

use neardag::ranks::Group;
use neardag::{ErrorKind, Submit};
use neardag_checkpoint::{Checkpoints, Error, State};
use neardag_linalg::{Sample, TiledMatrix};
use neardag_test_programs::resumable::{STEPS, simulate, uninterrupted};
use neardag_tests::job::{Job, folder, is_rank, on_ranks, vanish};

use crate::{builder, words};

/// Calls `die` a random time into a random step.
fn doom(random: &mut fastrand::Rng, die: fn()) -> impl Fn(u64) + Sync + use<> {
    // The last steps are left, so that the run cannot end first.
    let fatal_step = random.u64(1..STEPS - 2);
    let delay = Duration::from_micros(random.u64(..3000));
    let once = std::sync::Once::new();
    move |step| {
        if step >= fatal_step {
            once.call_once(|| drop(std::thread::spawn(move || (std::thread::sleep(delay), die()))));
        }
        if step == STEPS {
            std::thread::sleep(Duration::from_secs(100));
        }
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap()
}

/// `make test-cluster` asks for 200.
fn seeds() -> std::ops::Range<u64> {
    let runs = std::env::var("NEARDAG_KILLED_RUNS").map_or(6, |runs| runs.parse().unwrap());
    0..if is_rank() { 1 } else { runs }
}

fn connect_all(group: &Group<'_>) {
    let connected = group.scope(|s| {
        let x = words(s, 1);
        let ranks = s.size();
        for pair in 0..ranks * ranks {
            s.copy_to(x.get(pair as u64).read(), pair / ranks);
        }
    });
    connected.unwrap();
}

fn is_loss(error: &Error) -> bool {
    matches!(error, Error::Scope(error) if error.kind() == ErrorKind::Rank)
}

#[test]
fn a_job_that_restarts_on_other_ranks_after_a_kill_gives_the_uninterrupted_result() {
    let body = |rank: usize| {
        let rt = builder().peer_timeout(Duration::from_secs(10)).build().unwrap();
        let world = rt.world().unwrap();
        let folder = PathBuf::from(variable("CHECKPOINTS"));
        let Ok(victim) = variable("VICTIM").parse::<usize>() else {
            return assert!(simulate(&world, &folder, &|_| {}).unwrap() == uninterrupted());
        };
        // SAFETY: `raise` only signals this process.
        let kill = || _ = unsafe { libc::raise(libc::SIGKILL) };
        let doom = doom(&mut fastrand::Rng::with_seed(variable("SEED").parse().unwrap()), kill);
        let error =
            simulate(&world, &folder, if rank == victim { &doom } else { &|_| {} }).unwrap_err();
        assert!(is_loss(&error), "{error}");
    };
    if is_rank() {
        return on_ranks(1, body);
    }
    let [mut amid_saves, mut with_checkpoint] = [0; 2];
    for seed in seeds() {
        let mut random = fastrand::Rng::with_seed(!seed);
        let folder = tempfile::tempdir().unwrap();
        let run = |ranks, victim: Option<usize>| {
            let texts =
                [seed.to_string(), victim.map_or(String::new(), |victim| victim.to_string())];
            let variables = [
                ("SEED", &*texts[0]),
                ("VICTIM", &*texts[1]),
                ("CHECKPOINTS", folder.path().to_str().unwrap()),
            ];
            Job { ranks, victim, over_tcp: false }.run_on(true, &[], &variables, body);
            (
                Checkpoints::new(&folder).steps().unwrap(),
                std::fs::read_dir(&folder).unwrap().count(),
            )
        };
        let before = random.usize(2..=4);
        let (steps, folders) = run(before, Some(random.usize(..before)));
        amid_saves += usize::from(folders > steps.len());
        with_checkpoint += usize::from(!steps.is_empty());
        let after = (before + random.usize(..4)) % 5 + 1;
        assert_eq!(run(after, None).0.last(), Some(&STEPS), "seed {seed}");
    }
    println!(
        "{amid_saves} ranks were killed during a save, and {with_checkpoint} jobs had a checkpoint"
    );
    assert!(with_checkpoint > 0);
}

#[test]
fn the_survivors_of_one_loss_or_two_agree_on_who_is_left_and_finish_the_run() {
    for seed in seeds().take(40) {
        let ranks = [3, 8, 2, 5][seed as usize % 4];
        let job = Job { ranks, victim: None, over_tcp: false };
        // A rank that dies amid a write to shared memory can cost its host further ranks.
        job.run_on(true, &[], &[("SEED", &seed.to_string()), ("UCX_TLS", "tcp")], |rank| {
            let mut random = fastrand::Rng::with_seed(variable("SEED").parse().unwrap());
            let rt = builder().peer_timeout(Duration::from_secs(10)).build().unwrap();
            let mut group = rt.world().unwrap();
            // UCX 1.13 may abort a rank whose peer dies in the middle of a handshake, so a short suite has none left.
            if std::env::var_os("NEARDAG_KILLED_RUNS").is_none() {
                connect_all(&group);
            }
            let mut left = Vec::from_iter(0..group.size());
            let victims = [(); 2].map(|()| {
                (left.len() > 3 || left.len() == group.size())
                    .then(|| left.remove(random.usize(..left.len())))
            });
            let dooms = victims.map(|victim| (victim, doom(&mut random, || vanish())));
            let at_step = |step| {
                dooms
                    .iter()
                    .filter(|(victim, _)| *victim == Some(rank))
                    .for_each(|(_, doom)| doom(step))
            };
            let result = loop {
                match simulate(&group, &folder().join("checkpoints"), &at_step) {
                    Err(error) if is_loss(&error) => group = group.survivors().unwrap(),
                    result => break result.unwrap(),
                }
            };
            assert!(result == uninterrupted());
            assert_eq!(group.all_gather(rank).unwrap(), left);
        });
    }
}

#[test]
fn a_step_that_is_saved_again_has_the_later_data_and_mends_what_a_section_spoiled() {
    on_ranks(3, |_| {
        let rt = builder().build().unwrap();
        let checkpoints = Checkpoints::new(folder().join("again"));
        let ran = rt.world().unwrap().scope(|s| {
            let x = words(s, 4);
            let state = State::new().with("x", (0..3).map(|key| x.get(key)));
            for version in 1..=20 {
                (0..3).for_each(|key| s.submit(x.get(key).write(), move |x| x[0] = version));
                checkpoints.save(s, 1, &state);
            }
            s.section(0, || s.try_submit(x.get(1).write(), |_| Err("on purpose")))
                .wait()
                .unwrap_err();
            checkpoints.restore(s, 1, &state).unwrap();
            [0, 1, 2].map(|key| s.inspect(x.get(key), |x| x[0]).unwrap())
        });
        assert_eq!(ran.unwrap(), [20; 3]);
    });
}

#[test]
fn a_minority_does_not_carry_on_and_a_whole_group_survives_as_itself() {
    on_ranks(3, |rank| {
        let rt = builder().build().unwrap();
        let all = rt.world().unwrap().survivors().unwrap();
        assert_eq!((all.rank(), all.size()), (rank, 3));
        if rank > 0 {
            vanish();
        }
        let error = all.survivors().unwrap_err();
        assert!(error.to_string().contains("fewer than half of the 3 ranks"), "{error}");
    });
}

#[test]
fn a_matrix_comes_back_on_another_grid_and_damage_on_one_rank_is_refused_on_all() {
    on_ranks(6, |rank| {
        let rt = builder().build().unwrap();
        let world = rt.world().unwrap();
        let checkpoints = Checkpoints::new(folder().join("matrix"));
        let sample =
            |group| Sample::PositiveDefinite(1).matrix::<f64>(group, 100, 100, 16).unwrap();
        let mut a = sample(&world);
        world
            .scope(|s| checkpoints.save(s, 1, &State::new().with_matrix("a", &a.lend(s))))
            .unwrap();
        let local = world
            .scope(|s| checkpoints.save(s, 2, &State::new().with("own", [s.local().own(0_u8)])));
        assert!(local.unwrap_err().to_string().contains("\"own\" has local data"));

        let Some(four) = world.subset("four", &[5, 0, 2, 3]).unwrap() else { return };
        let restore = |cols| {
            let mut b = TiledMatrix::<f64>::zeros(&four, 100, cols, 16).unwrap();
            let restored = four
                .scope(|s| checkpoints.restore(s, 1, &State::new().with_matrix("a", &b.lend(s))));
            (restored.unwrap().map_err(|error| error.to_string()), Vec::from_iter(b.entries()))
        };
        assert!(restore(100) == (Ok(()), Vec::from_iter(sample(&four).entries())));
        assert!(
            restore(99)
                .0
                .unwrap_err()
                .contains("\"100 x 100 in tiles of 16\", and the program's as \"100 x 99")
        );
        if rank == 0 {
            let files = std::fs::read_dir(folder().join("matrix/step-0000000001")).unwrap();
            let file = files.map(|file| file.unwrap().path()).max().unwrap();
            let mut bytes = std::fs::read(&file).unwrap();
            bytes[600] ^= 1;
            std::fs::write(file, bytes).unwrap();
        }
        four.all_gather(0_u8).unwrap();
        let (refusal, entries) = restore(100);
        assert!(
            refusal.unwrap_err().contains("rank-5-")
                && entries.iter().all(|&(_, entry)| entry == 0.0)
        );
    });
}
