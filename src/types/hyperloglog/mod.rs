//! HyperLogLog, in a string of Redis's format.
//!
//! ```text
//! "HYLL" | encoding | 3 spare bytes | cached count (8 bytes, top bit set if stale) | 16,384 registers
//! ```
//!
//! [*Dense*](dense) registers are six bits each. [*Sparse*](sparse) registers are run-length encoded. A client can store any
//! string and use it as a sketch, so this module treats the bytes as untrusted.

mod dense;
mod estimate;
pub mod sparse;

pub use estimate::estimate_cardinality;
use fearless_simd::{Level, dispatch};
use sparse::RunCursor;

const REGISTER_COUNT: usize = 1 << 14;
const MAGIC: &[u8] = b"HYLL";
const ENCODING_OFFSET: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
const CACHED_COUNT_RANGE: std::ops::Range<usize> = 8..HEADER_BYTES;
const HEADER_BYTES: usize = 16;

/// One byte for each register.
pub type Registers = [u8; REGISTER_COUNT];
pub const ZERO_REGISTERS: Registers = [0; REGISTER_COUNT];

/// The run lengths of a sparse sketch do not sum to `REGISTER_COUNT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CorruptSketch;

/// A string with a valid header.
#[derive(Clone, Copy, Debug)]
pub struct Sketch<'a>(&'a [u8]);

impl<'a> Sketch<'a> {
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let is_valid = bytes.starts_with(MAGIC)
            && matches!(
                (bytes.get(ENCODING_OFFSET), bytes.len()),
                (Some(&DENSE), dense::SKETCH_BYTES) | (Some(&SPARSE), HEADER_BYTES..)
            );
        is_valid.then_some(Self(bytes))
    }

    /// Returns the runs, or `None` if the sketch is dense.
    pub fn get_sparse_runs(self) -> Option<sparse::Runs<'a>> {
        (self.0[ENCODING_OFFSET] == SPARSE).then(|| sparse::Runs(&self.0[HEADER_BYTES..]))
    }

    pub fn get_cached_count(self) -> Option<i64> {
        self.0[CACHED_COUNT_RANGE].try_into().ok().map(i64::from_le_bytes).filter(|&count| count >= 0)
    }

    /// Sets each of `registers` to the maximum of itself and this sketch's register.
    pub fn merge_into(self, registers: &mut Registers) -> Result<(), CorruptSketch> {
        let Some(runs) = self.get_sparse_runs() else {
            let sketch = self.0.try_into().expect("Sketch::new checks the length");
            dispatch!(Level::new(), simd => dense::merge_into(simd, sketch, registers));
            return Ok(());
        };
        runs.merge_into(registers)
    }

    pub fn decode_registers(self) -> Result<Registers, CorruptSketch> {
        let mut registers = ZERO_REGISTERS;
        self.merge_into(&mut registers).map(|()| registers)
    }
}

/// A mutable [`Sketch`].
pub struct SketchMut<'a> {
    bytes: &'a mut Vec<u8>,
    /// A sparse sketch that would exceed this size is converted to the dense encoding.
    max_sparse_bytes: usize,
}

impl<'a> SketchMut<'a> {
    /// `bytes` must be a valid sketch, or empty, in which case it is initialised.
    pub fn new(bytes: &'a mut Vec<u8>, max_sparse_bytes: usize) -> Self {
        if bytes.is_empty() {
            bytes.extend(MAGIC.iter().chain(&[SPARSE]));
            bytes.resize(HEADER_BYTES, 0);
            bytes.extend(sparse::Run { value: 0, len: REGISTER_COUNT }.encode());
        }
        Self { bytes, max_sparse_bytes }
    }

    pub fn set_cached_count(&mut self, count: i64) {
        self.bytes[CACHED_COUNT_RANGE].copy_from_slice(&count.to_le_bytes());
    }

    pub fn mark_cache_stale(&mut self) {
        self.bytes[CACHED_COUNT_RANGE.end - 1] |= 0x80;
    }

