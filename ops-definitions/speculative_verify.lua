-- Speculative decoding's check, after Leviathan, Kalman and Matias (2023).
local categorical = require "tombola.categorical"
local sampler = require "tombola.sampler"
local tiles = require "tombola.tiles"
local selection = require "tombola.select"

local PROBABILITIES = { f16, bf16, f32 }
local BAD = -1
local ROUNDING, UNIT = 2.0 ^ -6, 2.0 ^ 29 -- bf16 is off by at most a quarter of that. Sums count in 1 / UNIT

---@param p Value
---@return Value
local function is_probability(p)
  return (p >= 0) & (p <= 1 + ROUNDING)
end

--- Whether a sum of probabilities is 1. f16 also loses up to 2^-24 of each small one.
---@param total Value in units
---@param n Value
---@return Value
local function is_one(total, n)
  return abs(f32(total) / UNIT - 1) <= ROUNDING + f32(n) * 2.0 ^ -24
end

--- In a group: how many drafts of a row pass, or BAD.
---@param a table
---@param row Value
---@param count Value
---@return Value
local function count_accepted(a, row, count)
  local accepted = i64(0)
  if not a.draft_count:allows(count) or count > a.k then
    reject(row, "bad_count")
    accepted = i64(BAD)
  end
  while accepted >= 0 and accepted < count do
    local token = a.draft_tokens[row][accepted]
    if token < 0 then
      break
    elseif token >= a.n then
      reject(row, "bad_token")
      accepted = i64(BAD)
      break
    end
    local wanted = a.target_probs[row][accepted][token]
    local drafted = a.given.draft_probs and a.draft_probs[row][accepted][token] or f32(1)
    local random = sampler.random_pair(a.seed[row], a.position[row] + u64(accepted), "acceptance")
    if not (is_probability(wanted) & is_probability(drafted)) then
      reject(row, "bad_probability")
      accepted = i64(BAD)
    elseif f64(random >> 11) * 2.0 ^ -53 * f64(drafted) < f64(wanted) then
      accepted = accepted + 1
    else
      break
    end
  end
  return accepted
end

--- The weights of the last draw: the target's at `step`, less the draft's if `subtracts`.
---@param a table
---@param row Value
---@param step Value
---@param subtracts Value
---@param note? fun(target: Value, draft: Value) sees what is read
---@return WeightAt
local function residual(a, row, step, subtracts, note)
  local wanted = a.target_probs[row][step]
  local refused = subtracts and a.draft_tokens[row][step] or i64(-1)
  return function(token)
    local p, q = wanted[token], f32(token == refused)
    if subtracts and a.given.draft_probs then
      q = a.draft_probs[row][step][token]
    end
    if note then
      note(p, q)
    end
    return where(is_probability(p) & is_probability(q), max(p - q, 0), -1)
  end
end

op "speculative_verify" {
  doc = "Accepts draft tokens while u < target / draft, then draws one more from the positive part of target - draft, "
    .. "or from the next target row if all passed. The output follows the target's distribution.",
  input("target_probs", PROBABILITIES, { "rows", "steps", "n" }, { doc = "One step more than there are drafts." }),
  input("draft_tokens", index, { "rows", "k" }, { doc = "A negative one is never accepted." }),
  output("tokens", index, { "rows", "steps" }, { doc = "The accepted drafts and one more token, padded with -1." }),
  output("accepted", index, { "rows" }, { optional = true, strided = true, doc = "How many drafts passed." }),
  per_row("seed", u64, "rows"),
  per_row("position", u64, "rows", { doc = "That of the first draft token." }),
  input("draft_probs", PROBABILITIES, { "rows", "k", "n" }, { optional = true,
    doc = "Without it, each draft token counts as certain." }),
  per_row("draft_count", i64, "rows", { optional = true, min = 0, doc = "How many drafts count. By default, all." }),
  status("status", "rows"),
  cause("bad_count", "draft_count is negative or above the number of drafts"),
  cause("bad_token", "a draft token is out of range"),
  cause("bad_probability",
    "a probability is negative or not finite, or a target row is all zero, or a row does not sum to 1"),

  body = function(a)
    expect(a.steps == a.k + 1, "target_probs has {} steps, but {} draft tokens need {}", a.steps, a.k, a.k + 1)
    expect(not a.given.draft_count or a.draft_count.is_tensor or a.draft_count.value <= a.k,
      "draft_count is {}, but draft_tokens has only {} a row", a.draft_count.value, a.k)
    selection.expect_room(a, "tokens")
    sampler.expect_own_seeds(a)
    local passed, sums, weights = workspace(i64, a.rows), workspace(i64, a.rows, 2), categorical.new(a.rows, a.n)
    local function drafts_of(row)
      return a.given.draft_count and a.draft_count[row] or a.k
    end
    local function has_draft(row, step)
      return step >= 0 and step < drafts_of(row) and a.draft_tokens[row][step] >= 0
    end

    for row in groups(a.rows, { threads = 32 }) do
      passed[row] = count_accepted(a, row, drafts_of(row))
      sums[row]:store(0, { 0, 0 })
    end

    tiles.pass(a.rows, a.n, tiles.SIZE, function(row, each_tile)
      local step = passed[row]
      if step ~= BAD then
        local subtracts, targets, drafts = has_draft(row, step), sum(i64), sum(i64)
        local weight, add_up = residual(a, row, step, subtracts), residual(a, row, step, subtracts, function(p, q)
          targets:add(i64(i32(p * UNIT)))
          drafts:add(i64(i32(q * UNIT)))
        end)
        each_tile(32, function(tile, length, hints)
          weights:measure(row, f32, weight, tile, length, hints)
          for i in sweep(length, hints) do
            add_up(tile * tiles.SIZE + i)
          end
        end)
        sums[row]:add(0, targets:get())
        sums[row]:add(1, drafts:get())
      end
    end, i64(64))

    for row in groups(a.rows, tiles.row_groups(a.rows, a.n // 4)) do
      local step, last = passed[row], i64(-1)
      local subtracts = has_draft(row, step)
      local sums_to_one = is_one(sums[row][0], a.n) & (is_one(sums[row][1], a.n) | not subtracts)
      while step ~= BAD do
        local is_bad, is_empty = weights:close(row)
        if is_bad or not sums_to_one or is_empty and not subtracts then
          reject(row, "bad_probability")
          step = i64(BAD)
        elseif is_empty then
          subtracts = false
          for tile in sweep(tiles.count(a.n)) do
            weights:measure(row, f32, residual(a, row, step, false), tile, tiles.length(a.n, tile), {})
          end
        else
          last = weights:draw(row, residual(a, row, step, subtracts),
            sampler.random_pair(a.seed[row], a.position[row] + u64(step), "residual"))
          accept(row)
          break
        end
      end
      for j in sweep(a.steps, { width = 1 }) do
        a.tokens[row][j] = j < step and a.draft_tokens[row][j] or where(j == step, last, -1)
      end
      if a.given.accepted then
        a.accepted[row] = step
      end
    end
  end,
}
