//! Authentication over real sockets, and users in files.

use std::fs;

use crate::support::{ServerBuilder, declare_backend_tests, encode_bulk, encode_command, run_on_backend};

fn large_request_is_rejected_at_its_header_unless_a_valid_auth_precedes_it(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.with_extra_flags("--requirepass secret").start();
        for (start, header_kind) in [("*11\r\n", "multibulk"), ("*1\r\n$20000\r\n", "bulk")] {
            for password in ["", "AUTH wrong\r\n"] {
                let mut client = server.connect();
                client.write_bytes(format!("{password}{start}").as_bytes());
                assert!(client.read_to_end().ends_with(&format!("unauthenticated {header_kind} length\r\n")));
            }
        }
        let (mut client, value) = (server.connect(), vec![b'v'; 3 << 20]);
        assert!(client.run_command("PING").starts_with("-NOAUTH"));
        client.write_bytes(
            &[b"AUTH secret\r\n", &encode_command(&[b"SET", b"k", &value])[..], b"GET k\r\n"].concat(),
        );
        client.expect_bytes(&[b"+OK\r\n+OK\r\n", &encode_bulk(&value)[..]].concat());
    });
}

#[test]
fn http_request_body_is_not_executed() {
    let server = ServerBuilder::new().start();
    for head in ["POST / HTTP/1.1", "PUT / HTTP/1.1\r\nHost: localhost"] {
        let mut client = server.connect();
        client.write_bytes(format!("{head}\r\n\r\nSET k v\r\n").as_bytes());
        assert!(!client.read_to_end().contains("+OK"));
    }
    assert_eq!(server.connect().run_command("EXISTS k"), ":0");
}

#[test]
fn config_rewrite_keeps_users_and_writes_no_password() {
    let builder = ServerBuilder::new()
        .with_config_file("loglevel debug\nuser ann on >hunter1 ~a* +get\nuser gone on nopass\n");
    let server = builder.start();
    let mut admin = server.connect();
    assert_eq!(admin.run_command("ACL DELUSER gone"), ":1");
    for change in
        ["ACL SETUSER bob on >hunter2 (+get %R~b\\*)", "CONFIG SET requirepass hunter3", "CONFIG REWRITE"]
    {
        assert_eq!(admin.run_command(change), "+OK");
    }
    let users = admin.run_command("ACL LIST");
    assert!(
        !(server.read_log() + &fs::read_to_string(builder.get_path("test.conf")).unwrap()).contains("hunter")
    );
    drop(server);

    let server = builder.start();
    let mut client = server.connect();
    assert_eq!(client.run_command("AUTH hunter3"), "+OK");
    assert_eq!(client.run_command("ACL LIST"), users);
    assert_eq!(client.run_command("AUTH bob hunter2"), "+OK");
}

#[test]
fn acl_file_is_saved_and_loaded_atomically() {
    let builder = ServerBuilder::new().with_extra_flags("--aclfile users.acl");
    let path = builder.get_path("users.acl");
    fs::write(&path, "# people\nuser ann on >hunter1 ~* +@all\n").unwrap();
    let server = builder.start();
    let mut admin = server.connect();
    assert_eq!(admin.run_command("ACL SETUSER bob on >hunter2 &news (+get ~b*)"), "+OK");
    assert_eq!(admin.run_command("ACL SAVE"), "+OK");
    let (users, saved) = (admin.run_command("ACL LIST"), fs::read_to_string(&path).unwrap());
    assert!(!saved.contains("hunter"));

    fs::write(&path, "user cy on nopass\nuser di on hunter3\n").unwrap();
    assert_eq!(admin.run_command("ACL LOAD"), "-ERR users.acl:2: rule 2: Syntax error. No user has changed.");
    assert_eq!(admin.run_command("ACL USERS"), "ann bob default");

    fs::write(&path, saved).unwrap();
    assert_eq!(admin.run_command("ACL DELUSER bob"), ":1");
    assert_eq!(admin.run_command("ACL LOAD"), "+OK");
    assert_eq!(admin.run_command("ACL LIST"), users);
}

#[test]
fn invalid_users_stop_startup_without_quoting_passwords() {
    for (text, expected_error) in [
        ("user ann on hunter2", "user 'ann': rule 2: Syntax error"),
        ("user ann on \">hunter2", "unbalanced quotes in 'user ...'"),
        ("requirepass \"hunter2", "unbalanced quotes in 'requirepass ...'"),
        ("requirepass=hunter2", "unknown setting 'requirepass ...'"),
        ("user ann\nuser ann", "Duplicate user 'ann'"),
        ("user ann\naclfile users.acl", "choose one"),
        ("aclfile missing.acl", "cannot read missing.acl"),
    ] {
        let error_message = ServerBuilder::new().with_config_file(text).expect_startup_error();
        assert!(
            error_message.contains(expected_error) && !error_message.contains("hunter"),
            "{error_message}"
        );
    }
}

#[test]
fn acl_file_accepts_bom_crlf_and_valkey_rules() {
    let builder = ServerBuilder::new().with_extra_flags("--aclfile users");
    let write = |text| std::fs::write(builder.get_path("users"), text).unwrap();
    write("\u{feff}USER\tann on >a ~* alldbs +@all\r\n\r\n # a comment\r\nuser default off");
    let server = builder.start();
    let mut client = server.connect();
    assert!(client.run_command("GET a").starts_with("-NOAUTH"));
    assert_eq!(client.run_command("AUTH ann a"), "+OK");
    drop(server);
    write("# Read as one comment, this would leave the server open.\ruser default off\r");
    assert_eq!(builder.expect_startup_error(), "ringside: users:1: lines must end with LF or CRLF");
}

declare_backend_tests!(large_request_is_rejected_at_its_header_unless_a_valid_auth_precedes_it,);
