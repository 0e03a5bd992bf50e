//! Grids, and launches: one submission for a task at each point of a range.

use std::ffi::c_int;
use std::ops::Range;

use neardag::AnyTask;
use neardag::internal::untyped::{self, Edge, MOST_MEMBERS, Member, Projections, Side};

use super::body::{NO_BODY, TaskBody};
use super::context::{Function, Invocation, Setting};
use super::header::{self, Header};
use crate::datum::Form;
use crate::enter::{with_call, with_scope};
use crate::lines::CallLine;
use crate::object::Object;
use crate::state::ScopeState;
use crate::status::{Result, call_back, misuse, required, slice, store_result};
use crate::table::{Entry, Grid, ONLY_READ};
use crate::types::{NEARDAG_READ, NEARDAG_WRITE, neardag_data, neardag_scope, neardag_task};

/// Beyond a grid's edge, a view is NULL.
pub const NEARDAG_SHIFTED: c_int = 0;
/// Beyond a grid's edge, a view is of the nearest member.
pub const NEARDAG_CLAMPED: c_int = 1;
/// The grid is periodic.
pub const NEARDAG_WRAPPED: c_int = 2;

/// A datum for each point of a range.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_grid {
    /// Private.
    pub id: u64,
}

/// Gives each point of a launch one member of a grid. Zero is the default of every field but `grid` and `mode`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_projection {
    /// The grid, which must have as many dimensions as the launch.
    pub grid: neardag_grid,
    /// `NEARDAG_READ`; or `NEARDAG_WRITE`, for all of the point's own member.
    pub mode: c_int,
    /// `NEARDAG_SHIFTED`, `NEARDAG_CLAMPED` or `NEARDAG_WRAPPED`.
    pub edge: c_int,
    /// How far the member is from the point's own, along each dimension.
    pub offset: [c_int; 3],
    /// The first byte that the body sees.
    pub start: usize,
    /// If it is not zero, the body sees only so many bytes, and only those travel. The members must be bytes with no shape.
    pub bytes: usize,
}

/// The points of a launch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_domain {
    /// One, two or three.
    pub dimensions: usize,
    /// For each dimension, one more than the last coordinate.
    pub end: [usize; 3],
    /// For each dimension, the first coordinate.
    pub first: [usize; 3],
}

fn check_dimensions(dimensions: usize) -> Result {
    if (1..=3).contains(&dimensions) {
        Ok(())
    } else {
        Err(misuse(format!("there must be 1, 2 or 3 dimensions, and not {dimensions}")))
    }
}

unsafe fn make_grid(
    s: &ScopeState,
    members: *const neardag_data,
    dimensions: usize,
    shape: *const usize,
) -> Result<neardag_grid> {
    check_dimensions(dimensions)?;
    // SAFETY: F1.
    let shape = unsafe { slice(shape, dimensions, "the shape") }?;
    let room = shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size.max(1)));
    if room.is_none_or(|room| room > MOST_MEMBERS) {
        return Err(misuse(format!(
            "a grid has at most {MOST_MEMBERS} members, and so cannot have the shape {shape:?}"
        )));
    }
    // SAFETY: F1.
    let members = unsafe { slice(members, shape.iter().product(), "the array of members") }?;
    let mut data = Vec::with_capacity(members.len());
    let mut has_const = false;
    let mut has_only_bytes = true;
    for (index, &member) in members.iter().enumerate() {
        let datum =
            s.datum(member).map_err(|failure| failure.prefixed(&format!("member {index}")))?;
        has_const |= datum.is_const;
        has_only_bytes &= matches!(datum.form, Form::Bytes(_));
        data.push(datum.data);
    }
    let grid = Grid {
        grid: untyped::Grid::new(shape, &data),
        dimensions,
        members: members.into(),
        has_const,
        has_only_bytes,
    };
    Ok(neardag_grid { id: s.add(Entry::Grid(grid)) })
}

/// Makes a grid of one, two or three `dimensions`, with a size in `shape` for each. `members` come with the first coordinate fastest.
/// Other tasks can go on using them. Make one grid for a set of data: it remembers their launches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_make_grid(
    scope: *mut neardag_scope,
    members: *const neardag_data,
    dimensions: usize,
    shape: *const usize,
    grid: *mut neardag_grid,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_make_grid", |s| unsafe {
        store_result(grid, || make_grid(s, members, dimensions, shape))
    })
}

/// Ends a grid's handle. Its members stay, and so do its launches.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_discard_grid(scope: *mut neardag_scope, grid: neardag_grid) -> c_int {
    with_scope(scope, "neardag_discard_grid", |s| {
        let mut table = s.table.borrow_mut();
        if !matches!(table.get(grid.id)?, Entry::Grid(_)) {
            return Err(misuse(NO_GRID));
        }
        table.remove(grid.id);
        Ok(())
    })
}

const NO_GRID: &str = "the handle is no grid";

fn range_of(projection: &neardag_projection) -> Range<usize> {
    projection.start..projection.start.saturating_add(projection.bytes)
}

