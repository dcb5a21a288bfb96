# Runs one unit of the suite in its external mode, from the root of a copy of the source tree.
#
# It loads the suite's helpers without their main program, and wraps some of their procedures.
# It sends events to unit.py as lines of `@compat <event> <hex text>`, and reads responses from standard input.

namespace eval compat {variable skipped_tags [lassign $::argv ::unit]}
set argv {--host 127.0.0.1 --durable --ignore-encoding --ignore-digest}
set helpers [read [open tests/test_helper.tcl]]
eval [string range $helpers 0 [string last "\nif \{\$::client\}" $helpers]]

namespace eval compat {
    # Overrides that must be in the server's config file, because they are read at start-up.
    variable startup_settings {dir aclfile user acl-pubsub-default}
    # DEBUG subcommands that affect only Redis's internals.
    variable ignored_debug_subcommands {
        log digest set-active-expire quicklist-packed-threshold dict-resizing reload loadaof set-disable-deny-scripts
    }
}

proc compat::send_event {event {text ""}} {
    puts "\n@compat $event [binary encode hex [encoding convertto utf-8 [string range $text 0 999]]]"
    flush stdout
}

proc compat::send_request {event {text ""}} {
    send_event $event $text
    gets stdin
}

# The original procedure is renamed to `<name>_unwrapped`.
proc compat::wrap_proc {name arguments body} {
    rename $name ${name}_unwrapped
    proc $name $arguments $body
}

set ::test_server_fd {}
proc send_data_packet {fd status text args} {
    if {$status in {ok err}} {compat::send_event $status $text}
}

# Only skips.toml selects the tests, so that every skipped test is counted.
proc tags_acceptable {args} {return 1}

# Reference counts are internal to Redis, like encodings.
proc assert_refcount {args} {}
proc assert_refcount_morethan {args} {}

# Log messages are internal too.
proc count_log_lines {args} {return 0}
proc verify_log_message {args} {}
proc count_log_message {args} {return 1}

proc compat::find_skipped_tag {tags} {
    foreach tag $tags {
        if {$tag in $::compat::skipped_tags} {return $tag}
    }
}

# A skipped block is evaluated only to count its tests. Its requests and waits are disabled.
proc compat::is_in_skipped_block {} {
    expr {[find_skipped_tag $::tags] ne ""}
}

compat::wrap_proc ::wait_for_condition {args} {
    if {![compat::is_in_skipped_block]} {tailcall wait_for_condition_unwrapped {*}$args}
}

proc start_cluster {primaries replicas options code args} {
    uplevel 1 [list start_server {tags cluster} $code]
}

compat::wrap_proc ::test {name args} {
    set tags [concat $::tags [lindex $args 2]]
    if {[string match *_replication_stream* [lindex $args 0]]} {lappend tags reads-stream}
    if {[compat::send_request test "[compat::find_skipped_tag $tags] $name"] ne "run"} return
    set failed_before $::num_failed
    uplevel 1 [list test_unwrapped $name {*}$args]
    if {$::num_failed > $failed_before} {catch compat::reset_after_failure}
    compat::send_event end
}

# Resets the state that a failed test could leave for the next test.
proc compat::reset_after_failure {} {
    reconnect
    foreach {- id} [regexp -all -inline -line {^id=(\d+) .* flags=b} [r client list]] {r client kill id $id}
    r config set maxmemory 0
}

# Replication tests need the process ID for SIGSTOP and SIGCONT.
proc compat::record_pid {} {
    lset ::servers end [dict replace [lindex $::servers end] pid [s process_id]]
}

# Every block gets a new server, which is enough to run most tests tagged `external:skip`.
compat::wrap_proc ::start_server {options args} {
    if {[regexp {appendonly \{?yes} $options] && $::unit ne "unit/wait"} {dict lappend options tags appendonly}
    set config_text {}
    foreach name $::compat::startup_settings {
        if {![dict exists $options overrides $name]} continue
        set value [dict get $options overrides $name]
        append config_text "$name [expr {$name eq "dir" ? [list [file normalize $value]] : $value}]\n"
        dict unset options overrides $name
    }
    # The suite connects before the password is set, so RESET must deauthenticate its connection.
    if {[dict exists $options overrides requirepass]} {lset args 0 "r reset\n[lindex $args 0]"}
    lset args 0 "compat::record_pid\n[lindex $args 0]"
    set outer_port $::port
    set ::port [compat::send_request start $config_text]
    try {
        uplevel 1 [list start_server_unwrapped $options {*}$args]
    } finally {
        compat::send_event stop
        set ::port $outer_port
    }
}

# The new server has the same config file, but not the data.
proc restart_server {args} {
    set ::port [compat::send_request restart]
    lset ::servers end [dict replace [lindex $::servers end] port $::port]
    reconnect
}

# In external mode the suite assumes one server, so it pops the outermost entry. Pop the innermost instead.
compat::wrap_proc ::lpop {variable args} {
    if {$variable eq "::servers"} {set ::servers [linsert [lrange $::servers 0 end-1] 0 [lindex $::servers end]]}
    tailcall lpop_unwrapped $variable {*}$args
}

compat::wrap_proc ::redis::__dispatch__ {id method args} {
    if {[compat::is_in_skipped_block]} {return OK}
    set subcommand [string tolower [lindex $args 0]]
    set is_ignored 0
    switch -nocase -- $method {
        debug {set is_ignored [expr {$subcommand in $::compat::ignored_debug_subcommands}]}
        script {set is_ignored [expr {$subcommand eq "debug"}]}
    }
    # Send ECHO instead, so that pipelines and transactions have the same number of replies.
    if {$is_ignored} {tailcall ::redis::__dispatch___unwrapped $id echo OK}
    tailcall ::redis::__dispatch___unwrapped $id $method {*}$args
}

set ::curfile tests/$unit.tcl
if {[catch {source $::curfile}]} {compat::send_event err $::errorInfo}
compat::send_event done
