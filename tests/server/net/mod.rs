//! Sockets, TLS and the two back ends.

mod certificates;
pub mod epoll_fallback;
mod limits;
mod threads;
pub mod tls;
mod traffic;
