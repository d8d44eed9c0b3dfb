-- A map that lowers the logits of a few tokens, which a launch ahead of the others finds. Each tile that has such a
-- token gets a *page* of 128 penalties, so that a pass tests one number for a tile, and reads a page as it does logits.
local Stage = require "tombola.internal.sampler.stage"
local tiles = require "tombola.tiles"

local penalties = {}

local NO_PAGE = -1

---@class Penalties One row's
---@field pages Tensor of the tiles
---@field amounts Tensor the bits of the pages' f32, none of which is negative
---@field has_any Tensor one u8. If it is 0, the others are unwritten

---@alias EachPenalty fun(visit: fun(token: Value, amount: Value)) sweeps over them. A token gets its greatest
---@alias EachSpared fun(visit: fun(token: Value)) sweeps over tokens that get none after all

--- In a group.
---@param own Penalties
---@param n Value
---@param each_penalty EachPenalty
---@param each_spared? EachSpared
local function write_pages(own, n, each_penalty, each_spared)
  local function is_token(token)
    return u64(token) < u64(n)
  end
  local function place_of(token)
    return i64(own.pages[token >> tiles.SHIFT]) * tiles.SIZE + (token & (tiles.SIZE - 1))
  end
  for tile in sweep(tiles.count(n)) do
    own.pages[tile] = 0
  end
  each_penalty(function(token)
    if is_token(token) then
      own.pages:max(token >> tiles.SHIFT, 1)
    end
  end)
  local used = prefix_sum(i32)
  for tile in sweep(tiles.count(n)) do
    local is_marked = own.pages[tile]
    own.pages[tile] = where(is_marked == 1, used:add(is_marked), NO_PAGE)
  end
  if used:get() > 0 then
    own.has_any[0] = 1
    for place in sweep(i64(used:get()) * tiles.SIZE) do
      own.amounts[place] = 0
    end
    each_penalty(function(token, amount)
      if is_token(token) then
        own.amounts:max(place_of(token), number_bits(amount))
      end
    end)
    if each_spared then
      each_spared(function(token)
        if is_token(token) and own.pages[token >> tiles.SHIFT] ~= NO_PAGE then
          own.amounts:min(place_of(token), 0)
        end
      end)
    end
  end
end

--- Looks a tile's page up, and gives the change for that tile's tokens.
---@param own Penalties
---@param has_any Value
---@param tile Value
---@return OfToken
local function lowering(own, has_any, tile)
  local page = i64(has_any and own.pages[tile] or i32(NO_PAGE))
  return function(logit, token)
    if page ~= NO_PAGE then
      logit = logit - bitcast(f32, own.amounts[(page - tile) * tiles.SIZE + token])
    end
    return logit
  end
end

---@param own Penalties
---@param has_any Value
---@return OfToken
local function lowering_any(own, has_any)
  return function(logit, token)
    if has_any then
      logit = lowering(own, has_any, token >> tiles.SHIFT)(logit, token)
    end
    return logit
  end
end

---@param source Logits
---@param own Penalties
---@param has_any Value
---@param n Value
---@return Logits
local function layered(source, own, has_any, n)
  local function through(lower, read)
    return function(token)
      return lower(read(token), token)
    end
  end
  return {
    read = through(lowering_any(own, has_any), source.read),
    each = function(tile, length, hints, visit)
      local lower = lowering(own, has_any, tile)
      source.each(tile, length, hints, function(logit, token)
        visit(lower(logit, token), token)
      end)
    end,
    open_word = function(first)
      local word, lower = source.open_word(first), lowering(own, has_any & (first < n), first >> tiles.SHIFT)
      return { plain = through(lower, word.plain), plain_bits = word.plain_bits, edits = function()
        local plain, patched, read = word.edits()
        return plain, patched, through(lower, read)
      end }
    end,
  }
end

---@class PenaltyRule
---@field guard Guard
---@field is_possible? Value in host code: otherwise the stage is off
---@field most Value in host code: how many tokens of a row can have a penalty
---@field is_proper fun(row: Row, given: table<string, Value>): Value tests the parameters of a row that is on
---@field find fun(row: Row, given: table<string, Value>, write: fun(each: EachPenalty, spared: EachSpared?))

--- In host code.
---@param a table the operator's arguments
---@param rule PenaltyRule
---@return Stage
function penalties.stage(a, rule)
  local is_on = boolean(not rule.guard:is_never_on()) & (rule.is_possible == nil or rule.is_possible)
  local rows, count = where(is_on, a.rows, 0), tiles.count(a.n)
  local pages, has_any = workspace(i32, rows, count), workspace(u8, rows, 1)
  local amounts = workspace(u32, rows, min(rule.most, count) * tiles.SIZE)
  local function own_of(row)
    return { pages = pages[row.index], amounts = amounts[row.index], has_any = has_any[row.index] }
  end
  local function is_lowered(row)
    return is_on and has_any[row.index][0] == 1
  end

  local stage = { kind = "map", guard = rule.guard, is_off = not is_on }
  function stage.prepare(each_row)
    if is_on then
      each_row(function(row)
        local own, on, given = own_of(row), rule.guard:is_on(row)
        own.has_any[0] = 0
        if on & rule.is_proper(row, given) then
          rule.find(row, given, function(each_penalty, each_spared)
            write_pages(own, row.n, each_penalty, each_spared)
          end)
        end
      end)
    end
  end
  function stage.check(row)
    local on, given = rule.guard:is_on(row)
    row.job.refuse(row, on & not rule.is_proper(row, given), "bad_parameter")
  end
  function stage.mapper(row)
    return lowering_any(own_of(row), is_lowered(row))
  end
  function stage.layer(row, source)
    return layered(source, own_of(row), is_lowered(row), row.n)
  end
  return Stage.new(stage)
end

return penalties
