//! Runs a program in order, with no runtime.

use super::program::{ARRAYS, LEN, Mode, Outcome, Program, Step, Task, digest, inspected, mix};

type Arrays = [[u64; LEN]; ARRAYS];

fn run_task(arrays: &mut Arrays, task: &Task, iteration: u64) {
    let reads = task.accesses.iter().filter(|access| access.mode == Mode::Read);
    let digests = reads.map(|read| {
        digest(task.salt, read.part.indices().into_iter().map(|i| arrays[read.array][i]))
    });
    let input = digests.fold(mix(task.salt, iteration), u64::wrapping_add);
    for access in &task.accesses {
        for index in access.part.indices() {
            let value = &mut arrays[access.array][index];
            match access.mode {
                Mode::Read => {}
                Mode::Write => *value = mix(*value, input),
                _ => *value = value.wrapping_add(input),
            }
        }
    }
}

/// Runs a program's tasks one after another, with no runtime.
pub fn run(program: &Program) -> Outcome {
    let mut arrays: Arrays = std::array::from_fn(|a| std::array::from_fn(|i| (a * LEN + i) as u64));
    let mut inspections = Vec::new();
    let mut fetches = Vec::new();
    let mut iterations = [0; 2];
    for step in &program.steps {
        match *step {
            Step::Submit(ref task) => run_task(&mut arrays, task, 0),
            Step::Section(ref tasks) => {
                tasks.iter().for_each(|task| run_task(&mut arrays, task, 0))
            }
            Step::Replay { recording, times } => {
                for iteration in iterations[recording]..iterations[recording] + times {
                    program.recordings[recording]
                        .iter()
                        .for_each(|task| run_task(&mut arrays, task, iteration));
                }
                iterations[recording] += times;
            }
            Step::Inspect(array, part) => {
                inspections.push(
                    inspected(part).indices().into_iter().map(|i| arrays[array][i]).collect(),
                );
            }
            Step::Fetch(array) => fetches.push(arrays[array].to_vec()),
            Step::Unsplit(_) | Step::Move(_) => {}
        }
    }
    [inspections, fetches, arrays.map(Vec::from).into()].concat()
}
