//! The jaxpr reader. `sample.jaxpr` is JAX's own text for a function that uses many primitives.

use abaca_jaxpr::{MAX_SIZE, file, read};
use abaca_program::{MAX_DEPTH, value_and_grad};

const SAMPLE: &str = include_str!("sample.jaxpr");

#[track_caller]
fn assert_refused(text: &str, (line, column): (usize, usize), words: &str) {
    let error = read(text).unwrap_err();
    assert!((error.line, error.column) == (line, column) && error.message.contains(words), "{error}");
}

#[test]
fn the_sample_is_well_typed_and_differentiable() {
    let jaxpr = read(SAMPLE).unwrap();
    assert_eq!((jaxpr.constants, jaxpr.program.inputs().len()), (1, 3));
    jaxpr.program.check().and_then(|()| value_and_grad(&jaxpr.program, &[1])?.check()).unwrap();
}

#[test]
fn line_endings_marks_and_blank_lines_change_nothing() {
    for text in [
        SAMPLE.replace('\n', "\r\n"),
        format!("\u{feff}{SAMPLE}"),
        format!("\n\n{}\n", SAMPLE.replace('\n', "\n \r\n\n")),
    ] {
        assert_eq!(read(&text).unwrap().program, read(SAMPLE).unwrap().program);
    }
}

#[test]
fn a_variable_may_have_a_keywords_or_a_literals_name() {
    let text = "\
{ lambda ; in:f32[]. let
    or:f32[] = min in inf:f32[]
    inf:f32[] = max or
      nan:f32[]
    let:f32[] = add inf in
  in (let, inf:f32[]) }";
    let printed = read(text).unwrap().program.to_string();
    assert!(
        ["min(v0, inf:f32)", "max(v1, NaN:f32)", "add(v2, v0)", "return (v3, inf:f32)"]
            .iter()
            .all(|part| printed.contains(part)),
        "{printed}"
    );
}

#[test]
fn an_error_has_its_line_and_column() {
    let with = |equation: &str| format!("{{ lambda ; a:f32[2]. let\n  {equation}\n in (b,) }}");
    assert_refused(&with("b:f32[2] = eig a"), (2, 14), "eig: unknown primitive");
    assert_refused(&with("b:f32[2] sin a"), (2, 12), "expected `=`");
    assert_refused(&with("b:f32[2] = sin z"), (2, 18), "`z` is not defined");
    assert_refused(&with("b:f32[3] = sin a"), (2, 14), "it gives (f32[2]), but the text says (f32[3])");
    assert_refused(&with("b:i4[2] = sin a"), (2, 5), "`i4` is not supported");
    assert_refused(&with("b:c64[2] = sin a"), (2, 14), "gives no complex");
    assert_refused(&with("b:f32[2] = rev a"), (2, 14), "`dimensions` is missing");
    assert_refused(&with("b:u8[] = neg 300:u8[]"), (2, 16), "type u8");
    assert_refused(&with("b:f32[2] = jit[jaxpr=f] a"), (2, 24), "no shared jaxpr `f`");
    assert_refused("", (1, 1), "the end of the text");
}

#[test]
fn a_lost_value_is_never_guessed() {
    assert_refused("{ lambda ; a:f32[2]. let b:f32[2] = add a [...]:f32[2] in (b,) }", (1, 43), "lost");
    assert_refused(
        "{ lambda ; . let b:f32[2] = jit[jaxpr={ lambda c:f32[2]; . let in (c,) }] in (b,) }",
        (1, 48),
        "lost",
    );
}

#[test]
fn a_dropped_result_is_read_only_where_it_is_one_value() {
    let call = |body: &str, operand: &str| {
        format!(
            "{{ lambda ; a:f32[3]. let
_:f32[3] b:f32[3] = jit[name=g jaxpr={{ lambda ; a:f32[3]. let
_:f32[3] = sin a
{body}
in (_, b) }}] a
c:f32[3] = neg {operand}
in (c,) }}"
        )
    };
    let printed = read(&call("b:f32[3] = cos _", "_")).unwrap().program.to_string();
    assert!(printed.contains("cos(v1)") && printed.contains("neg(v1)"), "{printed}");
    assert_refused(&call("_:f32[3] = cos a\nb:f32[3] = sub _ _", "b"), (5, 16), "which of several values");

    let two_types = "_:f32[] = reduce_sum[axes=(0,)] a\nb:f32[3] = cos a";
    read(&call(two_types, "b")).unwrap().program.check().unwrap();
    assert_refused(&call(two_types, "_"), (7, 16), "which of several values");
}

