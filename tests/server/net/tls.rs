//! TLS: traffic, client certificates, and reloading.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::version::{TLS12, TLS13};
use rustls::{
    CipherSuite, ClientConfig, ClientConnection, HandshakeKind, RootCertStore, StreamOwned,
    SupportedProtocolVersion,
};

use crate::replication::sync::wait_for_same_dataset;
use crate::support::{
    ServerBuilder, declare_backend_tests, encode_bulk, encode_command, run_on_backend, wait_until,
};

type Stream = StreamOwned<ClientConnection, TcpStream>;

struct CertificateAuthority(CertifiedIssuer<'static, KeyPair>);

impl CertificateAuthority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue_certificate(&self) -> (Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &self.0).unwrap(), key)
    }

    fn write_tls_files(&self, builder: &ServerBuilder) {
        let (certificate, key) = self.issue_certificate();
        for (name, text) in [("cert", certificate.pem()), ("key", key.serialize_pem()), ("ca", self.0.pem())]
        {
            fs::write(builder.get_path(name), text).unwrap();
        }
    }

    /// A client that trusts this CA, and presents a certificate issued by `signer`.
    fn connect(
        &self,
        port: u16,
        version: &'static SupportedProtocolVersion,
        signer: Option<&Self>,
    ) -> Stream {
        connect_with(self.build_client_config(version, signer), port)
    }

    fn build_client_config(
        &self,
        version: &'static SupportedProtocolVersion,
        signer: Option<&Self>,
    ) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let builder = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
        let config = match signer.map(Self::issue_certificate) {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
                builder.with_client_auth_cert(vec![certificate.into()], key).unwrap()
            }
        };
        Arc::new(config)
    }
}

fn connect_with(config: Arc<ClientConfig>, port: u16) -> Stream {
    let tls = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
    StreamOwned::new(tls, TcpStream::connect(("127.0.0.1", port)).unwrap())
}

fn send_and_expect(stream: &mut Stream, request: &[u8], expected: &[u8]) -> io::Result<()> {
    let mut reply = vec![0; expected.len()];
    stream.write_all(request)?;
    stream.read_exact(&mut reply)?;
    assert!(reply == expected);
    Ok(())
}

pub fn is_served(mut stream: Stream) -> bool {
    send_and_expect(&mut stream, b"PING\r\n", b"+PONG\r\n").is_ok()
}

/// Only the port of `tls_reservation` is used.
pub fn with_tls(builder: &ServerBuilder, tls_reservation: &ServerBuilder) -> ServerBuilder {
    builder.with_extra_flags(&format!(
        "--tls-port {} --tls-cert-file cert --tls-key-file key --tls-ca-cert-file ca",
        tls_reservation.port
    ))
}

fn tls_carries_every_size_and_a_stalled_handshake_blocks_no_client(backend: &str) {
    run_on_backend(backend, |builder| {
        let (authority, tls_reservation) = (CertificateAuthority::new(), ServerBuilder::new());
        authority.write_tls_files(&builder);
        let server = with_tls(&builder, &tls_reservation).start();
        let _silent = TcpStream::connect(("127.0.0.1", tls_reservation.port)).unwrap();
        for version in [&TLS12, &TLS13] {
            let mut stream = authority.connect(tls_reservation.port, version, Some(&authority));
            send_and_expect(&mut stream, &b"PING\r\n".repeat(5000), &b"+PONG\r\n".repeat(5000)).unwrap();
            for len in [1, 16_384, 200_000, 6 << 20] {
                let mut value = vec![0; len];
                fastrand::Rng::with_seed(len as u64).fill(&mut value);
                let requests =
                    [encode_command(&[b"SET", b"k", &value]), b"GET k\r\nGET k\r\n".into()].concat();
                send_and_expect(
                    &mut stream,
                    &requests,
                    &[b"+OK\r\n".into(), encode_bulk(&value), encode_bulk(&value)].concat(),
                )
                .unwrap();
            }
            stream.write_all(b"GET k\r\nQUIT\r\n").unwrap();
            // This fails unless the server sends `close_notify`.
            assert_eq!(
                stream.read_to_end(&mut Vec::new()).unwrap(),
                encode_bulk(&vec![0; 6 << 20]).len() + 5
            );
        }
        server.wait_until_asleep();
    });
}

