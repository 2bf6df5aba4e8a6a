//! Work on a list, shared among threads.

use std::{panic::resume_unwind, thread};

use anyhow::Result;

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// The results in the items' order. Each thread has a tool of its own, from `make_tool`.
pub fn map<Item: Sync, Tool, Output: Send>(
    items: &[Item],
    threads: usize,
    make_tool: impl Fn() -> Result<Tool> + Sync,
    work: impl Fn(&mut Tool, &Item) -> Result<Output> + Sync,
) -> Result<Vec<Output>> {
    let do_part = |part: &[Item]| {
        let mut tool = make_tool()?;
        part.iter().map(|item| work(&mut tool, item)).collect::<Result<Vec<_>>>()
    };
    thread::scope(|scope| {
        let parts: Vec<_> =
            items.chunks(items.len().div_ceil(threads).max(1)).map(|part| scope.spawn(|| do_part(part))).collect();
        let mut outputs = Vec::new();
        for part in parts {
            outputs.extend(part.join().unwrap_or_else(|panic| resume_unwind(panic))?);
        }
        Ok(outputs)
    })
}
