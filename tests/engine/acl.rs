//! Authentication, permissions, and their effect on tracking.

use crate::support::{TestEngine, run_transcript};

/// Client T uses RESP3 as the user `ann`, who may run every command and also has `rules`.
fn create_server_with_user(rules: &str) -> TestEngine {
    run_transcript(&format!("ACL SETUSER ann on >secret +@all {rules} \n T: HELLO 3 AUTH ann secret"))
}

#[test]
fn password_is_required_for_new_connections_and_after_reset() {
    run_transcript(
        "
        AUTH x => -ERR AUTH <password> called without any password...
        CONFIG SET requirepass secret
        PING => PONG
        A: GET k => -NOAUTH Authentication required.
        A: HELLO 3 => -NOAUTH HELLO must be called...
        A: AUTH wrong => -WRONGPASS...
        A: AUTH nobody secret => -WRONGPASS...
        A: AUTH secret => OK
        A: AUTH wrong => -WRONGPASS...
        A: ACL WHOAMI => default
        A: RESET => RESET
        A: PING => -NOAUTH...
        CONFIG SET requirepass ''
        A: PING => PONG
    ",
    );
}

#[test]
fn only_the_password_hash_is_stored_and_it_round_trips() {
    let hash = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    run_transcript(&format!(
        "
        CONFIG SET requirepass abc
        CONFIG GET requirepass => [requirepass sha256:{hash}]
        ACL LIST => [user default on sanitize-payload #{hash} ~* &* +@all]
        CONFIG SET requirepass sha256:{hash}
        A: AUTH sha256:{hash} => -WRONGPASS...
        A: AUTH abc => OK
    "
    ));
}

#[test]
fn disabled_user_cannot_authenticate_and_deleted_user_is_disconnected() {
    let mut server = create_server_with_user("~*");
    server.run_transcript(
        "
        ACL SETUSER ann off
        A: AUTH ann secret => -WRONGPASS...
        T: PING => PONG
        ACL DELUSER default => -ERR The 'default' user cannot be removed
        ACL DELUSER ann nobody => 1
    ",
    );
    assert!(server.get_socket("T").is_closed);
}

#[test]
fn password_disables_protected_mode() {
    let mut server = run_transcript("CONFIG SET requirepass secret");
    server.connect_from("far", "192.0.2.1:5000");
    server.run_transcript("far: PING => -NOAUTH... \n far: AUTH secret => OK");
}

#[test]
fn unauthenticated_client_has_request_and_output_limits() {
    let mut server = run_transcript("CONFIG SET requirepass secret");
    server.run_transcript(
        "A: MSET a 1 b 2 c 3 d 4 e 5 => -ERR Protocol error: unauthenticated multibulk length",
    );
    server.run_transcript(&format!(
        "B: AUTH {} => -ERR Protocol error: unauthenticated bulk length",
        "x".repeat(20_000)
    ));
    server.get_socket("C").is_stalled = true;
    (0..10_000).for_each(|_| server.send_command("C", "PING"));
    server.run_until_idle();
    assert!(["A", "B", "C"].iter().all(|name| server.get_socket(name).is_closed));
}

#[test]
fn file_path_settings_are_immutable() {
    for name in ["dir", "dbfilename", "appenddirname", "appendfilename", "aclfile", "logfile"] {
        let error_message =
            TestEngine::default().run_command("", &format!("CONFIG SET {name} x")).to_string();
        assert!(error_message.ends_with("can't set immutable config"), "{error_message}");
    }
}

#[test]
fn commands_are_allowed_by_name_category_and_subcommand() {
    create_server_with_user("~* -@all +@string -append +config|get +select|1 -debug +cluster|slots")
        .run_transcript(
            "
        T: SET k v => OK
        T: APPEND k v => -NOPERM User ann has no permissions to run the 'append' command
        T: LPUSH l v => -NOPERM...
        T: CONFIG GET port
        T: CONFIG SET timeout 1 => -NOPERM User ann has no permissions to run the 'config|set' command
        T: SELECT 1 => OK
        T: SELECT 2 => -NOPERM...
        ACL SETUSER ann +lpush +nonsense => -ERR Error in ACL SETUSER modifier '+nonsense'...
        T: LPUSH l v => -NOPERM...
    ",
        );
}

#[test]
fn write_that_returns_stored_data_needs_read_permission() {
    create_server_with_user("%R~r* %W~w* ~both*").run_transcript(
        "
        T: GET r
        T: SET r v => -NOPERM No permissions to access a key
        T: SET w v
        T: STRLEN w => 1
        T: GET w => -NOPERM...
        T: SET w v GET => -NOPERM...
        T: RENAME w both => -NOPERM...
        T: COPY r w
        T: COPY w both => -NOPERM...
        T: MGET r other => -NOPERM...
        T: SORT r STORE r2 => -NOPERM...
        T: SORT r GET other* => -ERR GET option of SORT denied...
        T: XREADGROUP GROUP streams r STREAMS other > => -NOPERM...
        T: GEORADIUS r 0 0 1 km STORE w STOREDIST other => -NOPERM...
        ACL DRYRUN ann GET w => User ann has no permissions to access the 'w' key
        ACL DRYRUN ann INCR both => OK
        EXISTS both => 0
    ",
    );
}

#[test]
fn single_selector_must_allow_the_whole_request() {
    create_server_with_user("~a* (+mget ~b*)").run_transcript(
        "
        T: MGET a1 a2
        T: MGET b1 b2
        T: MGET a1 b1 => -NOPERM No permissions to access a key
        T: GET b1 => -NOPERM...
    ",
    );
}

#[test]
fn subscriber_is_disconnected_when_it_loses_channel_permission() {
    let mut server = create_server_with_user("&news.*");
    server.run_transcript(
        "
        T: PUBLISH other x => -NOPERM No permissions to access a channel
        T: PSUBSCRIBE news.a* => -NOPERM...
        T: PSUBSCRIBE news.*
        ACL SETUSER ann &more
        T: PING => PONG
        ACL SETUSER ann resetchannels &more
    ",
    );
    assert!(server.get_socket("T").is_closed);
}

#[test]
fn queued_and_blocked_commands_are_checked_again() {
    create_server_with_user("~*").run_transcript(
        "
        T: MULTI
        T: SET k v
        B: AUTH ann secret
        B: BLPOP list 0 =>
        ACL SETUSER ann resetkeys
        T: EXEC => [-NOPERM ACLs rules changed...
        RPUSH list x
        B: => -NOPERM No permissions to access a key
        EXISTS k list => 1
    ",
    );
}

#[test]
fn denials_are_logged_and_counted() {
    let mut server = create_server_with_user("~a");
    server.run_transcript(
        "
        T: GET b => -NOPERM...
        T: GET b => -NOPERM...
        ACL LOG => [[count 2 reason key context toplevel object b username ann ...
        T: AUTH ann wrong => -WRONGPASS...
        ACL LOG 1 => [[count 1 reason auth context toplevel object AUTH username ann ...
        CONFIG SET acllog-max-len 0
        T: GET b => -NOPERM...
        ACL LOG => []
    ",
    );
    assert_eq!(
        [server.get_info_field("acl_access_denied_key"), server.get_info_field("acl_access_denied_auth")],
        ["3", "1"]
    );
}

#[test]
fn monitor_slowlog_and_acl_log_contain_no_password() {
    let mut server = run_transcript(
        "
        M: MONITOR
        CONFIG SET slowlog-log-slower-than 0
        ACL SETUSER ann on >hunter2
        ACL DRYRUN ann AUTH hunter2
        CONFIG SET timeout 0 REQUIREPASS hunter2
        A: AUTH hunter2
        A: HELLO 3 SETNAME auth AUTH ann hunter2
        A: AUTH ann hunter22 => -WRONGPASS...
    ",
    );
    server.run_command("", "CONFIG SET masterauth hunter2");
    let monitored = server.take_replies("M").iter().map(ToString::to_string).collect::<String>();
    for output in [monitored, server.run_command("", "SLOWLOG GET -1").to_string()] {
        assert!(output.contains("(redacted)") && !output.contains("hunter"), "{output}");
    }
    assert!(!server.run_command("", "ACL LOG").to_string().contains("hunter"));
}

#[test]
fn genpass_returns_distinct_passwords_of_the_requested_length() {
    let mut server = TestEngine::default();
    let [first, second, short] =
        ["", "", "5"].map(|bits| server.run_command("", &format!("ACL GENPASS {bits}")).to_string());
    assert_eq!((first.len(), short.len()), (64, 2));
    assert_ne!(first, second);
}

#[test]
fn broadcast_names_only_keys_that_the_receiver_may_read() {
    create_server_with_user("~mine:* %W~drop:*").run_transcript(
        "
        T: CLIENT TRACKING on BCAST
        MSET mine:1 a hidden b mine:2 c
        T: => >[invalidate [mine:1 mine:2]]
        SET hidden c
        T: =>
        SET drop:1 x
        T: => >[invalidate nil]
    ",
    );
}

#[test]
fn losing_access_invalidates_and_the_key_is_not_named_again() {
    for (mode, expected_push) in [("", ""), ("BCAST", ""), ("SLOTS", ">[invalidate nil]")] {
        create_server_with_user("~*").run_transcript(&format!(
            "
            SET k 1
            T: CLIENT TRACKING on {mode}
            T: GET k
            ACL SETUSER ann >another
            T: =>
            ACL SETUSER ann resetkeys ~other
            T: => >[invalidate nil]
            SET k 2
            T: => {expected_push}
        "
        ));
    }
}

#[test]
fn authenticating_as_another_user_invalidates_everything() {
    create_server_with_user("~*").run_transcript(
        "
        ACL SETUSER bob on nopass +@all
        T: CLIENT TRACKING on
        T: GET k
        T: AUTH ann secret => OK
        T: AUTH bob x => OK, >[invalidate nil]
        SET k 1
        T: =>
    ",
    );
}

#[test]
fn redirect_requires_the_same_user() {
    let mut server = create_server_with_user("~*");
    server.run_transcript(
        "
        R: HELLO 3
        T: CLIENT TRACKING on REDIRECT $R => -NOPERM...
        R: AUTH ann secret
        T: CLIENT TRACKING on REDIRECT $R => OK
        T: GET k
        old: AUTH ann secret
        old: CLIENT TRACKING on REDIRECT $R
        R: AUTH default x => OK, >[invalidate nil]...
        T: => >[tracking-redir-broken ...
        SET k 1
        R: =>
    ",
    );
    assert!(server.get_socket("old").is_closed, "a RESP2 source cannot receive tracking-redir-broken");
}

#[test]
fn redirect_to_unauthenticated_client_is_rejected() {
    run_transcript(
        "CONFIG SET requirepass secret \n R: PING => -NOAUTH... \n CLIENT TRACKING on REDIRECT $R => -NOPERM...",
    );
}
