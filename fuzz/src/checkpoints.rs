//! A checkpoint's manifest, beside the archive of the stored checkpoint.

use std::fs;
use std::sync::LazyLock;

use neardag::Runtime;
use neardag_checkpoint::{Checkpoints, State};

use crate::Parser;

const STEP: &str = "step-0000000007";
const ARCHIVE_NAME: &str = "rank-0-97665ef2f6828eda.tar";
const ARCHIVE: &[u8] =
    include_bytes!("../../promises/checkpoint-1/step-0000000007/rank-0-97665ef2f6828eda.tar");
const MANIFEST: &str = include_str!("../../promises/checkpoint-1/step-0000000007/manifest.json");

/// The input is the manifest's `contents`. It gets a checksum that matches, as no search would find one.
pub(crate) const MANIFESTS: Parser =
    Parser { name: "manifests", samples: contents, accepts: restores };

fn contents() -> Vec<Vec<u8>> {
    let (_, contents) = MANIFEST.split_once(r#""contents":"#).unwrap();
    vec![contents.strip_suffix('}').unwrap().into()]
}

fn restores(contents: &[u8]) -> bool {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Runtime::builder().workers(1).build().unwrap());
    let crc32 = crc32fast::hash(contents);
    let heading =
        format!(r#"{{"format":"neardag-checkpoint","version":1,"crc32":{crc32},"contents":"#);
    let folder = tempfile::tempdir().unwrap();
    let step = folder.path().join(STEP);
    fs::create_dir(&step).unwrap();
    fs::write(step.join(ARCHIVE_NAME), ARCHIVE).unwrap();
    fs::write(step.join("manifest.json"), [heading.as_bytes(), contents, b"}"].concat()).unwrap();

    let mut rows = [[0.0_f64; 3]; 2];
    let mut notes = Vec::<String>::new();
    let restored = RUNTIME.scope(|s| {
        let rows = rows.iter_mut().map(|row| s.lend(&mut row[..]));
        let state = State::new().with("rows", rows).with("notes", [s.lend(&mut notes)]);
        Checkpoints::new(&folder).restore_latest(s, &state)
    });
    restored.expect("a damaged checkpoint is refused before any task runs").is_ok()
}
