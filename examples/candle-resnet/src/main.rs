//! Classify an image with a ResNet, and write a trace when paritylab runs this as an `exec:` side.

mod mistakes;
mod resnet;

use std::process::ExitCode;
use std::{env, fs};

use candle_core::{bail, safetensors, DType, Device, Error, Result, Tensor};
use candle_nn::VarBuilder;

use mistakes::Mistakes;
use resnet::ResNet;

const USAGE: &str = "\
usage: candle-resnet --model resnet18 --weights FILE --input FILE [options]
  --weights FILE          safetensors under torchvision's names
  --input FILE            safetensors with an NCHW tensor 'input', as any paritylab trace has
  --labels FILE           class names, one a line
  --features              leave out the final layer
  --mistake NAME[@LAYER]  eps, pool-padding, train-mode or no-skip; may be repeated
Under paritylab, the model, the weights and the input come from its environment variables.";

#[derive(Default)]
struct Arguments {
    model: Option<String>,
    weights: Option<String>,
    input: Option<String>,
    labels: Option<String>,
    features: bool,
    mistakes: Mistakes,
}

fn parse_arguments() -> Result<Arguments> {
    let mut parsed = Arguments {
        model: env::var("PARITYLAB_MODEL").ok(),
        weights: env::var("PARITYLAB_WEIGHTS").ok(),
        ..Default::default()
    };
    let mut words = env::args().skip(1);
    while let Some(option) = words.next() {
        let mut value = || words.next().ok_or_else(|| Error::msg(USAGE));
        match option.as_str() {
            "--model" => parsed.model = Some(value()?),
            "--weights" => parsed.weights = Some(value()?),
            "--input" => parsed.input = Some(value()?),
            "--labels" => parsed.labels = Some(value()?),
            "--mistake" => parsed.mistakes.add(&value()?)?,
            "--features" => parsed.features = true,
            _ => bail!("{USAGE}"),
        }
    }
    Ok(parsed)
}

fn print_top_five(logits: &Tensor, labels: &[&str]) -> Result<()> {
    let chances = candle_nn::ops::softmax(&logits.get(0)?, 0)?.to_vec1::<f32>()?;
    let mut ranked: Vec<_> = chances.into_iter().enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (class, chance) in ranked.into_iter().take(5) {
        let label = labels.get(class).unwrap_or(&"");
        println!("{:6.2}%  class {class} {label}", 100. * chance);
    }
    Ok(())
}

fn classify(arguments: Arguments) -> Result<()> {
    let device = Device::Cpu;
    let image = match &arguments.input {
        Some(path) => safetensors::load(path, &device)?.remove("input"),
        None => paritylab_candle::input(&device)?,
    };
    let (Some(model), Some(weights), Some(image)) = (arguments.model, arguments.weights, image)
    else {
        bail!("{USAGE}")
    };
    let weights = safetensors::load(weights, &device)?;
    let bias = weights.get("fc.bias").filter(|_| !arguments.features);
    let classes = bias.map(Tensor::elem_count);
    let vb = VarBuilder::from_tensors(weights, DType::F32, &device);
    let resnet = ResNet::new(&model, classes, vb, &arguments.mistakes)?;
    arguments.mistakes.check_all_used()?;

    let output = paritylab_candle::run(|| resnet.forward(&image.to_dtype(DType::F32)?))?;

    if classes.is_none() {
        println!("{output}");
        return Ok(());
    }
    let labels = arguments.labels.map(fs::read_to_string).transpose()?;
    let labels = labels.unwrap_or_default();
    print_top_five(&output, &labels.lines().collect::<Vec<_>>())
}

fn main() -> ExitCode {
    match parse_arguments().and_then(classify) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::from(2)
        }
    }
}
