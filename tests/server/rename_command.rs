//! `rename-command`. It applies to a whole process, so these tests need real servers.

use crate::replication::sync::wait_for_info;
use crate::support::{ServerBuilder, ServerProcess};

const RENAMES: &str = "\
    rename-command FLUSHALL \"\"\nrename-command debug \"\"\nrename-command Config 0c!\nrename-command set put\n\
    rename-command sunionstore merge\nrename-command function lib\nrename-command publish say\n\
    rename-command multi begin\nrename-command select use\n";

#[test]
fn clients_and_scripts_use_new_names_and_acl_rules_use_declared_names() {
    for threads in ["1", "3"] {
        let server =
            ServerBuilder::new().with_config_file(RENAMES).with_arguments(&["--io-threads", threads]).start();
        let mut client = server.connect();
        for (request, reply) in [
            ("FLUSHALL", "-ERR unknown command 'FLUSHALL'"),
            ("CONFIG GET databases", "-ERR unknown command 'CONFIG'"),
            ("0C! GET databases", "databases 16"),
            ("EVAL \"return redis.pcall('flushall')\" 0", "-ERR Unknown Redis command"),
            ("EVAL \"return redis.call('put', 'a', 1)\" 0", "+OK"),
            ("COMMAND INFO flushall put", "$-1 $-1"),
            ("BEGIN", "+OK"),
            ("FLUSHALL", "-ERR unknown command 'FLUSHALL'"),
            ("EXEC", "-EXECABORT"),
            ("ACL SETUSER default -put", "-ERR Error in ACL SETUSER modifier '-put'"),
            ("ACL SETUSER default -set", "+OK"),
            ("PUT a 2", "-NOPERM"),
            ("GET a", "1"),
        ] {
            let actual = client.run_command(request);
            assert!(actual.starts_with(reply), "{request} returned {actual}");
        }
    }
}

#[test]
fn aof_and_replication_stream_use_declared_names() {
    let builder = ServerBuilder::new().with_config_file(RENAMES).with_extra_flags("--worker-threshold-us 0");
    let primary = builder.start();
    let start_replica = |builder: ServerBuilder, port| {
        builder.with_extra_flags(&format!("--replicaof 127.0.0.1 {port}")).start()
    };
    let (plain, renamed) = (
        start_replica(ServerBuilder::new(), builder.port),
        start_replica(ServerBuilder::new().with_config_file(RENAMES), builder.port),
    );
    for replica in [&plain, &renamed] {
        wait_for_info(&mut replica.connect(), "master_link_status", "up");
    }
    let (mut client, mut subscriber) = (primary.connect(), plain.connect());
    subscriber.run_command("SUBSCRIBE news");
    let library = r##"LIB LOAD "#!lua name=l\nredis.register_function{function_name='f', callback=function() return 7 end, flags={'no-writes'}}""##;
    for request in
        ["USE 1", "SADD s x", "MERGE t s", "BEGIN", "PUT a 1", "PUT b 2", "EXEC", library, "SAY news hi"]
    {
        assert!(!client.run_command(request).starts_with('-'), "{request}");
    }
    assert_eq!(subscriber.read_reply(), "message news hi");
    let check_data = |server: &ServerProcess, select| {
        let mut client = server.connect();
        let replies =
            [select, "MGET a b", "SMEMBERS t", "FCALL f 0"].map(|request| client.run_command(request));
        assert_eq!(replies, ["+OK", "1 2", "x", ":7"]);
    };
    for (replica, select) in [(&plain, "SELECT 1"), (&renamed, "USE 1")] {
        wait_for_info(
            &mut replica.connect(),
            "master_repl_offset",
            &client.get_info_field("master_repl_offset"),
        );
        check_data(replica, select);
    }
    drop(primary);
    check_data(&builder.start(), "USE 1");
    std::fs::write(builder.get_path("test.conf"), "").unwrap();
    check_data(&builder.start(), "SELECT 1");
}

#[test]
fn invalid_rename_stops_startup() {
    for (line, reason) in [
        ("flushal \"\"", "'flushal': there is no such command"),
        ("get set", "'get': the new name is that of a command"),
        ("get keys", "'get': the new name is that of a command"),
        ("get K", "'get': the new name is that of a command"),
        ("KEYS \"\"", "'KEYS': it has been renamed already"),
        ("config|set \"\"", "'config|set': a subcommand cannot be renamed, but an ACL rule can forbid it"),
    ] {
        let builder =
            ServerBuilder::new().with_config_file(&format!("rename-command keys k\nrename-command {line}\n"));
        assert_eq!(builder.expect_startup_error(), format!("ringside: test.conf:2: rename-command {reason}"));
    }
}
