//! An array of expiry times with constant-time access to the minimum. Unset entries are [`NEVER`].

use super::NEVER;
use super::chunked_vec::ChunkedVec;

const FAN_OUT: usize = 8;

type Node = [u64; FAN_OUT];

#[derive(Clone, Debug, Default)]
pub struct MinTree {
    /// Level 0 holds the leaves. Each entry of a higher level is the minimum of one node of the level below, and
    /// the last level has one node.
    levels: Vec<ChunkedVec<Node>>,
    /// The minimum of all entries, bitwise inverted so that the default is `NEVER`.
    inverted_min: u64,
}

fn get_node_min(node: &Node) -> u64 {
    node.iter().copied().fold(NEVER, u64::min)
}

impl MinTree {
    #[inline]
    pub fn get_min(&self) -> u64 {
        !self.inverted_min
    }

    /// Returns the index of the minimum entry. At least one entry must have been set.
    pub fn find_min_index(&self) -> usize {
        self.levels.iter().rev().fold(0, |node, level| {
            let child = level[node].iter().position(|&value| value == self.get_min());
            node * FAN_OUT + child.expect("a parent entry equals the minimum of its children")
        })
    }

    /// Sets the entry at `index` to `value` if `value` is lower.
    #[inline]
    pub fn set_if_lower(&mut self, index: usize, value: u64) {
        if value < self.get(index) {
            self.set(index, value);
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> u64 {
        let leaves = self.levels.first().filter(|leaves| index / FAN_OUT < leaves.len());
        leaves.map_or(NEVER, |leaves| leaves[index / FAN_OUT][index % FAN_OUT])
    }

    pub fn set(&mut self, mut index: usize, mut value: u64) {
        if value == self.get(index) {
            return;
        }
        while self.levels.is_empty() || index >= FAN_OUT.pow(self.levels.len() as u32) {
            let mut root = ChunkedVec::default();
            root.push(std::array::from_fn(|child| if child == 0 { self.get_min() } else { NEVER }));
            self.levels.push(root);
        }
        for level in &mut self.levels {
            while level.len() <= index / FAN_OUT {
                level.push([NEVER; FAN_OUT]);
            }
            let node = &mut level[index / FAN_OUT];
            node[index % FAN_OUT] = value;
            (index, value) = (index / FAN_OUT, get_node_min(node));
        }
        self.inverted_min = !value;
    }
}
