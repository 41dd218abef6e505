use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use candle_core::{bail, DType, Device, Result, Tensor, Var};
use paritylab_candle::{record_all_to, record_to, Record};

/// A path for one test, and its turn, since a process has one recording at a time.
fn take_turn(name: &str) -> (PathBuf, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.safetensors"));
    (path, TURN.lock().unwrap())
}

fn grid() -> Result<Tensor> {
    Tensor::arange(0f32, 6., &Device::Cpu)?.reshape((2, 3))
}

fn document(path: &Path) -> Result<serde_json::Value> {
    let bytes = fs::read(path)?;
    let (_, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    Ok(serde_json::from_str(&header.metadata().as_ref().unwrap()["paritylab"]).unwrap())
}

/// Each tensor's name and sum, in order.
fn sums(path: &Path) -> Result<Vec<String>> {
    let saved = candle_core::safetensors::load(path, &Device::Cpu)?;
    let describe = |name: &serde_json::Value| {
        let name = name.as_str().unwrap();
        let sum = saved[name].sum_all()?.to_scalar::<f32>()?;
        Ok(format!("{name} {sum}"))
    };
    let document = document(path)?;
    let order = document["order"].as_array().unwrap();
    order.iter().map(describe).collect()
}

#[test]
fn order_repeated_names_and_lines_are_kept() -> Result<()> {
    let (path, _turn) = take_turn("order");
    record_to(&path, || grid()?.record("z")?.record("a")?.record("z"))?;
    let line = line!() - 1;
    assert_eq!(sums(&path)?, ["z 15", "a 15", "z#2 15"]);
    let source = &document(&path)?["sources"]["z#2"];
    assert_eq!(source["line"], line);
    assert!(source["file"].as_str().unwrap().ends_with(file!()));
    Ok(())
}

#[test]
fn one_call_records_each_activation_once_and_no_view_or_weight() -> Result<()> {
    let (path, _turn) = take_turn("all");
    let weight = Var::ones((3, 2), DType::F32, &Device::Cpu)?;
    let forward = |x: &Tensor| ((x + 1.)?.t()? * (weight.as_tensor() * 2.)?)? + 1.;
    let output = record_all_to(&path, &grid()?, forward)?;
    let expected = ["input 15", "unnamed 21", "unnamed#2 42", "output 48"];
    assert_eq!(sums(&path)?, expected);
    assert!(!output.track_op());
    Ok(())
}

#[test]
fn records_bridge_an_op_that_cuts_the_graph() -> Result<()> {
    let (path, _turn) = take_turn("cut");
    record_all_to(&path, &grid()?, |x| {
        let before = ((x.record("input")? + 1.)? + 1.)?.record("before")?;
        let after = (before.detach() + 1.)?.record("after")?;
        (after + 1.)? + 1.
    })?;
    let (front, back) = (
        ["input 15", "unnamed 21", "before 27"],
        ["after 33", "unnamed#2 39", "output 45"],
    );
    assert_eq!(sums(&path)?, [front, back].concat());
    Ok(())
}

#[test]
fn strided_and_half_tensors_keep_their_values() -> Result<()> {
    let (path, _turn) = take_turn("strided");
    let types = [DType::F32, DType::F16, DType::BF16];
    record_to(&path, || {
        for dtype in types {
            let strided = grid()?.to_dtype(dtype)?.t()?.narrow(0, 1, 2)?;
            strided.record(dtype.as_str())?;
        }
        Ok(())
    })?;
    let saved = candle_core::safetensors::load(&path, &Device::Cpu)?;
    for dtype in types {
        let tensor = &saved[dtype.as_str()];
        assert_eq!(tensor.dtype(), dtype);
        let values = tensor.to_dtype(DType::F32)?.to_vec2::<f32>()?;
        assert_eq!(values, [[1., 4.], [2., 5.]]);
    }
    Ok(())
}

#[test]
fn a_later_write_in_place_does_not_change_the_record() -> Result<()> {
    let (path, _turn) = take_turn("in-place");
    record_to(&path, || {
        let cache = grid()?.record("cache")?;
        cache.slice_set(&cache.zeros_like()?, 0, 0)
    })?;
    let saved = candle_core::safetensors::load(&path, &Device::Cpu)?;
    assert_eq!(saved["cache"].sum_all()?.to_scalar::<f32>()?, 15.);
    Ok(())
}

#[test]
fn a_failed_run_keeps_the_old_file_and_ends_the_recording() -> Result<()> {
    struct Unread;
    impl fmt::Display for Unread {
        fn fmt(&self, _: &mut fmt::Formatter) -> fmt::Result {
            panic!("a name was formatted outside a recording")
        }
    }

    let (path, _turn) = take_turn("failed");
    fs::write(&path, "old")?;
    let failed: Result<()> = record_to(&path, || {
        grid()?.record("x")?;
        bail!("the model failed")
    });
    assert!(failed.is_err());
    assert_eq!(fs::read_to_string(&path)?, "old");
    let x = grid()?;
    assert_eq!((&x).record(Unread)?.id(), x.id());
    Ok(())
}
