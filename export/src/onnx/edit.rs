//! Adding to a graph, and looking things up in one.

use std::collections::HashSet;

use tch::Tensor;

use super::schema::{self, Attribute, FLOAT, Graph, INT64, Node};
use crate::network::torch::to_vec;

fn float_bytes(tensor: &Tensor) -> Vec<u8> {
    // Subnormal weights change nothing, and make some processors many times slower.
    let normal = to_vec(tensor).into_iter().map(|value| if value.abs() < 1e-20 { 0.0 } else { value });
    normal.flat_map(f32::to_le_bytes).collect()
}

impl Graph {
    /// Returns the name of the node's output.
    pub fn add_node(&mut self, op_type: &str, inputs: &[&str], attribute: Vec<Attribute>) -> String {
        let name = format!("{op_type}_{}_{}", self.node.len(), self.initializer.len());
        let input = inputs.iter().map(|&input| input.into()).collect();
        self.node.push(Node {
            input,
            output: vec![name.clone()],
            name: name.clone(),
            op_type: op_type.into(),
            attribute,
        });
        name
    }

    pub fn constant(&mut self, dims: Vec<i64>, data_type: i32, raw_data: Vec<u8>) -> String {
        let name = format!("constant_{}", self.initializer.len());
        self.initializer.push(schema::Tensor { dims, data_type, name: name.clone(), raw_data });
        name
    }

    pub fn floats(&mut self, tensor: &Tensor) -> String {
        self.constant(tensor.size(), FLOAT, float_bytes(tensor))
    }

    pub fn integers(&mut self, values: &[i64]) -> String {
        self.constant(vec![values.len() as i64], INT64, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    fn position(&self, constant: &str) -> usize {
        self.initializer.iter().position(|tensor| tensor.name == constant).expect("weights are constants")
    }

    pub fn read_floats(&self, constant: &str) -> Tensor {
        let stored = &self.initializer[self.position(constant)];
        Tensor::from_data_size(&stored.raw_data, &stored.dims, tch::Kind::Float)
    }

    pub fn write_floats(&mut self, constant: &str, tensor: &Tensor) {
        let position = self.position(constant);
        self.initializer[position].raw_data = float_bytes(tensor);
    }

    pub fn readers(&self, value: &str) -> impl Iterator<Item = &Node> {
        self.node.iter().filter(move |node| node.input.iter().any(|input| input == value))
    }

    /// Without the nodes and constants that no output depends on.
    pub fn without_unused(mut self) -> Self {
        let mut needed: HashSet<_> = self.output.iter().map(|output| output.name.clone()).collect();
        for node in self.node.iter().rev() {
            if needed.contains(&node.output[0]) {
                needed.extend(node.input.iter().cloned());
            }
        }
        self.node.retain(|node| needed.contains(&node.output[0]));
        self.initializer.retain(|tensor| needed.contains(&tensor.name));
        self
    }
}
