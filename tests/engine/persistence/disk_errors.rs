//! A write that ran gets its reply once it is durable, and a write that gets an error has changed nothing.

use crate::support::dataset::restart_from_aof;
use crate::support::disk::MockDisk;

#[test]
fn pop_that_ran_before_a_disk_error_gets_its_element() {
    let (mut server, mut disk) = MockDisk::start_server();
    server.run_transcript("P: RPUSH queue a b c => \n A: LPOP queue => \n B: BLPOP queue 0 =>");
    disk.set_failing(true);
    server.run_until_idle();
    server.run_transcript(
        "A: =>
        C: LPOP queue => -MISCONF Errors writing to the AOF file: No space left on device
        C: PING => -MISCONF Errors writing to the AOF file: No space left on device
        C: GET other => nil
        R: LRANGE queue 0 -1 =>",
    );
    disk.set_failing(false);
    disk.write_log();
    server.run_transcript("P: => 3 \n A: => a \n B: => [queue b] \n R: => [c] \n C: PING => PONG");
    restart_from_aof(&disk.recover_log(), 0).run_transcript("LRANGE queue 0 -1 => [c]");
}

#[test]
fn job_that_ends_inside_an_aborted_script_stays_in_the_aof() {
    let (mut server, mut disk) = MockDisk::start_server();
    server.run_transcript("CONFIG SET worker-threshold-us 0 busy-reply-threshold 10 \n P: SADD s a b =>");
    server.set_workers_eager(true);
    server.tick_ns.set(1_000_000);
    server.interrupt_with("SHUTDOWN NOSAVE");
    server.send_command("A", "SUNIONSTORE u s");
    server.send_command(
        "B",
        "EVAL \"redis.call('set', 'half', 1) redis.call('scard', 'u') while true do end\" 0",
    );
    server.run_until_idle();
    assert!(server.has_stopped);
    disk.write_log();
    restart_from_aof(&disk.recover_log(), 0).run_transcript("SCARD u => 2 \n EXISTS half => 0");
}
