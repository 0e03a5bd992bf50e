//! Saves data while the program runs on, and restores them.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use neardag_checkpoint::{Checkpoints, Error, State};

use crate::datum::Form;
use crate::enter::with_scope;
use crate::moves::TypedList;
use crate::state::ScopeState;
use crate::status::{
    Failure, NEARDAG_FILE, Result, check_reserved, checked_slice, entry_point, misuse, required,
    slice, store_result, text,
};
use crate::table::ONLY_READ;
use crate::types::{neardag_data, neardag_scope};

/// Some data of a checkpoint. A datum is known by its place in its list, whichever rank owns it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_saved_list {
    /// Up to 64 ASCII letters, digits, `_` and `-`.
    pub name: *const c_char,
    /// The data. On several ranks, they must be shared ones.
    pub data: *const neardag_data,
    /// The number of data.
    pub count: usize,
    /// NULL, or any text about their arrangement. A checkpoint is restored only if it was saved with the same.
    pub layout: *const c_char,
}

/// A folder of checkpoints, and what each has. Every rank gives the same.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_checkpoints {
    /// The folder, which all ranks must see. The first save makes it.
    pub folder: *const c_char,
    /// The lists of data.
    pub lists: *const neardag_saved_list,
    /// The number of lists.
    pub count: usize,
    /// How many checkpoints a save leaves, with its own; or zero for three.
    pub keep: usize,
    /// Room for later releases, which must be zeros.
    pub reserved: [u64; 4],
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Save,
    Restore,
}

fn failure_of(error: Error) -> Failure {
    match error {
        Error::Scope(error) => error.into(),
        other => Failure::new(NEARDAG_FILE, other).into_answer(),
    }
}

unsafe fn in_folder(folder: *const c_char) -> Result<Checkpoints> {
    // SAFETY: F1.
    let path = unsafe { CStr::from_ptr(required(folder, "the folder")?) };
    Ok(Checkpoints::new(OsStr::from_bytes(path.to_bytes())))
}

/// The text that a list is saved with. To the program's own it adds what sizes alone do not tell: the type of
/// objects, or the shapes of arrays.
fn layout_of(
    s: &ScopeState,
    given: &str,
    handles: &[neardag_data],
    direction: Direction,
) -> Result<String> {
    let mut runs: Vec<(String, usize)> = Vec::new();
    for &handle in handles {
        let datum = s.datum(handle)?;
        if datum.is_const && direction == Direction::Restore {
            return Err(misuse(ONLY_READ));
        }
        let form = match datum.form {
            Form::Bytes(_) => continue,
            Form::Array { shape, .. } => {
                format!("{:?} of {} bytes", shape.extents, shape.element_bytes)
            }
            Form::Object(of_type) => of_type.check_packable().map(|()| of_type.name.clone())?,
        };
        match runs.last_mut() {
            Some((last, count)) if *last == form => *count += 1,
            _ => runs.push((form, 1)),
        }
    }
    let own = runs.iter().map(|(form, count)| format!("{count} x {form}"));
    Ok(Some(given.to_owned())
        .filter(|given| !given.is_empty())
        .into_iter()
        .chain(own)
        .collect::<Vec<_>>()
        .join(", "))
}

unsafe fn describe(
    s: &ScopeState,
    given: *const neardag_checkpoints,
    direction: Direction,
) -> Result<(Checkpoints, State<'static>)> {
    s.check_not_recording()?;
    // SAFETY: F1.
    let given = unsafe { required(given, "the checkpoints") }?;
    check_reserved(given.reserved, "the checkpoints")?;
    let mut state = State::new();
    // SAFETY: F1.
    for list in unsafe { slice(given.lists, given.count, "the array of lists") }? {
        // SAFETY: F1.
        let (name, layout, handles) = unsafe {
            (text(list.name), text(list.layout), slice(list.data, list.count, "a list's data")?)
        };
        state.check_name(&name).map_err(misuse)?;
        let layout = layout_of(s, &layout, handles, direction)?;
        state = match TypedList::of(s, handles)? {
            TypedList::Bytes(data) => state.with_layout(&name, &layout, data),
            TypedList::Objects(data) => state.with_layout(&name, &layout, data),
        };
    }
    // SAFETY: F1.
    let checkpoints = unsafe { in_folder(given.folder) }?;
    Ok((if given.keep == 0 { checkpoints } else { checkpoints.keep(given.keep) }, state))
}

/// Submits the tasks that save the data, as the tasks so far leave them, as the checkpoint of `step`. It does not wait. If the save
/// fails, so does the scope or the section, and the earlier checkpoints stay. Every rank must call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_save(
    scope: *mut neardag_scope,
    checkpoints: *const neardag_checkpoints,
    step: u64,
) -> c_int {
    with_scope(scope, "neardag_save", |s| {
        // SAFETY: F1.
        let (checkpoints, state) = unsafe { describe(s, checkpoints, Direction::Save) }?;
        checkpoints.save(s.any, step, &state);
        Ok(())
    })
}

/// Waits for the saves so far, checks the whole checkpoint of `step`, and submits the tasks that read it. Every rank must call it.
/// With `NEARDAG_FILE`, no datum has changed and the scope goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_restore(
    scope: *mut neardag_scope,
    checkpoints: *const neardag_checkpoints,
    step: u64,
) -> c_int {
    with_scope(scope, "neardag_restore", |s| {
        // SAFETY: F1.
        let (checkpoints, state) = unsafe { describe(s, checkpoints, Direction::Restore) }?;
        checkpoints.restore(s.any, step, &state).map_err(failure_of)
    })
}

/// As `neardag_restore`, for the highest step, which it gives. If there is no checkpoint, `step` is left as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_restore_latest(
    scope: *mut neardag_scope,
    checkpoints: *const neardag_checkpoints,
    step: *mut u64,
) -> c_int {
    with_scope(scope, "neardag_restore_latest", |s| {
        // SAFETY: F1.
        let (checkpoints, state) = unsafe { describe(s, checkpoints, Direction::Restore) }?;
        checked_slice(step, 1, "the place for the step")?;
        if let Some(latest) = checkpoints.restore_latest(s.any, &state).map_err(failure_of)? {
            // SAFETY: F1.
            unsafe { step.write(latest) };
        }
        Ok(())
    })
}

/// Gives how many steps have a checkpoint in `folder`, and the highest of them, up to `room`, in decreasing order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_saved_steps(
    folder: *const c_char,
    steps: *mut u64,
    room: usize,
    count: *mut usize,
) -> c_int {
    // SAFETY: F1.
    entry_point(|| unsafe {
        let steps = checked_slice(steps, room, "the array of steps")?;
        let found = in_folder(folder)?.steps().map_err(failure_of)?;
        for (index, &step) in found.iter().rev().take(room).enumerate() {
            steps.cast::<u64>().add(index).write(step);
        }
        store_result(count, || Ok(found.len()))
    })
}
