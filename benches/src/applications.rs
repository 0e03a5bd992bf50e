//! The heat and conjugate gradient examples, beside the same loops under rayon and OpenMP.

use crate::application_driver::heat_on_writer;
use crate::contender::{Contender, alternate, best_of_families};
use crate::dense::median_run;
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

pub(crate) fn measure(options: &Options, table: &mut Table) -> Result<()> {
    let mut all = Vec::new();
    for family in ["neardag", "rayon"] {
        for parts in [1, 4, 16, 64, 256, 1024] {
            let mut contender =
                Contender::built_in(family, family)?.with("PARTS_PER_WORKER", parts);
            contender.setting = format!("{parts} per worker");
            all.push(contender);
        }
    }
    for (family, file) in [("OpenMP, GCC", "loops-gcc"), ("OpenMP, LLVM", "loops-llvm")] {
        for schedule in ["static", "guided"] {
            let mut openmp =
                Contender::openmp(options, family, file).with("OMP_SCHEDULE", schedule);
            openmp.setting = schedule.into();
            all.push(openmp);
        }
    }
    for (measure, job) in [
        ("heat, 4096 × 4096, 40 steps", "heat 4096 40"),
        ("heat, 1024 × 1024, 600 steps", "heat 1024 600"),
        ("conjugate gradients, order 10⁶, 64 steps", "cg 1000 64"),
        ("conjugate gradients, order 90,000, 320 steps", "cg 300 320"),
    ] {
        let turns =
            alternate(options, &all, |contender| median_run(contender.run(options.workers, job)?))?;
        // In place of a kernel's time, each driver has given a checksum.
        if turns
            .iter()
            .flatten()
            .any(|run| (run.kernel_ns / turns[0][0].kernel_ns - 1.0).abs() > 1e-6)
        {
            return Err(format!("the contenders disagree on {job}").into());
        }
        let millis: Vec<Series> =
            turns.iter().map(|runs| runs.iter().map(|run| 1e3 * run.seconds).collect()).collect();
        let bests = best_of_families(
            &all.iter().map(|contender| contender.family).collect::<Vec<_>>(),
            &millis,
        );
        for &best in &bests {
            let figure = millis[best].show(" ms");
            let lead = (best != bests[0]).then(|| millis[best].over(&millis[bests[0]]));
            table.add(Row {
                measure,
                contender: &all[best].name(),
                figure,
                lead,
                least_share: None,
            });
        }
    }
    for (cols, parts) in [(1024, 4), (1024, 64), (4096, 1024)] {
        let share = heat_on_writer(options.workers, cols, cols.min(parts * options.workers))?;
        table.add(Row {
            measure: "heat's tasks on the core that wrote their input",
            contender: &format!("{cols} × {cols}, {parts} per worker"),
            figure: format!("{:.1}%", 100.0 * share),
            ..Row::default()
        });
    }
    Ok(())
}
