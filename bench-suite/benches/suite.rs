//! Every row of the suite under criterion, beside its plain loop.

use abaca_bench_rows::harness::{Contestant, run};
use abaca_bench_suite::work::{Side, has_plain_loop};

fn main() {
    let abaca = Contestant {
        suffix: "",
        covers: &|_| true,
        spell: |row, folder| Ok(Side::Abaca.spell(row, folder)?.remove(0)),
    };
    let plain = Contestant {
        suffix: ", plain",
        covers: &has_plain_loop,
        spell: |row, folder| Ok(Side::Plain.spell(row, folder)?.remove(0)),
    };
    run("", &[abaca, plain]);
}
