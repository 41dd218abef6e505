use std::fmt;
use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use candle_core::{bail, DType, Device, Result, Tensor};
use paritylab_candle::{record_to, Record};

/// A path for one test, and its turn, since a process has one recording at a time.
fn take_turn(name: &str) -> (PathBuf, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.safetensors"));
    (path, TURN.lock().unwrap())
}

fn grid() -> Result<Tensor> {
    Tensor::arange(0f32, 6., &Device::Cpu)?.reshape((2, 3))
}

#[test]
fn order_and_repeated_names_are_kept() -> Result<()> {
    let (path, _turn) = take_turn("order");
    record_to(&path, || grid()?.record("z")?.record("a")?.record("z"))?;
    let bytes = fs::read(&path)?;
    let (_, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    let text = &header.metadata().as_ref().unwrap()["paritylab"];
    let document: serde_json::Value = serde_json::from_str(text).unwrap();
    assert_eq!(document["order"], serde_json::json!(["z", "a", "z#2"]));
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
