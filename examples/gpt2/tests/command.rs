//! The command, on a model of a few hundred weights.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use abaca_autograd::Rng;
use abaca_autograd::files::safetensors::{self, Contents};
use anyhow::Result;
use serde_json::json;

/// Writes a model as `transformers` does.
fn write_model(folder: &Path, seed: u64) -> Result<()> {
    fs::create_dir_all(folder)?;
    let config = json!({
        "vocab_size": 3, "n_positions": 8, "n_embd": 4, "n_head": 2, "n_layer": 1, "layer_norm_epsilon": 1e-5,
        "embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1, "eos_token_id": 2,
    });
    fs::write(folder.join("config.json"), config.to_string())?;
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [],
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
    });
    fs::write(folder.join("tokenizer.json"), tokenizer.to_string())?;

    let mut shapes = vec![("wte.weight".to_owned(), vec![3, 4]), ("wpe.weight".to_owned(), vec![8, 4])];
    for (layer, weight) in [
        ("h.0.ln_1", &[4][..]),
        ("h.0.ln_2", &[4]),
        ("ln_f", &[4]),
        ("h.0.attn.c_attn", &[4, 12]),
        ("h.0.attn.c_proj", &[4, 4]),
        ("h.0.mlp.c_fc", &[4, 16]),
        ("h.0.mlp.c_proj", &[16, 4]),
    ] {
        shapes.push((format!("{layer}.weight"), weight.to_vec()));
        shapes.push((format!("{layer}.bias"), weight[weight.len() - 1..].to_vec()));
    }
    let mut rng = Rng::new(seed);
    let tensors = shapes.into_iter().map(|(name, shape)| Ok((name, rng.normal::<f32>(shape)?.into_any())));
    let contents = Contents { tensors: tensors.collect::<Result<_>>()?, ..Contents::default() };
    Ok(safetensors::write(folder.join("model.safetensors"), &contents)?)
}

/// Runs the command in a folder that is also its cache. Gives what it printed, or else its error.
fn run(folder: &Path, arguments: &str) -> Result<String, String> {
    // A hub that never answers usefully, so that no test can reach the real one.
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", hub.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in hub.incoming().flatten() {
            let _ = std::io::Write::write_all(
                &mut stream,
                b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n",
            );
        }
    });
    fs::write(folder.join("text"), "aabbbaababbbaaab").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpt2"));
    command.env_clear().env("HF_HOME", folder).env("HF_ENDPOINT", address).current_dir(folder);
    let output = command.args(arguments.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn a_run_resumes_only_with_its_own_model() -> Result<()> {
    let folder = tempfile::tempdir()?;
    write_model(&folder.path().join("ours"), 0)?;
    write_model(&folder.path().join("other"), 1)?;
    let tune = |options: &str| run(folder.path(), &format!("tune text --length 4 --model {options}"));
    let unbroken = tune("ours --steps 4 --checkpoint unbroken").unwrap();
    tune("ours --steps 2").unwrap();
    assert!(tune("other --steps 4").unwrap_err().contains("another --model"));

    // The first release did not save the model's hash.
    let mut old = safetensors::read(folder.path().join("tuned.safetensors"))?;
    old.tensors.retain(|name, _| name == "optimizer.steps" || !name.ends_with("steps") && name != "origin");
    old.metadata = [("format", "abaca-checkpoint"), ("version", "1")]
        .map(|(key, text)| (key.into(), text.into()))
        .into();
    safetensors::write(folder.path().join("old"), &old)?;
    for options in ["ours --steps 4", "ours --steps 4 --checkpoint old"] {
        assert_eq!(tune(options).unwrap().lines().last(), unbroken.lines().last());
    }
    Ok(())
}

#[test]
fn weights_that_are_not_finite_replace_no_checkpoint() -> Result<()> {
    let folder = tempfile::tempdir()?;
    write_model(&folder.path().join("ours"), 0)?;
    let error = run(folder.path(), "tune text --length 4 --model ours --steps 1 --rate 1e300").unwrap_err();
    assert!(error.contains("not finite") && !folder.path().join("tuned.safetensors").exists(), "{error}");
    Ok(())
}

#[test]
fn a_cached_model_needs_no_hub() -> Result<()> {
    let (folder, commit) = (tempfile::tempdir()?, "0".repeat(40));
    let generate = || run(folder.path(), "generate --model owner/tiny --prompt ba --tokens 2");
    assert!(generate().unwrap_err().contains("Hugging Face did not give"));
    let cached = folder.path().join("hub/models--owner--tiny");
    write_model(&cached.join("snapshots").join(&commit), 0)?;
    fs::create_dir_all(cached.join("refs"))?;
    fs::write(cached.join("refs/main"), commit)?;
    assert!(generate().unwrap().starts_with("ba"));
    Ok(())
}
