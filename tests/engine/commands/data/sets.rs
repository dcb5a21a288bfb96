//! The set commands.

use crate::support::run_transcript;

#[test]
fn set_members_are_added_moved_and_removed() {
    run_transcript(
        "
        SADD s a b c a => 3
        SREM s c d => 1
        SMISMEMBER s a c => [1 0]
        SMOVE s t a => 1
        SMOVE s t a => 0
        SET text x
        SMOVE s text b => -WRONGTYPE...
        SPOP s => b
        EXISTS s => 0
        SPOP s => nil
        SPOP s 2 => []
        SREM s a => 0
        EXISTS s => 0
        SSCAN t 0 => [0 [a]]
        HELLO 3
        SMEMBERS t => ~[a]
    ",
    );
}

#[test]
fn set_operations_work_on_small_and_large_sets() {
    run_transcript(
        "
        SADD a 1 2 3 x
        SADD b 2 3 4 y
        repeat 3000 SADD big {i}
        SINTER a b big ~> [2 3]
        SINTER a none => []
        SDIFF a big none ~> [x]
        SUNION a b none a ~> [1 2 3 4 x y]
        SUNIONSTORE all a big b => 3002
        SDIFFSTORE all all a b => 2996
        SINTERCARD 2 all big LIMIT 7 => 7
        SINTERCARD 3 a b => -ERR Number of keys can't be greater than number of args
        SINTERSTORE all a none => 0
        EXISTS all => 0
    ",
    );
}

#[test]
fn intset_converts_on_size_or_non_integer_member() {
    run_transcript(
        "
        SADD s 70000 -1 5 5 => 3
        OBJECT ENCODING s => intset
        SMEMBERS s => [-1 5 70000]
        SMISMEMBER s 5 05 x => [1 0 0]
        SSCAN s 0 MATCH 7* => [0 [70000]]
        SORT s ALPHA DESC => [70000 5 -1]
        ZADD z 2 5
        ZUNION 2 s z WITHSCORES => [-1 1 70000 1 5 3]
        SADD s 05 => 1
        OBJECT ENCODING s => listpack
        SMEMBERS s ~> [-1 05 5 70000]
        repeat 512 SADD many 100{i}
        OBJECT ENCODING many => intset
        SADD many 1000 7 => 1
        OBJECT ENCODING many => hashtable
        SCARD many => 513
    ",
    );
}

#[test]
fn srandmember_and_spop_honour_their_count() {
    let mut server = run_transcript(
        "
        SADD s a b
        SRANDMEMBER s 5 ~> [a b]
        SRANDMEMBER none -5 => []
        SRANDMEMBER s -9000000000000 => -ERR value is out of range
        repeat 3000 SADD big {i}
    ",
    );
    assert_eq!(server.run_command("", "SRANDMEMBER s -7").get_items().len(), 7);
    for count in [10, 2000] {
        assert_eq!(server.run_command("", &format!("SPOP big {count}")).get_items().len(), count);
    }
    server.run_transcript("SCARD big => 990");
}
