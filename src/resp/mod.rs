//! The wire protocol: bytes to batches of requests, and replies to bytes.

mod batch;
mod buffer_pool;
mod double;
mod parser;
mod reply_buffer;

pub use batch::{Batch, Request};
pub use buffer_pool::BufferPool;
pub use double::{DoubleText, format_double, parse_double, parse_double_lenient};
pub use parser::{Parser, ParserLimits, ProtocolError, get_partial_request_bytes};
pub use reply_buffer::{BufferPosition, CHUNK_BYTES, Chunk, Protocol, ReplyBuffer, ReservationId};
