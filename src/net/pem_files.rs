//! Reads certificates, private keys and CAs from PEM files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

pub(super) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let parsed = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = parsed.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(certificates)
}

pub(super) fn read_private_key(path: &Path, passphrase: &str) -> Result<PrivateKeyDer<'static>> {
    let key = fs::read(path).map_err(Into::into).and_then(|pem| parse_private_key(&pem, passphrase));
    key.with_context(|| format!("cannot read a private key from {}", path.display()))
}

fn parse_private_key(pem: &[u8], passphrase: &str) -> Result<PrivateKeyDer<'static>> {
    let text = String::from_utf8_lossy(pem);
    ensure!(
        !text.contains("Proc-Type: 4,ENCRYPTED"),
        "it has OpenSSL's legacy encryption; convert it with `openssl pkcs8 -topk8`"
    );
    let Some((_, rest)) = text.split_once("-----BEGIN ENCRYPTED PRIVATE KEY-----") else {
        return Ok(PrivateKeyDer::from_pem_slice(pem)?);
    };
    let encoded: String = rest.chars().take_while(|&c| c != '-').filter(|c| !c.is_whitespace()).collect();
    let encrypted = BASE64_STANDARD.decode(encoded)?;
    let decrypted = EncryptedPrivateKeyInfoRef::try_from(&encrypted[..])?.decrypt(passphrase);
    Ok(PrivatePkcs8KeyDer::from(decrypted.context("the passphrase is missing or wrong")?.as_bytes().to_vec())
        .into())
}

/// The CAs in `file`, and those in `directory` that OpenSSL would find.
pub(super) fn read_roots(file: Option<&Path>, directory: Option<&Path>) -> Result<RootCertStore> {
    let mut paths = Vec::from_iter(file.map(Path::to_path_buf));
    if let Some(directory) = directory {
        let entries =
            fs::read_dir(directory).with_context(|| format!("cannot read {}", directory.display()))?;
        let entry_paths = entries.flatten().map(|entry| entry.path());
        paths.extend(entry_paths.filter(|path| has_hashed_name(path) && path.exists()));
    }
    let mut roots = RootCertStore::empty();
    for path in paths {
        let added = read_certificates(&path)?.into_iter().try_for_each(|certificate| roots.add(certificate));
        added.with_context(|| format!("cannot trust {}", path.display()))?;
    }
    Ok(roots)
}

/// Whether the name is one that `openssl rehash` gives a certificate, such as `9d66eef0.0`. Other files are not trusted.
fn has_hashed_name(path: &Path) -> bool {
    let parts = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
    parts.is_some_and(|(hash, index)| {
        hash.len() == 8 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) && index.parse::<u32>().is_ok()
    })
}
