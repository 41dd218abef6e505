//! ResNet 18 to 152. Each tensor is recorded under the name of torchvision's module.

use candle_core::{bail, Result, Tensor};
use candle_nn::{BatchNorm, Conv2d, Conv2dConfig, Linear, VarBuilder};
use paritylab_candle::Record;

use crate::mistakes::{Mistake, Mistakes};

/// A convolution and the BatchNorm after it.
struct ConvNorm {
    conv: Conv2d,
    norm: BatchNorm,
    names: [String; 2],
    training: bool,
}

/// Channels in, channels out, kernel size and stride.
type ConvShape = (usize, usize, usize, usize);

impl ConvNorm {
    fn new(shape: ConvShape, [conv, norm]: [VarBuilder; 2], mistakes: &Mistakes) -> Result<Self> {
        let (inputs, outputs, size, stride) = shape;
        let names = [conv.prefix(), norm.prefix()];
        let config = Conv2dConfig {
            stride,
            padding: size / 2,
            ..Default::default()
        };
        let eps = if mistakes.has(Mistake::Eps, &names[1]) {
            1e-3
        } else {
            1e-5
        };
        Ok(Self {
            conv: candle_nn::conv2d_no_bias(inputs, outputs, size, config, conv)?,
            norm: candle_nn::batch_norm(outputs, eps, norm)?,
            training: mistakes.has(Mistake::TrainMode, &names[1]),
            names,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.conv)?
            .record(&self.names[0])?
            .apply_t(&self.norm, self.training)?
            .record(&self.names[1])
    }
}

struct Block {
    name: String,
    branch: Vec<ConvNorm>,
    downsample: Option<ConvNorm>,
    skips: bool,
}

impl Block {
    fn new(shapes: &[ConvShape], vb: VarBuilder, mistakes: &Mistakes) -> Result<Self> {
        let mut branch = Vec::new();
        for (&shape, n) in shapes.iter().zip(1..) {
            let builders = [vb.pp(format!("conv{n}")), vb.pp(format!("bn{n}"))];
            branch.push(ConvNorm::new(shape, builders, mistakes)?);
        }
        let (inputs, outputs) = (shapes[0].0, shapes[shapes.len() - 1].1);
        let stride = shapes.iter().map(|shape| shape.3).product();
        let builders = [vb.pp("downsample.0"), vb.pp("downsample.1")];
        let downsample = (stride != 1 || inputs != outputs)
            .then(|| ConvNorm::new((inputs, outputs, 1, stride), builders, mistakes))
            .transpose()?;
        Ok(Self {
            name: vb.prefix(),
            branch,
            downsample,
            skips: !mistakes.has(Mistake::NoSkip, &vb.prefix()),
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let relu = |y: Tensor| y.relu()?.record(format_args!("{}.relu", self.name));
        let mut y = self.branch[0].forward(x)?;
        for layer in &self.branch[1..] {
            y = layer.forward(&relu(y)?)?;
        }
        let skip = match &self.downsample {
            Some(downsample) => downsample.forward(x)?,
            None => x.clone(),
        };
        relu(if self.skips { (y + skip)? } else { y })?.record(&self.name)
    }
}

pub struct ResNet {
    stem: ConvNorm,
    pads_pool: bool,
    stages: Vec<Vec<Block>>,
    fc: Option<Linear>,
}

impl ResNet {
    /// With no `classes`, the model ends at the pooled features.
    pub fn new(
        model: &str,
        classes: Option<usize>,
        vb: VarBuilder,
        mistakes: &Mistakes,
    ) -> Result<Self> {
        let (depths, bottleneck) = match model {
            "resnet18" => ([2, 2, 2, 2], false),
            "resnet34" => ([3, 4, 6, 3], false),
            "resnet50" => ([3, 4, 6, 3], true),
            "resnet101" => ([3, 4, 23, 3], true),
            "resnet152" => ([3, 8, 36, 3], true),
            _ => bail!("unknown model '{model}': choose resnet18, 34, 50, 101 or 152"),
        };
        let mut channels = 64;
        let mut stages = Vec::new();
        for (stage, depth) in depths.into_iter().enumerate() {
            let width = 64 << stage;
            let mut blocks = Vec::new();
            for index in 0..depth {
                let stride = if stage > 0 && index == 0 { 2 } else { 1 };
                let shapes: &[ConvShape] = if bottleneck {
                    &[
                        (channels, width, 1, 1),
                        (width, width, 3, stride),
                        (width, 4 * width, 1, 1),
                    ]
                } else {
                    &[(channels, width, 3, stride), (width, width, 3, 1)]
                };
                let vb = vb.pp(format!("layer{}.{index}", stage + 1));
                blocks.push(Block::new(shapes, vb, mistakes)?);
                channels = shapes[shapes.len() - 1].1;
            }
            stages.push(blocks);
        }
        Ok(Self {
            stem: ConvNorm::new((3, 64, 7, 2), [vb.pp("conv1"), vb.pp("bn1")], mistakes)?,
            pads_pool: !mistakes.has(Mistake::PoolPadding, "maxpool"),
            stages,
            fc: classes
                .map(|count| candle_nn::linear(channels, count, vb.pp("fc")))
                .transpose()?,
        })
    }

    pub fn forward(&self, image: &Tensor) -> Result<Tensor> {
        let stem = self.stem.forward(image.record("input")?)?;
        let mut x = stem.relu()?.record("relu")?;
        if self.pads_pool {
            // Candle's pools do not pad. A repeated edge never changes a 3x3 maximum.
            x = x.pad_with_same(2, 1, 1)?.pad_with_same(3, 1, 1)?;
        }
        x = x.max_pool2d_with_stride(3, 2)?.record("maxpool")?;
        for (blocks, stage) in self.stages.iter().zip(1..) {
            for block in blocks {
                x = block.forward(&x)?;
            }
            x = x.record(format_args!("layer{stage}"))?;
        }
        let features = x.mean((2, 3))?.record("avgpool")?;
        match &self.fc {
            Some(fc) => features.apply(fc)?.record("fc"),
            None => Ok(features),
        }
    }
}
