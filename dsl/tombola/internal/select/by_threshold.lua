-- A CPU's way to any number of winners, in index order. A sample of the row suggests a threshold that a little more
-- than k entries reach, and one pass appends those to a list. Whenever the list fills up, it is cut down to k, which
-- raises the threshold. If the sample misled and fewer than k were found, the pass is made again without it.
local gather_cpu = require "tombola.internal.select.gather_cpu"
local order = require "tombola.internal.select.order"

local CHUNK, SAMPLE_RUNS, SAMPLE_RUN = 2048, 128, 16
local SAMPLE = SAMPLE_RUNS * SAMPLE_RUN
local APPENDED = { appended = true }

--- In a group: a key that k entries reach, unless the sample is three deviations off.
---@param Key Type
---@param key KeyAt
---@param length Value
---@param k Value
---@return Value
local function threshold_from_sample(Key, key, length, k)
  local expected, threshold = f32(k) * SAMPLE / f32(length), Key(0)
  local rank = i64(expected + 3 * sqrt(expected)) + 3
  if (length >= 4 * SAMPLE) & (rank < SAMPLE) then
    local keys, greatest, step = scratch(Key, SAMPLE), maximum(Key), length // SAMPLE_RUNS
    for run in range(SAMPLE_RUNS) do
      for i in sweep(SAMPLE_RUN) do
        local found = key(run * step + i)
        keys[run * SAMPLE_RUN + i] = found
        greatest:add(found)
      end
    end
    threshold = gather_cpu.bisect(keys, i64(SAMPLE), Key(0), greatest:get(), rank, rank + (rank >> 3)).key
  end
  return threshold
end

--- In a group: keeps from k to `most` of a list's `count` entries, in their order.
---@param keys Tensor
---@param indices Tensor
---@param count Value
---@param k Value
---@param most Value
---@return Value count
---@return Value key the least that may be left
local function cut_down(keys, indices, count, k, most)
  local least, greatest, kept = minimum(keys.type), maximum(keys.type), i64(0)
  for i in sweep(count) do
    least:add(keys[i])
    greatest:add(keys[i])
  end
  local cut, spots = gather_cpu.bisect(keys, count, least:get(), greatest:get(), k, most), scratch(u32, CHUNK, APPENDED)
  for first in range(0, count, CHUNK) do
    local found, near = prefix_sum(i32), { key = cut.key, index = i32(max(min(cut.index - first, CHUNK), -1)) }
    for i in sweep(min(count - first, CHUNK)) do
      if order.within(near, keys[first + i], i32(i)) then
        spots[found:add(1)] = u32(i)
      end
    end
    for j in range(i64(found:get())) do
      keys[kept + j], indices[kept + j] = keys[first + i64(spots[j])], indices[first + i64(spots[j])]
    end
    kept = kept + i64(found:get())
  end
  return kept, cut.key
end

--- In a group: leaves the k best entries of a window that has more at the front of the list.
---@param job Selection
---@param row Value
---@param start Value
---@param length Value
---@param keys Tensor
---@param indices Tensor
local function list_winners(job, row, start, length, keys, indices)
  local Key, key, k, spots = job.key_type, job.keys(row), job.k, scratch(u32, CHUNK, APPENDED)
  local threshold = threshold_from_sample(Key, function(i)
    return key(start + i)
  end, length, k)
  local count, first, stop = i64(0), start, start + length
  while first < stop do
    local size, passed = min(stop - first, CHUNK), variable(i64(0))
    local function sift(read)
      local found = prefix_sum(i32)
      for i in sweep(size, { unroll = 4 }) do
        if read(first + i) >= threshold then
          spots[found:add(1)] = u32(i)
        end
      end
      passed:set(i64(found:get()))
      for j in sweep(passed:get(), { width = 1 }) do
        keys[count + j], indices[count + j] = read(first + i64(spots[j])), first + i64(spots[j])
      end
    end
    if job.by_width then
      job.by_width(row, sift)
    else
      sift(key)
    end
    count, first = count + passed:get(), first + size

    if (first == stop) & (count < k) then
      count, first, threshold = i64(0), start, Key(0)
    elseif where(first == stop, count > k, count > #keys - CHUNK) then
      local least
      count, least = cut_down(keys, indices, count, k, where(first == stop, k, k + (k >> 3)))
      -- Later entries lose their ties with the k that are listed.
      threshold = least + 1
      if threshold == 0 then
        threshold = least
      end
    end
  end
end

--- In host code: finds the winners of each row's window.
---@param job Selection
---@param window_of fun(row: Value): RowWindow
return function(job, window_of)
  local k, room = job.k, 2 * min(job.k, job.n) + 2 * CHUNK
  expect(room < 1 << 31, "{} winners are too many for one row", k)
  room = min(room, job.n + CHUNK)
  local keys, indices = workspace(job.key_type, job.rows, room), workspace(i64, job.rows, room)
  for row in groups(job.rows, { name = "by_threshold" }) do
    local window = window_of(row)
    local start, length = window.start, window.length
    window.take_winners(min(k, length), function(place)
      if (k > 0) & (length > k) then
        list_winners(job, row, start, length, keys[row], indices[row])
      end
      for position in sweep(min(k, length), { width = 1 }) do
        place(position, length > k and indices[row][position] or start + position)
      end
    end)
  end
end
