//! Submits a restore. Every datum is read twice: all ranks must have checked theirs before any is changed, and keeping
//! what was checked would double the program's memory.

use std::sync::{Arc, OnceLock};

use neardag::{AnyScope, Submit};

use crate::collect::{self, Reports};
use crate::error::{Error, Fault};
use crate::folder::Folder;
use crate::manifest::{BYTE_ORDER, Description, List, Manifest};
use crate::source::{Source, Sources};
use crate::state::{Handles, State};
use crate::turn::FolderTicket;

/// The highest step that rank 0 finds a checkpoint of, once the saves so far have ended.
#[track_caller]
pub(crate) fn latest_step(s: AnyScope<'_, '_>, folder: &Folder) -> Result<Option<u64>, Error> {
    let own = s.own_default::<Reports>();
    if s.rank() == 0 {
        let turn = FolderTicket::take(s, &folder.path, own);
        let folder = folder.clone();
        s.task("checkpoint: list").once().blocking().submit(own.write(), move |own| {
            own.push(collect::encode(&folder.whole_steps().map(|steps| steps.last().copied())));
            drop(turn);
        });
    }
    let found: Option<Result<_, Fault>> = collect::first(s, own)?;
    Ok(found.expect("rank 0 has reported")?)
}

#[track_caller]
pub(crate) fn submit<'s>(
    s: AnyScope<'_, 's>,
    folder: &Folder,
    step: u64,
    state: &State<'s>,
) -> Result<(), Error> {
    let fault = Arc::new(OnceLock::new());
    let manifest = read_manifest(s, folder, step, state).map_err(|found| _ = fault.set(found)).ok();
    let each_list = |submit: &dyn Fn(&dyn Handles<'s>, Sources<'_>)| {
        let Some(manifest) = &manifest else { return };
        for ((_, handles), List { description, data }) in state.lists.iter().zip(&manifest.lists) {
            submit(&**handles, &|index| {
                let (archive, place) = data[index];
                let archive = &manifest.archives[archive];
                let name = format!("{}[{index}]", description.name);
                Source {
                    archive: folder.of_step(step).join(&archive.name),
                    archive_bytes: archive.bytes,
                    place,
                    name,
                }
            });
        }
    };

    let report = s.own_default::<Reports>();
    each_list(&|handles, source| handles.check(s, source, &fault, report));
    s.task("checkpoint: verdict").once().submit(report.write(), move |report| {
        report.extend(fault.get().map(collect::encode));
    });
    if let Some(fault) = collect::first::<Fault>(s, report)? {
        return Err(fault.into());
    }
    each_list(&|handles, source| handles.load(s, source));
    Ok(())
}

/// The manifest with just the state's lists, in their order, if they fit the state.
fn read_manifest<'s>(
    s: AnyScope<'_, 's>,
    folder: &Folder,
    step: u64,
    state: &State<'s>,
) -> Result<Manifest, Fault> {
    let file = folder.manifest_of(step);
    let refusal = |cause| Fault::new(&file, cause);
    state.check_shared(s).map_err(refusal)?;
    let mut manifest = Manifest::read(&file)?;
    if manifest.step != step {
        return Err(refusal(format!(
            "it is the checkpoint of step {}, in the folder of step {step}",
            manifest.step
        )));
    }
    if manifest.byte_order != BYTE_ORDER {
        return Err(refusal("it is from a machine with another byte order".into()));
    }
    let mut stored = std::mem::take(&mut manifest.lists);
    let names: Vec<_> = stored.iter().map(|list| list.description.name.clone()).collect();
    for (wanted, handles) in &state.lists {
        let place = stored.iter().position(|list| list.description.name == wanted.name);
        let place = place.ok_or_else(|| {
            refusal(format!("it has no list {:?}, but only {names:?}", wanted.name))
        })?;
        let list = stored.swap_remove(place);
        compare(&list, wanted, |index| handles.fixed_bytes(s, index)).map_err(refusal)?;
        manifest.lists.push(list);
    }
    Ok(manifest)
}

/// Says how a stored list differs from the program's.
fn compare(
    list: &List,
    wanted: &Description,
    fixed_bytes: impl Fn(usize) -> Option<usize>,
) -> Result<(), String> {
    let Description { name, type_name, layout, count } = &list.description;
    if *type_name != wanted.type_name {
        return Err(format!(
            "its {name:?} has data of type {type_name}, and the program's has {}",
            wanted.type_name
        ));
    }
    if *layout != wanted.layout {
        return Err(format!(
            "its {name:?} is laid out as {layout:?}, and the program's as {:?}",
            wanted.layout
        ));
    }
    if *count != wanted.count {
        return Err(format!(
            "its {name:?} has {count} data, and the program's has {}",
            wanted.count
        ));
    }
    for (index, (_, place)) in list.data.iter().enumerate() {
        if let Some(bytes) = fixed_bytes(index).filter(|&bytes| bytes as u64 != place.1) {
            return Err(format!(
                "its {name}[{index}] has {} bytes, and the program's has {bytes}",
                place.1
            ));
        }
    }
    Ok(())
}
