//! Binds and closes TCP and Unix listening sockets.

use std::fs::{self, Permissions};
use std::io;
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustix::net::sockopt;
use socket2::{Domain, SockAddr, Socket, Type};

use super::HandshakeQueue;
use crate::config::{BindAddress, Config};
use crate::sys::groups::find_group_id;
use crate::transport::{Address, Peer};

/// A killed server's ring keeps its listeners alive for some tens of milliseconds.
const BIND_TIMEOUT: Duration = Duration::from_millis(500);
const BIND_RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// The kernel rejects a longer keepalive time.
const MAX_KEEPALIVE: Duration = Duration::from_secs(32767);
const KEEPALIVE_PROBE_COUNT: u32 = 3;

pub struct Listener {
    socket: Socket,
    address: Address,
    /// For a TLS listener, the queue that accepted connections go to first.
    pub(super) handshakes: Option<Arc<HandshakeQueue>>,
}

impl Listener {
    /// Binds every address in `config`.
    pub fn bind_all(config: &Config, handshakes: Option<HandshakeQueue>) -> anyhow::Result<Vec<Self>> {
        let mut listeners = Vec::new();
        for (port, handshakes) in [(config.port, None), (config.tls_port, handshakes.map(Arc::new))] {
            for bind in config.bind.iter().filter(|_| port != 0) {
                if let Some(mut listener) = Self::bind_host(bind, port, config)? {
                    listener.handshakes = handshakes.clone();
                    // Accepted sockets inherit the mark.
                    if let Err(error) = apply_socket_mark(&listener.socket, config) {
                        log::warn!("socket-mark-id has no effect: {error}");
                    }
                    listeners.push(listener);
                }
            }
        }
        if let Some(path) = &config.unixsocket {
            let group_name = Some(&*config.unixsocketgroup).filter(|name| !name.is_empty());
            let group_id = group_name.map(find_group_id).transpose().context("unixsocketgroup")?;
            let listener = retry_while_address_in_use(|| {
                Self::bind_unix(path, config.unixsocketperm, group_id, config.tcp_backlog)
            });
            listeners.push(listener.with_context(|| format!("cannot listen on {}", path.display()))?);
        }
        ensure!(!listeners.is_empty(), "no address to listen on: set port and bind, or unixsocket");
        Ok(listeners)
    }

    /// Returns `None` for an optional address that this host lacks.
    fn bind_host(bind: &BindAddress, port: u16, config: &Config) -> anyhow::Result<Option<Self>> {
        let resolved = (bind.get_host(), port).to_socket_addrs();
        let address = resolved.ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
        let address =
            address.with_context(|| format!("cannot resolve the bind address {}", bind.get_host()))?;
        match retry_while_address_in_use(|| Self::bind_tcp(address, config.tcp_backlog)) {
            Err(error) if bind.is_optional && is_address_unavailable(&error) => {
                log::debug!("Not listening on {address}: {error}");
                Ok(None)
            }
            listener => listener.map(Some).with_context(|| format!("cannot listen on {address}")),
        }
    }

    pub(super) fn bind_tcp(address: SocketAddr, backlog: i32) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit this and the keepalive options, which saves five system calls per connection.
        socket.set_tcp_nodelay(true)?;
        socket.bind(&address.into())?;
        let address = Address::Tcp(socket.local_addr()?.as_socket().unwrap_or(address));
        Self { socket, address, handshakes: None }.listen(backlog)
    }

    pub(super) fn bind_unix(path: &Path, mode: u32, group_id: Option<u32>, backlog: i32) -> io::Result<Self> {
        let address = SockAddr::unix(path)?;
        remove_if_stale(path, &address)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&address)?;
        let listener = Self { socket, address: Address::Unix(path.display().to_string()), handshakes: None };
        // No client can connect before `listen`, so the umask's permissions never apply.
        if group_id.is_some() {
            chown(path, None, group_id)?;
        }
        if mode != 0 {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        listener.listen(backlog)
    }

    fn listen(self, backlog: i32) -> io::Result<Self> {
        self.socket.set_nonblocking(true)?;
        self.socket.listen(backlog)?;
        Ok(self)
    }

    pub fn get_address(&self) -> &Address {
        &self.address
    }

    pub(super) fn accept(&self) -> io::Result<Socket> {
        self.socket.accept().map(|(socket, _)| socket)
    }

    /// Returns `None` if the peer has already reset the connection.
    pub(super) fn get_peer(&self, accepted: &Socket) -> Option<Peer> {
        let to_tcp_address = |address: io::Result<SockAddr>| address.ok()?.as_socket().map(Address::Tcp);
        let (remote, local) = match &self.address {
            Address::Tcp(_) => {
                (to_tcp_address(accepted.peer_addr())?, to_tcp_address(accepted.local_addr())?)
            }
            unix => (unix.clone(), unix.clone()),
        };
        Some(Peer { remote, local, descriptor: accepted.as_raw_fd() })
    }

    /// Applies to later connections. A dead peer is detected after twice `idle`, as in Redis.
    pub(super) fn set_keepalive(&self, idle: Duration) -> io::Result<()> {
        if let Address::Unix(_) = self.address {
            return Ok(());
        }
        if !idle.is_zero() {
            let idle = idle.min(MAX_KEEPALIVE);
            sockopt::set_tcp_keepidle(self, idle)?;
            sockopt::set_tcp_keepintvl(self, idle / KEEPALIVE_PROBE_COUNT)?;
            sockopt::set_tcp_keepcnt(self, KEEPALIVE_PROBE_COUNT)?;
        }
        self.socket.set_keepalive(!idle.is_zero())
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            let _ = fs::remove_file(path);
        }
        // Closing would not free the port while a ring still holds the socket.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

/// `SO_MARK` needs `CAP_NET_ADMIN` or `CAP_NET_RAW`.
pub(super) fn apply_socket_mark(socket: &Socket, config: &Config) -> io::Result<()> {
    if config.socket_mark_id == 0 { Ok(()) } else { socket.set_mark(config.socket_mark_id) }
}

fn retry_while_address_in_use(bind: impl Fn() -> io::Result<Listener>) -> io::Result<Listener> {
    let deadline = Instant::now() + BIND_TIMEOUT;
    loop {
        match bind() {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                thread::sleep(BIND_RETRY_INTERVAL);
            }
            result => return result,
        }
    }
}

fn is_address_unavailable(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT | libc::EPROTONOSUPPORT))
}

/// Removes the socket file that a killed server left. A running server's socket and any other file are kept.
fn remove_if_stale(path: &Path, address: &SockAddr) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
    if !metadata.file_type().is_socket() {
        return Err(io::Error::other("the path exists and is not a socket"));
    }
    let probe = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    probe.set_nonblocking(true)?;
    match probe.connect(address) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        _ => Ok(()),
    }
}
