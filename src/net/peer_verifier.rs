//! Verifies the certificate of a client or of a primary against the configured CAs.
//!
//! As in Redis, its name is not checked: Sentinel refers to servers by their addresses.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore,
    SignatureScheme,
};
use webpki::{EndEntityCert, KeyUsage};

use super::leaf_certificate::LeafCertificate;

#[derive(Debug)]
pub(super) struct PeerVerifier {
    roots: RootCertStore,
    root_subjects: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
    is_certificate_required: bool,
}

impl PeerVerifier {
    pub fn new(
        roots: RootCertStore,
        algorithms: WebPkiSupportedAlgorithms,
        is_certificate_required: bool,
    ) -> Self {
        Self { root_subjects: roots.subjects(), roots, algorithms, is_certificate_required }
    }

    fn verify_chain(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
        usage: KeyUsage,
    ) -> Result<(), Error> {
        let leaf = LeafCertificate::parse(certificate)?;
        let wrappers: Vec<_> =
            self.algorithms.all.iter().map(|&algorithm| leaf.wrap_algorithm(algorithm)).collect();
        let algorithms: Vec<&dyn SignatureVerificationAlgorithm> =
            wrappers.iter().map(|wrapper| wrapper as _).collect();
        let end_entity = EndEntityCert::try_from(&leaf.normalized).map_err(convert_error)?;
        let path = end_entity.verify_for_usage(
            &algorithms,
            &self.roots.roots,
            intermediates,
            now,
            usage,
            None,
            None,
        );
        path.map(drop).map_err(convert_error)
    }
}

/// The variant selects the alert that the peer gets.
fn convert_error(error: webpki::Error) -> Error {
    Error::InvalidCertificate(match error {
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::CertExpired { time, not_after } => {
            CertificateError::ExpiredContext { time, not_after }
        }
        webpki::Error::CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }
        }
        webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    })
}

/// The methods that both verifier traits have. They check that the peer holds the certificate's private key.
macro_rules! signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            signer: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let signer = LeafCertificate::parse(signer)?.normalized;
            crypto::verify_tls12_signature(message, &signer, signature, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            signer: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let signer = LeafCertificate::parse(signer)?.normalized;
            crypto::verify_tls13_signature(message, &signer, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for PeerVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_certificate_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.root_subjects
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify_chain(certificate, intermediates, now, KeyUsage::client_auth())?;
        Ok(ClientCertVerified::assertion())
    }

    signature_methods!();
}

impl ServerCertVerifier for PeerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify_chain(certificate, intermediates, now, KeyUsage::server_auth())?;
        Ok(ServerCertVerified::assertion())
    }

    signature_methods!();
}
