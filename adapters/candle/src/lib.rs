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
//!
//! // With no `record` in the model, this finds its tensors in Candle's graph for gradients.
//! paritylab_candle::run_all(&x, |x| x.affine(2., 1.)?.relu())?;
//! # Ok::<(), candle_core::Error>(())
//! ```

mod graph;
mod trace;

use std::env;
use std::fmt::Display;
use std::panic::Location;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use candle_core::{bail, Device, Result, Tensor};

use graph::Graph;
use trace::Entry;

/// paritylab pairs tensors of this name by their values, and does not count them as layers.
const UNNAMED: &str = "unnamed";

// Layers may run on any thread, so one recording serves the whole process.
static RECORDING: AtomicBool = AtomicBool::new(false);
static RECORDED: Mutex<Recorded> = Mutex::new(Recorded::EMPTY);

struct Recorded {
    entries: Vec<Entry>,
    graph: Option<Graph>, // under `run_all`
}

impl Recorded {
    const EMPTY: Self = Self {
        entries: Vec::new(),
        graph: None,
    };
}

/// Names a tensor in the middle of a method chain.
pub trait Record: Sized {
    /// Keeps a copy under `name`, with the caller's line, and passes the tensor on.
    ///
    /// Outside a recording this only reads one flag: `name` is not even formatted, so
    /// `format_args!("{block}.conv1")` is free. Later calls with one name get `#2`, `#3`.
    ///
    /// Under [`run_all`] it also keeps the tensors that led to this one, and on an owned tensor
    /// it starts the graph again where an op has cut it.
    #[track_caller]
    fn record(self, name: impl Display) -> Result<Self>;
}

impl Record for &Tensor {
    fn record(self, name: impl Display) -> Result<Self> {
        if RECORDING.load(Ordering::Relaxed) {
            keep(self, name.to_string(), Some(Location::caller()))?;
        }
        Ok(self)
    }
}

impl Record for Tensor {
    fn record(self, name: impl Display) -> Result<Self> {
        if !RECORDING.load(Ordering::Relaxed) {
            return Ok(self);
        }
        (&self).record(name)?;
        match &mut recorded().graph {
            Some(graph) if !self.track_op() => graph.start_at(&self),
            _ => Ok(self),
        }
    }
}

fn keep(tensor: &Tensor, name: String, line: Option<&'static Location>) -> Result<()> {
    let Recorded { entries, graph } = &mut *recorded();
    if graph.is_some() && name == "input" && tensor.dims() == entries[0].dims() {
        return Ok(()); // `run_all` has it already, and a second would count as another input
    }
    for earlier in graph.iter_mut().flat_map(|graph| graph.new_before(tensor)) {
        entries.push(Entry::new(earlier, UNNAMED.to_string(), None)?);
    }
    entries.push(Entry::new(tensor, name, line)?);
    Ok(())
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
    let tensors = std::mem::take(&mut recorded().entries);
    drop(recording);
    trace::save(path.as_ref(), tensors)?;
    Ok(result)
}

/// Like [`run`], but records the input, the output and every tensor between them.
///
/// Candle links tensors only through ops that have a backward pass. Put [`Record::record`] on both
/// sides of one that has none, such as `softmax_last_dim`, `layer_norm`, `rms_norm` or `rope`.
pub fn run_all(input: &Tensor, forward: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    match env::var_os("PARITYLAB_TRACE") {
        Some(path) => record_all_to(path, input, forward),
        None => forward(input),
    }
}

/// Like [`run_all`], but always writes the trace, to `path`.
pub fn record_all_to(
    path: impl AsRef<Path>,
    input: &Tensor,
    forward: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    record_to(path, || {
        keep(input, "input".to_string(), None)?;
        let input = recorded().graph.insert(Graph::default()).start_at(input)?;
        let output = forward(&input)?;
        keep(&output, "output".to_string(), None)?;
        Ok(output.detach())
    })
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
        *recorded() = Recorded::EMPTY;
        RECORDING.store(false, Ordering::SeqCst);
    }
}

fn recorded() -> MutexGuard<'static, Recorded> {
    RECORDED.lock().unwrap_or_else(PoisonError::into_inner)
}
