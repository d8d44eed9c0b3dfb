local dtypes = require "common.dtypes"
local pipeline = require "tombola.internal.sampler.pipeline"
local selection = require "tombola.select"
local softmax = require "tombola.internal.sampler.softmax"
local stages = require "tombola.internal.sampler.stages"
local tiles = require "tombola.tiles"

--- f64 logits lose their maximum before they are rounded, so that their range and their best token survive.
---@param a table
---@return fun(row: Row): fun(index: Value): Value
local function reader_of(a)
  local is_wide = a.logits:is(f64)
  local maxima = workspace(f64, a.rows)
  for row in groups(where(is_wide, a.rows, 0), tiles.row_groups(a.rows, a.n)) do
    local logits, greatest = a.logits:as(f64)[row], maximum(f64)
    for i in sweep(a.n) do
      greatest:add(logits[i])
    end
    maxima[row] = max(greatest:get(), -f64.highest)
  end
  return function(row)
    local logits, greatest = a.logits[row.index], is_wide and maxima[row.index] or f64(0)
    return function(i)
      return is_wide and f32(logits:as(f64)[i] - greatest) or dtypes.read(logits, { f32, f16, bf16 }, i, f32)
    end
  end
end

---@param row Row
---@return Value
local function last_kept(row)
  local least, last = minimum(f32), maximum(i64)
  row:each(function(token)
    least:add(token.stored)
  end)
  local logit = least:get()
  row:each(function(token)
    last:add(where(token.stored == logit, token.index, -1))
  end)
  return last:get()
end

op "random_sample" {
  doc = "InfiniOp's sampler, for which the caller brings the uniform number. Of the whole row's softmax in descending "
    .. "order it keeps the shortest prefix whose mass reaches top_p, but at most top_k, and returns the first entry "
    .. "whose running mass exceeds random_val times the kept mass. It is argmax if top_p <= 0, top_k <= 1 or "
    .. "temperature = 0.",
  input("logits", dtypes.floats, { "rows", "n" }),
  output("result", { i32, i64 }, { "rows" }, { strided = true, any_sign = true }),
  per_row("random_val", f32, "rows", { min = 0, max = 1 }),
  per_row("top_p", f32, "rows"),
  per_row("top_k", i64, "rows"),
  per_row("temperature", f32, "rows", { default = 1, min = 0, finite = true }),
  status("status", "rows"),
  cause("bad_parameter", "a parameter of the row is out of range"),
  cause("bad_logit", "a logit is NaN or +inf"),
  cause("nothing_allowed", "every logit is -inf"),

  body = function(a)
    selection.expect_room(a, "result")
    local reader = reader_of(a)
    local nucleus = {}

    function nucleus.allows(row)
      local top_p = a.top_p[row.index]
      return (top_p == top_p) & a.random_val:allows(a.random_val[row.index])
    end

    function nucleus.apply(row)
      local top_p, random_val = max(a.top_p[row.index], 0), a.random_val[row.index]
      row:keep_weight(top_p < 1, function()
        return softmax.share(row.whole_weight, top_p)
      end)
      row:keep_weight(random_val < 1, function(total)
        return mul_wide(total(), u64(random_val * 2.0 ^ 64)) + 1
      end)
    end

    pipeline.run {
      a = a, reader = reader, wants_whole_weight = true,
      stages = {
        stages.temperature(a.temperature),
        stages.top_k(function(row)
          return where(a.top_p[row.index] > 0, max(a.top_k[row.index], 1), 1)
        end),
        nucleus,
      },
      finish = function(row)
        a.result[row.index] = last_kept(row)
      end,
      close = function(row, _, is_good)
        if not is_good then
          a.result[row.index] = -1
        end
      end,
    }
  end,
}
