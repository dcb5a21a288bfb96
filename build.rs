//! Links Lua's calls of some functions to `src/script/ffi/overrides.rs`.

fn main() {
    for symbol in ["luaS_newlstr", "luaC_step", "luaH_set", "luaO_str2d", "sprintf"] {
        println!("cargo::rustc-link-arg=-Wl,--wrap={symbol}");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
