-- The stable sort, by ascending unsigned keys, within a group or over rows of any length. It is a radix sort from the
-- lowest byte up, except that short lists are ranked by counting, and the tail of a distribution in one pass.
local order = require "tombola.internal.select.order"

local sort = {}

local DIGITS = 256
local MOST_BY_COUNTING = 256
local BLOCK_BYTES = 16384
local BUCKETS, MOST_IN_BUCKET = 1024, 128
-- 18 powers of two. With 16, the last bucket is crowded where a tail crosses zero, and sets the window for all.
local FINE_BUCKETS, WIDEST_WINDOW = 18 * 64, 32

---@param key Value
---@param shift Value
---@return Value
local function digit_of(key, shift)
  return i32(key >> shift) & (DIGITS - 1)
end

--- In a group: one stable pass, which calls `move(i, position)` for each of `count` items.
---@param count Value
---@param digit fun(i: Value): Value
---@param move fun(i: Value, position: Value)
---@param note_start? fun(digit: Value, start: Value) learns where each digit's items begin
local function distribute(count, digit, move, note_start)
  local segments = target.gpu and 8 or 1 -- ranked side by side, each with counters of its own
  local counters, length = histogram(segments * DIGITS), (count + (32 * segments - 1)) // (32 * segments) * 32
  for segment in sweep(segments) do
    local first = segment * length
    for i in sweep(min(count - first, length), { width = 1 }) do
      counters:add(segment * DIGITS + i64(digit(first + i)), 1)
    end
  end

  local running = prefix_sum(i32)
  for d in sweep(DIGITS) do
    local sizes, total = {}, i32(0)
    for segment = 1, segments do
      sizes[segment] = counters[(segment - 1) * DIGITS + d]
      total = total + sizes[segment]
    end
    local start = running:add(total)
    if note_start then
      note_start(d, start)
    end
    for segment = 1, segments do
      counters[(segment - 1) * DIGITS + d] = start
      start = start + sizes[segment]
    end
  end

  for segment in sweep(segments) do
    local first = segment * length
    for i in sweep(min(count - first, length)) do
      move(first + i, i64(counters:rank(segment * DIGITS + i64(digit(first + i)))))
    end
  end
end

--- In a group: one pass into buckets that widen with the distance from the greatest key, and counting within each. That
--- suits the tail of a distribution, at any scale, and has a third of the steps of four passes by digit.
---@param count Value
---@param key fun(i: Value): Value a u32
---@param items Tensor the first half receives the order
---@param capacity integer a multiple of 4
---@return Value is_sorted false if ties crowd a bucket
local function sort_tail(count, key, items, capacity)
  local starts, greatest, largest = histogram(BUCKETS + 1), maximum(u32), maximum(i32)
  for i in sweep(count, { width = 1 }) do
    greatest:add(key(i))
  end
  local last, running = greatest:get(), prefix_sum(i32)
  local function bucket_of(own) -- 32 for each power of two
    local magnitude = i32(number_bits(f32(last - own)) >> 18) - 127 * 32
    return BUCKETS - 1 - max(min(magnitude, BUCKETS - 1), 0)
  end
  for i in sweep(count, { width = 1 }) do
    items[0][i] = u16(starts:rank(bucket_of(key(i)), { ordered = false }))
  end
  for bucket in sweep(BUCKETS) do
    largest:add(starts[bucket])
    starts[bucket] = running:add(starts[bucket])
  end
  starts[BUCKETS] = i32(count)

  local is_sorted = largest:get() <= MOST_IN_BUCKET
  if is_sorted then
    local near = scratch(u32, capacity)
    for i in sweep((count + 3) & -4, { width = 1 }) do
      local own, place = u32(u32.highest), i32(i)
      if i < count then
        own = key(i)
        place = starts[bucket_of(own)] + i32(items[0][i])
      end
      near[place], items[1][place] = own, u16(i)
    end
    -- Whole runs are compared. What they hold of other buckets ranks before or after the key, as it should.
    for place in sweep(count, { width = 1 }) do
      local own, i = near[place], items[1][place]
      local bucket, own_place = bucket_of(own), u64(own) << 32 | u64(i)
      local run, stop = starts[bucket] >> 2, (starts[bucket + 1] + 3) >> 2
      local position = run * 4
      while run < stop do
        local rivals = items[1]:load(run * 4, 4)
        for j, rival_key in ipairs(near:load(run * 4, 4)) do
          position = position + i32((u64(rival_key) << 32 | u64(rivals[j])) < own_place)
        end
        run = run + 1
      end
      items[0][position] = i
    end
  end
  return is_sorted
end

