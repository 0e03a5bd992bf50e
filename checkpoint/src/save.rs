//! Submits a save: each rank writes an archive of its own data, and rank 0 then writes the manifest.

use std::sync::Arc;

use neardag::{AnyScope, Handle, Submit};

use crate::archive::{Archive, Report};
use crate::collect::{self, All, Reports};
use crate::error::{Error, Fault};
use crate::folder::{self, Folder};
use crate::manifest::{BYTE_ORDER, Description, List, Manifest};
use crate::state::State;
use crate::turn::FolderTicket;

#[track_caller]
pub(crate) fn submit<'s>(
    s: AnyScope<'_, 's>,
    folder: &Folder,
    (step, keep): (u64, usize),
    state: &State<'s>,
) {
    if let Err(cause) = state.check_shared(s) {
        let refusal = Error::from(Fault::new(&folder.of_step(step), cause));
        return s.task("checkpoint: save").once().try_submit((), |()| Err(refusal));
    }
    let archive = Arc::new(Archive::new(folder.of_step(step), folder::archive_name(s.rank())));
    let report = s.own_default::<Reports>();
    // The turn lasts until the archive is closed and, on rank 0, until the manifest is written.
    let turn = FolderTicket::take(s, &folder.path, report);
    let turn_of_archive = Arc::clone(&turn);
    for (list, (description, handles)) in state.lists.iter().enumerate() {
        handles.save(s, (list, &description.name), &archive, report);
    }
    s.task("checkpoint: close").once().blocking().submit(report.write(), move |report| {
        report.extend(archive.close().as_ref().map(collect::encode));
        drop(turn_of_archive);
    });

    let reports = collect::on_first_rank(s, report, All);
    let descriptions: Vec<_> = state.descriptions().cloned().collect();
    let folder = folder.clone();
    let task = s.task("checkpoint: save").on_rank(0).once().blocking();
    task.submit(reports.read(), move |reports| {
        let reports: Vec<Report> = reports.iter().map(|report| collect::decode(report)).collect();
        let published = manifest(&folder, step, descriptions, &reports)
            .and_then(|manifest| folder.publish(&manifest, keep));
        if published.is_err() {
            folder.remove_files(step, reports.into_iter().map(|report| report.archive.name));
        }
        drop(turn);
        published.map_err(Error::from)
    });
    s.discard(reports);
}

/// Fails unless every datum is in an archive that this rank can see.
fn manifest(
    folder: &Folder,
    step: u64,
    descriptions: Vec<Description>,
    reports: &[Report],
) -> Result<Manifest, Fault> {
    let folder = folder.of_step(step);
    let mut places: Vec<_> =
        descriptions.iter().map(|description| vec![None; description.count]).collect();
    let mismatch = || Fault::new(&folder, "the ranks have not given the same lists of data");
    for (number, Report { archive, data, fault }) in reports.iter().enumerate() {
        if let Some(fault) = fault {
            return Err(fault.clone());
        }
        let file = folder.join(&archive.name);
        if let Err(cause) = std::fs::metadata(&file) {
            return Err(Fault::new(
                &file,
                format!("rank 0 cannot find it ({cause}); all ranks must share the folder"),
            ));
        }
        for &(list, index, place) in data {
            let slot = places.get_mut(list).and_then(|list| list.get_mut(index));
            *slot.filter(|slot| slot.is_none()).ok_or_else(mismatch)? = Some((number, place));
        }
    }
    let list = |(description, places): (_, Vec<_>)| {
        Some(List { description, data: places.into_iter().collect::<Option<_>>()? })
    };
    Ok(Manifest {
        step,
        byte_order: BYTE_ORDER.into(),
        archives: reports.iter().map(|report| report.archive.clone()).collect(),
        lists: descriptions
            .into_iter()
            .zip(places)
            .map(list)
            .collect::<Option<_>>()
            .ok_or_else(mismatch)?,
    })
}
