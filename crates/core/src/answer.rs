//! Turns the results of a lease into messages for the broker.

use crate::{
    blob::{self, Blob},
    limits::BLOB_BYTES,
    reflection::Fault,
    task::{Tally, TaskResult},
    wire::{self, Delivery, Lease},
};

/// The answer to `lease`, of whose first tasks these are the `results`.
pub fn messages(lease: &Lease, results: Vec<TaskResult>) -> Vec<Vec<Delivery>> {
    /// Room for a full blob, and for the steps around it.
    const MOST_BYTES: usize = BLOB_BYTES as usize + (64 << 10);
    let (mut messages, mut message, mut bytes) = (Vec::new(), Vec::new(), 0);
    for step in steps(lease, results) {
        let size = wire::encoded_size(&step);
        if bytes + size > MOST_BYTES {
            messages.push(std::mem::take(&mut message));
            bytes = 0;
        }
        message.push(step);
        bytes += size;
    }
    messages.push(message);
    messages
}

/// The steps up to the first task that is void, or that has not run all of its items.
fn steps(lease: &Lease, results: Vec<TaskResult>) -> Vec<Delivery> {
    let (mut steps, mut results) = (Vec::new(), results.into_iter());
    for task in lease.tasks() {
        let Some(TaskResult { fault, tally, outputs }) = results.next() else {
            steps.push(Delivery::Manifest(Tally::default(), Vec::new()));
            break;
        };
        if fault.is_some_and(Fault::voids_task) {
            steps.push(Delivery::Finished(fault));
            break;
        }
        let sizes = || outputs.iter().map(|output| output.len() as u64).collect();
        steps.extend(tally.map(|tally| Delivery::Manifest(tally, sizes())));
        for output in outputs {
            let parts = blob::pieces(0..output.len() as u64);
            let parts = parts.map(|part| output.slice(part.start as usize..part.end as usize));
            steps.extend(parts.map(Blob::new).map(Delivery::Part));
        }
        steps.push(Delivery::Finished(fault));
        if tally.is_some_and(|tally| tally.items < task.end - task.start) {
            break;
        }
    }
    steps
}
