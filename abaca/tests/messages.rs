//! What the compiler says about common mistakes. `TRYBUILD=overwrite` writes the expected messages again.

#[test]
fn a_mistake_gets_a_message_that_names_its_culprit() {
    trybuild::TestCases::new().compile_fail("tests/messages/*.rs");
}
