//! A streamed hash join on a device that has room for a quarter of the data.
//!
//! Every batch probes one table, which is uploaded once and spills if it must. A CPU stage then sums
//! each batch's matches, while the device goes on with the next.

use neardag::device::{Kernel, Queue};
use neardag::{Data, Error, Runtime, Scope};

const OPENCL_SOURCE: &str = "
kernel void hash(global const uint *keys, global uint *found) {
    found[get_global_id(0)] = keys[get_global_id(0)] * 2654435761u >> 12;
}
kernel void probe(global const uint2 *table, uint mask, global const uint *keys, global uint *found) {
    uint row = get_global_id(0), at = found[row] & mask;
    while (table[at].x != 0 && table[at].x != keys[row]) at = (at + 1) & mask;
    found[row] = table[at].y;
}";

const CUDA_SOURCE: &str = r#"
extern "C" __global__ void hash(const unsigned *keys, unsigned *found) {
    unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
    found[row] = keys[row] * 2654435761u >> 12;
}
extern "C" __global__ void probe(const uint2 *table, unsigned mask, const unsigned *keys, unsigned *found) {
    unsigned row = blockIdx.x * blockDim.x + threadIdx.x, at = found[row] & mask;
    while (table[at].x != 0 && table[at].x != keys[row]) at = (at + 1) & mask;
    found[row] = table[at].y;
}"#;

/// One of the kernels, in the language of the device that is to run it.
fn kernel(queue: &Queue<'_>, name: &'static str) -> Kernel<'static> {
    Kernel::new(if queue.interface() == "cuda" { CUDA_SOURCE } else { OPENCL_SOURCE }, name)
}

/// The slots of the table, which is half full; and the rows of a batch.
const SLOTS: usize = 1 << 16;
const ROWS: usize = 1 << 16;

/// Every third key is in the table. None is zero, which marks an empty slot.
fn value_of(key: u32) -> Option<u32> {
    (key.is_multiple_of(3) && key <= 3 * SLOTS as u32 / 2).then_some(key % 1000)
}

fn key_of(row: usize) -> u32 {
    (row * 7919 % (2 * SLOTS)) as u32 + 1
}

/// Stands for what a query does with a match.
fn weigh(value: u32) -> u64 {
    (0..8).fold(value.into(), |sum: u64, _| sum.isqrt() + u64::from(value))
}

/// Submits the building of the table.
pub(crate) fn build<'s>(s: &'s Scope<'s, '_>) -> Data<'s, [[u32; 2]]> {
    let table = s.scratch::<[u32; 2]>(SLOTS);
    s.task("build").submit(table.write(), |table| {
        for (key, value) in (1..=2 * SLOTS as u32).filter_map(|key| Some((key, value_of(key)?))) {
            let mut slots = (key.wrapping_mul(2_654_435_761) as usize >> 12..).map(|at| at % SLOTS);
            table[slots.find(|&at| table[at][0] == 0).expect("the table has room")] = [key, value];
        }
    });
    table
}

/// Submits one batch.
pub(crate) fn probe<'s>(
    s: &'s Scope<'s, '_>,
    table: Data<'s, [[u32; 2]]>,
    batch: usize,
    total: Data<'s, u64>,
) {
    let keys = s.scratch::<u32>(ROWS);
    let found = s.scratch::<u32>(ROWS);
    s.task("scan").submit(keys.write(), move |keys| {
        keys.iter_mut().zip(batch * ROWS..).for_each(|(key, row)| *key = key_of(row))
    });
    // SAFETY: each work item reads and writes its own row.
    s.task("hash").device().submit((keys.read(), found.write()), |queue, (keys, found)| unsafe {
        queue.launch(kernel(queue, "hash"), &[ROWS], &[&keys, &found])
    });
    // SAFETY: each work item reads and writes its own row, and the mask keeps its probes within the
    // table.
    s.task("probe").device().submit(
        (table.read(), keys.read(), found.write()),
        |queue, (table, keys, found)| unsafe {
            queue.launch(
                kernel(queue, "probe"),
                &[ROWS],
                &[&table, &(SLOTS as u32 - 1), &keys, &found],
            )
        },
    );
    s.discard(keys);
    // Sums run ahead of the scans, so that finished batches do not pile up.
    s.task("sum").priority(1).submit((found.read(), total.commute()), |(found, total)| {
        *total += found.iter().map(|&value| weigh(value)).sum::<u64>()
    });
    s.discard(found);
}

/// Joins some batches. With `per_stage`, that many at a time share a permit.
pub(crate) fn join(rt: &Runtime, batches: usize, per_stage: Option<usize>) -> Result<u64, Error> {
    let mut total = 0;
    rt.scope(|s| {
        let table = build(s);
        let total = s.lend(&mut total);
        for group in Vec::from_iter(0..batches).chunks(per_stage.unwrap_or(1)) {
            let submit = || group.iter().for_each(|&batch| probe(s, table, batch, total));
            if per_stage.is_some() { s.stage(submit) } else { submit() }
        }
    })?;
    Ok(total)
}

/// Joins some batches with a plain loop, to check [`join`] against.
pub(crate) fn plain(batches: usize) -> u64 {
    (0..batches * ROWS).map(|row| weigh(value_of(key_of(row)).unwrap_or(0))).sum()
}

/// The size of the table and of all the batches.
pub(crate) fn bytes(batches: usize) -> u64 {
    8 * (SLOTS + batches * ROWS) as u64
}

fn main() -> Result<(), Error> {
    let device = std::env::var("NEARDAG_DEVICE").unwrap_or("opencl".into());
    let rt = Runtime::builder().device(device).device_memory(bytes(32) / 4).build()?;
    assert_eq!(join(&rt, 32, None)?, plain(32));
    println!("{:#?}", rt.stats().device.expect("it was asked for"));
    Ok(())
}

#[test]
fn gives_the_right_answer() {
    if neardag_tests::opencl().is_some() {
        main().unwrap();
    }
}
