//! Random programs whose tasks run on the CPU and on devices, over whole data and their halves.

use fastrand::Rng;
use neardag::device::{Error, Kernel, Queue, Slice};
use neardag::{Data, Runtime, Scope};

/// The kernel of [`mix`], in OpenCL C.
pub const OPENCL_SOURCE: &str = "
kernel void stir(global uint *to, global const uint *from, uint count, uint salt) {
    uint i = get_global_id(0);
    to[i] = to[i] * 3 + from[i % count] + salt;
}";
/// The kernel of [`mix`], in CUDA.
pub const CUDA_SOURCE: &str = r#"
extern "C" __global__ void stir(unsigned *to, const unsigned *from, unsigned count, unsigned salt) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = to[i] * 3 + from[i % count] + salt;
}"#;

/// Mixes `from`, repeated as often as needed, into `to`. The order of two such steps matters.
pub fn mix_on_cpu(to: &mut [u32], from: &[u32], salt: u32) {
    to.iter_mut()
        .zip(from.iter().cycle())
        .for_each(|(to, from)| *to = to.wrapping_mul(3).wrapping_add(*from).wrapping_add(salt));
}

/// Queues the work of [`mix_on_cpu`] on a device.
pub fn mix(
    queue: &Queue<'_>,
    to: Slice<'_, u32>,
    from: Slice<'_, u32>,
    salt: u32,
) -> Result<(), Error> {
    // SAFETY: the arguments have the kernel's types, the kernel stays within both buffers, and the
    // callers write `to`.
    unsafe {
        queue.launch(
            Kernel::new(
                if queue.interface() == "cuda" { CUDA_SOURCE } else { OPENCL_SOURCE },
                "stir",
            ),
            &[to.len()],
            &[&to, &from, &(from.len() as u32), &salt],
        )
    }
}

const DATA: usize = 5;
/// The number of values in each datum.
pub const LEN: usize = 64;

/// A datum, and which half of it if not the whole.
type Piece = (usize, Option<usize>);

fn range((_, half): Piece) -> std::ops::Range<usize> {
    half.map_or(0..LEN, |half| half * LEN / 2..(half + 1) * LEN / 2)
}

fn step<'s>(
    s: &'s Scope<'s, '_>,
    (way, devices): (u8, usize),
    to: Data<'s, [u32]>,
    from: Data<'s, [u32]>,
    salt: u32,
) {
    let access = (to.write(), from.read());
    let task = s.task("mix");
    let on_cpu = move |(to, from): (&mut [u32], &[u32])| {
        mix_on_cpu(to, from, salt);
        Ok::<_, Error>(())
    };
    match way {
        0 => task.try_submit(access, on_cpu),
        1 => {
            task.try_submit((to.commute(), from.read()), on_cpu);
            // Mixing does not commute, so the next such task must not overtake this one.
            s.submit(to.read(), |_| {});
        }
        2 => s.replay(&s.record(|r| r.try_submit(access, move |views, _| on_cpu(views))), 1),
        3 | 4 => {
            task.device().submit_either(access, on_cpu, move |q, (to, from)| mix(q, to, from, salt))
        }
        5 | 6 => {
            let task = task.device().on_device(salt as usize / 2 % devices);
            task.submit(access, move |q, (to, from)| mix(q, to, from, salt));
        }
        _ => task.device().submit(access, move |q, (to, from)| mix(q, to, from, salt)),
    }
}

/// Runs the program of this `seed` on a runtime that has a device, and checks its outcome.
pub fn check(rt: &Runtime, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let devices = rt.stats().devices.len();
    let mut plain = [[0_u32; LEN]; DATA];
    let mut lent = [[0_u32; LEN]; DATA - 1];
    let outcome = rt.scope(|s| {
        let wholes: Vec<_> =
            lent.iter_mut().map(|x| s.lend(&mut x[..])).chain([s.scratch(LEN)]).collect();
        let mut halves = vec![Vec::new(); DATA];
        for salt in 0..60 {
            let first = rng.usize(..DATA);
            let apart = rng.usize(1..DATA);
            let [to, from] = [first, (first + apart) % DATA]
                .map(|datum| (datum, (rng.u8(..4) == 0).then(|| rng.usize(..2))));
            let [into, out_of] = [to, from].map(|(datum, half)| {
                if half.is_some() && halves[datum].is_empty() {
                    halves[datum] = s.split(wholes[datum], LEN / 2);
                }
                half.map_or(wholes[datum], |half| halves[datum][half])
            });
            let way = (rng.u8(..9), devices);
            let source = plain[from.0];
            mix_on_cpu(&mut plain[to.0][range(to)], &source[range(from)], salt);
            if rng.bool() {
                step(s, way, into, out_of, salt)
            } else {
                s.stage(|| step(s, way, into, out_of, salt))
            }
            match rng.u8(..24) {
                0 => s.inspect(into, |seen| assert_eq!(*seen, plain[to.0][range(to)])).unwrap(),
                1 => assert_eq!(s.fetch(wholes[to.0]).wait().unwrap(), plain[to.0]),
                2 => {
                    s.unsplit(wholes[to.0]);
                    halves[to.0].clear();
                }
                3 => {
                    let sum = s.reduction(
                        wholes[to.0],
                        || [0; LEN],
                        |a, b| a[0] = a[0].wrapping_add(b[0]),
                    );
                    s.submit(sum.reduce(), |part| part[0] += 1);
                    plain[to.0][0] = plain[to.0][0].wrapping_add(1);
                }
                _ => {}
            }
        }
        s.discard(wholes[0]);
    });
    assert_eq!(outcome.map(|()| &lent[..]).unwrap(), &plain[..DATA - 1], "with seed {seed}");
}
