//! A graph's input and outputs at fixed addresses, as CUDA graphs need. On a GPU each has a twin
//! in pinned memory, which the processor reads or writes.

use std::{fmt::Debug, slice};

use anyhow::{Context, Result, ensure};
use ort::{
    memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType},
    session::{IoBinding, Session},
    value::{PrimitiveTensorElementType, Tensor},
};

use crate::{
    geometry::Size,
    model::{
        Metadata,
        metadata::{ENHANCED_NAME, INPUT_NAME, output_names},
    },
};

pub struct Port<T: PrimitiveTensorElementType + Debug> {
    name: String,
    host: Tensor<T>,
    device: Option<Tensor<T>>,
    length: usize,
}

struct Memory {
    host: Allocator,
    device: Option<Allocator>,
}

pub struct Binding {
    binding: IoBinding,
    input: Port<u8>,
    /// Each level's classes and boxes.
    pub levels: Vec<[Port<f32>; 2]>,
    pub enhanced: Option<Port<u8>>,
    /// Last, so that it outlives what it allocated.
    _memory: Memory,
}

impl<T: PrimitiveTensorElementType + Debug> Port<T> {
    fn new(memory: &Memory, name: &str, channels: usize, size: Size) -> Result<Self> {
        let tensor = |allocator| Tensor::new(allocator, [1, channels, size.height, size.width]);
        let (host, device) = (tensor(&memory.host)?, memory.device.as_ref().map(tensor).transpose()?);
        Ok(Self { name: name.into(), host, device, length: channels * size.area() })
    }

    fn bound_to_output(mut self, session: &Session, binding: &mut IoBinding) -> Result<Self> {
        let name = &self.name;
        let declared = session.outputs().iter().find(|output| output.name() == name);
        let shape = declared.and_then(|output| output.dtype().tensor_shape());
        let (shape, wanted) = (shape.with_context(|| format!("the graph has no output `{name}`"))?, self.host.shape());
        ensure!(shape == wanted, "the output `{name}` has the shape {shape}, not {wanted}");
        binding.bind_output(name, self.device.as_mut().unwrap_or(&mut self.host))?;
        Ok(self)
    }

    fn download(&mut self) -> ort::Result<()> {
        self.device.as_ref().map_or(Ok(()), |device| device.copy_into(&mut self.host))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn values(&self) -> &[T] {
        // SAFETY: `host` holds `length` values in memory that the processor can read, and only
        // `Binding::run`, which borrows this port mutably, writes to them.
        unsafe { slice::from_raw_parts(self.host.data_ptr().cast(), self.length) }
    }
}

impl Binding {
    pub fn new(session: &Session, metadata: &Metadata, on_gpu: bool) -> Result<Self> {
        let allocator =
            |device, kind| Allocator::new(session, MemoryInfo::new(device, 0, AllocatorType::Device, kind)?);
        let memory = match on_gpu {
            true => Memory {
                host: allocator(AllocationDevice::CUDA_PINNED, MemoryType::CPUOutput)?,
                device: Some(allocator(AllocationDevice::CUDA, MemoryType::Default)?),
            },
            false => Memory { host: Allocator::default(), device: None },
        };
        let mut binding = session.create_binding()?;
        let input = Port::new(&memory, INPUT_NAME, 3, metadata.input)?;
        binding.bind_input(INPUT_NAME, input.device.as_ref().unwrap_or(&input.host))?;
        let mut levels = Vec::new();
        for (index, level) in metadata.levels.iter().enumerate() {
            let mut port = |name: &str, channels| {
                Port::new(&memory, name, channels, level.scale.grid(metadata.input))?
                    .bound_to_output(session, &mut binding)
            };
            let [classes, boxes] = output_names(index);
            levels.push([port(&classes, level.biases.len())?, port(&boxes, 4 * level.scale.bins())?]);
        }
        let enhanced = || Port::new(&memory, ENHANCED_NAME, 3, metadata.input)?.bound_to_output(session, &mut binding);
        let enhanced = metadata.enhanced.then(enhanced).transpose()?;
        Ok(Self { binding, input, levels, enhanced, _memory: memory })
    }

    pub fn run(&mut self, session: &mut Session, input: &[u8]) -> Result<()> {
        let Port { host, device, length, .. } = &mut self.input;
        // SAFETY: `host` holds `length` bytes that the processor can write, and no run is reading them.
        unsafe { slice::from_raw_parts_mut(host.data_ptr_mut().cast(), *length) }.copy_from_slice(input);
        device.as_mut().map_or(Ok(()), |device| host.copy_into(device))?;
        session.run_binding(&self.binding)?;
        self.levels.iter_mut().flatten().try_for_each(Port::download)?;
        Ok(self.enhanced.as_mut().map_or(Ok(()), Port::download)?)
    }
}
