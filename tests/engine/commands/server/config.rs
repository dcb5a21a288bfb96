//! `CONFIG SET`.

use crate::support::run_transcript;

#[test]
fn config_set_is_atomic() {
    run_transcript("
        CONFIG SET maxclients 5 tcp-keepalive x => -ERR CONFIG SET failed (possibly related to argument 'tcp-keepalive')...
        CONFIG SET port 1 => -ERR CONFIG SET failed (possibly related to argument 'port') - can't set immutable config
        CONFIG SET nope 1 => -ERR Unknown option or number of arguments for CONFIG SET - 'nope'
        CONFIG GET MAXCLIENT? => [maxclients 10000]
        CONFIG SET maxclients 5 tcp-keepalive 6
        CONFIG GET maxclients tcp-keepalive => [tcp-keepalive 6 maxclients 5]
    ");
}

#[test]
fn maxclients_cannot_exceed_the_descriptor_limit() {
    let mut server = run_transcript("CONFIG SET maxclients 50 => OK \n CONFIG SET maxclients 60 => OK");
    let error_message = format!("{:?}", server.run_command("", "CONFIG SET maxclients 4000000000"));
    assert!(error_message.contains("not able to handle the specified number of clients"), "{error_message}");
    assert_eq!(server.get_info_field("maxclients"), "60");
}