    /// Returns whether a register changed.
    pub fn add_element(&mut self, element: &[u8]) -> Result<bool, CorruptSketch> {
        let (index, value) = estimate::hash_element(element);
        let has_changed = self.update_register(index, value)?;
        if has_changed {
            self.mark_cache_stale();
        }
        Ok(has_changed)
    }

    #[inline]
    fn update_register(&mut self, index: usize, value: u8) -> Result<bool, CorruptSketch> {
        if self.bytes[ENCODING_OFFSET] == SPARSE {
            let cursor = &mut RunCursor::default();
            match sparse::update_register(self.bytes, cursor, index, value, self.max_sparse_bytes)? {
                Some(has_changed) => return Ok(has_changed),
                None => self.convert_to_dense()?,
            }
        }
        Ok(dense::update_register(self.bytes, index, value))
    }

    /// Not inlined, because a caller would have to probe the stack for `Registers`.
    #[cold]
    fn convert_to_dense(&mut self) -> Result<(), CorruptSketch> {
        self.store_dense(&Sketch(self.bytes).decode_registers()?);
        Ok(())
    }

    /// Replaces the registers with `registers`, none of which may be less than the sketch's own.
    pub fn increase_registers(&mut self, registers: &Registers) -> Result<(), CorruptSketch> {
        if self.bytes[ENCODING_OFFSET] == DENSE
            || !sparse::increase_registers(self.bytes, registers, self.max_sparse_bytes)?
        {
            self.store_dense(registers);
        }
        Ok(())
    }

    /// Replaces the registers with `registers`, in the dense encoding.
    pub fn store_dense(&mut self, registers: &Registers) {
        self.bytes.reserve_exact(dense::SKETCH_BYTES.saturating_sub(self.bytes.len()));
        self.bytes.resize(dense::SKETCH_BYTES, 0);
        self.bytes[ENCODING_OFFSET] = DENSE;
        let sketch = self.bytes.as_mut_array().expect("the sketch has just been resized");
        dispatch!(Level::new(), simd => dense::store_registers(simd, sketch, registers));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sketch_matches_model_in_both_encodings() {
        for (count, max_sparse_bytes, is_sparse) in
            [(500, 3000, true), (30_000, 1 << 20, true), (100_000, 3000, false)]
        {
            let (mut bytes, mut copy, mut model) = (Vec::new(), Vec::new(), ZERO_REGISTERS);
            let mut sketch = SketchMut::new(&mut bytes, max_sparse_bytes);
            for element in (0..count).map(i64::to_le_bytes) {
                let (index, value) = estimate::hash_element(&element);
                assert_eq!(sketch.add_element(&element), Ok(value > model[index]));
                model[index] = model[index].max(value);
            }
            let mut copied_sketch = SketchMut::new(&mut copy, max_sparse_bytes);
            copied_sketch.increase_registers(&model).unwrap();
            copied_sketch.mark_cache_stale();
            for sketch in [&bytes, &copy].map(|bytes| Sketch::new(bytes).unwrap()) {
                assert_eq!(
                    (sketch.get_sparse_runs().is_some(), sketch.get_cached_count()),
                    (is_sparse, None)
                );
                assert_eq!(sketch.decode_registers(), Ok(model));
            }
            assert!((estimate_cardinality(&model) - count).abs() < count / 40);
        }
    }

    #[test]
    fn adding_an_element_preserves_validity_of_random_runs() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut bytes = b"HYLL\x01".to_vec();
            bytes.resize_with(HEADER_BYTES + rng.usize(..20), || rng.u8(..));
            let is_valid = |bytes: &[u8]| Sketch::new(bytes).unwrap().decode_registers().is_ok();
            let was_valid = is_valid(&bytes);
            let added = SketchMut::new(&mut bytes, 30).add_element(&rng.u64(..).to_le_bytes());
            assert!(added.is_ok() || !was_valid);
            assert_eq!(is_valid(&bytes), was_valid);
        }
    }
}
