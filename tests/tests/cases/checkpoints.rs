//! Checkpoints on one rank: what is kept, what is refused, and what they cost.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use neardag::{Runtime, Submit};
use neardag_checkpoint::{Checkpoints, State};
use neardag_tests::runtime;

/// Two slices and a payload.
#[derive(Clone, Debug, Default, PartialEq)]
struct Sample([[f64; 3]; 2], Vec<String>);

impl Sample {
    fn of(step: u64) -> Self {
        Self(
            [[step as f64, 0.1, -2.5], [1e300, 0.0, 7.0]],
            vec![format!("step {step}"), "é".into()],
        )
    }

    fn with_state<R>(
        &mut self,
        call: impl for<'s> FnOnce(neardag::AnyScope<'_, 's>, &State<'s>) -> R,
    ) -> Result<R, neardag::Error> {
        thread_local!(static RUNTIME: Runtime = runtime(2));
        RUNTIME.with(|rt| {
            rt.scope(|s| {
                let rows = self.0.iter_mut().map(|row| s.lend(&mut row[..]));
                call(s.any(), &State::new().with("rows", rows).with("notes", [s.lend(&mut self.1)]))
            })
        })
    }
}

fn save(checkpoints: &Checkpoints, step: u64) {
    Sample::of(step).with_state(|s, state| checkpoints.save(s, step, state)).unwrap();
}

/// The latest checkpoint; or else the refusal, which must have changed nothing.
fn latest(checkpoints: &Checkpoints) -> Result<Sample, String> {
    let mut sample = Sample::default();
    let restored = sample.with_state(|s, state| checkpoints.restore_latest(s, state)).unwrap();
    assert!(restored.is_ok() || sample == Sample::default());
    restored.map(|_| sample).map_err(|error| error.to_string())
}

/// The manifest and the archives of a step.
fn files(folder: &Path, step: u64) -> Vec<PathBuf> {
    let files = fs::read_dir(folder.join(format!("step-{step:010}"))).unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn a_save_has_the_version_of_its_place_in_the_program_and_counts_against_the_budget() {
    const MIB: usize = 1 << 20;
    let folder = tempfile::tempdir().unwrap();
    let checkpoints = Checkpoints::new(&folder).keep(20);
    let rt = Runtime::builder().workers(2).memory_budget(3 << 20).build().unwrap();
    let mut bytes = vec![0_u8; 4 * MIB];
    let ran = rt.scope(|s| {
        let parts = s.split(s.lend(&mut bytes[..]), MIB);
        let state = State::new().with("parts", parts.iter().copied());
        for step in 1..=10 {
            parts.iter().for_each(|part| s.submit(part.write(), move |part| part.fill(step)));
            checkpoints.save(s, step.into(), &state);
        }
        s.memory().peak_bytes
    });
    assert!((1 << 20..=3 << 20).contains(&ran.unwrap()));
    for step in 1..=10 {
        let restored = rt.scope(|s| {
            checkpoints.restore(
                s,
                step.into(),
                &State::new().with("parts", s.split(s.lend(&mut bytes[..]), MIB)),
            )
        });
        restored.unwrap().unwrap();
        assert!(bytes.iter().all(|&byte| byte == step));
    }
}

#[test]
fn saves_that_crowd_each_other_take_turns_and_hold_one_copy_of_a_payload() {
    let folder = tempfile::tempdir().unwrap();
    let ran = runtime(2).scope(|s| {
        let x = s.own(vec![0_u8; 1 << 20]);
        let state = State::new().with("x", [x]);
        for version in 1..=30_u8 {
            s.submit(x.write(), move |x| x[0] = version);
            Checkpoints::new(&folder).keep(2).save(s, u64::from(version / 4), &state);
        }
        let spoiling = s.section(0, || s.try_submit(x.write(), |_| Err("on purpose")));
        spoiling.wait().unwrap_err();
        let step = Checkpoints::new(&folder).restore_latest(s, &state).unwrap();
        (step, s.inspect(x, |x| x[0]).unwrap(), s.memory().peak_bytes >> 20)
    });
    let (step, version, peak_mib) = ran.unwrap();
    assert!(
        (step, version) == (Some(7), 30) && (2..=3).contains(&peak_mib),
        "{step:?} {version} {peak_mib}"
    );
    assert_eq!(
        (Checkpoints::new(&folder).steps().unwrap(), files(folder.path(), 7).len()),
        (vec![6, 7], 2)
    );
}

#[test]
fn the_last_few_are_kept_with_any_later_ones_and_other_files_stay() {
    let folder = tempfile::tempdir().unwrap();
    let checkpoints = Checkpoints::new(&folder).keep(2);
    assert_eq!(latest(&checkpoints), Ok(Sample::default()));
    save(&checkpoints, 10);
    save(&checkpoints, 90);
    for left in [
        "step-0000000010/notes.txt",
        "step-0000000015/rank-0-0.tar",
        "step-0000000020/rank-7-0.tar",
    ] {
        let file = folder.path().join(left);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }
    fs::write(folder.path().join("step-0000000001"), "").unwrap();
    assert_eq!(checkpoints.steps().unwrap(), [10, 90]);
    [20, 30, 40, 40].into_iter().for_each(|step| save(&checkpoints, step));
    assert_eq!(checkpoints.steps().unwrap(), [30, 40, 90]);
    assert_eq!([10, 40].map(|step| files(folder.path(), step).len()), [1, 2]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 5);
    assert_eq!(latest(&checkpoints), Ok(Sample::of(90)));
}

#[test]
fn an_archive_is_a_tar_file_of_the_data_s_own_bytes() {
    let folder = tempfile::tempdir().unwrap();
    save(&Checkpoints::new(&folder), 5);
    let output = Command::new("tar")
        .arg("-xOf")
        .arg(&files(folder.path(), 5)[1])
        .arg("rows/0")
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stdout == [5.0, 0.1, -2.5].map(f64::to_ne_bytes).concat()
    );
}

