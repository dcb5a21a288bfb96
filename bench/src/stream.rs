//! A blocking socket with optional TLS.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use socket2::Socket;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsOptions {
    /// Connect with TLS
    #[arg(id = "tls", long = "tls", requires = "cacert")]
    pub is_enabled: bool,
    /// The CA certificates to trust, in PEM format
    #[arg(long, value_name = "FILE", requires = "tls")]
    cacert: Option<PathBuf>,
    /// The client certificate, in PEM format
    #[arg(long, value_name = "FILE", requires_all = ["tls", "key"])]
    cert: Option<PathBuf>,
    /// The client certificate's private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The name that the server's certificate must have [default: the host]
    #[arg(long, value_name = "NAME", requires = "tls")]
    sni: Option<String>,
    #[arg(skip)]
    config: OnceLock<Arc<ClientConfig>>,
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let result = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    result.with_context(|| format!("cannot read {}", path.display()))
}

impl TlsOptions {
    fn build_config(&self, cacert: &Path) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        read_certificates(cacert)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let Some((cert, key)) = self.cert.as_ref().zip(self.key.as_ref()) else {
            return Ok(builder.with_no_client_auth());
        };
        let key =
            PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read {}", key.display()))?;
        Ok(builder.with_client_auth_cert(read_certificates(cert)?, key)?)
    }

    pub fn wrap_socket(&self, mut socket: Socket, host: &str) -> Result<Stream> {
        let Some(cacert) = &self.cacert else { return Ok(Stream { socket, tls: None }) };
        let config =
            self.config.get().cloned().map_or_else(|| self.build_config(cacert).map(Arc::new), Ok)?;
        let server_name = self.sni.as_deref().unwrap_or(host).to_owned().try_into()?;
        let mut tls = ClientConnection::new(self.config.get_or_init(|| config).clone(), server_name)?;
        tls.set_buffer_limit(None);
        tls.complete_io(&mut socket).context("the TLS handshake failed")?;
        Ok(Stream { socket, tls: Some(Box::new(tls)) })
    }
}

pub struct Stream {
    pub socket: Socket,
    pub tls: Option<Box<ClientConnection>>,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).write(bytes),
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
