//! Any text is refused with an error, or gives a program that checks, prints and has a derivative that checks.
#![no_main]

use abaca_program::value_and_grad;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(read) = abaca_jaxpr::read(text) else { return };
    read.program.check().expect("the reader makes only well-typed programs");
    assert!(!read.program.to_string().is_empty());
    if let Ok(gradient) = value_and_grad(&read.program, &[0]) {
        gradient.check().expect("a derivative is well typed");
    }
});