#[test]
fn no_parameter_is_passed_over() {
    let refusal = |equation: &str| {
        read(&format!("{{ lambda ; a:f32[]. let b:f32[] = {equation} a in (b,) }}"))
            .err()
            .map(|error| error.message)
    };
    assert_eq!(refusal("exp[accuracy=Tolerance(ulps=4) base=None]"), None);
    assert_eq!(refusal("exp[base=3]").unwrap(), "exp: parameter `base` is not supported");
    assert_eq!(refusal("round[rounding_method=2]").unwrap(), "round: `rounding_method=2` is not supported");
}

#[test]
fn a_printed_rule_is_not_guessed_from_its_name() {
    let relu = "{ lambda ; a:f32[]. let b:f32[] = custom_jvp_call[name=relu jvp=jvp symbolic_zeros=False
        call_jaxpr={ lambda ; c:f32[]. let d:f32[] = max c 0.0:f32[] in (d,) }] a in (b,) }";
    let error = value_and_grad(&read(relu).unwrap().program, &[0]).unwrap_err().to_string();
    assert!(error.contains("`relu`") && error.contains("abaca.export"), "{error}");
}

#[test]
fn an_error_names_the_lines_of_python_around_it() {
    let text = r#"let f = { lambda ; a:f32[]. let b:f32[] = eig[source="a [1].py:3"] a in (b) } in
        { lambda ; a:f32[]. let b:f32[] = jit[jaxpr=f name="spectrum" source="b.py:9"] a in (b) }"#;
    assert_refused(text, (1, 43), "eig: unknown primitive, in `spectrum`, at a [1].py:3, called from b.py:9");
}

#[test]
fn a_file_is_an_export_or_printed_text() {
    let exported = [&file::header(4).unwrap()[..], b"textelements"].concat();
    let mut rest = &exported[..];
    assert_eq!((&*file::text(&mut rest).unwrap(), rest), ("text", &b"elements"[..]));
    assert_eq!(file::text(&mut SAMPLE.as_bytes()).unwrap(), SAMPLE);
    for (bytes, words) in [
        (exported[..18].to_vec(), "cut short"),
        ([&exported[..8], &[2], &exported[9..]].concat(), "version 2"),
        ([&exported[..6], &exported[7..]].concat(), "copied as text"),
        ([&exported[..12], &[255; 4]].concat(), "longer than"),
        (b"PK\x03\x04\xff".to_vec(), "neither"),
    ] {
        let error = file::text(&mut &bytes[..]).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn depth_size_and_recursion_are_refused() {
    let message = |text: &str| read(text).unwrap_err().message;
    assert!(message(&"{ lambda ; . let jit[jaxpr=".repeat(100 * MAX_DEPTH)).contains("deep"));
    assert!(
        message("let f = { lambda ; . let jit[jaxpr=f] in () } in { lambda ; . let jit[jaxpr=f] in () }")
            .contains("deep")
    );
    let level = |n: usize| {
        format!(
            "let f{n} = {{ lambda ; a:f32[]. let b:f32[] = jit[jaxpr=f{0}] a; c:f32[] = jit[jaxpr=f{0}] b in (c,) }} in\n",
            n + 1
        )
    };
    let last = "let f60 = { lambda ; a:f32[]. let b:f32[] = sin a in (b,) } in { lambda ; a:f32[]. let b:f32[] = jit[jaxpr=f0] a in (b,) }";
    let too_long = message(&((0..60).map(level).collect::<String>() + last));
    assert!(too_long.contains(&format!("{MAX_SIZE} equations")), "{too_long}");
}

/// Set `ABACA_MUTATIONS` to try more.
#[test]
fn damaged_text_is_refused_or_well_typed() {
    const NUMBERS: [&str; 9] =
        ["0", "1", "2", "3", "7", "-1", "4294967296", "9223372036854775807", "18446744073709551615"];
    let digits: Vec<_> = SAMPLE.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| at).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..std::env::var("ABACA_MUTATIONS").map_or(300, |count| count.parse().unwrap()) {
        let (mut text, digit, at) =
            (SAMPLE.to_owned(), digits[rng.usize(..digits.len())], rng.usize(..SAMPLE.len() - 9));
        match rng.u8(..4) {
            0 => text.replace_range(at..at + rng.usize(1..9), ""),
            _ => text.replace_range(digit..=digit, NUMBERS[rng.usize(..NUMBERS.len())]),
        }
        if let Ok(jaxpr) = read(&text) {
            jaxpr.program.check().unwrap();
            value_and_grad(&jaxpr.program, &[1]).iter().for_each(|gradient| gradient.check().unwrap());
        }
    }
}
