//! A model's files, from a folder or from Hugging Face.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hf_hub::HFClientSync;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressStyle};

/// The path of one file, which is downloaded unless `source` is a folder or the hub's cache has it.
pub fn file(source: &str, filename: &str) -> Result<PathBuf> {
    let folder = Path::new(source);
    if folder.is_dir() {
        return Ok(folder.join(filename));
    }
    // A mistyped path is not sent to the hub.
    let (owner, name) = hf_hub::split_id(source);
    ensure!(
        !folder.has_root() && !source.starts_with('.') && !name.contains('/'),
        "{source} is not a folder"
    );
    let style = ProgressStyle::with_template("downloading {wide_bar} {bytes}/{total_bytes}")?;
    let progress = Download(ProgressBar::no_length().with_style(style));
    let model = HFClientSync::new()?.model(owner, name);
    // The cache comes first, so that a model needs no network once it is there, and never changes under a run.
    let cached = model.download_file().filename(filename).local_files_only(true).send();
    let found = cached.or_else(|_| model.download_file().filename(filename).progress(progress).send());
    found.with_context(|| format!("`{source}` is no folder, and Hugging Face did not give its {filename}"))
}

struct Download(ProgressBar);

impl ProgressHandler for Download {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
