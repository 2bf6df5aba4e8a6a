//! Writes a network as an ONNX graph, with batch norm folded in.

use anyhow::Result;
use hiproto_edge::model::{
    Metadata,
    metadata::{INPUT_NAME, output_names},
};
use prost::Message;
use tch::Tensor;

use super::schema::{self, Attribute, FLOAT, UINT8, ValueInfo};
use crate::network::{Backend, Conv, Finish, Network, torch::to_vec, weights::Weights};

/// The newest that the runtimes shipped for JetPack 5 can load.
const IR_VERSION: i64 = 8;
const OPSET: i64 = 17;

struct Writer<'a> {
    weights: &'a Weights,
    graph: schema::Graph,
}

/// A value in the graph, and the factor that it still has to be multiplied by.
struct Value {
    name: String,
    pending_factor: f64,
}

pub fn encode(network: &Network, weights: &Weights, metadata: &Metadata) -> Result<Vec<u8>> {
    let mut writer = Writer { weights, graph: schema::Graph { name: metadata.name.clone(), ..Default::default() } };
    writer.graph.input.push(ValueInfo::new(INPUT_NAME, UINT8, [1, 3, metadata.input.height, metadata.input.width]));
    let picture = writer.node("Cast", &[INPUT_NAME], vec![Attribute::of_int("to", FLOAT.into())]);
    // The first convolution's weights take the scaling, which saves a pass over the picture.
    let heads = network.run(&mut writer, &Value { pending_factor: 1.0 / 255.0, ..picture });
    for (index, (head, level)) in heads.iter().zip(&metadata.levels).enumerate() {
        let grid = level.scale.grid(metadata.input);
        let outputs = [(&head.classes, level.biases.len()), (&head.boxes, 4 * level.scale.bins())];
        for (name, (value, channels)) in output_names(index).into_iter().zip(outputs) {
            writer.graph.output.push(ValueInfo::new(&name, FLOAT, [1, channels, grid.height, grid.width]));
            let producers = writer.graph.node.iter_mut().filter(|node| node.name == value.name);
            producers.for_each(|node| node.output = vec![name.clone()]);
        }
    }
    let model = schema::Model {
        ir_version: IR_VERSION,
        producer_name: env!("CARGO_PKG_NAME").into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: writer.graph,
        opset_import: vec![schema::OperatorSet { version: OPSET }],
        metadata_props: metadata.to_properties()?,
    };
    Ok(model.encode_to_vec())
}

impl Writer<'_> {
    fn node(&mut self, op_type: &str, inputs: &[&str], attribute: Vec<Attribute>) -> Value {
        let name = format!("{op_type}_{}", self.graph.node.len());
        let input = inputs.iter().map(|&input| input.into()).collect();
        self.graph.node.push(schema::Node {
            input,
            output: vec![name.clone()],
            name: name.clone(),
            op_type: op_type.into(),
            attribute,
        });
        Value { name, pending_factor: 1.0 }
    }

    fn constant(&mut self, name: String, tensor: &Tensor) -> String {
        // Subnormal weights change nothing, and make some processors many times slower.
        let normal = to_vec(tensor).into_iter().map(|value| if value.abs() < 1e-20 { 0.0 } else { value });
        let raw_data = normal.flat_map(f32::to_le_bytes).collect();
        self.graph.initializer.push(schema::Tensor {
            dims: tensor.size(),
            data_type: FLOAT,
            name: name.clone(),
            raw_data,
        });
        name
    }
}

impl Backend for Writer<'_> {
    type Map = Value;

    fn conv(&mut self, input: &Value, conv: Conv) -> Value {
        let (weight, bias) = self.weights.folded(&conv);
        let attributes = vec![
            Attribute::of_ints("kernel_shape", &[conv.kernel; 2]),
            Attribute::of_ints("strides", &[conv.stride; 2]),
            Attribute::of_ints("pads", &[conv.kernel / 2; 4]),
            Attribute::of_int("group", if conv.channels.is_some() { 1 } else { weight.size()[0] }),
        ];
        let weight = self.constant(format!("{}.weight", conv.name), &(weight * input.pending_factor));
        let bias = bias.map(|bias| self.constant(format!("{}.bias", conv.name), &bias));
        let inputs: Vec<&str> = [&input.name, &weight].into_iter().chain(&bias).map(String::as_str).collect();
        let output = self.node("Conv", &inputs, attributes);
        if conv.finish == Finish::NormRelu { self.node("Relu", &[&output.name], Vec::new()) } else { output }
    }

    fn add(&mut self, a: &Value, b: &Value) -> Value {
        self.node("Add", &[&a.name, &b.name], Vec::new())
    }

    fn upsample(&mut self, input: &Value) -> Value {
        let scales = self.constant(format!("{}.scales", input.name), &Tensor::from_slice(&[1.0_f32, 1.0, 2.0, 2.0]));
        let modes = [("mode", "nearest"), ("coordinate_transformation_mode", "asymmetric"), ("nearest_mode", "floor")];
        self.node(
            "Resize",
            &[&input.name, "", &scales],
            modes.map(|(name, value)| Attribute::of_text(name, value)).into(),
        )
    }
}
