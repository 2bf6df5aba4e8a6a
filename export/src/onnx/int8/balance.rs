//! Evens out the channels of each value, which must share one scale once quantised. The
//! convolutions on either side take the factors, so the graph computes what it did.

use std::collections::HashMap;

use tch::Tensor;

use super::{is_depthwise, observe::Range, result_of};
use crate::onnx::schema::Graph;

/// A channel that hardly fires in calibration may yet fire on the road.
const MOST_GAIN: f64 = 16.0;

pub fn balance(graph: &mut Graph, quantised: &[usize], ranges: &HashMap<String, Range>) {
    for &index in quantised {
        let value = result_of(graph, index).to_owned();
        let readers: Vec<_> = graph.readers(&value).cloned().collect();
        let Some(channels) = ranges.get(&value).filter(|_| readers.iter().all(|node| node.op_type == "Conv")) else {
            continue;
        };
        let reach = channels.highest.maximum(&-&channels.lowest).amax(0, false);
        let mut gain = (reach.max() / reach.clamp_min(1e-9)).clamp(1.0, MOST_GAIN);
        // A dense reader's weights share a scale too, so it can take only part of the unevenness.
        if readers.iter().any(|node| !is_depthwise(node)) {
            gain = gain.sqrt();
        }
        for name in graph.node[index].input.clone().iter().skip(1) {
            multiply(graph, name, &gain, 0);
        }
        for reader in readers {
            multiply(graph, &reader.input[1], &gain.reciprocal(), usize::from(!is_depthwise(&reader)));
        }
    }
}

fn multiply(graph: &mut Graph, constant: &str, factors: &Tensor, axis: usize) {
    let values = graph.read_floats(constant);
    let shape: Vec<_> = (0..values.dim()).map(|at| if at == axis { -1 } else { 1 }).collect();
    graph.write_floats(constant, &(values * factors.view(&shape[..])));
}
