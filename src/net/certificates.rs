//! The TLS configuration for clients and for a primary, built from the `tls-*` settings.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection, SupportedProtocolVersion};

use super::cipher_suites::select_cipher_suites;
use super::leaf_certificate::LeafCertificate;
use super::peer_verifier::PeerVerifier;
use super::pem_files::{read_certificates, read_private_key, read_roots};
use super::session_cache::SessionCache;
use crate::config::{ClientCertificates, Config, TLS_VERSIONS};

/// The server's TLS configuration, as last read from the files. Clones share it.
#[derive(Clone)]
pub struct TlsServerConfig(Arc<Mutex<LoadedConfig>>);

struct LoadedConfig {
    tls: Arc<ServerConfig>,
    settings: Arc<Config>,
    read_at: Instant,
}

impl LoadedConfig {
    fn load(settings: &Config) -> Result<Self> {
        Ok(Self {
            tls: build_server_config(settings)?.into(),
            settings: settings.clone().into(),
            read_at: Instant::now(),
        })
    }
}

impl TlsServerConfig {
    pub fn load(config: &Config) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(LoadedConfig::load(config)?))))
    }

    /// Applies to later handshakes. On failure the configuration is unchanged.
    pub fn reload(&self, config: &Config) -> Result<()> {
        let loaded = LoadedConfig::load(config)?;
        *self.lock() = loaded;
        Ok(())
    }

    pub(super) fn create_connection(&self) -> Result<ServerConnection, rustls::Error> {
        self.reload_if_due();
        let tls = self.lock().tls.clone();
        ServerConnection::new(tls)
    }

    /// Applies `tls-auto-reload-interval`. The files are read without the lock, because the core thread takes it.
    fn reload_if_due(&self) {
        let mut loaded = self.lock();
        let interval = Duration::from_secs(loaded.settings.tls_auto_reload_interval);
        if interval.is_zero() || loaded.read_at.elapsed() < interval {
            return;
        }
        loaded.read_at = Instant::now();
        let settings = loaded.settings.clone();
        drop(loaded);
        match build_server_config(&settings) {
            Ok(tls) => {
                let mut loaded = self.lock();
                // Otherwise `CONFIG SET` has loaded newer settings meanwhile.
                if Arc::ptr_eq(&loaded.settings, &settings) {
                    loaded.tls = tls.into();
                }
            }
            Err(error) => log::warn!("Cannot reload the TLS files, so the old ones stay in use: {error:#}"),
        }
    }

    fn lock(&self) -> MutexGuard<'_, LoadedConfig> {
        self.0.lock().expect("a panic aborts the process, so the lock is not poisoned")
    }
}

fn build_provider(config: &Config) -> Arc<CryptoProvider> {
    CryptoProvider { cipher_suites: select_cipher_suites(config), ..aws_lc_rs::default_provider() }.into()
}

fn select_versions(config: &Config) -> Vec<&'static SupportedProtocolVersion> {
    let versions = TLS_VERSIONS.into_iter().zip([&TLS12, &TLS13]);
    versions.filter(|(name, _)| config.allows_tls_version(name)).map(|(_, version)| version).collect()
}

const NO_CIPHER_SUITE: &str =
    "tls-protocols, tls-ciphers and tls-ciphersuites leave no supported cipher suite";

fn load_verifier(config: &Config, provider: &CryptoProvider) -> Result<Arc<PeerVerifier>> {
    let (file, directory) = (config.tls_ca_cert_file.as_deref(), config.tls_ca_cert_dir.as_deref());
    ensure!(
        file.or(directory).is_some(),
        "TLS needs tls-ca-cert-file or tls-ca-cert-dir to verify a peer's certificate"
    );
    let is_required = config.tls_auth_clients == ClientCertificates::Required;
    Ok(PeerVerifier::new(
        read_roots(file, directory)?,
        provider.signature_verification_algorithms,
        is_required,
    )
    .into())
}

/// `prefix` is the name prefix of the settings that supply the paths and the passphrase, for error messages.
fn load_identity(
    prefix: &str,
    (chain_path, key_path, passphrase): (Option<&Path>, Option<&Path>, &str),
    provider: &CryptoProvider,
) -> Result<Arc<SingleCertAndKey>> {
    let chain = read_certificates(chain_path.with_context(|| format!("TLS needs {prefix}-cert-file"))?)?;
    let key =
        read_private_key(key_path.with_context(|| format!("TLS needs {prefix}-key-file"))?, passphrase)?;
    // rustls compares the key with the certificate, which it can parse only in the normalized form.
    let mut identity = LeafCertificate::parse(&chain[0])
        .and_then(|leaf| CertifiedKey::from_der(vec![leaf.normalized], key, provider))
        .with_context(|| format!("{prefix}-cert-file and {prefix}-key-file cannot be used together"))?;
    identity.cert = chain;
    Ok(Arc::new(identity.into()))
}

fn load_server_identity(config: &Config, provider: &CryptoProvider) -> Result<Arc<SingleCertAndKey>> {
    let files = (config.tls_cert_file.as_deref(), config.tls_key_file.as_deref(), &*config.tls_key_file_pass);
    load_identity("tls", files, provider)
}

fn build_server_config(config: &Config) -> Result<ServerConfig> {
    let provider = build_provider(config);
    let identity = load_server_identity(config, &provider)?;
    let builder = ServerConfig::builder_with_provider(provider.clone());
    let builder = builder.with_protocol_versions(&select_versions(config)).context(NO_CIPHER_SUITE)?;
    let builder = match config.tls_auth_clients {
        ClientCertificates::Ignored => builder.with_no_client_auth(),
        _ => builder.with_client_cert_verifier(load_verifier(config, &provider)?),
    };
    let mut server = builder.with_cert_resolver(identity);
    server.ignore_client_order = config.tls_prefer_server_ciphers;
    let timeout_seconds = if config.tls_session_caching { config.tls_session_cache_timeout } else { 0 };
    server.session_storage = Arc::new(SessionCache::new(Duration::from_secs(timeout_seconds)));
    Ok(server)
}

/// Reads the TLS files and creates the client side of a connection to the primary at `host`.
pub(super) fn create_client_connection(config: &Config, host: &str) -> Result<ClientConnection> {
    let provider = build_provider(config);
    let builder = ClientConfig::builder_with_provider(provider.clone());
    let builder = builder.with_protocol_versions(&select_versions(config)).context(NO_CIPHER_SUITE)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(load_verifier(config, &provider)?);
    let client = if let Some(chain_path) = config.tls_client_cert_file.as_deref() {
        let files =
            (Some(chain_path), config.tls_client_key_file.as_deref(), &*config.tls_client_key_file_pass);
        builder.with_client_cert_resolver(load_identity("tls-client", files, &provider)?)
    } else if config.tls_cert_file.is_some() {
        builder.with_client_cert_resolver(load_server_identity(config, &provider)?)
    } else {
        builder.with_no_client_auth()
    };
    Ok(ClientConnection::new(client.into(), host.to_owned().try_into()?)?)
}
