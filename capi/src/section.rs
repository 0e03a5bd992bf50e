//! Groups of tasks: sections, which fail alone; and stages, which share a permit of the device's.

use std::ffi::c_int;

use neardag::Submit;

use crate::datum::with_typed;
use crate::enter::with_scope;
use crate::state::ScopeState;
use crate::status::{Failure, misuse, store_result};
use crate::table::Entry;
use crate::types::{neardag_data, neardag_scope};

/// A group of tasks that has been submitted.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_section {
    /// Private.
    pub id: u64,
}

/// Puts the tasks until `neardag_section_end` in a section, and adds `priority` to theirs. A failure among them does not
/// fail the scope: it spoils what they write, and later tasks that use that are skipped. Sections can be nested. In a shared
/// scope every rank must make these calls.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_section_begin(scope: *mut neardag_scope, priority: i64) -> c_int {
    with_scope(scope, "neardag_section_begin", |s| {
        s.check_not_recording()?;
        s.any.begin_section(priority);
        s.open_sections.update(|count| count + 1);
        Ok(())
    })
}

/// Ends the innermost section, and does not wait. If `section` is NULL, or is never waited for, its failure is the scope's in the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_section_end(
    scope: *mut neardag_scope,
    section: *mut neardag_section,
) -> c_int {
    with_scope(scope, "neardag_section_end", |s| {
        s.check_not_recording()?;
        s.open_sections.set(
            s.open_sections.get().checked_sub(1).ok_or_else(|| misuse("no section has begun"))?,
        );
        let ended = s.any.end_section();
        if !section.is_null() {
            // SAFETY: F1.
            unsafe { section.write(neardag_section { id: s.add(Entry::Section(ended)) }) };
        }
        Ok(())
    })
}

/// Waits for a section's tasks, gives its first failure, and ends its handle. The scope goes on.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_section_wait(
    scope: *mut neardag_scope,
    section: neardag_section,
) -> c_int {
    with_scope(scope, "neardag_section_wait", |s| {
        if !matches!(s.table.borrow().get(section.id)?, Entry::Section(_)) {
            return Err(misuse("the handle is no section"));
        }
        // Waiting can run tasks, so the table must not be borrowed meanwhile.
        let entry = s.table.borrow_mut().remove(section.id);
        let Entry::Section(section) = entry else { unreachable!("it was just looked at") };
        section.wait().map_err(|error| Failure::from(error).into_answer())
    })
}

/// Gives 1 if all of a section's tasks on this rank have ended, and otherwise 0. It does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_section_is_finished(
    scope: *mut neardag_scope,
    section: neardag_section,
    answer: *mut c_int,
) -> c_int {
    let is_finished = |s: &ScopeState| match s.table.borrow().get(section.id)? {
        Entry::Section(section) => Ok(section.is_finished().into()),
        _ => Err(misuse("the handle is no section")),
    };
    // SAFETY: F1.
    with_scope(scope, "neardag_section_is_finished", |s| unsafe {
        store_result(answer, || is_finished(s))
    })
}

/// Declares a datum that a section has spoiled fit to use again, with whatever it holds. For a shared datum every rank must call it.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_recover(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    with_scope(scope, "neardag_recover", |s| {
        s.check_not_recording()?;
        with_typed!(s.datum(data)?.data, |data| s.any.recover(data));
        Ok(())
    })
}

/// Makes the device tasks until `neardag_stage_end` share one permit, and run one at a time.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_stage_begin(scope: *mut neardag_scope) -> c_int {
    with_scope(scope, "neardag_stage_begin", |s| {
        s.check_not_recording()?;
        // SAFETY: F2; the state ends its stages before its scope ends.
        s.open_stages.borrow_mut().push(unsafe { s.any.begin_stage() });
        Ok(())
    })
}

/// Ends the innermost stage.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_stage_end(scope: *mut neardag_scope) -> c_int {
    with_scope(scope, "neardag_stage_end", |s| {
        s.open_stages.borrow_mut().pop().map(drop).ok_or_else(|| misuse("no stage has begun"))
    })
}
