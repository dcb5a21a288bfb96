//! The certificate and private key formats that OpenSSL produces, and the checks that apply to all of them.

use std::fs;
use std::net::TcpStream;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use der::asn1::{Any, BitString};
use der::{Decode, Encode};
use pkcs8::PrivateKeyInfoRef;
use pkcs8::pkcs5::pbes2;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SigningKey,
};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::net::tls::{is_served, with_tls};
use crate::replication::sync::wait_for_same_dataset;
use crate::support::{Client, ServerBuilder};

struct Identity {
    certificate: Vec<u8>,
    params: CertificateParams,
    key: KeyPair,
}

fn build_params(name: &str, is_ca: bool) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
    params
}

fn encode_pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

impl Identity {
    /// As from `openssl req -x509`.
    fn create_root() -> Self {
        let (params, key) = (build_params("root", true), KeyPair::generate().unwrap());
        Self { certificate: params.self_signed(&key).unwrap().der().to_vec(), params, key }
    }

    fn issue_v3(&self, params: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &Issuer::from_params(&self.params, &self.key)).unwrap();
        Self { certificate: certificate.der().to_vec(), params, key }
    }

    /// As from `openssl x509 -req` before OpenSSL 3.2: without the version field and the extensions.
    fn issue_v1(&self, params: CertificateParams) -> Self {
        let mut identity = self.issue_v3(params);
        let [body, algorithm, _] = Vec::<Any>::from_der(&identity.certificate).unwrap().try_into().unwrap();
        let body = Any::encode_from(&body.decode_as::<Vec<Any>>().unwrap()[1..7].to_vec()).unwrap();
        let signature = BitString::from_bytes(&self.key.sign(&body.to_der().unwrap()).unwrap()).unwrap();
        identity.certificate = vec![body, algorithm, Any::encode_from(&signature).unwrap()].to_der().unwrap();
        identity
    }

    fn write_files(&self, builder: &ServerBuilder, root: &Self) {
        fs::write(builder.get_path("cert"), encode_pem("CERTIFICATE", &self.certificate)).unwrap();
        fs::write(builder.get_path("key"), self.key.serialize_pem()).unwrap();
        fs::write(builder.get_path("ca"), encode_pem("CERTIFICATE", &root.certificate)).unwrap();
    }
}

/// Whether the server accepts a client that presents `chain` and signs with `key`. TLS 1.2 and 1.3 must agree.
fn is_client_accepted(port: u16, root: &Identity, chain: &[&Identity], key: &KeyPair) -> bool {
    let [with_tls12, with_tls13] = [&TLS12, &TLS13].map(|version| {
        let (provider, mut roots) = (aws_lc_rs::default_provider(), RootCertStore::empty());
        roots.add(root.certificate.clone().into()).unwrap();
        let key =
            provider.key_provider.load_private_key(PrivatePkcs8KeyDer::from(key.serialize_der()).into());
        let chain = chain.iter().map(|identity| identity.certificate.clone().into()).collect();
        let resolver = SingleCertAndKey::from(CertifiedKey::new(chain, key.unwrap()));
        let builder = ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(&[version]);
        let config =
            builder.unwrap().with_root_certificates(roots).with_client_cert_resolver(Arc::new(resolver));
        let connection = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        is_served(StreamOwned::new(connection, TcpStream::connect(("127.0.0.1", port)).unwrap()))
    });
    assert_eq!(with_tls12, with_tls13);
    with_tls13
}