fn project(
    s: &ScopeState,
    projection: &neardag_projection,
    dimensions: usize,
) -> Result<Member<Object>> {
    let table = s.table.borrow();
    let Entry::Grid(grid) = table.get(projection.grid.id)? else { return Err(misuse(NO_GRID)) };
    let range = Some(range_of(projection)).filter(|range| !range.is_empty());
    if grid.dimensions != dimensions {
        return Err(misuse(format!(
            "the grid has {} dimensions, and the launch {dimensions}",
            grid.dimensions
        )));
    }
    if projection.offset[dimensions..].iter().any(|&offset| offset != 0) {
        return Err(misuse(format!(
            "the offset {:?} has more dimensions than the launch's {dimensions}",
            projection.offset
        )));
    }
    if range.is_none() && projection.start != 0 || range.is_some() && !grid.has_only_bytes {
        return Err(misuse("a range needs `bytes`, and members that are bytes with no shape"));
    }
    let edge = match projection.edge {
        NEARDAG_SHIFTED => Edge::Absent,
        NEARDAG_CLAMPED => Edge::Clamped,
        NEARDAG_WRAPPED => Edge::Wrapped,
        other => return Err(misuse(format!("{other} is no kind of edge"))),
    };
    let side = match projection.mode {
        NEARDAG_READ => {
            Side::Read { offset: projection.offset.map(|offset| offset as isize), edge, range }
        }
        NEARDAG_WRITE if grid.has_const => return Err(misuse(ONLY_READ)),
        NEARDAG_WRITE if projection.offset == [0; 3] && range.is_none() => Side::Write,
        NEARDAG_WRITE => {
            return Err(misuse("a point can write only its own member, and all of that"));
        }
        other => {
            return Err(misuse(format!(
                "the mode must be NEARDAG_READ or NEARDAG_WRITE, and not {other}"
            )));
        }
    };
    if s.is_recording.get() && projection.mode == NEARDAG_WRITE {
        s.note_recorded_writes(grid.members.iter().copied());
    }
    Ok(grid.grid.project(side))
}

/// What all the points of a launch share.
struct PointBody {
    body: TaskBody,
    function: Function,
    /// For each projection, if any has a range.
    ranges: Box<[Range<usize>]>,
}

fn launch<const D: usize>(
    task: AnyTask<'_, 'static>,
    domain: neardag_domain,
    projections: Projections<Object>,
    own: PointBody,
) {
    let ranges: [_; D] = std::array::from_fn(|axis| domain.first[axis]..domain.end[axis]);
    task.launch_numbered(ranges, projections, move |point: [usize; D], granted, iteration| {
        let PointBody { body, function, ranges } = &own;
        let point: [usize; 3] = std::array::from_fn(|axis| if axis < D { point[axis] } else { 0 });
        let invocation =
            Invocation { point: point.as_ptr(), ..body.invocation(*function, iteration) };
        // SAFETY: F1.
        call_back(|| unsafe { invocation.call_on_host(granted, ranges, Setting::Host) }).outcome()
    });
}

/// Submits `task` for each point of `domain`, as a loop would with the first coordinate fastest. A point's views are those of the
/// `count` projections, and then those of the task's own accesses. All points share its argument. The submitter visits no point,
/// and there is no barrier between launches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_launch(
    scope: *mut neardag_scope,
    task: *const neardag_task,
    domain: *const neardag_domain,
    projections: *const neardag_projection,
    count: usize,
) -> c_int {
    // SAFETY: F1.
    let body = unsafe { TaskBody::of(task) };
    with_call(scope, "neardag_launch", CallLine::take(), move |call| {
        let s = call.scope;
        let body = body?;
        let function = body.function().ok_or_else(|| misuse(NO_BODY))?;
        // SAFETY: F1; a task that has a body is not null.
        let (task, domain, given) = unsafe {
            (
                &*task,
                *required(domain, "the domain")?,
                slice(projections, count, "the array of projections")?,
            )
        };
        check_dimensions(domain.dimensions)?;
        let mut members = Vec::with_capacity(count);
        for (index, projection) in given.iter().enumerate() {
            members.push(
                project(s, projection, domain.dimensions)
                    .map_err(|failure| failure.prefixed(&format!("projection {index}")))?,
            );
        }
        let has_ranges = given.iter().any(|projection| projection.bytes > 0);
        let own = PointBody {
            body,
            function,
            ranges: if has_ranges { given.iter().map(range_of).collect() } else { Box::default() },
        };
        // SAFETY: F1 and F2; `project` has checked the grids' dimensions.
        let (header, projections) = unsafe {
            header::note_if_recorded(s, task)?;
            (
                Header::of(s, task, call.line())?,
                Projections::new(members, header::accesses(s, task)?),
            )
        };
        s.now_or_recorded(move |to| match domain.dimensions {
            1 => launch::<1>(header.builder(to), domain, projections, own),
            2 => launch::<2>(header.builder(to), domain, projections, own),
            _ => launch::<3>(header.builder(to), domain, projections, own),
        });
        Ok(())
    })
}
