//! Record the tensors of a Candle model as a paritylab trace.
//!
//! ```
//! use candle_core::{Device, Result, Tensor};
//! use paritylab_candle::Record;
//!
//! fn forward(x: &Tensor) -> Result<Tensor> {
//!     x.record("input")?.affine(2., 1.)?.record("scale")?.relu()?.record("relu")
//! }
//!
//! let x = Tensor::new(&[-1f32, 1.], &Device::Cpu)?;
//! // This writes a trace when paritylab runs the program, and only calls `forward` otherwise.
//! paritylab_candle::run(|| forward(&x))?;
//! # Ok::<(), candle_core::Error>(())
//! ```

use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs, process};

use candle_core::{bail, Device, Error, Result, Tensor};

const FORMAT: u32 = 1;

// Layers may run on any thread, so one recording serves the whole process.
static RECORDING: AtomicBool = AtomicBool::new(false);
static RECORDED: Mutex<Vec<(String, Tensor)>> = Mutex::new(Vec::new());

/// Names a tensor in the middle of a method chain.
pub trait Record: Sized {
    /// Keeps a copy under `name` and passes the tensor on.
    ///
    /// Outside a recording this only reads one flag: `name` is not even formatted, so
    /// `format_args!("{block}.conv1")` is free. Later calls with one name get `#2`, `#3`.
    fn record(self, name: impl Display) -> Result<Self>;
}

impl Record for &Tensor {
    fn record(self, name: impl Display) -> Result<Self> {
        if RECORDING.load(Ordering::Relaxed) {
            // A copy, since `slice_set` and `Var::set` write in place.
            let copy = self.detach().force_contiguous()?.to_device(&Device::Cpu)?;
            recorded().push((name.to_string(), copy));
        }
        Ok(self)
    }
}

impl Record for Tensor {
    fn record(self, name: impl Display) -> Result<Self> {
        (&self).record(name)?;
        Ok(self)
    }
}

/// Calls `forward`, and writes its trace if paritylab runs this program as an `exec:` side.
pub fn run<T>(forward: impl FnOnce() -> Result<T>) -> Result<T> {
    match env::var_os("PARITYLAB_TRACE") {
        Some(path) => record_to(path, forward),
        None => forward(),
    }
}

/// Calls `forward` and writes its trace. A file at `path` is replaced only by a whole one.
pub fn record_to<T>(path: impl AsRef<Path>, forward: impl FnOnce() -> Result<T>) -> Result<T> {
    let recording = Recording::start()?;
    let result = forward()?;
    let tensors = std::mem::take(&mut *recorded());
    drop(recording);
    save(path.as_ref(), numbered(tensors))?;
    Ok(result)
}

/// The input that paritylab gives an `exec:` side, if it runs this program.
pub fn input(device: &Device) -> Result<Option<Tensor>> {
    match env::var_os("PARITYLAB_INPUT") {
        Some(path) => Ok(candle_core::safetensors::load(path, device)?.remove("input")),
        None => Ok(None),
    }
}

/// Ends the recording however `forward` ends, even by a panic.
struct Recording;

impl Recording {
    fn start() -> Result<Self> {
        if RECORDING.swap(true, Ordering::SeqCst) {
            bail!("paritylab: a recording is already running, and a process has one at a time")
        }
        Ok(Self)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        recorded().clear();
        RECORDING.store(false, Ordering::SeqCst);
    }
}

fn recorded() -> MutexGuard<'static, Vec<(String, Tensor)>> {
    RECORDED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn numbered(mut tensors: Vec<(String, Tensor)>) -> Vec<(String, Tensor)> {
    let mut counts: HashMap<String, usize> = HashMap::new();
    for (name, _) in &mut tensors {
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            *name = format!("{name}#{count}");
        }
    }
    tensors
}

fn save(path: &Path, tensors: Vec<(String, Tensor)>) -> Result<()> {
    let document = serde_json::json!({
        "format": FORMAT,
        "framework": "candle",
        "versions": {"paritylab-candle": env!("CARGO_PKG_VERSION")},
        "order": tensors.iter().map(|(name, _)| name).collect::<Vec<_>>(),
    });
    let metadata = HashMap::from([("paritylab".to_string(), document.to_string())]);
    let scratch: PathBuf = path.with_extension(format!("{}.partial", process::id()));
    let written = safetensors::serialize_to_file(tensors, Some(metadata), &scratch)
        .map_err(Error::wrap)
        .and_then(|()| Ok(fs::rename(&scratch, path)?));
    if written.is_err() {
        let _ = fs::remove_file(&scratch);
    }
    written.map_err(|error| error.with_path(path))
}
