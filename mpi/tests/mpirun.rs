//! The example under Open MPI, on this machine's shared memory and loopback.

use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use abaca_nn::checkpoint;

/// Starts the example in a folder, once with each of some options. Each process writes its id to `pid-RANK`.
fn start(folder: &Path, options: &[&str]) -> Child {
    let example = env::current_exe().unwrap().with_file_name("../examples/shards");
    let mut mpirun = Command::new("mpirun");
    mpirun.args(["--allow-run-as-root", "--oversubscribe", "--timeout", "300", "--mca", "pml", "ob1"]);
    mpirun.args(["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]);
    for (rank, options) in options.iter().enumerate() {
        let script = format!("echo $$ > pid-{rank}; exec \"$0\" --images 2 --side 6 {options}");
        mpirun.args((rank > 0).then_some(":")).args(["-n", "1", "sh", "-c", &script]).arg(&example);
    }
    mpirun
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// What the run printed, or else its errors.
fn finish(run: Child) -> Result<String, String> {
    let Output { status, stdout, stderr } = run.wait_with_output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!stderr.contains("time limit"), "it hung: {stderr}");
    if status.success() { Ok(stdout) } else { Err(stderr) }
}

fn run(options: &[&str]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    finish(start(folder.path(), options))
}

#[test]
fn any_number_of_processes_prints_the_fingerprint_of_nn_alone() {
    let alone = run(&["--steps 3 --alone"]).unwrap();
    assert!(alone.starts_with("fingerprint: ") && alone.lines().count() == 1, "{alone}");
    assert_ne!(run(&["--steps 2"]).unwrap(), alone);
    for count in 1..=3 {
        assert_eq!(run(&vec!["--steps 3"; count]).unwrap(), alone);
    }
}

#[test]
fn processes_that_disagree_are_refused() {
    assert!(run(&["", "--shards 4"]).unwrap_err().contains("disagree on the number of shards"));
    assert!(run(&["", "--seed 1"]).unwrap_err().contains("disagree on"));
}

#[test]
fn a_process_that_leaves_early_is_an_error() {
    assert!(run(&["", "--steps 2", ""]).unwrap_err().contains("process 1 has left the run"));
}

#[test]
fn a_run_that_loses_a_process_ends_and_resumes_on_another_number() {
    for (signal, timeout, words) in [("KILL", 1800, "signal 9"), ("STOP", 10, "heard nothing from process 1")]
    {
        let folder = tempfile::tempdir().unwrap();
        let (folder, saved) = (folder.path(), folder.path().join("saved"));
        let mut endless =
            start(folder, &[&*format!("--checkpoint saved --steps 1000000 --timeout {timeout}"); 2]);
        while !saved.exists() && endless.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_millis(10));
        }
        let victim = fs::read_to_string(folder.join("pid-1")).unwrap();
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{signal} {victim}")]).status().unwrap().success()
        );
        let error = finish(endless).unwrap_err();
        assert!(error.contains(words), "{error}");

        let steps = checkpoint::read(&saved).unwrap().tensors()["optimizer.steps"].clone();
        let until = steps.typed::<u64>().unwrap().item().unwrap() + 3;
        let resumed = finish(start(folder, &[&*format!("--checkpoint saved --steps {until}"); 3]));
        assert_eq!(resumed.unwrap(), run(&[&format!("--steps {until} --alone")]).unwrap());
    }
}
