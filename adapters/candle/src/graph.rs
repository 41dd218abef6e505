//! Find a run's tensors in the graph that Candle keeps for gradients.

use std::collections::{HashMap, HashSet};

use candle_core::{Result, Storage, Tensor, TensorId, Var};

#[derive(Default)]
pub struct Graph {
    starts: HashSet<TensorId>,
    /// By the address of their storage, which holding them keeps from being used again.
    seen: HashMap<usize, Tensor>,
}

impl Graph {
    /// The same values as a variable, so that Candle links whatever is computed from them.
    pub fn start_at(&mut self, tensor: &Tensor) -> Result<Tensor> {
        if !tensor.dtype().is_float() {
            return Ok(tensor.clone()); // no gradient passes through token ids
        }
        let start = Var::from_tensor(tensor)?.into_inner();
        self.starts.insert(start.id());
        self.is_new(&start);
        Ok(start)
    }

    /// The tensors that `end` was computed from, in order, without views or any given before.
    pub fn new_before<'a>(&mut self, end: &'a Tensor) -> Vec<&'a Tensor> {
        self.is_new(end);
        let mut nodes = end.sorted_nodes();
        let is_weight = |node: &Tensor| node.is_variable() && !self.starts.contains(&node.id());
        let has_weights = nodes.iter().any(|node| is_weight(node));
        nodes.reverse();
        nodes.retain(|node| self.is_new(node) && (!has_weights || self.is_activation(node)));
        nodes
    }

    fn is_new(&mut self, tensor: &Tensor) -> bool {
        let address = &*tensor.storage_and_layout().0 as *const Storage as usize;
        self.seen.insert(address, tensor.clone()).is_none()
    }

    /// Weights from a `VarMap` are variables too, so the graph also has what is made from them alone.
    fn is_activation(&self, tensor: &Tensor) -> bool {
        let nodes = tensor.sorted_nodes();
        nodes.iter().any(|node| self.starts.contains(&node.id()))
    }
}
