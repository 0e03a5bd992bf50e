//! The drop-in libraries beside MKL, a recent OpenBLAS and both ScaLAPACKs, all under the same programs.

use std::path::absolute;

use clap::ValueEnum;

use crate::contender::Contender;
use crate::dense::{compare, entry};
use crate::options::DenseRoutine;
use crate::table::{Row, Table};
use crate::{Options, Result};

impl DenseRoutine {
    /// The routine's real operations, over the cube of the order.
    fn weight(self) -> f64 {
        match self {
            Self::Gemm => 2.0,
            Self::Cholesky => 1.0 / 3.0,
            Self::Lu => 2.0 / 3.0,
            Self::Qr => 4.0 / 3.0,
            Self::Inverse => 1.0,
        }
    }
}

/// A contender with a library from the build's folder preloaded.
fn preloading(options: &Options, contender: Contender, library: &str) -> Result<Contender> {
    let path = absolute(options.peers.join("..").join(library))?;
    if !path.exists() {
        return Err(format!("there is no {}; `make bench` provides it", path.display()).into());
    }
    Ok(contender.with("LD_PRELOAD", path.display()))
}

/// A line about the first processor in `/proc/cpuinfo`.
fn processor(field: &str) -> Result<String> {
    let about = std::fs::read_to_string("/proc/cpuinfo")?;
    let value = about.lines().find_map(|line| line.strip_prefix(field)?.split(": ").nth(1));
    Ok(value.unwrap_or("unknown").into())
}

/// A contender on the recent OpenBLAS. On a processor that it does not know, that would not choose AVX-512 itself.
fn on_openblas(options: &Options, contender: Contender) -> Result<Contender> {
    let contender = preloading(options, contender, "openblas/lib/libopenblas.so.0")?;
    let has_avx512 = processor("flags")?.split(' ').any(|flag| flag == "avx512vl");
    Ok(if has_avx512 { contender.with("OPENBLAS_CORETYPE", "SkylakeX") } else { contender })
}

pub(crate) fn in_one_process(options: &Options, table: &mut Table) -> Result<()> {
    let name = format!("{}, family {}", processor("model name")?, processor("cpu family")?);
    table.add(Row { measure: "processor", contender: &name, ..Row::default() });
    let workers = options.workers;
    let program =
        |family| Contender::peer(options, family, "lapack").with("OPENBLAS_NUM_THREADS", workers);
    let ours = preloading(options, program("neardag"), "release/libneardag_lapack.so")?
        .with("NEARDAG_DROP_IN_MIN", 0);
    let mkl = preloading(options, program("MKL"), "mkl/lib/libmkl_rt.so")?
        .with("MKL_THREADING_LAYER", "GNU")
        .with("MKL_NUM_THREADS", workers)
        .with("OMP_PROC_BIND", true);
    let openblas = on_openblas(options, program("OpenBLAS 0.3.34"))?;
    for of_type in &options.types {
        // The drop-in has no QR.
        let our_qr = Contender::built_in("neardag", "neardag")?.with("TYPE", of_type);
        for (&order, &routine) in options
            .orders
            .iter()
            .flat_map(|order| options.routines.iter().map(move |routine| (order, routine)))
        {
            let name = routine.to_possible_value().ok_or("a hidden routine")?.get_name().to_owned();
            let runs = (2048 / order.max(1)).pow(2).clamp(1, 16) | 1;
            let job = |name: &str| format!("{name} {of_type} {order} {runs}");
            let mut entries = vec![if routine == DenseRoutine::Qr {
                entry(&our_qr, workers, &format!("factor qr {order} {order} {runs}"), "")
            } else {
                entry(&ours, workers, &job(&name), "")
            }];
            for peer in [&mkl, &openblas] {
                entries.push(entry(peer, workers, &job(&name), ""));
                match routine {
                    DenseRoutine::Cholesky => {
                        entries.push(entry(peer, workers, &job("upper"), " (upper)"))
                    }
                    DenseRoutine::Qr => {
                        entries.push(entry(peer, workers, &job("geqrt"), ", by geqrt"))
                    }
                    _ => {}
                }
            }
            let parts = if ["c", "z"].contains(&of_type.as_str()) { 4.0 } else { 1.0 };
            let operations = parts * routine.weight() * (order as f64).powi(3);
            compare(options, table, &format!("{name} {of_type} {order}"), operations, &entries)?;
        }
    }
    Ok(())
}

pub(crate) fn on_two_ranks(options: &Options, table: &mut Table) -> Result<()> {
    const ORDER: usize = 4096;
    let program = |family| Contender::peer(options, family, "scalapack").on_two_ranks();
    let ours = preloading(options, program("neardag"), "release/libneardag_scalapack.so")?;
    let usual = on_openblas(options, program("ScaLAPACK on OpenBLAS 0.3.34"))?;
    let mkl = Contender::peer(options, "MKL's ScaLAPACK", "scalapack-mkl").on_two_ranks();
    for (name, routine) in [("cholesky", DenseRoutine::Cholesky), ("lu", DenseRoutine::Lu)] {
        // The driver takes the grid's rows where other drivers take their workers.
        let job = format!("{name} {ORDER} 64 1");
        let entries = [&ours, &usual, &mkl].map(|contender| entry(contender, 1, &job, ""));
        let operations = routine.weight() * (ORDER as f64).powi(3);
        compare(options, table, &format!("{name} on 1 × 2 ranks, block 64"), operations, &entries)?;
    }
    Ok(())
}