--- A CPU's `sort_tail`. The pass into buckets is stable, and leaves each key closer to its place than the largest
--- bucket is long. Comparing it with all its neighbours that near takes no branch and no gather.
---@param count Value
---@param key fun(i: Value): Value a u32
---@param items Tensor the first half receives the order
---@param capacity integer
---@return Value is_sorted false if ties crowd a bucket
local function sort_tail_by_window(count, key, items, capacity)
  local starts, least, greatest, largest = histogram(FINE_BUCKETS), minimum(u32), maximum(u32), maximum(i32)
  for i in sweep(count) do
    least:add(key(i))
    greatest:add(key(i))
  end
  local function magnitude(distance) -- 64 for each power of two
    return i32(number_bits(f32(i32(distance >> 1))) >> 17)
  end
  local last, running = greatest:get(), prefix_sum(i32)
  local farthest = magnitude(last - least:get())
  for i in sweep(count) do
    items[0][i] = u16(min(farthest - magnitude(last - key(i)), FINE_BUCKETS - 1))
  end
  for i in sweep(count, { width = 1 }) do
    starts:add(i64(items[0][i]), 1)
  end
  for bucket in sweep(FINE_BUCKETS) do
    largest:add(starts[bucket])
    starts[bucket] = running:add(starts[bucket])
  end

  local window = i64(largest:get())
  if window <= WIDEST_WINDOW then
    local padded = scratch(i32, capacity + 2 * WIDEST_WINDOW) -- signed, as AVX2 compares nothing else
    local near = padded:from(WIDEST_WINDOW)
    for i in sweep(WIDEST_WINDOW) do
      padded[i], near[count + i] = i32.lowest, i32.highest
    end
    for i in sweep(count) do
      local place = i64(starts:rank(i64(items[0][i])))
      near[place], items[1][place] = i32(key(i) ~ 0x80000000), u16(i)
    end
    for place in sweep(count, { unroll = 2 }) do
      local own, position = near[place], i32(place)
      for distance in range(1, window) do
        position = position + i32(near[place + distance] < own) - i32(padded[place + WIDEST_WINDOW - distance] > own)
      end
      items[0][position] = items[1][place]
    end
  end
  return window <= WIDEST_WINDOW
end

--- Refuses keys whose bits would not rank as their values do.
---@param key fun(i: Value): Value
---@return fun(i: Value): Value
local function giving_keys(key)
  return function(i)
    local result = key(i)
    if not is_staged(result) or result.type ~= u32 and result.type ~= u64 then
      error(("a key to sort by must be a u32 or a u64, not %s; see tombola.keys"):format(
        is_staged(result) and result.type or "a plain value"), 2)
    end
    return result
  end
end

--- In a group: sorts up to `capacity` keys, which stay where they are.
---@param capacity integer a multiple of 4
---@param count Value
---@param key fun(i: Value): Value a u32 or u64; called many times
---@param hints? { tail: boolean } for u32 keys that are likely to thin out from the greatest down
---@return fun(position: Value): Value item which key comes at a position
function sort.group(capacity, count, key, hints)
  if capacity < 4 or capacity % 4 ~= 0 then
    error(("the capacity of sort.group must be a positive multiple of 4, not %d"):format(capacity), 2)
  end
  assert(count <= capacity, "sort.group has {} keys, and room for {}", count, capacity)
  key = giving_keys(key)
  local items, side = scratch(u16, 2, capacity), i64(0)
  local in_one_pass = target.gpu and sort_tail or sort_tail_by_window
  if capacity <= MOST_BY_COUNTING or count <= MOST_BY_COUNTING then
    order.rank_by_counting(count, function(i)
      return ~key(i)
    end, function(rank, i)
      items[0][rank] = u16(i)
    end)
  elseif not (hints and hints.tail and in_one_pass(count, key, items, capacity)) then
    local sample = key(i64(0))
    local differences = union(sample.type)
    for i in sweep(count) do
      items[0][i] = u16(i)
      differences:add(key(i) ~ sample)
    end
    local differing = differences:get()
    for shift in range(0, sample.type.bits, 8) do
      if digit_of(differing, shift) ~= 0 then
        local from, to = items[side], items[1 - side]
        distribute(count, function(i)
          return digit_of(key(i64(from[i])), shift)
        end, function(i, position)
          to[position] = from[i]
        end)
        side = 1 - side
      end
    end
  end
  return function(position)
    return i64(items[side][position])
  end
end

---@class SortJob
---@field rows Value|integer
---@field n Value
---@field key_type Type u32 or u64
---@field bits Value|integer keys are below 2^bits
---@field key fun(row: Value, i: Value): Value called once for each entry, in a sweep
---@field place fun(row: Value, position: Value, i: Value, key: Value) the same, after every `key` of its row

