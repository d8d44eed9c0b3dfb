-- How a sampler reads a row's logits: as f32 whatever their type, and through the leading maps.
local tiles = require "tombola.tiles"

local logits = {}

---@alias LogitAt fun(index: Value): Value

---@class Logits One row's
---@field read LogitAt
---@field each fun(tile: Value, length: Value, hints: table, visit: fun(logit: Value, index: Value)) in any order
---@field each_rival? fun(tile: Value, length: Value, hints: table, visit: fun(logit: Value)) has the same maximum
---@field open_rivals? fun(tile: Value): TileReader the same, for a whole tile on a CPU
---@field has_spans? boolean whether the `length` of `each` may reach past the tile
---@field open_word fun(first: Value): Word

---@class Word 32 tokens, for a reader that looks at the few edited ones apart
---@field plain LogitAt as if there were no edits
---@field plain_bits? fun(): Value for the tokens that are so, unless all are
---@field edits fun(): Value, Value, LogitAt the bits of plain and of patched tokens, and how to read both

--- In a tile: sweeps over its tokens. A GPU's code is much shorter where it knows that it has all 128.
---@param length Value|integer
---@param hints table
---@param visit fun(i: Value)
function logits.sweep(length, hints, visit)
  local function over(count, how)
    for i in sweep(count, how) do
      visit(i)
    end
  end
  if not (target.gpu and is_staged(length)) or hints.width == 1 then
    over(length, hints)
  elseif rarely(length < tiles.SIZE) then
    over(length, { width = 1 })
  else
    over(tiles.SIZE, hints)
  end
end

---@param read LogitAt
---@return Logits
function logits.from(read)
  return {
    read = read, has_spans = true,
    each = function(tile, length, hints, visit)
      logits.sweep(length, hints, function(i)
        local index = tile * tiles.SIZE + i
        visit(read(index), index)
      end)
    end,
    open_word = function()
      return { plain = read, edits = function() return u32(u32.highest), u32(0), read end }
    end,
  }
end

--- Reads the elements of a row as T, in the logits or in the layout's second tensor.
---@param job Sampling
---@param row Row
---@param T Type
---@return fun(index: Value): Value
local function elements_of(job, row, T)
  local view, second = job.a.logits[row.index], job.layout and job.layout.second_logits --[[@as Tensor]]
  local past = row.index - #job.a.logits
  return function(index)
    return not rawequal(second, nil) and past >= 0 and second[past]:as(T)[index] or view:as(T)[index]
  end
end

--- Reads a row of any type, with a branch at each read.
---@param job Sampling
---@param row Row
---@return Logits
function logits.of_any_type(job, row)
  if job.logits then
    return logits.from(job.logits(row))
  end
  local tensor, wide, narrow = job.a.logits, elements_of(job, row, f32), elements_of(job, row, u16)
  local function widened(bits)
    return where(tensor:is(bf16), f32(bitcast(bf16, bits)), f32(bitcast(f16, bits)))
  end
  return logits.from(function(index)
    return tensor:is(f32) and wide(index) or widened(narrow(index))
  end)
end

--- In host code: runs `use` for the type that the logits have.
---@param job Sampling
---@param use fun(open: (fun(row: Row): Logits), bits: integer)
function logits.by_type(job, use)
  local tensor = job.a.logits
  local function as(T)
    use(function(row)
      local element = elements_of(job, row, T)
      return logits.from(function(index)
        return f32(element(index))
      end)
    end, T.bits)
  end
  if job.logits then
    use(function(row)
      return logits.from(job.logits(row))
    end, 32)
  elseif tensor:is(f32) then
    as(f32)
  elseif tensor:is(bf16) then
    as(bf16)
  else
    as(f16)
  end
end

--- A row after the leading maps.
---@param source Logits
---@param row Row
---@param maps Stage[]
---@param first? Stage the one that stood first in the sampler's list, whose edits were applied to the logits in memory
---@return Logits
function logits.mapped(source, row, maps, first)
  for _, stage in ipairs(maps) do
    if rawequal(stage, first) and stage.overlay then
      source = stage.overlay(row, source)
    elseif stage.layer then
      source = stage.layer(row, source)
    else
      local read, change = source.read, stage.mapper(row)
      source = logits.from(function(index)
        return change(read(index), index)
      end)
    end
  end
  return source
end

return logits
