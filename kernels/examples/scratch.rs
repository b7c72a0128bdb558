#![allow(missing_docs, clippy::all, clippy::undocumented_unsafe_blocks)]
use abaca_kernels::*;
use abaca_storage::Buffer;
use std::time::Instant;
fn time(mut f: impl FnMut()) -> f64 {
    f();
    let t = Instant::now();
    f();
    let one = t.elapsed().as_secs_f64();
    let n = ((2e-4 / one) as usize).clamp(1, 5000);
    let mut v = vec![];
    let s = Instant::now();
    while v.len() < 5 || s.elapsed().as_secs_f64() < std::env::var("T").map_or(0.02, |t| t.parse().unwrap()) {
        let t = Instant::now();
        for _ in 0..n {
            f()
        }
        v.push(t.elapsed().as_secs_f64() / n as f64 * 1e6)
    }
    v.sort_by(f64::total_cmp);
    v[v.len() / 8]
}
fn op(e: &[usize]) -> Operand {
    Operand::contiguous(DType::F32, Shape::new(e).unwrap())
}
fn data(o: &Operand) -> Buffer {
    let mut b = Buffer::new(o.bytes().next_multiple_of(4)).unwrap();
    let mut s = 1u32;
    for x in b.as_mut_slice::<f32>().unwrap() {
        s = s.wrapping_mul(1664525).wrapping_add(1013904223);
        *x = (s >> 8) as f32 / 16777216.0 - 0.5
    }
    b
}
fn go(k: &dyn Kernel) -> f64 {
    let i: Vec<_> = k.inputs().iter().map(data).collect();
    let r: Vec<_> = i.iter().map(|b| b.bytes()).collect();
    let mut o = data(&k.outputs()[0]);
    time(|| launch(k, &r, &mut [o.bytes_mut()]).unwrap())
}
fn red(w: Reduction, e: &[usize], a: &[usize], peer: f64) {
    if skip(&format!("{w:?} {e:?} {a:?}")) {
        return;
    }
    let mut o = op(&op(e).shape().without(a).unwrap());
    if w == Reduction::ArgMax {
        o.dtype = DType::I64
    }
    let t = go(&Reduce::new(w, op(e), a, o).unwrap());
    println!(
        "{:48} {t:9.3} us {:4.0} GB/s {:5.1}x {:4.0}% of read",
        format!("{w:?} {e:?} {a:?}"),
        op(e).bytes() as f64 / t / 1e3,
        peer / t,
        100. * limit(op(e).shape().count()) / t
    );
}
include!("/tmp/ka_more.rs");
fn main() {
    let arg = std::env::args().nth(1).unwrap();
    if arg == "reduce" {
        let s = Monoid::Sum.into();
        for (e, a, p) in [
            (&[65536][..], &[0][..], 5.2),
            (&[1 << 24], &[0], 1649.),
            (&[1 << 22], &[0], 0.),
            (&[512, 512], &[0], 10.7),
            (&[512, 512], &[1], 7.3),
            (&[4096, 4096], &[0], 2300.),
            (&[1 << 20, 3], &[0], 509.),
            (&[1 << 20, 3], &[1], 2354.),
            (&[64, 64, 28, 28], &[0, 2, 3], 87.),
            (&[128, 256, 7, 7], &[0, 2, 3], 89.6),
            (&[64, 128], &[0], 2.4),
            (&[256, 128, 64], &[1], 62.7),
            (&[16; 5], &[0, 2, 4], 130.),
            (&[1001, 777], &[0], 0.),
            (&[1001, 777], &[1], 0.),
            (&[300001, 7], &[1], 0.),
            (&[100001, 21], &[1], 0.),
            (&[21, 100001], &[0], 0.),
            (&[5, 300001], &[0], 0.),
            (&[128, 512, 3, 3], &[0, 2, 3], 0.),
            (&[33, 65, 31, 29], &[0, 2], 0.),
            (&[30001, 9, 5], &[1], 0.),
            (&[3001, 100, 5], &[1], 0.),
            (&[32, 16, 28, 2, 28, 2], &[3, 5], 0.),
            (&[4, 1000, 3], &[1], 0.),
            (&[4, 1000, 3], &[2], 0.),
            (&[16, 25, 16], &[2], 0.),
            (&[8, 768], &[1], 0.),
            (&[64, 10], &[1], 0.),
            (&[64, 10], &[0], 0.),
            (&[8, 14, 2, 14, 2, 16], &[2, 4], 0.),
            (&[40], &[0], 0.),
        ] {
            red(s, e, a, p)
        }
        red(Monoid::Max.into(), &[2048, 2048], &[1], 137.);
        red(Reduction::ArgMax, &[2048, 2048], &[0], 13256.);
        red(Reduction::ArgMax, &[2048, 2048], &[1], 0.);
        red(Reduction::ArgMax, &[100000, 10], &[1], 0.);
        if skip("plan") {
            return;
        }
        println!(
            "plan {:.3}",
            time(|| {
                std::hint::black_box(Reduce::new(s, op(&[4, 5]), &[1], op(&[4])).unwrap());
            })
        );
        println!(
            "buffer {:.4}",
            time(|| {
                std::hint::black_box(Buffer::new(std::hint::black_box(100)).unwrap());
            })
        );
        for (cells, chunk) in [(1, 512), (3, 512), (400, 512), (768, 768), (3000, 1024)] {
            let b = data(&op(&[chunk]));
            let mut a = Accumulator::new(Monoid::Sum, DType::F32, cells).unwrap();
            let t = time(|| {
                a.restart(0).unwrap();
                for _ in 0..1000 {
                    a.feed(b.bytes()).unwrap()
                }
            });
            println!("stream {cells} {chunk}: {t:.1} ns/chunk {:.0} GB/s", chunk as f64 * 4. / t);
        }
    } else {
        more(&arg)
    }
}

fn skip(s: &str) -> bool {
    std::env::var("F").is_ok_and(|f| !f.split('|').any(|f| s.contains(f)))
}
#[target_feature(enable = "avx512f")]
fn rd(x: &[u32]) -> u32 {
    x.iter().fold(0, |a, b| a ^ b)
}
fn limit(n: usize) -> f64 {
    if std::env::var("NOLIMIT").is_ok() {
        return 0.;
    }
    let b = data(&op(&[n]));
    let x = b.as_slice::<u32>().unwrap();
    let t = if n < 49152 { 1 } else { threads::available() };
    time(|| {
        threads::run(t, |s| {
            std::hint::black_box(unsafe { rd(std::hint::black_box(&x[s * n / t / 16 * 16..][..n / t])) });
        })
    })
}