#[test]
fn version_1_and_ca_certificates_get_every_check() {
    let (builder, tls_reservation, root) =
        (ServerBuilder::new(), ServerBuilder::new(), Identity::create_root());
    root.issue_v3(build_params("server", false)).write_files(&builder, &root);
    let _server = with_tls(&builder, &tls_reservation).start();
    let is_accepted =
        |chain: &[&Identity]| is_client_accepted(tls_reservation.port, &root, chain, &chain[0].key);
    let build_client_params = |edit: fn(&mut CertificateParams)| {
        let mut params = build_params("client", true);
        edit(&mut params);
        params
    };
    let version_1 = root.issue_v1(build_params("client", false));
    let intermediate = root.issue_v3(build_params("intermediate", true));
    assert!(is_accepted(&[&root]));
    assert!(is_accepted(&[&version_1]));
    assert!(is_accepted(&[&intermediate.issue_v1(build_params("client", false)), &intermediate]));

    // It has the name of `root`, and another key.
    let untrusted_root = Identity::create_root();
    assert!(!is_accepted(&[&untrusted_root]));
    assert!(!is_accepted(&[&untrusted_root.issue_v1(build_params("client", false))]));
    for identity in [&root, &version_1] {
        assert!(!is_client_accepted(tls_reservation.port, &root, &[identity], &untrusted_root.key));
    }
    let expired = build_client_params(|params| params.not_after = rcgen::date_time_ymd(2001, 1, 1));
    assert!(!is_accepted(&[&root.issue_v1(expired.clone())]));
    assert!(!is_accepted(&[&root.issue_v3(expired)]));
    let server_only =
        build_client_params(|params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]);
    assert!(!is_accepted(&[&root.issue_v3(server_only)]));
    let issuer_only = build_client_params(|params| params.key_usages = vec![KeyUsagePurpose::KeyCertSign]);
    assert!(!is_accepted(&[&root.issue_v3(issuer_only)]));
    assert!(!is_accepted(&[&version_1.issue_v3(build_params("other", false)), &version_1]));
}

#[test]
fn replication_works_with_a_version_1_or_self_signed_certificate_on_both_sides() {
    let root = Identity::create_root();
    for identity in [&root, &root.issue_v1(build_params("node", false))] {
        let (builder, tls_reservation, replica_builder) =
            (ServerBuilder::new(), ServerBuilder::new(), ServerBuilder::new());
        identity.write_files(&builder, &root);
        identity.write_files(&replica_builder, &root);
        let primary = with_tls(&builder, &tls_reservation).start();
        assert_eq!(primary.connect().run_command("SET k v"), "+OK");
        let flags =
            format!("--tls-replication yes --replicaof 127.0.0.1 {} --tls-port 0", tls_reservation.port);
        wait_for_same_dataset(
            &primary,
            &with_tls(&replica_builder, &tls_reservation).with_extra_flags(&flags).start(),
        );
    }
}

#[test]
fn encrypted_key_and_ca_directory_are_read() {
    let (builder, tls_reservation) = (ServerBuilder::new(), ServerBuilder::new());
    let (root, unlinked_root) = (Identity::create_root(), Identity::create_root());
    let identity = root.issue_v3(build_params("server", false));
    identity.write_files(&builder, &root);
    let parameters = pbes2::Parameters::generate_pbkdf2_sha256_aes256cbc(2048, &[1; 8], [2; 16]).unwrap();
    let key_info = PrivateKeyInfoRef::try_from(identity.key.serialized_der()).unwrap();
    let encrypted = key_info.encrypt_with_params(parameters, "passphrase").unwrap();
    fs::write(builder.get_path("key"), encode_pem("ENCRYPTED PRIVATE KEY", encrypted.as_bytes())).unwrap();
    fs::rename(builder.get_path("ca"), builder.get_path("9d66eef0.0")).unwrap();
    fs::write(builder.get_path("unlinked.pem"), encode_pem("CERTIFICATE", &unlinked_root.certificate))
        .unwrap();

    let builder = with_tls(&builder, &tls_reservation).with_arguments(&[
        "--tls-ca-cert-file",
        "",
        "--tls-ca-cert-dir",
        ".",
    ]);
    assert!(
        builder
            .with_extra_flags("--tls-key-file-pass wrong")
            .expect_startup_error()
            .contains("the passphrase is missing or wrong")
    );
    let _server = builder.with_extra_flags("--tls-key-file-pass passphrase").start();
    assert!(is_client_accepted(tls_reservation.port, &root, &[&root], &root.key));
    assert!(!is_client_accepted(tls_reservation.port, &root, &[&unlinked_root], &unlinked_root.key));
}

#[test]
fn info_shows_the_tls_port_if_there_is_no_other() {
    let (builder, tls_reservation, root) =
        (ServerBuilder::new(), ServerBuilder::new(), Identity::create_root());
    root.write_files(&builder, &root);
    let _server =
        with_tls(&builder, &tls_reservation).with_extra_flags("--port 0 --unixsocket socket").start();
    assert_eq!(
        Client::connect_unix(&builder.get_path("socket")).get_info_field("tcp_port"),
        tls_reservation.port.to_string()
    );
}