#[test]
fn certificates_are_checked_and_can_be_replaced() {
    let (builder, tls_reservation, trusted_ca, other_ca) = (
        ServerBuilder::new(),
        ServerBuilder::new(),
        CertificateAuthority::new(),
        CertificateAuthority::new(),
    );
    trusted_ca.write_tls_files(&builder);
    let server = with_tls(&builder, &tls_reservation).start();
    let mut admin = server.connect();
    for (choice, expected) in
        [("yes", [true, false, false]), ("optional", [true, true, false]), ("no", [true; 3])]
    {
        assert_eq!(admin.run_command(&format!("CONFIG SET tls-auth-clients {choice}")), "+OK");
        let signers = [Some(&trusted_ca), None, Some(&other_ca)];
        assert_eq!(
            signers.map(|signer| is_served(trusted_ca.connect(tls_reservation.port, &TLS13, signer))),
            expected,
            "{choice}"
        );
    }
    assert_eq!(admin.run_command("CONFIG SET tls-protocols TLSv1.3"), "+OK");
    assert!(!is_served(trusted_ca.connect(tls_reservation.port, &TLS12, None)));

    let mut old = trusted_ca.connect(tls_reservation.port, &TLS13, None);
    send_and_expect(&mut old, b"PING\r\n", b"+PONG\r\n").unwrap();
    assert!(admin.run_command("CONFIG SET tls-cert-file ca").contains("cannot be used together"));
    other_ca.write_tls_files(&builder);
    assert!(is_served(trusted_ca.connect(tls_reservation.port, &TLS13, None)));
    assert_eq!(admin.run_command("CONFIG SET tls-cert-file cert"), "+OK");
    assert!(is_served(old) && is_served(other_ca.connect(tls_reservation.port, &TLS13, None)));
    assert!(!is_served(trusted_ca.connect(tls_reservation.port, &TLS13, None)));

    let mut plain = TcpStream::connect(("127.0.0.1", tls_reservation.port)).unwrap();
    plain.write_all(b"SET leaked 1\r\n").unwrap();
    let _ = plain.read_to_end(&mut Vec::new());
    assert_eq!(admin.run_command("EXISTS leaked"), ":0");
}

#[test]
fn missing_tls_file_is_named_in_the_error() {
    let (builder, tls_reservation) = (ServerBuilder::new(), ServerBuilder::new());
    assert!(
        builder
            .with_extra_flags(&format!("--tls-port {}", tls_reservation.port))
            .expect_startup_error()
            .contains("TLS needs tls-cert-file")
    );
    assert!(with_tls(&builder, &tls_reservation).expect_startup_error().contains("cannot read cert"));
}

#[test]
fn replica_trusts_only_its_configured_ca() {
    let (builder, tls_reservation, trusted_ca, other_ca) = (
        ServerBuilder::new(),
        ServerBuilder::new(),
        CertificateAuthority::new(),
        CertificateAuthority::new(),
    );
    let replica_builder = ServerBuilder::new();
    trusted_ca.write_tls_files(&builder);
    other_ca.write_tls_files(&replica_builder);
    let primary = with_tls(&builder, &tls_reservation).start();
    let flags = format!("--tls-replication yes --replicaof 127.0.0.1 {} --tls-port 0", tls_reservation.port);
    let replica = with_tls(&replica_builder, &tls_reservation).with_extra_flags(&flags).start();
    let mut client = primary.connect();
    client.run_command("SETRANGE large 3000000 x");
    wait_until(|| replica.read_log().contains("invalid peer certificate"));
    trusted_ca.write_tls_files(&replica_builder);
    wait_for_same_dataset(&primary, &replica);
    client.run_command("SET k 1");
    assert_eq!(client.run_command("WAIT 1 0"), ":1");
}

#[test]
fn settings_select_the_cipher_suite_and_control_resumption() {
    let (builder, tls_reservation, authority) =
        (ServerBuilder::new(), ServerBuilder::new(), CertificateAuthority::new());
    authority.write_tls_files(&builder);
    let server = with_tls(&builder, &tls_reservation)
        .with_extra_flags("--tls-ciphers CHACHA20:AESGCM --tls-prefer-server-ciphers yes --tls-ciphersuites TLS_AES_128_GCM_SHA256")
        .start();
    let mut admin = server.connect();
    for (version, expected_suite) in [
        (&TLS12, CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
        (&TLS13, CipherSuite::TLS13_AES_128_GCM_SHA256),
    ] {
        for (settings, expected_kind) in [
            ("tls-session-caching yes tls-session-cache-timeout 300", HandshakeKind::Resumed),
            ("tls-session-caching no", HandshakeKind::Full),
        ] {
            assert_eq!(admin.run_command(&format!("CONFIG SET {settings}")), "+OK");
            let config = authority.build_client_config(version, Some(&authority));
            for kind in [HandshakeKind::Full, expected_kind] {
                let mut stream = connect_with(config.clone(), tls_reservation.port);
                send_and_expect(&mut stream, b"PING\r\n", b"+PONG\r\n").unwrap();
                assert_eq!(stream.conn.negotiated_cipher_suite().unwrap().suite(), expected_suite);
                assert_eq!(stream.conn.handshake_kind(), Some(kind), "{version:?}, {settings}");
            }
        }
    }
    assert!(
        admin
            .run_command("CONFIG SET tls-protocols TLSv1.2 tls-ciphers RC4")
            .contains("no supported cipher suite")
    );
}

#[test]
fn replaced_files_are_read_after_the_reload_interval() {
    let (builder, tls_reservation, old, new) = (
        ServerBuilder::new(),
        ServerBuilder::new(),
        CertificateAuthority::new(),
        CertificateAuthority::new(),
    );
    old.write_tls_files(&builder);
    let _server =
        with_tls(&builder, &tls_reservation).with_extra_flags("--tls-auto-reload-interval 1").start();
    new.write_tls_files(&builder);
    wait_until(|| is_served(new.connect(tls_reservation.port, &TLS13, Some(&new))));
}

declare_backend_tests!(tls_carries_every_size_and_a_stalled_handshake_blocks_no_client,);
