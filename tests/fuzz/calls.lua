-- Calls the language's functions and methods with arbitrary arguments, at arbitrary places in an operator. A refused
-- call is caught, and the next goes on from what it left. Whatever is accepted must get through the verifier and LLVM.
local choose = require("choose")
local chance, one, format = choose.chance, choose.one, string.format

-- `pick(n)` is any value so far, and `pick(n, kind)` one of that kind, so that many calls make sense.
local frame = [[
local function kind_of(x)
  if is_staged(x) then
    return x.type == boolean and "flag" or x.type.is_integer and "integer" or "float"
  end
  return tostring(x):find("^the buffer") and "buffer" or type(x) == "table" and tostring(x):find("^an? ") and "object"
end
local function open(outer, ...)
  local pool = table.move(outer, 1, #outer, 1, {})
  local function try(f)
    local ok, x = pcall(f)
    assert(ok or not x:find("a bug in tombolac"), x)
    pool[#pool + 1] = ok and x or nil
  end
  local function pick(n, kind)
    for step = 0, #pool - 1 do
      local x = pool[#pool - (n + step) %% #pool]
      if not kind or kind_of(x) == kind then
        return x
      end
    end
  end
  for _, x in ipairs({ ... }) do
    pool[#pool + 1] = x
  end
  return pool, try, pick
end
op "calls" {
  same_bits = false,
  input("x", { f16, f32 }, { "rows", "n" }, { strided = true }),
  inout("y", %s, { "rows", "n" }),
  inout("z", i32, { "n" }, { optional = true }),
  output("one", %s, {}),
  per_row("p", f32, "rows"),
  scalar("s", f32),
  generator("g"),
  cause("bad", "bad"),
  status("status", "rows"),
  body = function(a)
    local pool, try, pick = open({}, a.x, a.y, a.z, a.one, a.p, a.g, a.s, a.n, a.n > 3)
%s
    a.g:advance(4)
  end,
}
]]

local types = { "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f8e4m3", "f8e5m2", "f16", "bf16", "f32",
  "f64" }
local plain = { "0", "1", "2", "3", "16", "17", "-1", "64", "1000", "0.5", "2.0", "0 / 0", "math.huge", "1 << 62",
  "math.mininteger", "nil", "true", "false", '"bad"', '"{}"', '""', "{}", "boolean", "print", "index", "target",
  "{ ordered = false }", "{ width = 16, unroll = 8 }", "{ team = 2 }", "{ threads = 32 }", "{ threads = a.n }" }

local kinds = { B = "buffer", O = "object", I = "integer", F = "float", C = "flag" }

local fill
local function argument(letter)
  if chance(0.08) then
    letter = "X"
  end
  if letter == "T" then
    return chance(0.4) and "i32" or one(types)
  elseif letter == "N" or letter == "I" and chance(0.3) then
    return one({ "0", "1", "2", "3", "4", "16" })
  elseif letter == "X" and chance(0.5) then
    return "(" .. (chance(0.1) and fill("{ X, X }") or chance(0.1) and one(types) or one(plain)) .. ")"
  end
  return format("pick(%d, %q)", math.random(0, chance(0.5) and 3 or 30), kinds[letter])
end

function fill(pattern)
  return (pattern:gsub("%u", argument))
end

local calls = {
  "I + I", "F * F", "F / F", "I // I", "I % I", "I << I", "I >> I", "I & X", "X | X", "C ~ C", "-X", "~X", "#X",
  "I < I", "F <= F", "X == X", "C and C", "C or C", "not X", "T(X)", "T(I)", "T(F)", "bitcast(T, X)", "truncate(T, F)",
  "number_bits(X)", "where(C, X, X)", "min(X, X)", "abs(X)", "floor(F)", "round(X)", "sqrt(F)", "fma(F, F, X)",
  "rotl(I, I)", "popcount(I)", "leading_zeros(X)", "ceil_div(I, I)", "mul_wide(I, I)", "approximate.sin(F)",
  "B[I]", "B[I]", "B[I][I]", "B:load(I, N)[N]", "B:from(I)", "B:as(T)", "B:is(T)", "B:dense()", "B:is_dense()",
  "B.address", "B.type", "B:rank(I)", "B:rank(I, X)", "B:add(I, I)", "B:max(I, i32(I))", "B:store(I, { X, X })",
  "B:store(I, B:load(I, N))", "workspace(T, I)", "workspace(T, I, X)", "scratch(T, N)", "scratch(T, N, N)",
  "histogram(N)", "list(N, { T })", "list(N, { i32 }, { ordered = false })", "O:append(i32(I))", "O:count()",
  "O:overflowed()", "O[N]", "sum(T)", "minimum(T)", "union(T)", "prefix_sum(T)", "variable(X)", "O:add(X)",
  "O:add(i32(I))", "O:get()", "O:get()", "O:set(X)", "a.g:state()", "a.g:advance(I)", "a.p:allows(X)",
  'reject(I, "bad")', "accept(I)", 'expect(C, "{}", X)', 'assert(C, "{} {}", X, X)', "print(X, X)", "X(X)", "X[X]",
  "rarely(X)", "keep_threads(I)", "C and I or I", "ceil(F)", "max(X, X, X)", "constants(T, { N, N, X })",
  "constants(T, { { N }, X })", "sum(f32)", "O:add(f32(F))", "strict(X, X)", "sealed(X, X, X)", "scalar(X, T, X)",
  "input(X, X, X)", "(function() if C then return X end return X end)()",
}

local openers = {
  "for i in sweep(I) do", "for i in sweep(I) do", "for i in sweep(N, { width = 2 }) do", "for i in range(I) do",
  "for i = 1, 2 do", "if C then local i", "if C then local i", "while C do local i",
}

local launches = { "for i in groups(I, { threads = 64 }) do", "for i in groups(I) do", "for i in elements(I) do" }

local function block(lines, depth, sweeps, may_break)
  for _ = 1, math.random(4, 14) do
    if depth < 5 and #lines < 150 and chance(0.16) then
      local opener = not sweeps and chance(0.8) and one(launches) or one(openers)
      local is_sweep, is_launch = opener:find("sweep"), opener:find("groups") or opener:find("elements")
      if not is_sweep or sweeps and sweeps < 2 then
        lines[#lines + 1] = opener:gsub("%u", function(letter)
          return letter == "N" and 40 or format("pick(%d, %q)", math.random(0, 9), kinds[letter])
        end) .. " local pool, try, pick = open(pool, i)"
        block(lines, depth + 1, is_launch and (opener:find("elements") and 1 or 0) or is_sweep and sweeps + 1 or sweeps,
          not (is_sweep or is_launch) and (may_break or not opener:find("^if")))
        lines[#lines + 1] = may_break and opener:find("^if") and chance(0.5) and "break end" or "end"
        lines[#lines + 1] = may_break and "local pool, try, pick = open(pool)" or nil -- what follows a break is staged
      end
    elseif chance(0.12) then
      lines[#lines + 1] = fill("try(function() local b = B b[I] = b.type(X) end)")
    else
      lines[#lines + 1] = format("try(function() return %s end)", fill(one(calls)))
    end
  end
  return lines
end

return function(seed)
  math.randomseed(seed)
  return format(frame, one(types), one(types), table.concat(block(block({}, 0), 0), "\n"))
end
