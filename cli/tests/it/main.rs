//! Runs the command as a user would.

use std::fs;
use std::process::Command;

use abaca_autograd::files::npz;
use abaca_autograd::{AnyTensor, Tensor};
use tempfile::TempDir;

const SAMPLE: &str = include_str!("../../../jaxpr/tests/it/sample.jaxpr");

/// What JAX 0.10 gives for the sample: its value, and its gradient by `x`.
const JAX_VALUE: f32 = 11.599575;
const JAX_GRADIENT: [[f32; 4]; 3] = [
    [7.704348, 7.073406, 14.154196, 14.88689],
    [2.2844307, 12.720178, 15.65872, 16.91535],
    [7.0468836, 11.509553, 13.188919, 12.555725],
];

/// A folder with `f.jaxpr` and `in.npz`.
struct Folder(TempDir);

impl Folder {
    fn new(program: &str, inputs: &[AnyTensor]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("f.jaxpr"), program).unwrap();
        let named: Vec<_> = inputs
            .iter()
            .enumerate()
            .map(|(position, input)| (format!("arr_{position}"), input.clone()))
            .collect();
        npz::write(folder.path().join("in.npz"), &named).unwrap();
        Self(folder)
    }

    /// The exit status, and all that was printed. Leading words such as `A=b` set the environment.
    fn abaca(&self, line: &str) -> (i32, String) {
        let (settings, arguments): (Vec<_>, Vec<_>) = line.split(' ').partition(|word| word.contains('='));
        let mut command = Command::new(env!("CARGO_BIN_EXE_abaca"));
        let done = command
            .current_dir(self.0.path())
            .envs(settings.iter().filter_map(|word| word.split_once('=')))
            .args(arguments)
            .output()
            .unwrap();
        (done.status.code().unwrap(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
    }

    #[track_caller]
    fn expect(&self, line: &str, status: i32, words: &[&str]) {
        let (found, printed) = self.abaca(line);
        assert!(
            found == status && words.iter().all(|word| printed.contains(word)),
            "status {found}: {printed}"
        );
    }

    fn outputs(&self, line: &str) -> Vec<Tensor<f32>> {
        self.expect(&format!("{line} f.jaxpr --inputs in.npz --output out.npz"), 0, &[]);
        npz::read(self.0.path().join("out.npz"))
            .unwrap()
            .into_iter()
            .map(|(_, tensor)| tensor.typed().unwrap())
            .collect()
    }
}

fn sample_inputs() -> [AnyTensor; 3] {
    let x = (Tensor::<f32>::arange(12).unwrap() * 2.0 + 1.0).sin().reshape([3, 4]).unwrap();
    [Tensor::from([1f32, 2.0, 3.0, 4.0]).into(), x.into(), Tensor::from([2, 0]).into()]
}

#[test]
fn every_executor_gives_jaxs_answer_with_the_same_bits() {
    let folder = Folder::new(SAMPLE, &sample_inputs());
    let outputs = folder.outputs("grad");
    assert_eq!(outputs.len(), 2);
    assert!(outputs[0].allclose(&Tensor::scalar(JAX_VALUE), 1e-5, 0.0).unwrap(), "{}", outputs[0]);
    assert!(outputs[1].allclose(&JAX_GRADIENT.into(), 1e-5, 0.0).unwrap(), "{}", outputs[1]);
    for line in [
        "grad --executor eager",
        "grad --executor reference",
        "ABACA_SIMD=portable RAYON_NUM_THREADS=3 grad --wrt 1",
    ] {
        assert_eq!(folder.outputs(line), outputs, "{line}");
    }
    assert_eq!(folder.outputs("run"), outputs[..1]);
}

#[test]
fn it_times_and_explains() {
    let folder = Folder::new(SAMPLE, &sample_inputs());
    folder.expect(
        "bench f.jaxpr --inputs in.npz --wrt 1 --seconds 0 --json",
        0,
        &["{\"median_seconds\": ", "\"compile_seconds\": "],
    );
    folder.expect(
        "explain f.jaxpr --wrt 1",
        0,
        &["program\nfn(v0: f32[4]", "tape: ", " input 1\n", "plan\n"],
    );
    folder.expect(
        "ABACA_SIMD=portable RAYON_NUM_THREADS=3 info",
        0,
        &["version: ", "back end: portable", "threads: 3"],
    );
}

#[test]
fn a_bad_program_is_shown_where_it_is_wrong() {
    let folder = Folder::new("{ lambda ; a:f32[]. let\n    b:f32[] = fft a\n  in (b,) }", &[]);
    folder.expect(
        "explain f.jaxpr",
        1,
        &["f.jaxpr, line 2, column 15: fft: unknown primitive", "b:f32[] = fft a", "^^^"],
    );
    folder.expect("explain none.jaxpr", 1, &["none.jaxpr"]);
}

#[test]
fn bad_inputs_show_what_was_expected_and_leave_the_output_alone() {
    let [table, x, indices] = sample_inputs();
    let run = "run f.jaxpr --inputs in.npz --output f.jaxpr";
    Folder::new(SAMPLE, std::slice::from_ref(&x)).expect(
        run,
        1,
        &["in.npz", "expected 3 inputs (f32[4], f32[3, 4], i32[2]), got 1"],
    );
    let folder = Folder::new(SAMPLE, &[table, indices, x]);
    folder.expect(run, 1, &["expected input 1 to be f32[3, 4], got i32[2]"]);
    assert_eq!(fs::read_to_string(folder.0.path().join("f.jaxpr")).unwrap(), SAMPLE);
    folder.expect("run f.jaxpr --inputs f.jaxpr --output out.npz", 1, &["f.jaxpr"]);
    folder.expect("explain f.jaxpr --wrt 2", 1, &["input 2 is i32[2]"]);
    folder.expect("explain f.jaxpr --wrt 3", 1, &["no input 3"]);
    folder.expect("ABACA_SIMD=mmx info", 1, &["mmx"]);
}

#[test]
fn bad_usage_has_its_own_status() {
    let folder = Folder::new("", &[]);
    for line in
        ["fly", "run f.jaxpr", "explain f.jaxpr --wrt x", "bench f.jaxpr --inputs in.npz --seconds nan"]
    {
        folder.expect(line, 2, &["--help"]);
    }
}
