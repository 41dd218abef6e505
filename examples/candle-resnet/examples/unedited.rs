//! A ResNet-18 with no `record` in it, which `run_all` records whole. Run it under paritylab.
//!
//! The argument `eps` or `no-relu` plants that mistake in every block.

use std::env;

use candle_core::{bail, safetensors, DType, Device, Result, Tensor};
use candle_nn::{batch_norm, conv2d_no_bias, linear, Conv2dConfig, VarBuilder};

/// Channels out, kernel size and stride.
type ConvShape = (usize, usize, usize);

fn conv_norm(x: &Tensor, shape: ConvShape, eps: f64, vb: [VarBuilder; 2]) -> Result<Tensor> {
    let ((channels, size, stride), [conv, norm]) = (shape, vb);
    let config = Conv2dConfig {
        stride,
        padding: size / 2,
        ..Default::default()
    };
    x.apply(&conv2d_no_bias(x.dim(1)?, channels, size, config, conv)?)?
        .apply_t(&batch_norm(channels, eps, norm)?, false)
}

fn block(x: &Tensor, channels: usize, mistake: &str, vb: VarBuilder) -> Result<Tensor> {
    let stride = channels / x.dim(1)?;
    let eps = if mistake == "eps" { 1e-3 } else { 1e-5 };
    let names = |conv, norm| [vb.pp(conv), vb.pp(norm)];
    let y = conv_norm(x, (channels, 3, stride), eps, names("conv1", "bn1"))?.relu()?;
    let y = conv_norm(&y, (channels, 3, 1), 1e-5, names("conv2", "bn2"))?;
    let downsample = names("downsample.0", "downsample.1");
    let sum = match stride {
        1 => (x + y)?,
        _ => (conv_norm(x, (channels, 1, stride), 1e-5, downsample)? + y)?,
    };
    match mistake {
        "no-relu" => Ok(sum),
        _ => sum.relu(),
    }
}

fn resnet18(image: &Tensor, mistake: &str, vb: VarBuilder) -> Result<Tensor> {
    let mut x = conv_norm(image, (64, 7, 2), 1e-5, [vb.pp("conv1"), vb.pp("bn1")])?
        .relu()?
        .pad_with_same(2, 1, 1)?
        .pad_with_same(3, 1, 1)?
        .max_pool2d_with_stride(3, 2)?;
    for index in 0..8 {
        let name = format!("layer{}.{}", index / 2 + 1, index % 2);
        x = block(&x, 64 << (index / 2), mistake, vb.pp(name))?;
    }
    x.mean((2, 3))?.apply(&linear(512, 1000, vb.pp("fc"))?)
}

fn main() -> Result<()> {
    let (device, mistake) = (Device::Cpu, env::args().nth(1).unwrap_or_default());
    let image = paritylab_candle::input(&device)?;
    let (Some(image), Ok(weights)) = (image, env::var("PARITYLAB_WEIGHTS")) else {
        bail!("run this as the exec: side of `paritylab diff resnet18`")
    };
    let vb = VarBuilder::from_tensors(safetensors::load(weights, &device)?, DType::F32, &device);
    paritylab_candle::run_all(&image, |x| resnet18(x, &mistake, vb))?;
    Ok(())
}
