//! Runs the command as a user would.

use std::fs;
use std::process::Command;

use abaca_autograd::files::npz;
use abaca_autograd::{AnyTensor, Complex, Jaxpr, Result, Tensor, grad, jvp};
use tempfile::TempDir;

/// A file that `abaca.export` wrote in format version 1, from `version-1.py`.
const SAMPLE: &[u8] = include_bytes!("version-1.abaca");

/// What JAX 0.10 gives for the sample: its value, and its gradient by `x`.
const JAX_VALUE: f32 = 6.444132;
const JAX_GRADIENT: [f32; 3] = [0.15685838, 1.0, 1.0];

/// A folder with `f.jaxpr` and `in.npz`.
struct Folder(TempDir);

impl Folder {
    fn new(program: impl AsRef<[u8]>, inputs: &[AnyTensor]) -> Self {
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
    [Tensor::from([-0.5f32, 0.25, 1.0]).into(), AnyTensor::scalar(0f32), Tensor::from([0u32, 7]).into()]
}

#[test]
fn every_executor_gives_jaxs_answer_with_the_same_bits() {
    let folder = Folder::new(SAMPLE, &sample_inputs());
    let outputs = folder.outputs("grad");
    assert_eq!(outputs[2..], [Tensor::scalar(2.0)]);
    assert!(outputs[0].allclose(&Tensor::scalar(JAX_VALUE), 1e-5, 0.0).unwrap(), "{}", outputs[0]);
    assert!(outputs[1].allclose(&JAX_GRADIENT.into(), 1e-5, 0.0).unwrap(), "{}", outputs[1]);
    for line in [
        "grad --executor eager",
        "grad --executor reference",
        "ABACA_SIMD=portable RAYON_NUM_THREADS=3 grad --wrt 0,1",
    ] {
        assert_eq!(folder.outputs(line), outputs, "{line}");
    }
    assert_eq!(folder.outputs("run"), outputs[..1]);
}

#[test]
fn printed_text_takes_its_constants_first() {
    let text = "\u{feff}{ lambda c:f32[]; a:f32[]. let\r\n    b:f32[] = mul a c\r\n  in (b,) }\r\n";
    let folder = Folder::new(text, &[AnyTensor::scalar(3f32), AnyTensor::scalar(2f64)]);
    assert_eq!(folder.outputs("grad"), [6.0, 3.0].map(Tensor::scalar));
}

#[test]
fn in_rust_an_exported_rule_has_four_orders() -> Result<()> {
    type Scalar = Tensor<f32>;
    let (function, [x, _, key]) = (Jaxpr::from_bytes(SAMPLE)?, sample_inputs());
    let value =
        |y: &Scalar| function.call(&[x.clone(), y.clone().into(), key.clone()])?.remove(0).typed::<f32>();
    let zero = Scalar::scalar(0.0);
    assert_eq!(jvp(value, &zero, &Scalar::scalar(1.0))?.1.item()?, 2.0);
    let fourth = || grad(grad(grad(grad(value))));
    assert_eq!(fourth().call(&zero)?.item()?, 16.0);
    let error = grad(fourth()).call(&zero).unwrap_err().to_string();
    assert!(error.contains("`growth`") && error.contains("order 4"), "{error}");
    Ok(())
}

#[test]
fn a_damaged_file_is_refused_or_well_typed() {
    for len in 0..SAMPLE.len() {
        assert!(Jaxpr::from_bytes(&SAMPLE[..len]).is_err(), "{len} bytes");
    }
    assert!(Jaxpr::from_bytes(&[SAMPLE, b"\n"].concat()).is_err());
    for at in (0..SAMPLE.len()).filter(|&at| SAMPLE[at].is_ascii_digit()) {
        let mut damaged = SAMPLE.to_vec();
        damaged[at] ^= 1;
        if let Ok(function) = Jaxpr::from_bytes(&damaged) {
            function.program().check().unwrap();
        }
    }
}

#[test]
fn it_times_and_explains() {
    let folder = Folder::new(SAMPLE, &sample_inputs());
    folder.expect(
        "bench f.jaxpr --inputs in.npz --wrt 1 --seconds 0 --json",
        0,
        &["{\"median_seconds\": ", "\"compile_seconds\": "],
    );
    folder.expect("bench f.jaxpr --inputs in.npz --wrt 1 --steps", 0, &["%  t", "µs in all"]);
    folder.expect("bench f.jaxpr --inputs in.npz --steps --simulate 16", 0, &["µs in all"]);
    folder.expect("bench f.jaxpr --inputs in.npz --simulate 0", 2, &["--simulate"]);
    folder.expect(
        "explain f.jaxpr --wrt 1",
        0,
        &["inputs\n", " params['y']\n", "program\nfn(v0: f32[3]", "tape: ", "plan\n"],
    );
    folder.expect(
        "ABACA_SIMD=portable RAYON_NUM_THREADS=3 info",
        0,
        &["version: ", "back end: portable", "threads: 3"],
    );
}

#[test]
fn a_bad_program_is_shown_where_it_is_wrong() {
    let folder = Folder::new("{ lambda ; a:f32[]. let\n    b:f32[] = eig a\n  in (b,) }", &[]);
    folder.expect(
        "explain f.jaxpr",
        1,
        &["f.jaxpr, line 2, column 15: eig: unknown primitive", "b:f32[] = eig a", "^^^"],
    );
    folder.expect("explain none.jaxpr", 1, &["none.jaxpr"]);
}

#[test]
fn bad_inputs_show_what_was_expected_and_leave_the_output_alone() {
    let [x, y, key] = sample_inputs();
    let run = "run f.jaxpr --inputs in.npz --output f.jaxpr";
    Folder::new(SAMPLE, std::slice::from_ref(&x)).expect(
        run,
        1,
        &["in.npz", "expected 3 inputs (f32[3], f32[], u32[2]), got 1"],
    );
    let folder = Folder::new(SAMPLE, &[x, key, y]);
    folder.expect(run, 1, &["expected input 1, params['y'], to be f32[], got u32[2]"]);
    assert_eq!(fs::read(folder.0.path().join("f.jaxpr")).unwrap(), SAMPLE);
    folder.expect("run f.jaxpr --inputs f.jaxpr --output out.npz", 1, &["f.jaxpr"]);
    folder.expect("explain f.jaxpr --wrt 2", 1, &["input 2 is u32[2]"]);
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

#[test]
fn arrays_that_are_no_inputs_are_not_read() {
    let folder = Folder::new("{ lambda ; a:f32[]. let b:f32[] = neg a in (b,) }", &[]);
    let (path, one) = (folder.0.path().join("in.npz"), AnyTensor::scalar(1f32));
    npz::write(&path, &[("arr_0".into(), one.clone()), ("labels".into(), one)]).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let labels = bytes.windows(3).rposition(|text| text == b"<f4").unwrap();
    bytes[labels..labels + 3].copy_from_slice(b"<U1");
    fs::write(&path, bytes).unwrap();
    folder.expect("run f.jaxpr --inputs in.npz --output out.npz", 0, &[]);
    assert_eq!(
        npz::read(folder.0.path().join("out.npz")).unwrap()[0].1.array().unwrap().item(),
        Ok((-1f32).into())
    );
}

#[test]
fn complex_arrays_go_in_and_out_and_gradients_are_jaxs() -> Result<()> {
    let text = "{ lambda ; a:c64[2]. let b:c64[2] = mul a (2-1e+0j):c64[] c:f32[2] = real b d:f32[] = reduce_sum[axes=(0,)] c in (d,) }";
    let (folder, z) = (Folder::new(text, &[]), Complex::<f32>::new(Tensor::from([1.0, 2.0]), 3.0)?);
    let second = |line: &str| {
        folder.expect(&format!("{line} f.jaxpr --inputs in.npz --output out.npz"), 0, &[]);
        npz::Archive::open(folder.0.path().join("out.npz"))?
            .read_entries(["arr_1"])?
            .remove(0)
            .complex::<f32>()?
            .to_vec()
    };
    npz::write_entries(folder.0.path().join("in.npz"), &[("arr_0".into(), (&z).into())])?;
    assert_eq!(second("grad")?, [[2.0, -1.0]; 2]);
    fs::write(folder.0.path().join("f.jaxpr"), text.replace("(d,)", "(d, b)")).unwrap();
    assert_eq!(second("run")?, [[5.0, 5.0], [7.0, 4.0]]);
    let real = Folder::new(text, &[z.interleaved().into_any()]);
    real.expect("run f.jaxpr --inputs in.npz --output out.npz", 1, &["input 0 to be complex"]);
    Ok(())
}
