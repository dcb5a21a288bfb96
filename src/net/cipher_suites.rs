//! The cipher suites that `tls-ciphers` and `tls-ciphersuites` select, in OpenSSL's syntax.

use std::sync::LazyLock;

use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::aws_lc_rs::cipher_suite::*;
use rustls::{SupportedCipherSuite, Tls12CipherSuite};

use crate::config::Config;

/// The keywords that match every TLS 1.2 suite here.
const COMMON_KEYWORDS: &str = "ALL DEFAULT HIGH PROFILE=SYSTEM TLSv1.2 ECDH ECDHE EECDH kECDHE kEECDH";

/// Each TLS 1.2 suite, keyed by its OpenSSL name and keywords.
static TLS12_SUITES: LazyLock<[(&str, Tls12CipherSuite); 6]> = LazyLock::new(|| {
    #[rustfmt::skip]
    let suites = [
        ("ECDHE-ECDSA-AES256-GCM-SHA384 aECDSA ECDSA AES AES256 AESGCM FIPS", TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
        ("ECDHE-ECDSA-AES128-GCM-SHA256 aECDSA ECDSA AES AES128 AESGCM FIPS", TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
        ("ECDHE-ECDSA-CHACHA20-POLY1305 aECDSA ECDSA CHACHA20", TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
        ("ECDHE-RSA-AES256-GCM-SHA384 aRSA AES AES256 AESGCM FIPS", TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
        ("ECDHE-RSA-AES128-GCM-SHA256 aRSA AES AES128 AESGCM FIPS", TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
        ("ECDHE-RSA-CHACHA20-POLY1305 aRSA CHACHA20", TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
    ];
    suites.map(|(keywords, suite)| (keywords, remove_record_limit(suite)))
});

/// After 2^24 AES-GCM records rustls replaces the key or, in TLS 1.2, closes the connection. A busy connection
/// sends that many in minutes. OpenSSL has no limit, and a petabyte under one key gives an attacker a distinguishing
/// advantage of about 2^-37.
fn remove_record_limit(suite: SupportedCipherSuite) -> Tls12CipherSuite {
    let SupportedCipherSuite::Tls12(suite) = suite else { unreachable!("{suite:?} is not a TLS 1.2 suite") };
    Tls12CipherSuite {
        common: CipherSuiteCommon { confidentiality_limit: u64::MAX, ..suite.common },
        ..*suite
    }
}

/// In order of preference. A name or keyword that matches none of the supported suites is ignored, as in OpenSSL.
pub(super) fn select_cipher_suites(config: &Config) -> Vec<SupportedCipherSuite> {
    let mut suites = select_tls13_suites(&config.tls_ciphersuites);
    suites.extend(select_tls12_suites(&config.tls_ciphers));
    suites
}

fn select_tls13_suites(names: &str) -> Vec<SupportedCipherSuite> {
    let suites = [
        ("TLS_AES_256_GCM_SHA384", TLS13_AES_256_GCM_SHA384),
        ("TLS_AES_128_GCM_SHA256", TLS13_AES_128_GCM_SHA256),
        ("TLS_CHACHA20_POLY1305_SHA256", TLS13_CHACHA20_POLY1305_SHA256),
    ];
    if names.is_empty() {
        return suites.map(|(_, suite)| suite).into();
    }
    let find_suite =
        |name: &str| suites.iter().find(|(known, _)| *known == name.trim()).map(|&(_, suite)| suite);
    names.split(':').filter_map(find_suite).collect()
}

fn select_tls12_suites(rules: &str) -> Vec<SupportedCipherSuite> {
    let (mut selected, mut banned) = (Vec::new(), Vec::new());
    for rule in if rules.is_empty() { "DEFAULT" } else { rules }.split([':', ',', ' ']) {
        // `@STRENGTH` and `@SECLEVEL` exclude none of these suites.
        let terms = rule.trim_start_matches(['!', '-', '+']).split('@').next().unwrap_or_default();
        for (keywords, suite) in TLS12_SUITES.iter() {
            let has_keyword =
                |term| keywords.split(' ').chain(COMMON_KEYWORDS.split(' ')).any(|known| known == term);
            let suite = SupportedCipherSuite::Tls12(suite);
            if !terms.split('+').all(has_keyword) || banned.contains(&suite) {
                continue;
            }
            let index = selected.iter().position(|&other| other == suite);
            match (rule.as_bytes()[0], index) {
                (b'!', _) => banned.push(suite),
                (b'-', Some(index)) => _ = selected.remove(index),
                (b'+', Some(index)) => selected[index..].rotate_left(1),
                (b'-' | b'+', None) | (_, Some(_)) => {}
                (_, None) => selected.push(suite),
            }
        }
    }
    selected.retain(|suite| !banned.contains(suite));
    selected
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tls13_suites_have_a_record_limit() {
        let suites = select_cipher_suites(&Config::default());
        assert_eq!(suites.len(), rustls::crypto::aws_lc_rs::DEFAULT_CIPHER_SUITES.len());
        for suite in suites {
            match suite {
                SupportedCipherSuite::Tls12(suite) => {
                    assert_eq!(suite.common.confidentiality_limit, u64::MAX)
                }
                SupportedCipherSuite::Tls13(_) if suite == TLS13_CHACHA20_POLY1305_SHA256 => {}
                SupportedCipherSuite::Tls13(suite) => assert_eq!(suite.common.confidentiality_limit, 1 << 24),
            }
        }
    }

    #[test]
    fn cipher_rules_select_and_order_suites() {
        let [aes256, aes128, chacha] = [
            TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
            TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
            TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
        ];
        for (rules, expected) in [
            ("DEFAULT@SECLEVEL=2:!MEDIUM:!aECDSA", &[aes256, aes128, chacha][..]),
            ("ECDHE-RSA-AES128-GCM-SHA256:DHE-RSA-AES256-SHA:aRSA+CHACHA20", &[aes128, chacha]),
            ("!AES128,aRSA AES128", &[aes256, chacha]),
            ("aRSA:-AES256:+AES128:aRSA+AES256", &[chacha, aes128, aes256]),
            ("RSA::RC4", &[]),
        ] {
            assert_eq!(select_tls12_suites(rules), expected, "{rules}");
        }
    }
}
