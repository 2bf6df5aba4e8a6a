//! Runs a graph on real pictures, and notes what each channel of each value does.

use std::collections::HashMap;

use anyhow::Result;
use hiproto_edge::{geometry::Size, infer::runtime, model::metadata::INPUT_NAME};
use ort::{session::Session, value::TensorRef};
use prost::Message;
use tch::{Kind, Tensor};

use crate::onnx::schema::{Model, ValueInfo};

/// Each is pictures × channels.
pub struct Seen {
    pub lowest: Tensor,
    pub highest: Tensor,
    pub mean: Tensor,
}

impl Seen {
    pub fn scaled(&self, factors: &Tensor) -> Self {
        Self { lowest: &self.lowest * factors, highest: &self.highest * factors, mean: &self.mean * factors }
    }
}

pub fn observe(model: &Model, values: &[String], inputs: &[Vec<u8>], size: Size) -> Result<HashMap<String, Seen>> {
    let mut open = model.clone();
    open.graph.output = values.iter().map(|name| ValueInfo::of_floats(name)).collect();
    let mut session = Session::builder(runtime::environment()?)?.commit_from_memory(&open.encode_to_vec())?;
    let mut rows: Vec<Vec<Tensor>> = values.iter().map(|_| Vec::new()).collect();
    for input in inputs {
        let input = TensorRef::from_array_view(([1, 3, size.height, size.width], &input[..]))?;
        let outputs = session.run(ort::inputs![INPUT_NAME => input])?;
        for (name, rows) in values.iter().zip(&mut rows) {
            let (shape, numbers) = outputs[name.as_str()].try_extract_tensor::<f32>()?;
            let channels = Tensor::from_slice(numbers).view([shape[1], -1]);
            let mean = channels.mean_dim(1, false, Kind::Float);
            rows.push(Tensor::stack(&[channels.amin(1, false), channels.amax(1, false), mean], 0));
        }
    }
    let seen = rows.iter().map(|rows| Tensor::stack(rows, 1));
    let seen = seen.map(|all| Seen { lowest: all.get(0), highest: all.get(1), mean: all.get(2) });
    Ok(values.iter().cloned().zip(seen).collect())
}
