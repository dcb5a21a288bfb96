//! The geo commands.

use crate::support::run_transcript;

const SICILY: &str = "GEOADD g 13.361389 38.115556 Palermo 15.087269 37.502669 Catania => 2";

#[test]
fn coordinates_and_distances_match_redis_exactly() {
    run_transcript(SICILY).run_transcript(
        "
        ZSCORE g Palermo => 3479099956230698
        GEOPOS g Palermo none => [[13.36138933897018433 38.11555639549629859] nil]
        GEOHASH g Palermo Catania none => [sqc8b49rny0 sqdtr74hyu0 nil]
        GEODIST g Palermo Catania => 166274.1516
        GEODIST g Palermo Catania mi => 103.3182
        GEODIST g Palermo none => nil
        GEOADD g 1 1 a 1 86 b => -ERR invalid longitude,latitude pair 1.000000,86.000000
        GEOADD g XX CH 1 1 a 1 1 Palermo => 1
        ZCARD g => 2
    ",
    );
}

#[test]
fn geo_search_supports_all_forms() {
    run_transcript(SICILY).run_transcript(
        "
        GEORADIUS g 15 37 200 km WITHDIST ASC => [[Catania 56.4413] [Palermo 190.4424]]
        GEORADIUSBYMEMBER_RO g Palermo 100 km WITHHASH => [[Palermo 3479099956230698]]
        GEOSEARCH g FROMLONLAT 15 37 BYBOX 400 400 km DESC COUNT 1 => [Palermo]
        GEOSEARCH g FROMLONLAT 15 37 BYBOX 400 200 km => [Catania]
        GEOSEARCH g FROMMEMBER none BYRADIUS 1 m => -ERR could not decode requested zset member
        GEOSEARCH g FROMMEMBER Palermo BYRADIUS 1 m ANY => -ERR the ANY argument requires COUNT argument
        GEOSEARCHSTORE near g FROMLONLAT 15 37 BYRADIUS 200 km STOREDIST => 2
        ZRANGEBYSCORE near 56 57 => [Catania]
        COMMAND GETKEYS GEORADIUS g 0 0 1 m STORE near => [g near]
        GEORADIUS g 0 0 1 m STORE near => 0
        EXISTS near => 0
    ",
    );
}
