//! Turns a task's accesses into what the replica protocol is told, and into the copies that they use.
#![forbid(unsafe_code)]

use neardag_comm::Rank;
use neardag_comm::protocol::{Need, Region};

use super::description::hash_text;
use super::lowered::{Lowered, Pick};
use super::operand::{Intent, Operand};
use super::partials::FIRST_OF_OPERATORS;
use super::parts::STALE_PART;
use super::shared_graph::SharedGraph;
use super::shared_use::SharedUse;

/// The rank that runs a task which has not been told one.
pub(super) fn default_runner(shared: &SharedGraph, operands: &[Operand]) -> Rank {
    let deciding = operands.iter().min_by_key(|operand| match operand.intent {
        Intent::Write => 0,
        Intent::Read(_) => 1,
        // A contribution to a part is made where the whole is.
        _ if operand.target.part.is_some() => 0,
        Intent::Reduce(_) | Intent::ReduceBy(_) => 2,
    });
    deciding.map_or(0, |operand| shared.owner(operand.target))
}

/// The error continues a sentence whose subject is the task.
pub(super) fn lower(
    shared: &SharedGraph,
    operands: &[Operand],
    runner: Rank,
) -> Result<Lowered, &'static str> {
    let mut lowered = Lowered::default();
    lower_into(&mut lowered, shared, operands, runner)?;
    Ok(lowered)
}

/// Fills `lowered` where it is, since it is too large to move for each task.
pub(super) fn lower_into(
    lowered: &mut Lowered,
    shared: &SharedGraph,
    operands: &[Operand],
    runner: Rank,
) -> Result<(), &'static str> {
    let changed_parts =
        operands.iter().filter(|operand| operand.target.part.is_some() && operand.changes());
    for operand in changed_parts {
        if !lowered.uses.iter().any(|used| used.target.datum == operand.target.datum) {
            let (whole, _) = shared.parts.borrow().locate(operand.target).ok_or(STALE_PART)?;
            lowered.uses.push(SharedUse::new(whole, Need::Write));
        }
    }
    let written_wholes = lowered.uses.len();
    for &Operand { target, intent } in operands {
        shared.check_alive(target)?;
        if target.part.is_some() && matches!(intent, Intent::Reduce(_)) {
            return Err("contributes to a part of a shared slice without an operator");
        }
        let Some(part) = target.part else {
            let used = SharedUse::new(target, need_of(intent));
            lowered.uses.push(used);
            lowered.picks.push(Pick { used, part: None, region: None });
            continue;
        };
        let (whole, range) = shared.parts.borrow().locate(target).ok_or(STALE_PART)?;
        let region = if let Intent::Read(region) = intent { region } else { None };
        let written =
            lowered.uses[..written_wholes].iter().find(|used| used.target.datum == whole.datum);
        let pick = if let Some(&used) = written {
            Pick { used, part: Some(part), region }
        } else if shared.owner(whole) == runner {
            let used = SharedUse::new(whole, Need::Read(None));
            lowered.uses.push(used);
            Pick { used, part: Some(part), region }
        } else {
            let all = Region { start: 0, len: range.len(), runs: 1, stride: 0 };
            let region = region.unwrap_or(all);
            let need = Need::Read(Some(Region { start: range.start + region.start, ..region }));
            let used = SharedUse { target: whole, need, within: Some(part) };
            lowered.uses.push(used);
            Pick { used, part: None, region: None }
        };
        lowered.picks.push(pick);
    }
    Ok(())
}

fn need_of(intent: Intent) -> Need {
    match intent {
        Intent::Read(region) => Need::Read(region),
        Intent::Write => Need::Write,
        Intent::Reduce(number) => Need::Reduce(number),
        // A rank may leave out an operator's first tasks, so the ranks could not count operators alike.
        Intent::ReduceBy(recipe) => {
            Need::Reduce(hash_text((recipe.name)()) as u32 | FIRST_OF_OPERATORS)
        }
    }
}
