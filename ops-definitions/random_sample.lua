local dtypes = require "common.dtypes"
local sampler = require "tombola.sampler"
local selection = require "tombola.select"
local tiles = require "tombola.tiles"
local stages = sampler.stages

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
    local function check(row)
      row:refuse(a.top_p[row.index] ~= a.top_p[row.index], "bad_parameter")
    end

    local function keep_up_to_result(row)
      local top_p, top_k, random_val = a.top_p[row.index], a.top_k[row.index], a.random_val[row.index]
      local softmax, kept = row:distribution(), sum(u64)
      row:keep_first(where(top_p > 0, max(top_k, 1), 1))
      row:keep_weight(where(top_p < 1, sampler.share(softmax.total, max(top_p, 0)), 0))
      row:each(function(token)
        kept:add(softmax.weight(token))
      end)
      row:keep_weight(where(random_val < 1, mul_wide(kept:get(), u64(random_val * 2.0 ^ 64)) + 1, 0))
    end

    sampler.filter(a, { check, stages.temperature(a.temperature), keep_up_to_result }, {
      logits = reader_of(a),
      after = function(row)
        a.result[row.index] = row:last_token().index
      end,
      on_bad = function(row)
        a.result[row.index] = -1
      end,
    })
  end,
}
