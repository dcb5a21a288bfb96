//! A replica that cannot write its AOF falls behind, and must not look healthy.

use crate::support::{ServerBuilder, wait_until};

#[test]
fn replica_with_a_failing_aof_is_neither_promoted_nor_read() {
    let primary_builder = ServerBuilder::new();
    let flags = format!("--replicaof 127.0.0.1 {} --replica-serve-stale-data no", primary_builder.port);
    let (primary, replica) = (primary_builder.start(), ServerBuilder::new().with_extra_flags(&flags).start());
    let (mut writer, mut reader) = (primary.connect(), replica.connect());
    assert_eq!(
        [writer.run_command("SET k 1"), writer.run_command("WAITAOF 0 1 0")][1].split(' ').next_back(),
        Some(":1")
    );

    replica.limit_file_size(Some(100_000));
    assert_eq!(writer.run_command(&format!("SET large {}", "x".repeat(60_000))), "+OK");
    assert_eq!(writer.run_command(&format!("SET large {}", "y".repeat(60_000))), "+OK");
    wait_until(|| reader.run_command("PING").starts_with("-MISCONF"));
    assert_eq!(
        [reader.get_info_field("slave_priority"), reader.get_info_field("aof_last_write_status")],
        ["0", "err"]
    );
    assert_eq!(writer.run_command("SET k 2"), "+OK");
    assert!(reader.run_command("GET k").starts_with("-MASTERDOWN"));

    replica.limit_file_size(None);
    wait_until(|| reader.run_command("GET k") == "2");
    assert_eq!([reader.run_command("PING"), reader.get_info_field("slave_priority")], ["+PONG", "100"]);
}
