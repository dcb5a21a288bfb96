//! Two forms of end-entity certificate that OpenSSL makes and accepts, and `webpki` rejects: X.509 version 1, and a
//! certificate that is also a CA.
//!
//! Such a certificate is re-encoded as the equivalent plain version 3 certificate, on which `webpki` then runs all of
//! its checks. The issuer's signature is verified over the original bytes.

use der::asn1::{Any, BitString, ObjectIdentifier};
use der::{Decode, Encode, Tag, TagNumber, Tagged};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
};

const VERSION_TAG: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(0) };
const EXTENSIONS_TAG: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };
const BASIC_CONSTRAINTS: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.19");
const KEY_USAGE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.15");
/// Serial number, signature algorithm, issuer, validity, subject and public key.
const VERSION_1_FIELD_COUNT: usize = 6;

type Sequence = Vec<Any>;

#[derive(Debug)]
pub(super) struct LeafCertificate {
    /// The form that `webpki` accepts.
    pub normalized: CertificateDer<'static>,
    /// The `TBSCertificate` of `normalized`, and the one that the issuer signed.
    normalized_body: Vec<u8>,
    signed_body: Vec<u8>,
}

impl LeafCertificate {
    pub fn parse(certificate: &CertificateDer) -> Result<Self, rustls::Error> {
        Self::normalize(certificate).map_err(|_| rustls::CertificateError::BadEncoding.into())
    }

    fn normalize(certificate: &[u8]) -> der::Result<Self> {
        let [body, algorithm, signature] = <[Any; 3]>::try_from(Sequence::from_der(certificate)?)
            .map_err(|_| Tag::Sequence.length_error())?;
        let mut fields: Sequence = body.decode_as()?;
        if fields.len() == VERSION_1_FIELD_COUNT && fields[0].tag() == Tag::Integer {
            // Versions count from zero.
            fields.insert(0, Any::new(VERSION_TAG, 2u8.to_der()?)?);
        } else if let Some(field) = fields.pop_if(|field| field.tag() == EXTENSIONS_TAG) {
            let extensions = remove_ca_flag(Vec::from_der(field.value())?)?;
            if !extensions.is_empty() {
                fields.push(Any::new(EXTENSIONS_TAG, extensions.to_der()?)?);
            }
        }
        Ok(Self {
            normalized: vec![Any::encode_from(&fields)?, algorithm, signature].to_der()?.into(),
            normalized_body: fields.to_der()?,
            signed_body: body.to_der()?,
        })
    }

    /// Wraps `algorithm` for the validation of this certificate's chain.
    pub fn wrap_algorithm(
        &self,
        algorithm: &'static dyn SignatureVerificationAlgorithm,
    ) -> impl SignatureVerificationAlgorithm {
        OriginalBodyAlgorithm { leaf: self, algorithm }
    }
}

/// Keeps the flag, so that the certificate is rejected, if its key usage does not allow it to sign a handshake.
fn remove_ca_flag(mut extensions: Vec<Sequence>) -> der::Result<Vec<Sequence>> {
    let has_id = |extension: &Sequence, id: ObjectIdentifier| {
        extension.first().is_some_and(|field| field.decode_as::<ObjectIdentifier>().ok() == Some(id))
    };
    let key_usage =
        extensions.iter().find(|extension| has_id(extension, KEY_USAGE)).and_then(|fields| fields.last());
    let allows_digital_signature = match key_usage {
        Some(value) => BitString::from_der(value.value())?.bits().next() == Some(true),
        None => true,
    };
    if allows_digital_signature {
        extensions.retain(|extension| !has_id(extension, BASIC_CONSTRAINTS));
    }
    Ok(extensions)
}

#[derive(Debug)]
struct OriginalBodyAlgorithm<'a> {
    leaf: &'a LeafCertificate,
    algorithm: &'static dyn SignatureVerificationAlgorithm,
}

impl SignatureVerificationAlgorithm for OriginalBodyAlgorithm<'_> {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let message = if message == self.leaf.normalized_body { &self.leaf.signed_body } else { message };
        self.algorithm.verify_signature(public_key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
