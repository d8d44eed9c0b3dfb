-- Operators that state known answers. The checked run asserts each, and every compiled target must then produce the
-- interpreter's digest of them. `opaque(T, x)` is x, in a form that no compiler can fold.

local function checker(zero)
  local function opaque(T, x)
    return bitcast(T, bitcast(T.unsigned, T(x)) ~ T.unsigned(zero))
  end
  local function bits(x)
    return x.type == boolean and u64(x) or u64(bitcast(x.type.unsigned, x))
  end
  local digest = { u64(0) }
  local function is(actual, expected)
    assert(bits(actual) == bits(actual.type(expected)), "got {}, expected {}", actual, expected)
    digest[1] = rotl(digest[1], 7) + bits(actual)
  end
  return opaque, is, digest
end

local known = { checker = checker }

-- `cases(opaque, is)` is staged in a sweep, where its values vary by lane for all the compiler knows.
function known.in_lanes(name, cases)
  op(name) {
    output("digests", u64, { "rows", "n" }),
    body = function(a)
      for row in groups(a.rows) do
        for i in sweep(a.n, { unroll = 1 }) do
          local opaque, is, digest = checker((i + a.n) >> 60)
          cases(opaque, is)
          a.digests[row][i] = digest[1]
        end
      end
    end,
  }
end

-- The same at the level of a group, where the cases may sweep.
function known.in_group(name, cases, options)
  op(name) {
    output("digests", u64, { "rows" }),
    body = function(a)
      for row in groups(a.rows, options or { threads = 64 }) do
        local opaque, is, digest = checker(a.rows >> 60)
        cases(opaque, is)
        a.digests[row] = digest[1]
      end
    end,
  }
end

return known
