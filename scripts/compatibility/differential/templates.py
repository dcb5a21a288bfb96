"""Request templates for each command family, in the notation of `grammar`.

A command that has several templates is generated more often.
"""

_EXPIRY = "EX duration | PX duration | EXAT unix_seconds | PXAT unix_ms"
_CONDITION = "NX | XX | GT | LT"
_SCAN = "MATCH pattern | COUNT count"
_SIDE = "(LEFT | RIGHT)"
_SORT = "BY sort_pattern | LIMIT index index | GET sort_pattern | ASC | DESC | ALPHA | ALPHA"
_LIMIT = "[LIMIT count index]"
_ZSETS = "(zset | zset | zset | set)"
_TWO_WEIGHTED = f"2 {_ZSETS} {_ZSETS} WEIGHTS decimal decimal"
_COMBINE = f"({_ZSETS}# | {_TWO_WEIGHTED}) [AGGREGATE (SUM | MIN | MAX)]"
_TRIM = "(MAXLEN ['=' | '~'] count | MINID ['=' | '~'] id) [[LIMIT count]]"
_BITFIELD = "SET bit_field field_offset integer | INCRBY bit_field field_offset integer"
_NEAREST = "ASC | DESC | COUNT count [[ANY]]"
_WITH = "WITHCOORD | WITHDIST | WITHHASH"
_AREA = (
    "(FROMMEMBER member | FROMLONLAT longitude latitude) (BYRADIUS distance | BYBOX distance distance) unit"
)

