-- Stages that keep a text from repeating itself, as part of `sampler.stages`. They read the ragged argument `history`,
-- which `stages.edit_arguments()` declares, and are fastest at the start of the list or right behind `stages.edits`.
local Guard = require "tombola.internal.sampler.guard"
local elementary = require "tombola.math"
local penalties = require "tombola.internal.sampler.penalties"

local stages = {}

local BAN = math.huge
local LOG_OF_HIGHEST = 88.7228391 -- of f32

---@param a table
---@param name string of the stage
local function expect_history(a, name)
  if rawequal(rawget(a, "history_length"), nil) then
    error(('stages.%s reads a history; put stages.edit_arguments() in the signature, or ragged("history", index, '
      .. '{ "requests", "history_room" })'):format(name))
  end
end

--- A request's history from its end: `back(0)` is the last token.
---@param a table
---@param row Row
---@return fun(steps: Value): Value back
---@return Value length
local function history_of(a, row)
  local history = a.history[row.request]
  local length = a.given.history and max(min(a.history_length[row.request], #history), 0) or i64(0)
  return function(steps)
    return i64(history[length - 1 - steps])
  end, length
end

--- Sweeps over the earlier places whose tokens equal the last `least` or more of the history.
---@param back fun(steps: Value): Value
---@param length Value
---@param least Value
---@param most Value no match counts as longer
---@param visit fun(next_token: Value, matched: Value) gets the token that followed there
local function each_repeat(back, length, least, most, visit)
  local places = max(length - max(least, 1), 0)
  local last = places > 0 and back(0) or i64(0)
  for place in sweep(places) do
    local distance = places - place
    if rarely((least == 0) | (back(distance) == last)) then
      local matched = i64(0)
      while matched < min(most, length - distance) and back(distance + matched) == back(matched) do
        matched = matched + 1
      end
      if matched >= least then
        visit(back(distance - 1), matched)
      end
    end
  end
end

--- How many tokens stand behind the last breaker, or `most` if that is less.
---@param back fun(steps: Value): Value
---@param breakers Tensor
---@param most Value
---@return Value
local function since_breaker(back, breakers, most)
  local steps = i64(0)
  while steps < most do
    local token, found = back(steps), union(u32)
    for j in sweep(#breakers) do
      found:add(u32(i64(breakers[j]) == token))
    end
    if (found:get() == 1) & (token >= 0) then
      break
    end
    steps = steps + 1
  end
  return steps
end

---@class DryOptions
---@field multiplier PerRow|Value the penalty at `allowed_length`. 0 is off
---@field base? PerRow|Value each further token multiplies it by this, which is at least 1. By default 1.75
---@field allowed_length? PerRow|Value by default 2
---@field window? PerRow|Value only so many of the last tokens count. If negative, as by default, all do
---@field breakers? Tensor [requests, any] ids, padded with -1. No repeat reaches back over one, and none has a penalty

--- In host code: DRY, "don't repeat yourself". A token that would extend a repeat of `allowed_length` or more tokens
--- loses `multiplier * base ^ (length - allowed_length)`.
---@param a table the operator's arguments
---@param options DryOptions
---@return Stage
function stages.dry(a, options)
  expect_history(a, "dry")
  local parameters = { multiplier = options.multiplier, base = 1.75, allowed_length = 2, window = -1 }
  local has_breakers = not rawequal(options.breakers, nil)
  for name, parameter in pairs(options) do
    parameters[name] = parameter
  end
  parameters.breakers = nil

  local function find(row, given, write)
    local back, length = history_of(a, row)
    local base, window = f64(f32(given.base)), i64(given.window)
    length = where(window < 0, length, min(length, window))
    -- Longer matches would overflow the penalty, so they need not be followed.
    local least = min(i64(given.allowed_length), length)
    local most, longest = least + where(base > 1, i64(LOG_OF_HIGHEST / elementary.log(base)), 0), maximum(i64)
    each_repeat(back, length, least, most, function(_, matched)
      longest:add(matched)
    end)
    local limit = has_breakers and since_breaker(back, options.breakers[row.request], longest:get()) or longest:get()
    if limit >= least then
      write(function(visit)
        each_repeat(back, length, least, limit, function(token, matched)
          local penalty = f64(f32(given.multiplier)) * elementary.pow(base, f64(matched - least))
          visit(token, f32(min(penalty, f32.highest)))
        end)
      end, has_breakers and function(visit)
        local breakers = options.breakers[row.request]
        for j in sweep(#breakers) do
          visit(i64(breakers[j]))
        end
      end or nil)
    end
  end

  return penalties.stage(a, {
    guard = Guard.new(parameters, function(given) return (f32(given.multiplier) ~= 0) & (i64(given.window) ~= 0) end),
    is_possible = a.given.history, most = #a.history[0], find = find,
    is_proper = function(_, given)
      local multiplier, base = f32(given.multiplier), f32(given.base)
      return a.given.history & (multiplier > 0) & (multiplier < math.huge) & (base >= 1) & (base < math.huge)
        & (i64(given.allowed_length) >= 0)
    end,
  })
end

--- In host code: drops each token that would complete a run of `size` tokens that the history has already. 0 is off.
---@param a table the operator's arguments
---@param size PerRow|Value
---@return Stage
function stages.ban_ngrams(a, size)
  expect_history(a, "ban_ngrams")
  return penalties.stage(a, {
    guard = Guard.new({ size = size }, function(given) return i64(given.size) ~= 0 end),
    is_possible = a.given.history, most = #a.history[0],
    is_proper = function(_, given)
      return a.given.history & (i64(given.size) > 0)
    end,
    find = function(row, given, write)
      local back, length = history_of(a, row)
      local context = i64(given.size) - 1
      write(function(visit)
        if context == 0 then
          for steps in sweep(length) do
            visit(back(steps), f32(BAN))
          end
        else
          each_repeat(back, length, context, context, function(token)
            visit(token, f32(BAN))
          end)
        end
      end)
    end,
  })
end

--- In host code: drops the last token of each sequence whose other tokens are the end of the history.
---@param a table the operator's arguments
---@param sequences Tensor [requests, count, length] ids. A negative one ends its sequence
---@return Stage
function stages.ban_sequences(a, sequences)
  expect_history(a, "ban_sequences")
  local count, room = #sequences[0], #sequences[0][0]
  return penalties.stage(a, {
    guard = Guard.new({}, function() return (i64(count) > 0) & (i64(room) > 0) end), most = i64(count),
    is_proper = function() return true end,
    find = function(row, _, write)
      local back, length = history_of(a, row)
      write(function(visit)
        for j in sweep(count, { width = 1 }) do
          local sequence, size = sequences[row.request][j], i64(0)
          while size < room and sequence[size] >= 0 do
            size = size + 1
          end
          local matched = i64(0)
          while matched < min(size - 1, length) and i64(sequence[size - 2 - matched]) == back(matched) do
            matched = matched + 1
          end
          if matched == size - 1 then
            visit(i64(sequence[size - 1]), f32(BAN))
          end
        end
      end)
    end,
  })
end

return strict(stages, "stages")
