//! The usual mistakes of a Candle port, to see how paritylab reports them.

use std::cell::Cell;

use candle_core::{bail, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Mistake {
    Eps,
    PoolPadding,
    TrainMode,
    NoSkip,
}

struct Planted {
    mistake: Mistake,
    layer: String,
    used: Cell<bool>,
}

#[derive(Default)]
pub struct Mistakes(Vec<Planted>);

impl Mistakes {
    /// `text` is `NAME` or `NAME@LAYER`.
    pub fn add(&mut self, text: &str) -> Result<()> {
        let (name, layer) = text.split_once('@').unwrap_or((text, ""));
        let (mistake, usual) = match name {
            "eps" => (Mistake::Eps, "layer2.0.bn1"),
            "pool-padding" => (Mistake::PoolPadding, "maxpool"),
            "train-mode" => (Mistake::TrainMode, "layer1.0.bn2"),
            "no-skip" => (Mistake::NoSkip, "layer3.1"),
            _ => bail!("unknown mistake '{name}': choose eps, pool-padding, train-mode or no-skip"),
        };
        self.0.push(Planted {
            mistake,
            layer: if layer.is_empty() { usual } else { layer }.to_string(),
            used: Cell::new(false),
        });
        Ok(())
    }

    pub fn has(&self, mistake: Mistake, layer: &str) -> bool {
        let here = |each: &&Planted| each.mistake == mistake && each.layer == layer;
        let mut found = false;
        for planted in self.0.iter().filter(here) {
            planted.used.set(true);
            found = true;
        }
        found
    }

    /// A misspelt layer would otherwise build the correct model without a word.
    pub fn check_all_used(&self) -> Result<()> {
        match self.0.iter().find(|each| !each.used.get()) {
            Some(each) => bail!("'{}' is no layer that can have this mistake", each.layer),
            None => Ok(()),
        }
    }
}