FAMILIES = {
    "strings": f"""
        GET string
        SET string text
        SET counter (integer | decimal)
        SET string text {{NX | XX | GET | KEEPTTL | {_EXPIRY}}}
        SETNX string text
        SETEX string duration text
        PSETEX string duration text
        GETSET string text
        GETDEL string
        GETEX string {{PERSIST | {_EXPIRY}}}
        MGET (string | counter)...
        MSET (string text)...
        MSETNX (string text)...
        STRLEN (string | counter)
        APPEND (string text | counter count)
        GETRANGE (string | counter) index index
        SUBSTR string index index
        SETRANGE (string | counter) offset text
        INCR counter
        DECR counter
        INCRBY counter integer
        DECRBY counter integer
        INCRBYFLOAT counter decimal
        LCS string string {{LEN | IDX | IDX | MINMATCHLEN index | WITHMATCHLEN}}
    """,
    "keys": f"""
        DEL key...
        UNLINK key...
        EXISTS key...
        TOUCH key...
        TYPE key
        RENAME key key
        RENAMENX key key
        COPY key key {{DB database | REPLACE}}
        COPY key key REPLACE
        MOVE key database
        DUMP key
        RESTORE key ('0' | '0' | '-1' | '100000') payload {{REPLACE | REPLACE | IDLETIME count | FREQ count}}
        RESTORE key unix_ms payload ABSTTL [REPLACE]
        KEYS pattern
        SCAN 0 {{{_SCAN} | TYPE (STRING | LIST | SET | HASH | ZSET | STREAM | NONE)}}
        RANDOMKEY
        DBSIZE
        (SELECT database | SELECT 0 | SWAPDB database database)
        (DBSIZE | DBSIZE | DBSIZE | (FLUSHDB | FLUSHALL) [SYNC | ASYNC])
        OBJECT (ENCODING | IDLETIME | REFCOUNT | FREQ) key
        MEMORY USAGE key [SAMPLES count]
    """,
    "expiry": f"""
        EXPIRE key duration {{{_CONDITION}}}
        PEXPIRE key duration {{{_CONDITION}}}
        EXPIREAT key unix_seconds {{{_CONDITION}}}
        PEXPIREAT key unix_ms {{{_CONDITION}}}
        PERSIST key
        TTL key
        PTTL key
        EXPIRETIME key
        PEXPIRETIME key
    """,
    "sets": f"""
        SADD set member...
        SADD set member...
        SREM set member...
        SMOVE set set member
        SPOP set [count]
        SCARD set
        SISMEMBER set member
        SMISMEMBER set member...
        SMEMBERS set
        SRANDMEMBER set [index]
        SSCAN set 0 {{{_SCAN}}}
        (SINTER | SUNION | SDIFF) set...
        (SINTERSTORE | SUNIONSTORE | SDIFFSTORE) set set...
        SINTERCARD set# [LIMIT count]
    """,
    "hashes": f"""
        HSET hash (member value)...
        HSET hash (member text)...
        HMSET hash (member value)...
        HSETNX hash member value
        HGET hash member
        HMGET hash member...
        HDEL hash member...
        HLEN hash
        HSTRLEN hash member
        HEXISTS hash member
        (HKEYS | HVALS | HGETALL) hash
        HINCRBY hash member integer
        HINCRBYFLOAT hash member decimal
        HRANDFIELD hash [index [WITHVALUES]]
        HSCAN hash 0 {{{_SCAN} | NOVALUES}}
        (HEXPIRE | HPEXPIRE) hash duration [{_CONDITION}] FIELDS member#
        HEXPIREAT hash unix_seconds [{_CONDITION}] FIELDS member#
        HPEXPIREAT hash unix_ms [{_CONDITION}] FIELDS member#
        (HTTL | HPTTL | HEXPIRETIME | HPEXPIRETIME) hash FIELDS member#
        HPERSIST hash FIELDS member#
    """,
    "lists": f"""
        LPUSH list member...
        RPUSH list member...
        (LPUSHX | RPUSHX) list member...
        (LPOP | RPOP) list [count]
        LLEN list
        LINDEX list index
        LRANGE list index index
        LSET list index member
        LINSERT list (BEFORE | AFTER) member member
        LREM list index member
        LTRIM list (index index | count -2 | 1 index)
        LPOS list member {{RANK index | COUNT count | MAXLEN count}}
        (LMOVE list list {_SIDE} {_SIDE} | RPOPLPUSH list list)
        LMPOP list# {_SIDE} [COUNT count]
        (BLPOP | BRPOP) list... timeout
        (BLMOVE list list {_SIDE} {_SIDE} | BRPOPLPUSH list list) timeout
        BLMPOP timeout list# {_SIDE} [COUNT count]
    """,
    "sort": f"""
        SORT (list | set | zset) {{{_SORT} | STORE list}}
        SORT (list | set | zset) BY sort_pattern {{{_SORT} | STORE list}}
        SORT_RO (list | set | zset) {{{_SORT}}}
        (RPUSH list | SADD set | ZADD zset decimal) (0 | 1 | 2 | decimal)
        SET counter decimal
    """,
    "zsets": f"""
        ZADD zset (decimal member)...
        ZADD zset {{{_CONDITION} | CH | INCR}} (decimal member)...
        ZADD zset {{{_CONDITION} | CH}} INCR decimal member
        ZADD lexset (0 member)...
        ZINCRBY zset decimal member
        ZREM zset member...
        ZCARD zset
        (ZSCORE zset member | ZMSCORE zset member...)
        (ZRANK | ZREVRANK) zset member [WITHSCORE]
        ZCOUNT zset score_bound score_bound
        ZLEXCOUNT lexset lex_bound lex_bound
        ZRANGE zset index index {{REV | WITHSCORES | WITHSCORES | LIMIT count index}}
        ZRANGE zset score_bound score_bound BYSCORE {{REV | WITHSCORES | LIMIT index index | BYLEX}}
        ZRANGE lexset lex_bound lex_bound BYLEX {{REV | WITHSCORES | LIMIT index index}}
        ZRANGESTORE zset zset (index index [REV] | score_bound score_bound BYSCORE [REV] {_LIMIT})
        ZRANGESTORE lexset lexset lex_bound lex_bound BYLEX [REV] {_LIMIT}
        ZREVRANGE zset index index [WITHSCORES]
        (ZRANGEBYSCORE | ZREVRANGEBYSCORE) zset score_bound score_bound [WITHSCORES] {_LIMIT}
        (ZRANGEBYLEX | ZREVRANGEBYLEX) lexset lex_bound lex_bound {_LIMIT}
        (ZREMRANGEBYRANK zset index index | ZREMRANGEBYSCORE zset score_bound score_bound)
        ZREMRANGEBYLEX lexset lex_bound lex_bound
        (ZPOPMIN | ZPOPMAX) zset [count]
        (ZMPOP | BZMPOP timeout) zset# (MIN | MAX) [COUNT count]
        (BZPOPMIN | BZPOPMAX) zset... timeout
        ZRANDMEMBER zset [index [WITHSCORES]]
        ZSCAN zset 0 {{{_SCAN}}}
        (ZUNION | ZINTER) {_COMBINE} [WITHSCORES]
        (ZUNIONSTORE | ZINTERSTORE) zset {_COMBINE}
        (ZDIFF {_ZSETS}# [WITHSCORES] | ZDIFFSTORE zset {_ZSETS}#)
        ZINTERCARD {_ZSETS}# [LIMIT count]
    """,
    "streams": f"""
        XADD stream new_id (member value)...
        XADD stream new_id 'field' value
        XADD stream [NOMKSTREAM] [{_TRIM}] (new_id | new_id | new_id | id | '*') (member text)...
        XLEN stream
        XRANGE stream first_id last_id [COUNT index]
        XREVRANGE stream last_id first_id [COUNT index]
        XDEL stream id...
        XTRIM stream {_TRIM}
        XSETID stream id {{ENTRIESADDED offset | MAXDELETEDID id}}
        XREAD {{COUNT index | BLOCK timeout}} STREAMS stream&read_id
        XGROUP CREATE stream group ('$' | 0 | id) {{MKSTREAM | ENTRIESREAD index}}
        XGROUP (SETID stream group ('$' | id) [ENTRIESREAD index] | DESTROY stream group)
        XGROUP (CREATECONSUMER | DELCONSUMER) stream group consumer
        XREADGROUP GROUP group consumer COUNT count STREAMS stream group_id
        XREADGROUP GROUP group consumer {{COUNT index | BLOCK timeout | NOACK}} STREAMS stream&group_id
        XACK stream group id...
        XPENDING stream group [[IDLE idle_ms] first_id last_id index [consumer]]
        XCLAIM stream group consumer idle_ms id... {{FORCE | JUSTID | RETRYCOUNT index | LASTID id}}
        XCLAIM stream group consumer 0 id... (IDLE idle_ms | TIME unix_ms) [FORCE]
        XAUTOCLAIM stream group consumer idle_ms first_id {{COUNT count | JUSTID}}
        XINFO STREAM stream [FULL [COUNT index]]
        XINFO (GROUPS stream | CONSUMERS stream group)
    """,
    "bitmaps": f"""
        SET bitmap bits
        SETBIT bitmap offset (0 | 1)
        GETBIT (bitmap | counter) offset
        BITCOUNT (bitmap | counter) [index index [BYTE | BIT]]
        BITPOS bitmap (0 | 1) [index [index [BYTE | BIT]]]
        BITOP ((AND | OR | XOR) bitmap (bitmap | counter)... | NOT bitmap bitmap)
        BITFIELD bitmap (GET bit_field field_offset | {_BITFIELD} | OVERFLOW (WRAP | SAT | FAIL))...
        BITFIELD bitmap OVERFLOW (WRAP | SAT | FAIL) ({_BITFIELD})...
        BITFIELD_RO bitmap (GET bit_field field_offset)... [[{_BITFIELD}]]
    """,
    "hyperloglog": """
        PFADD hll [member...]
        PFADD hll decimal...
        PFCOUNT hll
        PFCOUNT hll...
        PFMERGE hll [hll...]
        PFDEBUG (DECODE | ENCODING | TODENSE) hll
        GET hll
    """,
    "geo": f"""
        GEOADD geo {{NX | XX | CH}} (longitude latitude member)...
        GEOPOS geo [member...]
        GEOHASH geo [member...]
        GEODIST geo member member [unit]
        GEOSEARCH geo {_AREA} {{{_NEAREST} | {_WITH}}}
        GEOSEARCHSTORE (geo | zset) geo {_AREA} {{{_NEAREST} | STOREDIST}}
        GEORADIUS geo longitude latitude distance unit {{{_NEAREST} | {_WITH} | STORE geo | STOREDIST zset}}
        GEORADIUSBYMEMBER geo member distance unit {{{_NEAREST} | {_WITH} | STORE geo | STOREDIST zset}}
        GEORADIUS_RO geo longitude latitude distance unit {{{_NEAREST} | {_WITH}}}
        GEORADIUSBYMEMBER_RO geo member distance unit {{{_NEAREST} | {_WITH}}}
    """,
    "transactions": """
        (PING [text] | ECHO text)
        CLIENT (SETNAME member | GETNAME | SETINFO (LIB-NAME | LIB-VER) member)
        WATCH key...
        WATCH (string | list | set | hash | zset | stream)
        (UNWATCH | EXEC | DISCARD)
        (PUBLISH | SPUBLISH) channel text
        PUBSUB (CHANNELS [pattern] | NUMSUB [channel...] | NUMPAT | SHARDCHANNELS | SHARDNUMSUB [channel...])
    """,
}
