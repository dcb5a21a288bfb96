"""Generates the arguments for templates. Key and member pools are small, so that requests share data."""

from collections.abc import Sequence
from random import Random

# Absolute expiry times are in the 22nd century and relative ones end earlier, so the value in a reply
# identifies its kind.
ABSOLUTE_EXPIRY_SECONDS = range(4_102_444_800, 7_258_118_400)
FUTURE_STREAM_MS = 99_999_999_999_999

# Lengths around the encoding thresholds of Redis (44, 64 bytes) and Ringside (255, 1024, 16384).
LENGTHS = (43, 44, 45, 63, 64, 65, 127, 128, 200, *range(236, 258), 500, 1000, 1023, 1024, 1025)
HUGE_LENGTHS = (4096, 8192, 16383, 16384, 16385, 40000, 70000)

_LIMITS = (2**7, 2**8, 2**15, 2**16, 2**31, 2**32, 2**53, 2**62, 2**63, 2**64, 2**63 // 1000)
EDGE_INTEGERS = [b"%d" % (sign * n + step) for n in _LIMITS for sign in (1, -1) for step in (-1, 0, 1)]
EDGE_FLOATS = b"""0 -0 0.0 -0.0 inf -inf +inf infinity -INF nan -nan 1e308 -1e308 1.7976931348623157e308 1e309
    5e-324 1e-400 1e-7 0.00001 1e15 1e17 1e21 1e22 0.1 0.2 3.0e3 .5 5. +1.5 0x10 0x1p-2 1e 1e+
    9007199254740993 123456789012345678 4503599627370497.5 1.0000000000000002 1e4000 1e5000""".split()
UNUSUAL_ARGUMENTS = [
    *(b"", b" ", b" 1", b"1 ", b"\0", b"a\0b", b"\xff\xfe", b"a\r\nb", "é".encode(), b"9" * 30),
    *b"0 1 -1 2 -0 +1 01 00 1.0 - + ( [ (1 * $ > 0-0 1-1 junk".split(),
]
PATTERNS = rb"* * m* *1 m? m1* [a-m]* *[^0-4] *:[01] s*:* \m* m[ *a*a* ? m[9-1] m1 set:0".split()
# RDB payloads: one value of each simple type, a compressed string, an empty set and a truncated list.
SERIALIZED = (
    *(b"\0\1v", b"\0\xc0\x0a", b"\1\2\1a\1b", b"\2\1\2m1", b"\3\1\2m1\0031.5", b"\4\1\2m1\1v"),
    *(b"\0\xc3\5\x0b\0a\xe0\1\0", b"\2\0", b"\1\2\x3fa"),
)


def _append_checksum(data: bytes) -> bytes:
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x95AC9329AC4BC9B5 if crc & 1 else 0)
    return data + crc.to_bytes(8, "little")


