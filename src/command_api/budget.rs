//! Decides whether a command runs on the core thread or moves to a worker.

use super::{CommandResult, EarlyExit};

#[derive(Clone, Copy)]
pub struct ExecutionBudget {
    /// A command with at least this estimated time moves to a worker.
    offload_threshold_ns: usize,
    can_block: bool,
    /// The client's core time in this event-loop iteration: measured where commands are timed, and otherwise estimated.
    pub spent_ns: u64,
}

impl ExecutionBudget {
    /// For a command that must finish where it is: in a transaction or a script, on a worker, or during replay.
    pub const INLINE: Self = Self { offload_threshold_ns: usize::MAX, can_block: false, spent_ns: 0 };

    /// For a command that may block.
    #[inline]
    pub fn new(offload_threshold_ns: usize, spent_ns: u64) -> Self {
        Self { offload_threshold_ns, can_block: true, spent_ns }
    }

    #[inline]
    pub fn can_block(&self) -> bool {
        self.can_block
    }

    #[inline]
    pub fn get_offload_threshold_ns(&self) -> usize {
        self.offload_threshold_ns
    }

    /// For a command with [`Cost::HandlerEstimate`](super::Cost::HandlerEstimate). Call it before any change, because
    /// the command starts again on a worker if `estimate_ns` reaches the threshold.
    #[inline]
    pub fn charge_cost(&mut self, estimate_ns: usize) -> CommandResult {
        if estimate_ns >= self.offload_threshold_ns {
            return Err(EarlyExit::Offload);
        }
        self.spent_ns = self.spent_ns.saturating_add(estimate_ns as u64);
        Ok(())
    }

    /// Charges `item_ns` for each of up to `max_count` items. If that could reach the threshold, it counts the items
    /// from `list_items`, and stops as soon as there are too many.
    #[inline]
    pub fn charge_cost_per_item<I: Iterator>(
        &mut self,
        max_count: usize,
        item_ns: usize,
        list_items: impl FnOnce() -> I,
    ) -> CommandResult {
        let inline_count = self.offload_threshold_ns / item_ns;
        let count =
            if max_count <= inline_count { max_count } else { list_items().take(inline_count + 1).count() };
        self.charge_cost(item_ns * count)
    }
}
