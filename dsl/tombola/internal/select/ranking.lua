-- Puts a row's winners, which were found in index order, into rank order. One group sorts a block of them.
-- A GPU sorts several blocks side by side, and a winner's rank is then the sum of its ranks in each block. That is
-- quadratic, so the radix sort, whose many launches cost more at first, takes over for very many.
local sort = require "tombola.sort"
local tuning = require "tombola.internal.tuning"

local BLOCK = 1536

--- How many of `count` keys, in descending order, are above `key`, or also equal to it.
---@param keys Tensor
---@param count Value an i32
---@param key Value
---@param ties_count Value
---@return Value
local function count_ahead(keys, count, key, ties_count)
  local low, high = i32(0), count
  while low < high do
    local middle = (low + high) >> 1
    local other = keys[i64(middle)]
    local is_ahead = (other > key) | (other == key) & ties_count
    low, high = where(is_ahead, middle + 1, low), where(is_ahead, high, middle)
  end
  return low
end

---@param job Selection
---@param winner fun(row: Value, position: Value): Value
local function by_blocks(job, winner)
  local Key, k = job.key_type, job.k
  local blocks = ceil_div(k, BLOCK)
  local size, room = ceil_div(k, blocks), where(blocks > 1, k, 0)
  local sorted_keys, origins = workspace(Key, job.rows, room), workspace(u16, job.rows, room)
  local threads = tuning.select().ranking_threads(job.rows * blocks)
  local launch = { threads = threads, max_threads = 1024, blocks = 1, name = "sort_winners" }
  for row, block in groups(job.rows, blocks, launch) do
    local first, key, place, keys = block * size, job.keys(row), job.placer(row), scratch(Key, BLOCK)
    local count = min(k - first, size)
    for i in sweep(count, { width = 1 }) do
      keys[i] = key(winner(row, first + i))
    end
    local item = sort.group(BLOCK, count, function(i)
      return ~keys[i]
    end, { tail = Key == u32 })
    for position in sweep(count, { width = 1 }) do
      local i = item(position)
      if blocks == 1 then
        place(position, winner(row, i), keys[i])
      else
        sorted_keys[row][first + position], origins[row][first + position] = keys[i], u16(i)
      end
    end
  end
  if not target.gpu then
    return
  end

  local AT_ONCE = 128
  launch = { threads = 2 * AT_ONCE, blocks = 1, name = "merge_winners" }
  for row, part in groups(job.rows, ceil_div(room, AT_ONCE), launch) do
    local place = job.placer(row)
    for step in sweep(min(k - part * AT_ONCE, AT_ONCE), { team = 2 }) do
      local position = part * AT_ONCE + step
      local own_block, key = i64(i32(position) // i32(size)), sorted_keys[row][position]
      local ahead = sum(i32)
      for turn in sweep(blocks - 1, { width = 1 }) do
        local other = turn + i64(turn >= own_block)
        local keys = sorted_keys[row]:from(other * size)
        ahead:add(count_ahead(keys, i32(min(k - other * size, size)), key, other < own_block))
      end
      local first = own_block * size
      place(position - first + i64(ahead:get()), winner(row, first + i64(origins[row][position])), key)
    end
  end
end

--- In host code: hands each row's winners to `job.placer`, the best first.
---@param job Selection
---@param winner fun(row: Value, position: Value): Value the index of a winner, counted in index order
return function(job, winner)
  if job.k <= (target.gpu and tuning.select().most_merged or BLOCK) then
    by_blocks(job, winner)
  else
    sort.rows {
      rows = job.rows, n = job.k, key_type = job.key_type, bits = job.key_type.bits,
      key = function(row, i)
        return ~job.keys(row)(winner(row, i))
      end,
      place = function(row, position, i)
        job.placer(row)(position, winner(row, i))
      end,
    }
  end
end
