//! Classifies images with a ResNet.

mod model;
mod picture;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use abaca::nn::Weights;
use abaca::prelude::*;
use anyhow::{Context, Result, bail};
use clap::Parser;
use serde::Deserialize;
use serde_json::json;

use crate::model::ResNet;
use crate::picture::Preparation;

/// Prints the likeliest classes of each picture.
#[derive(Parser)]
struct Arguments {
    /// PNG or JPEG files
    #[arg(required = true)]
    pictures: Vec<PathBuf>,
    /// A timm ResNet-50, -101 or -152 on Hugging Face, or a folder with config.json and model.safetensors
    #[arg(long, default_value = "timm/resnet50.a1_in1k")]
    model: String,
    /// A model or a folder whose config.json names the classes in `id2label`. Only that file is fetched
    #[arg(long, default_value = "microsoft/resnet-50")]
    labels: String,
    /// How many classes to print
    #[arg(long, default_value_t = 5)]
    top: usize,
    /// Write each picture's logits here with the model's time, as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Config {
    architecture: String,
    num_classes: usize,
    pretrained_cfg: Preparation,
}

#[derive(Deserialize)]
struct Labels {
    id2label: BTreeMap<i64, String>,
}

fn main() -> Result<()> {
    let Arguments { pictures, model: source, labels, top, stats } = Arguments::parse();
    let config: Config = hub::config(&source, json!({}))?;
    let blocks = match config.architecture.as_str() {
        "resnet50" => [3, 4, 6, 3],
        "resnet101" => [3, 4, 23, 3],
        "resnet152" => [3, 8, 36, 3],
        other => bail!("{source} is a {other}, and only resnet50, resnet101 and resnet152 are supported"),
    };
    let Labels { id2label } = hub::config(&labels, json!({}))?;
    if id2label.len() != config.num_classes {
        bail!(
            "{labels} names {} classes, and the model has {}; give other --labels",
            id2label.len(),
            config.num_classes
        );
    }
    let weights = Weights::read(hub::file(&source, "model.safetensors")?)?.cast();
    let model = weights.load(&mut Rng::new(0), |rng| ResNet::new(rng, blocks, config.num_classes))?;
    // There is one shape, so the model is captured: its weights are then laid out for the products once.
    let forward = compile(|image: &Tensor<f32>| model.forward(image));

    let (mut output, mut all_logits, mut seconds) = (io::stdout().lock(), Vec::new(), Vec::new());
    for path in &pictures {
        let picture = picture::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let image = config.pretrained_cfg.apply(&picture)?;
        let (logits, time) = hub::timed(|| forward.call(&image));
        let logits = logits?.get(0)?;
        let (probabilities, classes) = logits.softmax(0)?.top_k(top.min(config.num_classes), 0)?;
        writeln!(output, "{}", path.display())?;
        for (probability, class) in probabilities.to_vec()?.into_iter().zip(classes.to_vec()?) {
            let name = id2label.get(&class).cloned().unwrap_or_else(|| format!("class {class}"));
            writeln!(output, "  {:5.1}%  {name}", 100.0 * probability)?;
        }
        all_logits.push(logits.to_vec()?);
        seconds.push(time);
    }
    hub::write_stats(stats.as_deref(), json!({ "logits": all_logits, "seconds": seconds }))
}