#[test]
fn a_file_that_is_cut_or_changed_anywhere_is_refused_by_name_or_gives_the_same_data() {
    let folder = tempfile::tempdir().unwrap();
    let checkpoints = Checkpoints::new(&folder);
    save(&checkpoints, 5);
    for file in files(folder.path(), 5) {
        let whole = fs::read(&file).unwrap();
        let name = file.to_str().unwrap();
        let mut refusals = 0;
        for at in (0..whole.len()).step_by(whole.len() / 101) {
            fs::write(&file, &whole[..at]).unwrap();
            let refusal = latest(&checkpoints).unwrap_err();
            assert!(refusal.starts_with(&format!("{name}: it is cut short")), "{refusal}");
            let mut changed = whole.clone();
            changed[at] ^= 1 << (at % 7);
            fs::write(&file, changed).unwrap();
            match latest(&checkpoints) {
                Ok(sample) => assert_eq!(sample, Sample::of(5)),
                Err(refusal) => refusals += usize::from(refusal.starts_with(name)),
            }
        }
        assert!(refusals > 0);
        fs::write(&file, whole).unwrap();
    }
    let [manifest, archive] = &files(folder.path(), 5)[..] else { panic!("there are two files") };
    fs::remove_file(archive).unwrap();
    assert!(latest(&checkpoints).unwrap_err().contains(".tar: No such file"));
    for (text, cause) in [
        (r#"{"name": "a package"}"#, "not the manifest of a neardag checkpoint"),
        (r#"{"format": "neardag-checkpoint", "version": 9}"#, "format version 9"),
        ("PK", "is no checkpoint's manifest"),
    ] {
        fs::write(manifest, text).unwrap();
        assert!(latest(&checkpoints).unwrap_err().contains(cause), "{text}");
    }
}

#[test]
fn other_types_sizes_and_names_are_refused_and_a_part_can_be_restored_alone() {
    let folder = tempfile::tempdir().unwrap();
    let checkpoints = Checkpoints::new(&folder);
    save(&checkpoints, 5);
    let ran = runtime(1).scope(|s| {
        let rows = |lens: &[usize]| Vec::from_iter(lens.iter().map(|&len| s.scratch::<f64>(len)));
        for (state, cause) in [
            (
                State::new().with("rows", [s.scratch::<u64>(3); 2]),
                "of type [f64], and the program's has [u64]",
            ),
            (
                State::new().with("rows", rows(&[3, 4])),
                "rows[1] has 24 bytes, and the program's has 32",
            ),
            (State::new().with("rows", rows(&[3])), "has 2 data, and the program's has 1"),
            (
                State::new().with("cols", rows(&[3])),
                r#"no list "cols", but only ["rows", "notes"]"#,
            ),
        ] {
            let refusal = checkpoints.restore(s, 5, &state).unwrap_err().to_string();
            assert!(refusal.contains("manifest.json: ") && refusal.contains(cause), "{refusal}");
        }
        let notes = s.own(Vec::<String>::new());
        let state = State::new().with("notes", [notes]);
        assert!(
            checkpoints.restore(s, 6, &state).unwrap_err().to_string().contains("No such file")
        );
        checkpoints.restore(s, 5, &state).unwrap();
        s.inspect(notes, Vec::clone)
    });
    assert_eq!(ran.unwrap().unwrap(), Sample::of(5).1);
}

#[test]
fn a_full_disk_fails_the_save_and_leaves_the_last_good_one() {
    if !Command::new("unshare")
        .args(["--mount", "true"])
        .status()
        .is_ok_and(|status| status.success())
    {
        return neardag_tests::skip("a small disk needs root");
    }
    neardag_tests::in_own_process(&["unshare", "--mount"], || {
        let folder = tempfile::tempdir().unwrap();
        let mounted = Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=64k", "small"])
            .arg(folder.path())
            .status();
        assert!(mounted.unwrap().success());
        let checkpoints = Checkpoints::new(&folder).keep(1);
        save(&checkpoints, 5);
        let ran = runtime(2).scope(|s| {
            let large = s.scratch::<u8>(1 << 20);
            for step in [5, 6] {
                let saving = s
                    .section(0, || checkpoints.save(s, step, &State::new().with("large", [large])));
                let error = saving.wait().unwrap_err().to_string();
                assert!(error.contains(".tar: No space left"), "{error}");
            }
            s.submit(large.write(), |large| large[0] = 1);
        });
        ran.unwrap();
        assert_eq!(latest(&checkpoints), Ok(Sample::of(5)));
        assert_eq!((fs::read_dir(&folder).unwrap().count(), files(folder.path(), 5).len()), (1, 2));
        assert!(Command::new("umount").arg(folder.path()).status().unwrap().success());
    });
}

#[test]
fn the_stored_checkpoint_of_format_1_opens_whole() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../promises/checkpoint-1");
    if !folder.exists() && std::env::var_os("NEARDAG_BLESS").is_some() {
        save(&Checkpoints::new(&folder), 7);
    }
    assert_eq!(latest(&Checkpoints::new(folder)), Ok(Sample::of(7)));
}
