//! The value types. They do not depend on RESP, keys or clients.
//!
//! A small value is *packed*: one byte string, which the keyspace stores in the key's record if it is short enough. A
//! large value is a data structure. Each type reads both encodings through one `View`, and modifies both through one
//! owned type, which converts from packed to large as it grows.

pub mod bitmap;
pub mod extended;
pub mod geo;
pub mod hash;
pub mod hyperloglog;
mod item;
pub mod list;
pub mod packed;
mod rope;
pub mod set;
pub mod sorted_set;
pub mod stream;
pub mod string;
pub mod subsequence;

use std::borrow::Cow;

pub use hash::Hash;
pub use item::Item;
pub use list::List;
pub use rope::End;
pub use set::Set;
pub use sorted_set::SortedSet;
pub use stream::Stream;
pub use string::Str;

use crate::sys::block_relocator::BlockRelocator;
use crate::table::Table;

pub trait ValueType: ValueVariant + Default + 'static {
    type View<'a>: Copy;

    fn get_view(&self) -> Self::View<'_>;

    fn view_packed(bytes: &[u8]) -> Self::View<'_>;

    /// Creates an owned value from a copy of the packed `bytes`.
    fn unpack(bytes: &[u8]) -> Self;

    /// Returns the bytes to store in the record, or `None` if the value must be boxed.
    fn get_packed(&self) -> Option<Cow<'_, [u8]>>;

    /// Whether a key with this value must be removed, as for an empty collection.
    fn is_removable(&self) -> bool;

    /// Returns an estimate of the memory used, in constant time.
    fn get_size_bytes(&self) -> usize;

    /// Defragments some allocations of a large value. `step` starts at 0. Returns the next step, or `None` when
    /// complete.
    fn defragment_blocks(&mut self, step: usize, relocator: &mut BlockRelocator) -> Option<usize>;

    /// Called when a command has finished changing a large value.
    fn finish_write(&mut self) {}

    /// Returns the table in which members are looked up, for prefetching. A packed table prefetches its own index
    /// instead.
    fn get_member_table(&self) -> Option<&Table> {
        None
    }

    /// Prefetches the allocation at pointer depth `_depth` on the path to `_end` of a sequence.
    fn prefetch_end(&self, _end: End, _depth: usize) {}
}

/// Maps a type to its variant of [`Value`].
pub trait ValueVariant: Into<Value> {
    const KIND: Kind;

    /// Panics if `value` is of another kind.
    fn from_value(value: &Value) -> &Self;

    fn from_value_mut(value: &mut Value) -> &mut Self;
}

macro_rules! kinds {
    ($($type:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($type,)*
        }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Self::$type,)*];

            /// The name that `TYPE` returns.
            pub fn get_name(self) -> &'static str {
                match self {
                    $(Self::$type => $name,)*
                }
            }
        }

        #[derive(Clone, Debug)]
        pub enum Value {
            $($type($type),)*
        }

        impl Value {
            #[inline]
            pub fn get_kind(&self) -> Kind {
                match self {
                    $(Self::$type(_) => Kind::$type,)*
                }
            }

            pub fn get_size_bytes(&self) -> usize {
                size_of::<Self>() + match self {
                    $(Self::$type(value) => value.get_size_bytes(),)*
                }
            }

            pub fn defragment_blocks(&mut self, step: usize, relocator: &mut BlockRelocator) -> Option<usize> {
                match self {
                    $(Self::$type(value) => value.defragment_blocks(step, relocator),)*
                }
            }

            #[inline]
            pub fn get_member_table(&self) -> Option<&Table> {
                match self {
                    $(Self::$type(value) => value.get_member_table(),)*
                }
            }

            #[inline]
            pub fn prefetch_end(&self, end: End, depth: usize) {
                match self {
                    $(Self::$type(value) => value.prefetch_end(end, depth),)*
                }
            }
        }

        $(impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$type(value)
            }
        }

        impl ValueVariant for $type {
            const KIND: Kind = Kind::$type;

            #[inline]
            fn from_value(value: &Value) -> &Self {
                let Value::$type(value) = value else { unreachable!("the entry's kind was checked") };
                value
            }

            #[inline]
            fn from_value_mut(value: &mut Value) -> &mut Self {
                let Value::$type(value) = value else { unreachable!("the entry's kind was checked") };
                value
            }
        })*
    };
}

kinds! {
    Str "string",
    Set "set",
    SortedSet "zset",
    Hash "hash",
    List "list",
    Stream "stream",
}

impl Value {
    /// Estimates the number of allocations that freeing the value releases. A string counts one for each 64 KiB.
    pub fn estimate_free_cost(&self) -> usize {
        self.get_size_bytes() / if matches!(self, Self::Str(_)) { 64 * 1024 } else { 1024 }
    }
}

/// Returns each instruction set that the host has, so that a test covers every version of a vector function.
#[cfg(test)]
fn list_simd_levels() -> Vec<fearless_simd::Level> {
    use fearless_simd::Level;
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let intermediate = [best.as_sse4_2().map(Level::Sse4_2), best.as_avx2().map(Level::Avx2)];
    #[cfg(not(target_arch = "x86_64"))]
    let intermediate = [None];
    [Level::baseline(), best].into_iter().chain(intermediate.into_iter().flatten()).collect()
}
