-- A GPU's ways to gather a bracket. Its threads mark the bracket's tokens in words of 32 bits, so the code that lists
-- one stands once, and not once for each lane.
local List = require "tombola.internal.sampler.list"
local Wide = require "tombola.internal.sampler.wide"
local rank = require "tombola.internal.sampler.rank"
local tiles = require "tombola.tiles"

local WORDS = tiles.SIZE // 32

--- Tests a token exactly.
---@param job Gathering
---@param key Value
---@param index Value
---@return Value is_within
---@return Value|boolean is_above
local function place_of(job, key, index)
  local is_above = not job.is_open and rank.reaching(job.high + 1)(key, index)
  return rank.reaching(job.low)(key, index) & not is_above, is_above
end

---@param job Gathering
---@param survey Survey
---@param logit Value
---@param is_above Value|boolean
local function weigh(job, survey, logit, is_above)
  local weight = List.weight_in(job.prefix, logit)
  survey.above:add(where(is_above, weight, 0))
  if job.prefix.weigh then
    survey.total:add(weight)
  end
end

--- In a tile: marks the tokens of a word that lie in the bracket, as if there were no edits. Ties go to the lower
--- index, so one key tests a whole word against each end, unless the end's own token lies in it.
---@param job Gathering
---@param survey Survey
---@param first Value
---@param word Word
---@param is_exact boolean otherwise it also marks the tokens that tie with the bracket's ends
---@return Value
local function mark(job, survey, first, word, is_exact)
  local wide, marks, low, high, is_odd = job.wide, union(u32), job.low, job.high, first + 32 > job.wide.n
  if is_exact then
    local past_low, past_high = i32(first) - rank.index(low), i32(first) - rank.index(high)
    low, high = where(past_low > 0, low + (1 << 32), low), where(past_high < 0, high - (1 << 32), high)
    is_odd = is_odd | (u32(-past_low) < 31) | (not job.is_open and u32(-1 - past_high) < 31)
  end
  local lowest, highest = rank.key(low), rank.key(high)
  -- Only a survey needs the edits at once. Other passes read the logits without waiting for them.
  local plain = word.plain_bits and job.surveys and word.plain_bits() or u32(u32.highest)
  local function over(length, hints, place)
    for i in sweep(length, hints) do
      local index, bit = first + i, u32(1) << i32(i)
      local logit = word.plain(index)
      if word.plain_bits and job.surveys and plain ~= u32.highest then
        logit = where(plain & bit ~= 0, logit, -math.huge)
      end
      logit = wide.filter(logit, index)
      local key = List.key_in(job.prefix, logit, index)
      marks:add(where((place(job, key, index)), bit, 0))
      if job.surveys then
        weigh(job, survey, logit, select(2, place(job, key, index)))
      end
    end
  end
  if rarely(is_odd) then
    over(min(wide.n - first, 32), { width = 1 }, place_of)
  else
    over(32, wide.reading.within, function(_, key)
      local is_above = not job.is_open and key > highest
      return (key >= lowest) & not is_above, is_above
    end)
  end
  return marks:get()
end

--- Sweeps over the words of some live tiles.
---@param job Gathering
---@param start Value|integer
---@param count Value
---@param visit fun(step: Value, first: Value, word: Word)
local function each_word(job, start, count, visit)
  local wide, _, tile_at = job.wide, job.wide:live_tiles()
  for step in sweep(count * WORDS, wide.reading.over_words) do
    local first = tile_at(start + (step >> (tiles.SHIFT - 5))) * tiles.SIZE + (step & (WORDS - 1)) * 32
    visit(step, first, wide.logits.open_word(first))
  end
end

--- In a tile: all the tokens of a word that lie in the bracket.
---@param job Gathering
---@param survey Survey
---@param first Value
---@param word Word
---@return Value
local function exact_marks(job, survey, first, word)
  local marks = mark(job, survey, first, word, true)
  local plain, patched, read = word.edits()
  marks = marks & plain
  if word.plain_bits and patched ~= 0 then
    local more = union(u32)
    job.wide:each_marked(patched, first, function(index)
      local logit = job.wide.filter(read(index), index)
      local is_within, is_above = place_of(job, List.key_in(job.prefix, logit, index), index)
      more:add(u32(is_within) << i32(index))
      if job.surveys then
        weigh(job, survey, logit, is_above)
      end
      return false
    end)
    marks = marks | more:get()
  end
  return marks
end

--- In one block: each thread appends what it has marked, which takes no barrier.
---@param job Gathering
---@param survey Survey
---@return Value size
local function in_any_order(job, survey)
  local wide, list, take, taken = job.wide, job.list, job.wide.search:counter()
  each_word(job, 0, (wide:live_tiles()), function(_, first, word)
    local may_survey = not rawequal(job.surveys, false)
    local marks = may_survey and exact_marks(job, survey, first, word) or mark(job, survey, first, word, false)
    local plain, patched, read = word.edits()
    job.wide:each_marked(may_survey and marks or marks & plain | patched, first, function(index)
      local logit, is_full = wide.filter(read(index), index), false
      if (place_of(job, List.key_in(job.prefix, logit, index), index)) then
        local position = take()
        is_full = position >= job.room
        if not is_full then
          list.logits[position], list.indices[position] = logit, i32(index)
        end
      end
      return is_full
    end)
  end)
  return taken()
end

--- For a cluster, whose blocks cannot share a counter at any speed: they share the marks, and each lists them all. The
--- list's logits come last, so until then their room holds the marks.
---@param job Gathering
---@param survey Survey
---@return Value size
local function in_index_order(job, survey)
  local wide, list, running = job.wide, job.list, prefix_sum(u32)
  local count, tile_at = wide:live_tiles()
  local words, part = list.logits, #list.logits // WORDS
  for start in range(0, count, part) do
    local some = min(i64(u32(count - start)), part)
    each_word(job, i64(u32(start)), some, function(step, first, word)
      words[step] = bitcast(f32, exact_marks(job, survey, first, word))
    end)
    for step in sweep(some) do
      local own, halves, size = words:load(step * WORDS, WORDS), {}, u32(0)
      for j = 1, WORDS // 2 do
        halves[j] = u64(bitcast(u32, own[2 * j - 1])) | u64(bitcast(u32, own[2 * j])) << 32
        size = size + u32(popcount(halves[j]))
      end
      local position, room = variable(running:add(size)), u32(job.room)
      local first = tile_at(start + step) * tiles.SIZE
      for j, bits in ipairs(halves) do
        Wide.each_bit(where(position:get() < room, bits, 0), first + (j - 1) * 64, function(index)
          list.indices[position:get()] = i32(index)
          position:set(position:get() + 1)
          return position:get() >= room
        end)
      end
    end
  end
  local size = i64(running:get())
  for j in sweep(min(size, job.room, list.capacity), { width = 1 }) do
    list.logits[j] = wide:read(i64(u32(list.indices[j])))
  end
  return size
end

--- In a group.
---@param job Gathering
---@param survey Survey
---@return Value size
return function(job, survey)
  return (job.wide.search.keeps_order and in_index_order or in_any_order)(job, survey)
end
