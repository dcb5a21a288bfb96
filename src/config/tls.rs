//! The values of the TLS settings.

use super::Config;
use super::syntax::{Choice, Syntax};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientCertificates {
    Required,
    Optional,
    Ignored,
}

pub(super) const CLIENT_CERTIFICATES: Choice<ClientCertificates> = Choice(&[
    ("yes", ClientCertificates::Required),
    ("no", ClientCertificates::Ignored),
    ("optional", ClientCertificates::Optional),
]);

pub const TLS_VERSIONS: [&str; 2] = ["TLSv1.2", "TLSv1.3"];
const OBSOLETE_VERSIONS: [&str; 2] = ["TLSv1", "TLSv1.1"];

pub(super) struct Protocols;

impl Syntax<String> for Protocols {
    fn parse(&self, text: &str, _: &String) -> Result<String, String> {
        let is_one_of =
            |version: &str, names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(version));
        let (obsolete, others): (Vec<_>, Vec<_>) =
            text.split_ascii_whitespace().partition(|version| is_one_of(version, &OBSOLETE_VERSIONS));
        let is_valid = others.iter().all(|version| is_one_of(version, &TLS_VERSIONS))
            && (obsolete.is_empty() || !others.is_empty());
        if is_valid { Ok(text.into()) } else { Err("argument must name TLSv1.2, TLSv1.3 or both".into()) }
    }

    fn format_value(&self, names: &String) -> String {
        names.clone()
    }

    fn get_usage(&self) -> String {
        "<version> ...".into()
    }

    fn accepts_multiple_args(&self) -> bool {
        true
    }
}

impl Config {
    /// An empty `tls-protocols` allows every version.
    pub fn allows_tls_version(&self, name: &str) -> bool {
        let mut versions = self.tls_protocols.split_ascii_whitespace().peekable();
        versions.peek().is_none() || versions.any(|version| version.eq_ignore_ascii_case(name))
    }
}