---@param job SortJob
---@param block integer
local function sort_short_rows(job, block)
  for row in groups(job.rows, { threads = max(job.n, 64), max_threads = 256, blocks = 1, name = "sort_row" }) do
    local keys = scratch(job.key_type, block)
    for i in sweep(job.n) do
      keys[i] = job.key(row, i)
    end
    local item = sort.group(block, job.n, function(i)
      return keys[i]
    end)
    for position in sweep(job.n, { width = 1 }) do
      local i = item(position)
      job.place(row, position, i, keys[i])
    end
  end
end

--- Each pass counts the digits of every block, sums the counts across blocks, and moves each block's items. A block is
--- sorted in scratch first, so that its writes come in runs.
---@param job SortJob
---@param block integer
local function sort_long_rows(job, block)
  local rows, n = job.rows, job.n
  local blocks, passes, is_huge = ceil_div(n, block), ceil_div(i64(job.bits), 8), n > 1 << 32
  local keys, low_words = workspace(job.key_type, 2, rows, n), workspace(u32, 2, rows, n)
  local high_words = workspace(u32, 2, rows, where(is_huge, n, 0))
  local offsets, totals = workspace(i64, rows, DIGITS, blocks), workspace(i64, rows, DIGITS)

  local function origin(pass, row, i)
    local result = i
    if pass > 0 then
      result = i64(low_words[pass & 1][row][i])
      if is_huge then
        result = result | i64(high_words[pass & 1][row][i]) << 32
      end
    end
    return result
  end

  local function each_block(name, body)
    for row, part in groups(rows, blocks, { blocks = 1, name = name }) do
      body(row, part, part * block, min(n - part * block, block))
    end
  end

  each_block("sort_keys", function(row, _, first, count)
    for i in sweep(count) do
      keys[0][row][first + i] = job.key(row, first + i)
    end
  end)

  for pass in range(passes) do
    local shift, from, to = pass * 8, pass & 1, 1 - (pass & 1)
    each_block("sort_count", function(row, part, first, count)
      local counts = histogram(DIGITS)
      for i in sweep(count, target.gpu and { unroll = 4 } or { width = 1 }) do
        counts:add(digit_of(keys[from][row][first + i], shift), 1)
      end
      for d in sweep(DIGITS, { width = 1 }) do
        offsets[row][d][part] = i64(counts[d])
      end
    end)

    local launch = { threads = blocks + 31, max_threads = 1024, blocks = 1, name = "sort_offsets" }
    for row, d in groups(rows, DIGITS, launch) do
      local running = prefix_sum(i64)
      for part in sweep(blocks) do
        offsets[row][d][part] = running:add(offsets[row][d][part])
      end
      totals[row][d] = running:get()
    end

    each_block("sort_move", function(row, part, first, count)
      local own, items, shifts = scratch(job.key_type, block), scratch(u16, block), scratch(i64, DIGITS)
      for i in sweep(count, { unroll = 4 }) do
        own[i] = keys[from][row][first + i]
      end
      local running = prefix_sum(i64)
      for d in sweep(DIGITS, { width = 1 }) do
        shifts[d] = running:add(totals[row][d]) + offsets[row][d][part]
      end
      distribute(count, function(i)
        return digit_of(own[i], shift)
      end, function(i, position)
        items[position] = u16(i)
      end, function(d, start)
        shifts[d] = shifts[d] - i64(start)
      end)
      for position in sweep(count, { width = 1, unroll = 4 }) do
        local i = i64(items[position])
        local key, source = own[i], origin(pass, row, first + i)
        local destination = shifts[digit_of(key, shift)] + position
        keys[to][row][destination], low_words[to][row][destination] = key, u32(source)
        if is_huge then
          high_words[to][row][destination] = u32(source >> 32)
        end
      end
    end)
  end

  each_block("sort_place", function(row, _, first, count)
    for i in sweep(count) do
      job.place(row, first + i, origin(passes, row, first + i), keys[passes & 1][row][first + i])
    end
  end)
end

--- In host code: sorts each row, and hands every entry to `place`. Long rows take two keys and 8 bytes an entry of
--- workspace.
---@param job SortJob
function sort.rows(job)
  if job.key_type ~= u32 and job.key_type ~= u64 then
    error(("the key_type of sort.rows must be u32 or u64, not %s; see tombola.keys"):format(job.key_type), 2)
  end
  local block = BLOCK_BYTES // (job.key_type.bits // 8)
  if job.n <= block then
    sort_short_rows(job, block)
  else
    sort_long_rows(job, block)
  end
end

return strict(sort, "sort")
