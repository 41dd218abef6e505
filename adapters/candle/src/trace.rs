//! Write recorded tensors as a trace: safetensors, with their order and lines in the metadata.

use std::collections::HashMap;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use candle_core::{Device, Error, Result, Tensor};
use serde_json::{json, Map, Value};

const FORMAT: u32 = 1;

pub struct Entry {
    name: String,
    tensor: Tensor,
    line: Option<&'static Location<'static>>,
}

impl Entry {
    pub fn new(tensor: &Tensor, name: String, line: Option<&'static Location>) -> Result<Self> {
        // A copy, since `slice_set` and `Var::set` write in place.
        let copy = tensor.detach().force_contiguous()?;
        let tensor = copy.to_device(&Device::Cpu)?;
        Ok(Self { name, tensor, line })
    }

    pub fn dims(&self) -> &[usize] {
        self.tensor.dims()
    }
}

pub fn save(path: &Path, entries: Vec<Entry>) -> Result<()> {
    let entries = numbered(entries);
    let sources: Map<String, Value> = entries
        .iter()
        .filter_map(|entry| Some((entry.name.clone(), source(entry.line?))))
        .collect();
    let document = json!({
        "format": FORMAT,
        "framework": "candle",
        "versions": {"paritylab-candle": env!("CARGO_PKG_VERSION")},
        "order": entries.iter().map(|entry| &entry.name).collect::<Vec<_>>(),
        "sources": sources,
    });
    let metadata = HashMap::from([("paritylab".to_string(), document.to_string())]);
    let tensors = entries.into_iter().map(|entry| (entry.name, entry.tensor));
    let scratch: PathBuf = path.with_extension(format!("{}.partial", process::id()));
    let written = safetensors::serialize_to_file(tensors, Some(metadata), &scratch)
        .map_err(Error::wrap)
        .and_then(|()| Ok(fs::rename(&scratch, path)?));
    if written.is_err() {
        let _ = fs::remove_file(&scratch);
    }
    written.map_err(|error| error.with_path(path))
}

fn numbered(mut entries: Vec<Entry>) -> Vec<Entry> {
    let mut counts: HashMap<String, usize> = HashMap::new();
    for Entry { name, .. } in &mut entries {
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            *name = format!("{name}#{count}");
        }
    }
    entries
}

/// The compiler names a file from its workspace's root, which is at or above `cargo run`'s package.
fn source(line: &Location) -> Value {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    let mut places = package.ancestors().map(|root| root.join(line.file()));
    let file = places.find(|file| file.is_file());
    json!({"file": file.unwrap_or(line.file().into()).to_string_lossy(), "line": line.line()})
}
