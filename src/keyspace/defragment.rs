//! Incremental defragmentation: passes every allocation of the keyspace to a [`BlockRelocator`], a few in each step.
//! No key or value changes.

use super::Keyspace;
use super::entry::{self, Entry};
use crate::sys::block_relocator::BlockRelocator;
use crate::table::Key;

/// The position of a pass. It need not be exact: the next pass visits allocations that concurrent writes made this
/// pass skip.
#[derive(Default)]
pub struct DefragCursor {
    database_index: usize,
    segment_index: usize,
    /// The unvisited keys with boxed values in the last segment. `step` is the next step in the last key's value.
    boxed_keys: Vec<Vec<u8>>,
    step: usize,
}

impl Keyspace {
    /// Runs one step of the pass. Returns false when the pass is complete.
    pub fn defragment_step(&mut self, cursor: &mut DefragCursor, relocator: &mut BlockRelocator) -> bool {
        let Some(database) = self.databases.get_mut(cursor.database_index) else { return false };
        if let Some(key) = cursor.boxed_keys.last() {
            let record = database.table.find_mut(Key::new(key));
            let next_step =
                record.and_then(|(_, record)| entry::defragment_box(record.value, cursor.step, relocator));
            if relocator.end_step() {
                cursor.step = next_step.unwrap_or(0);
                cursor.boxed_keys.pop_if(|_| next_step.is_none());
            }
        } else if cursor.segment_index < database.table.get_segment_count() {
            database.table.defragment_blocks(cursor.segment_index, relocator);
            if relocator.end_step() {
                if database.boxed_bytes > 0 {
                    let boxed_records = database
                        .table
                        .iter_segment(cursor.segment_index)
                        .filter(|record| Entry::from_record(*record).get_boxed().is_some());
                    cursor.boxed_keys.extend(boxed_records.map(|record| record.key.to_vec()));
                }
                cursor.segment_index += 1;
            }
        } else {
            (cursor.database_index, cursor.segment_index) = (cursor.database_index + 1, 0);
        }
        true
    }
}