class ArgumentGenerator:
    """Each `generate_NAME` method returns one argument for the template placeholder NAME.

    `size` is the approximate initial number of items in a collection.
    """

    def __init__(self, random: Random, size: int) -> None:
        self.random = random
        self.size = size
        self._prefix = random.choice((b"m", b"m", b"m", b"", b"m" * 40))
        self._unusual_probability = random.choice((0, 0.02, 0.1, 0.3))
        self._long_key = b"k" * random.choice(LENGTHS)
        self._stream_ms = size
        self._spread_degrees = random.choice((0.01, 1, 1, 30))
        self._centre = random.choice(((13, 38), (0, 0), (179.5, 10), (-179.9, -60), (100, 84)))

    def _flip_coin(self, probability: float) -> bool:
        return self.random.random() < probability

    def _choose_from(self, choices: Sequence[bytes]) -> bytes:
        return self.random.choice(choices)

    def _generate_between(self, low: int, high: int) -> bytes:
        return b"%d" % self.random.randint(low, high)

    def _maybe_use_edge_value(self, arg: bytes, edges: Sequence[bytes] = EDGE_INTEGERS) -> bytes:
        return self._choose_from(edges) if self._flip_coin(0.08) else arg

    def generate_edge_value(self) -> bytes:
        return self._choose_from(
            self.random.choice((EDGE_INTEGERS, EDGE_FLOATS, UNUSUAL_ARGUMENTS, UNUSUAL_ARGUMENTS))
        )

    # Keys. A key's name is the type that it is likely to have.

    def generate_key(self) -> bytes:
        if self._flip_coin(0.15):
            return self._choose_from((b"missing", b"", b"\0\xff\r\n", self._long_key))
        key_types = b"string counter bitmap hll list set hash zset lexset geo stream".split()
        return self._choose_from(key_types) + self._choose_from((b":0", b":0", b":1"))

    def _generate_typed_key(self, key_type: bytes) -> bytes:
        return (
            self.generate_key()
            if self._flip_coin(0.08)
            else key_type + self._choose_from((b":0", b":0", b":0", b":1", b":1", b":2"))
        )

    def generate_string(self) -> bytes:
        return self._generate_typed_key(b"string")

    def generate_counter(self) -> bytes:
        return self._generate_typed_key(b"counter")

    def generate_bitmap(self) -> bytes:
        return self._generate_typed_key(b"bitmap")

    def generate_hll(self) -> bytes:
        return self._generate_typed_key(b"hll")

    def generate_list(self) -> bytes:
        return self._generate_typed_key(b"list")

    def generate_set(self) -> bytes:
        return self._generate_typed_key(b"set")

    def generate_hash(self) -> bytes:
        return self._generate_typed_key(b"hash")

    def generate_zset(self) -> bytes:
        return self._generate_typed_key(b"zset")

    def generate_lexset(self) -> bytes:
        """Returns the key of a sorted set whose scores are all equal."""
        return self._generate_typed_key(b"lexset")

    def generate_geo(self) -> bytes:
        return self._generate_typed_key(b"geo")

    def generate_stream(self) -> bytes:
        return self._generate_typed_key(b"stream")

    def generate_database(self) -> bytes:
        return self._maybe_use_edge_value(
            self._choose_from((b"0", b"0", b"0", b"1", b"1", b"15", b"16", b"-1"))
        )

    # Members and values.

    def format_member(self, index: int) -> bytes:
        return b"%b%d" % (self._prefix, index)

    def generate_member(self) -> bytes:
        if self._flip_coin(self._unusual_probability):
            return self.generate_edge_value() if self._flip_coin(0.5) else self._generate_long_string()
        return self.format_member(
            self.random.randint(0, 5 if self._flip_coin(0.5) else self.size * 5 // 4 + 5)
        )

    def _generate_long_string(self) -> bytes:
        return self._choose_from((b"a", b"z")) * self.random.choice(
            HUGE_LENGTHS if self._flip_coin(0.1) else LENGTHS
        )

    def generate_value(self) -> bytes:
        return self.generate_integer() if self._flip_coin(0.3) else self.generate_member()

    def generate_text(self) -> bytes:
        if self._flip_coin(0.3):
            return bytes(self.random.choices(b"acgt", k=self.random.randint(0, 40)))
        return self.random.choice(
            (self.generate_value, self._generate_long_string, self.generate_edge_value, self.generate_bits)
        )()

    def generate_bits(self) -> bytes:
        run = self._choose_from((b"\0", b"\xff")) * self.random.choice((0, 0, 1, 7, 8, 33, self.size * 8))
        return run + self.random.randbytes(self.random.choice((0, 1, 3, 9, self.size)))

    def generate_pattern(self) -> bytes:
        return self._choose_from(PATTERNS)

    def generate_sort_pattern(self) -> bytes:
        return self._choose_from(
            b"# nosort counter:* string:* hash:*->m1 hash:*->1 hash:*-> list:* * *->".split()
        )

    # Numbers.

    def generate_integer(self) -> bytes:
        return self._choose_from(EDGE_INTEGERS) if self._flip_coin(0.2) else self._generate_between(-20, 100)

    def generate_decimal(self) -> bytes:
        if self._flip_coin(0.15):
            return b"%r" % (self.random.uniform(-1, 1) * 10 ** self.random.randint(-20, 25))
        return self._maybe_use_edge_value(b"%g" % (self.random.randint(-8, 8 + self.size) / 4), EDGE_FLOATS)

    def generate_count(self) -> bytes:
        return self._maybe_use_edge_value(
            self._generate_between(0, 4 if self._flip_coin(0.75) else self.size + 3)
        )

    def generate_index(self) -> bytes:
        max_magnitude = 4 if self._flip_coin(0.5) else self.size + 3
        return self._maybe_use_edge_value(self._generate_between(-max_magnitude, max_magnitude))

    def generate_offset(self) -> bytes:
        if self._flip_coin(0.1):
            return b"%d" % (self.random.choice(LENGTHS + HUGE_LENGTHS) * self.random.choice((1, 8)))
        return self._maybe_use_edge_value(self._generate_between(0, 70 + self.size))

    def generate_bit_field(self) -> bytes:
        return self._choose_from((b"i", b"u")) + self._choose_from(
            b"1 2 5 8 8 13 16 31 32 33 62 63 63 64 65 0".split()
        )

    def generate_field_offset(self) -> bytes:
        if self._flip_coin(0.7):
            return self.generate_offset()
        # Redis multiplies this offset by the field width without an overflow check, so clamp it.
        return b"#%d" % max(-(2**56), min(2**56, int(self.generate_count())))

    def generate_score_bound(self) -> bytes:
        bound = self._choose_from((b"-inf", b"+inf")) if self._flip_coin(0.3) else self.generate_decimal()
        return self._choose_from((b"", b"", b"(")) + bound

    def generate_lex_bound(self) -> bytes:
        return (
            self._choose_from((b"-", b"+"))
            if self._flip_coin(0.3)
            else self._choose_from((b"[", b"(")) + self.generate_member()
        )

    # Times. `sanitize` extends every positive duration, so that no key expires during a test.

    def generate_duration(self) -> bytes:
        return self._maybe_use_edge_value(
            self._choose_from((b"0", b"-1")) if self._flip_coin(0.1) else b"100"
        )

    def generate_unix_seconds(self) -> bytes:
        return self._maybe_use_edge_value(
            b"%d" % (ABSOLUTE_EXPIRY_SECONDS.start + self.random.randint(1, 4)), (b"0", b"1")
        )

    def generate_unix_ms(self) -> bytes:
        return self._maybe_use_edge_value(
            self.generate_unix_seconds() + self._choose_from((b"000", b"001", b"499", b"500", b"999"))
        )

    def generate_payload(self) -> bytes:
        return self._maybe_use_edge_value(_append_checksum(self._choose_from(SERIALIZED) + b"\x0b\0"))

    def generate_timeout(self) -> bytes:
        return self._maybe_use_edge_value(b"0", (b"-1", b"-0.5", b"nan", b"inf", b"1e100", b"soon", b""))

    def generate_idle_ms(self) -> bytes:
        return self._choose_from((b"0", b"0", b"0", b"-1", b"100"))

    # Streams.

    def generate_new_id(self) -> bytes:
        self._stream_ms += self.random.randint(0, 2)
        return b"%d%b" % (self._stream_ms, self._choose_from((b"", b"-*", b"-*", b"-*", b"-0", b"-1")))

    def generate_id(self) -> bytes:
        if self._flip_coin(0.06):
            max_id_part = 2**64 - 1
            edges = (
                "0",
                "0-0",
                "0-1",
                "1-",
                "1-*",
                f"1-{max_id_part}",
                f"{max_id_part}-{max_id_part}",
                f"{max_id_part}-*",
                f"{max_id_part + 1}",
            )
            return self.random.choice((*edges, f"{FUTURE_STREAM_MS}-5")).encode()
        highest_ms = 6 if self._flip_coin(0.4) else self._stream_ms + 1
        return self._generate_between(0, highest_ms) + self._choose_from((b"", b"-0", b"-0", b"-1"))

    def generate_first_id(self) -> bytes:
        return b"-" if self._flip_coin(0.5) else self._choose_from((b"", b"", b"(")) + self.generate_id()

    def generate_last_id(self) -> bytes:
        return b"+" if self._flip_coin(0.5) else self._choose_from((b"", b"", b"(")) + self.generate_id()

    def generate_read_id(self) -> bytes:
        return self._choose_from((b"$", b"+", b"0", b">")) if self._flip_coin(0.4) else self.generate_id()

    def generate_group_id(self) -> bytes:
        return b">" if self._flip_coin(0.7) else self.generate_read_id()

    def generate_group(self) -> bytes:
        return self._choose_from((b"g0", b"g0", b"g0", b"g0", b"g1", b""))

    def generate_consumer(self) -> bytes:
        return self._choose_from((b"alice", b"alice", b"bob", b"carol", b""))

    # Geospatial arguments.

    def _generate_degrees(self, centre: float, limit: float) -> bytes:
        degrees = max(-limit, min(limit, centre + self.random.uniform(-1, 1) * self._spread_degrees))
        return b"%.7f" % degrees

    def generate_longitude(self) -> bytes:
        return self._generate_degrees(self._centre[0], 180)

    def generate_latitude(self) -> bytes:
        return self._generate_degrees(self._centre[1], 85.05112878)

    def generate_distance(self) -> bytes:
        typical = b"%.3f" % (self._spread_degrees * 10 ** self.random.uniform(0, 4))
        return self._maybe_use_edge_value(typical, (b"0", b"-1", b"50000", b"1e9"))

    def generate_unit(self) -> bytes:
        return self._choose_from((b"m", b"km", b"km", b"KM", b"mi", b"ft"))

    def generate_channel(self) -> bytes:
        return self._choose_from((b"m1", b"m2", b"news", b""))
