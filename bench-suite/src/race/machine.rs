//! What machine this is, and which of its limits to measure.

use std::fs::read_to_string;
use std::process::Command;

use abaca_storage::threads;

use crate::row::{Row, Type};
use crate::work::{fma, pass};

/// The levels of cache that are assumed where the system does not say.
const USUAL_CACHES: [(u64, u64); 3] = [(1, 32 << 10), (2, 512 << 10), (3, 16 << 20)];

/// The level and bytes of each cache for data that the first core has.
fn caches() -> Option<Vec<(u64, u64)>> {
    let fact = |index: usize, name: &str| {
        let text = read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}")).ok()?;
        Some(text.trim().to_owned())
    };
    let cache = |index| {
        Some((
            fact(index, "level")?.parse().ok()?,
            fact(index, "size")?.strip_suffix('K')?.parse::<u64>().ok()? << 10,
        ))
    };
    let for_data = (0..8).filter(|&index| fact(index, "type").is_some_and(|kind| kind != "Instruction"));
    Some(for_data.filter_map(cache).collect::<Vec<_>>()).filter(|caches| !caches.is_empty())
}

fn processor() -> Option<String> {
    let text = read_to_string("/proc/cpuinfo").ok()?;
    let field = |name| text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim()));
    Some(format!("{} (family {}, model {})", field("model name")?, field("cpu family")?, field("model\t")?))
}

/// The commit that the suite's sources are at, if they are in a repository.
pub(super) fn commit() -> Option<String> {
    let mut git = Command::new("git");
    let git =
        git.args(["describe", "--always", "--dirty", "--exclude=*"]).current_dir(env!("CARGO_MANIFEST_DIR"));
    let output = git.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Facts for a reader of the results.
pub(super) fn about() -> Vec<(String, String)> {
    let level = |(level, bytes): &(u64, u64)| format!("L{level} {} KiB", bytes >> 10);
    let caches = caches().map(|caches| caches.iter().map(level).collect::<Vec<_>>().join(", "));
    let known = |fact: Option<String>| fact.unwrap_or_else(|| "unknown".into());
    vec![
        ("Processor".into(), known(processor())),
        ("Caches".into(), known(caches)),
        ("System".into(), format!("{} on {}", std::env::consts::OS, std::env::consts::ARCH)),
    ]
}

/// The name, unit, amount and row of each limit.
pub(super) fn limits() -> Vec<(String, &'static str, u64, Row)> {
    let caches = caches().unwrap_or(USUAL_CACHES.into());
    let largest = caches.iter().map(|(_, bytes)| *bytes).max().unwrap_or_default();
    // Each core has its own second level, and the first is too small to share out.
    let half_full = |&(level, bytes): &(u64, u64)| {
        (format!("L{level}"), bytes / 2 * if level == 2 { threads::available() as u64 } else { 1 })
    };
    let places =
        caches.iter().map(half_full).chain([("memory".into(), (4 * largest).clamp(64 << 20, 1 << 30))]);
    let bandwidths = places.flat_map(|(place, bytes)| {
        [("Read", pass(bytes, 0)), ("Copy", pass(bytes / 2, bytes / 2))]
            .map(|(what, row)| (format!("{what} in {place}, {} KiB", bytes >> 10), "GB/s", bytes, row))
    });
    const FLOPS: u64 = 200_000_000;
    let peaks = [("f32", Type::F32), ("f64", Type::F64)]
        .map(|(name, dtype)| (format!("Fused multiply-add, {name}"), "GFLOP/s", FLOPS, fma(FLOPS, dtype)));
    bandwidths.chain(peaks).collect()
}
