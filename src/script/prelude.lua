-- Builds the read-only global environment of scripts, and returns it with the function that loads a library.

local native, replacements, registration_library, host, has_libraries = ...
local describe_error, is_killed, check_interrupt = host.describe_error, host.is_killed, host.check_interrupt
local error, pcall, select, type, rawget, setmetatable = error, pcall, select, type, rawget, setmetatable

-- The host can hold about 8,000 values at once.
local MAX_ARGUMENTS = 7800

local is_read_only = {}
local function make_read_only(target)
  is_read_only[target] = true
  return host.make_read_only(target)
end
local protected_metatable = make_read_only {}
assert(not pcall(rawset, protected_metatable, 1, 1), "the linker has not wrapped luaH_set")

local function reject_undefined_read(_, name)
  error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
end
local function make_strict(target)
  return make_read_only(setmetatable(target, { __index = reject_undefined_read, __metatable = protected_metatable }))
end

-- Filters the results of every protected call. A killed script cannot catch the error that ends it.
local function filter_caught_error(succeeded, ...)
  if succeeded then return true, ... end
  local error_value = ...
  if is_killed() then error(error_value, 0) end
  if type(error_value) == "userdata" then return false, describe_error(error_value) end
  return false, error_value
end

-- As in Redis, pcall returns a command's error as a string.
local function flatten_command_error(succeeded, ...)
  if succeeded then return true, ... end
  local error_value = ...
  return false, type(error_value) == "table" and rawget(error_value, "err") or error_value
end

-- A real message handler would run inside the hook that raised the error, where it could not be interrupted.
local function call_error_handler(handler, succeeded, ...)
  if succeeded then return true, ... end
  return false, (select(2, filter_caught_error(pcall(handler, (...)))))
end

local globals = {
  pcall = function(...) return flatten_command_error(filter_caught_error(pcall(...))) end,
  xpcall = function(body, handler) return call_error_handler(handler, filter_caught_error(pcall(body))) end,
  setmetatable = function(target, ...)
    if is_read_only[target] then error("Attempt to modify a readonly table", 2) end
    return setmetatable(target, ...)
  end,
}
for name, members in pairs(replacements) do
  for member, replacement in pairs(members) do _G[name][member] = replacement end
end
for name in ([[_VERSION assert collectgarbage error gcinfo getmetatable ipairs next pairs rawequal rawget rawset select
  tonumber tostring type unpack]]):gmatch("%S+") do
  globals[name] = _G[name]
end

getmetatable("").__metatable = protected_metatable
local resume = coroutine.resume
coroutine.resume = function(...) return filter_caught_error(resume(...)) end
-- Each coroutine counts its instructions from zero, so a tree of short ones would never reach the hook.
for _, name in ipairs { "create", "wrap" } do
  local create_coroutine = coroutine[name]
  coroutine[name] = function(body)
    check_interrupt()
    return create_coroutine(body)
  end
end

local function limit_arguments(library)
  for name, member in pairs(library) do
    if type(member) == "function" then
      library[name] = function(...)
        if select("#", ...) > MAX_ARGUMENTS then error("too many arguments", 2) end
        return member(...)
      end
    end
  end
end
limit_arguments(registration_library)
limit_arguments(native.redis)
native.redis.call, native.redis.pcall = host.call, host.pcall
native.string, native.table, native.math, native.coroutine = string, table, math, coroutine
for name, library in pairs(native) do globals[name] = make_read_only(library) end

-- Valkey's name for the redis library.
globals.server = globals.redis

-- A library's functions share the environment of its top-level code, which therefore forwards to one of two sets of globals.
local metatable = { __index = globals, __metatable = protected_metatable }
local environment = has_libraries and make_read_only(setmetatable({}, metatable)) or globals
globals._G = globals
globals.loadstring = function(code) return host.load(code, environment) end
globals.load = function(read_chunk)
  if type(read_chunk) ~= "function" then
    error("bad argument #1 to 'load' (function expected, got " .. type(read_chunk) .. ")", 2)
  end
  local chunks = {}
  for chunk in read_chunk do
    if chunk == "" then break end
    chunks[#chunks + 1] = chunk
  end
  return host.load(table.concat(chunks), environment)
end
make_strict(globals)

-- While it loads, a library can only register functions. The caller restores `__index`, since a timeout can interrupt Lua code.
make_strict(registration_library)
local load_time_globals = make_strict { redis = registration_library, server = registration_library }
local function load_library(body)
  metatable.__index = load_time_globals
  return pcall(body)
end

return environment, load_library, metatable, globals
