-- The k best entries of each row, by keys that the caller computes.
local candidates = require "tombola.internal.select.candidates"
local radix_select = require "tombola.internal.select.radix_select"
local bitmasks = require "tombola.internal.select.bitmasks"
local order = require "tombola.internal.select.order"
local tile_maxima = require "tombola.internal.select.tile_maxima"
local sort = require "tombola.sort"
local tiles = require "tombola.tiles"

local selection = {}

local SHORT_ROW, MOST_BY_ROUNDS = 1024, 16
local ONE_TURN = 256 -- the keys that a warp compares without a loop
local MOST_WITH_WIDE_TILES, MOST_BY_LIST = 128, 1024
local LONG_LIST = { entries = 1536, tiles = 1152, words = 1152 }
local SHORT_LIST = { entries = 256, tiles = 256, words = 1024 }

---@alias KeyAt fun(index: Value): Value
---@alias PlaceWinner fun(position: Value, index: Value, key?: Value) runs in a sweep, with the key if that is at hand

---@class TopJob
---@field rows Value
---@field n Value
---@field k Value from 0 to n
---@field sorted Value|boolean otherwise the winners come in index order
---@field key_type Type u32 or u64
---@field keys fun(row: Value): KeyAt opens a row. A key may be asked for several times
---@field by_width? fun(row: Value, use: UseKeys) the same, branching on the type of the data
---@field is_narrow? Value whether the data has at most 16 bits
---@field placer fun(row: Value): PlaceWinner opens a row's output

--- In a group: finds the k best of n keys in scratch, and clears them.
---@param keys Tensor
---@param n Value|integer
---@param k Value
---@param winners Tensor
local function find_one_by_one(keys, n, k, winners)
  for round in range(k) do
    local greatest, earliest = maximum(keys.type), minimum(u32)
    for i in sweep(n, { width = 4, unroll = 2 }) do
      greatest:add(keys[i])
    end
    local best = greatest:get()
    for i in sweep(n, { width = 4, unroll = 2 }) do
      local found = keys[i] == best
      if rarely(best == 0) then -- which earlier winners now look like
        for earlier in range(round) do
          found = found & (i32(i) ~= winners[earlier])
        end
      end
      earliest:add(where(found, u32(i), u32.highest))
    end
    local winner = i32(earliest:get())
    winners[round], keys[winner] = winner, 0
  end
end

--- Few winners of a short row: a warp finds them one at a time.
---@param job TopJob
local function by_rounds(job)
  local Key, n = job.key_type, max(min(job.n, SHORT_ROW), 0)
  for row in groups(job.rows, { threads = 32 }) do
    local key, keys, winners = job.keys(row), scratch(Key, SHORT_ROW), scratch(i32, MOST_BY_ROUNDS)
    for i in sweep(n) do
      keys[i] = key(i)
    end
    -- Whole turns need no loop for what is left over.
    local padded = target.gpu and (n + (ONE_TURN - 1)) & -ONE_TURN or n
    for i in sweep(padded - n, { width = 1 }) do
      keys[n + i] = 0
    end
    if target.gpu and padded == ONE_TURN then
      find_one_by_one(keys, ONE_TURN, job.k, winners)
    else
      find_one_by_one(keys, padded, job.k, winners)
    end
    local place = job.placer(row)
    for round in sweep(job.k, { width = 1 }) do
      local position = round
      if not job.sorted then
        position = i64(0)
        for other in range(job.k) do
          position = position + i64(winners[other] < winners[round])
        end
      end
      place(position, i64(winners[round]))
    end
  end
end

--- Launches the pass that finds each tile's greatest key.
---@param job TopJob
---@param maxima Tensor
---@param narrow Value|boolean whether tiles have 32 entries
local function find_maxima(job, maxima, narrow)
  local function pass(size)
    tiles.pass(job.rows, job.n, size, function(row, each_tile)
      local function reduce(key, bits, to_key)
        each_tile(bits, function(tile, length, hints)
          local greatest = maximum(to_key and f32 or job.key_type)
          for i in sweep(length, hints) do
            greatest:add(key(tile * size + i))
          end
          maxima[row][tile] = (to_key or job.key_type)(greatest:get())
        end, to_key and tile_maxima.maxima(f32, size, key, function(tile, best)
          maxima[row][tile] = to_key(best)
        end))
      end
      if job.by_width then
        job.by_width(row, reduce)
      else
        reduce(job.keys(row), 128)
      end
    end, where(job.is_narrow or false, i64(64), 16))
  end
  if narrow then
    pass(32)
  else
    pass(tiles.SIZE)
  end
end

---@param job TopJob
---@param maxima Tensor
---@param narrow Value|boolean
---@param capacity table
local function by_list(job, maxima, narrow, capacity)
  local Key, k = job.key_type, job.k
  local launch = tiles.listing_row_groups(job.rows, job.n)
  launch.threads = where(k > MOST_WITH_WIDE_TILES, max(tiles.row_groups(job.rows, job.n).threads, 256), launch.threads)
  local most, shift = where(k > MOST_WITH_WIDE_TILES, i64(capacity.entries), 256), where(narrow, i64(0), i64(2))
  for row in groups(job.rows, launch) do
    local best, tops = candidates.summarise(maxima[row], tiles.count(job.n, 5 + shift))
    local list = candidates.gather({
      n = job.n, key = job.keys(row), key_bits = job.by_width and Key.bits or 128, word_shift = shift,
      maxima = maxima[row], best = best, tops = tops, least = Key(0),
      chunk = where(launch.threads <= 256, where(job.is_narrow or false, i64(512), 256), capacity.words),
    }, k, most, capacity)
    local item = sort.group(capacity.entries, list.count, function(position)
      return ~list.keys[position]
    end, { tail = Key == u32 })

    local place = job.placer(row)
    if job.sorted then
      for position in sweep(k, { width = 1 }) do
        local entry = item(position)
        place(position, list.index(entry), list.keys[entry])
      end
    else
      local last, placed = item(k - 1), prefix_sum(i32)
      local bound = { key = list.keys[last], index = last }
      for position in sweep(list.count, { width = 1 }) do
        if order.within(bound, list.keys[position], position) then
          place(i64(placed:add(1)), list.index(position))
        end
      end
    end
  end
end

--- Launches a kernel that hands the k winners of each row to `placer`, in index order.
---@param job TopJob
---@param maxima Tensor of tiles of 32
---@param placer fun(row: Value): fun(position: Value, index: Value)
local function winners_by_cut(job, maxima, placer)
  local Key, n, WORDS, count = job.key_type, job.n, 4096, tiles.count(job.n, 5)
  for row in groups(job.rows, tiles.row_groups(job.rows, n)) do
    local key, masks, place = job.keys(row), scratch(u32, WORDS), placer(row)
    local best = candidates.summarise(maxima[row], count)
    local least, last_tile = radix_select.find {
      low = Key(0), high = best, n = count, wanted = job.k, slack = job.k >> 3,
      each = function(visit)
        for tile in sweep(count) do
          visit(maxima[row][tile], tile)
        end
      end,
    }
    -- A tile that holds no winner starts at the row's end, which makes it empty.
    local function start_of(tile)
      return where(order.within({ key = least, index = last_tile }, maxima[row][tile], tile), tile * 32, n)
    end
    local bound_key, bound_index = radix_select.find {
      low = least, high = best, n = n, wanted = job.k, slack = i64(0),
      each = function(visit)
        for tile in sweep(count, { team = 4 }) do
          local first = start_of(tile)
          for i in sweep(min(n - first, 32), { width = 4, unroll = target.gpu and 2 or 1 }) do
            visit(key(first + i), first + i)
          end
        end
      end,
    }
    local placed = i64(0)
    for first in range(0, n, WORDS * 32) do
      local words = min((n - first + 31) >> 5, WORDS)
      local entries = { n = n, key = key, key_bits = job.by_width and Key.bits or 128 }
      bitmasks.within(entries, { key = bound_key, index = bound_index }, words, function(word)
        return start_of((first >> 5) + word)
      end, masks)
      placed = placed + i64(bitmasks.enumerate(masks, words, i32.highest, function(position, word, bit)
        place(placed + position, first + word * 32 + bit)
      end))
    end
  end
end

--- Any number of winners: selects them exactly, and then sorts them.
---@param job TopJob
---@param maxima Tensor
local function by_sorting(job, maxima)
  local k, takes_all = job.k, job.k == job.n
  local winners = workspace(i64, job.rows, k)
  if not takes_all or not job.sorted then
    winners_by_cut(job, maxima, function(row)
      local place = job.placer(row)
      return function(position, index)
        if job.sorted then
          winners[row][position] = index
        else
          place(position, index)
        end
      end
    end)
  end
  local function winner(row, i)
    return takes_all and i or winners[row][i]
  end
  if job.sorted then
    sort.rows {
      rows = job.rows, n = k, key_type = job.key_type, bits = job.key_type.bits,
      key = function(row, i)
        return ~job.keys(row)(winner(row, i))
      end,
      place = function(row, position, i)
        job.placer(row)(position, winner(row, i))
      end,
    }
  end
end

--- In host code: hands the k best entries of each row to `placer`.
---@param job TopJob
function selection.rows(job)
  local narrow = job.k > MOST_WITH_WIDE_TILES or job.n < 2 * tiles.SIZE * job.k
  -- Taken on every path, so that the workspace of a large shape serves all smaller ones.
  local maxima = workspace(job.key_type, job.rows, where(job.k > MOST_WITH_WIDE_TILES, tiles.count(job.n, 5),
    max(tiles.count(job.n), min(tiles.count(job.n, 5), 8 * min(max(job.k, 0), MOST_WITH_WIDE_TILES)))))
  if job.n > SHORT_ROW and job.k > 0 or job.k > MOST_BY_ROUNDS then
    find_maxima(job, maxima, narrow)
    if job.k > MOST_BY_LIST then
      by_sorting(job, maxima)
    elseif target.gpu and job.by_width and not narrow then
      by_list(job, maxima, false, SHORT_LIST) -- with less scratch, all of a large batch fits on a GPU at once
    else
      by_list(job, maxima, narrow, LONG_LIST)
    end
  elseif job.k > 0 then
    by_rounds(job)
  end
end

--- In host code: `top.rows` for k = 1 and rows that are not empty, with far less code.
---@param job TopJob without `k` and `sorted`
function selection.best(job)
  local maxima = workspace(job.key_type, job.rows, tiles.count(job.n))
  find_maxima(job, maxima, false)
  for row in groups(job.rows, { threads = #maxima[0] // 4 + 31, max_threads = 256 }) do
    local greatest, first_tile, first = maximum(job.key_type), minimum(i64), minimum(i64)
    for tile in sweep(#maxima[row]) do
      greatest:add(maxima[row][tile])
    end
    local key, best = job.keys(row), greatest:get()
    for tile in sweep(#maxima[row]) do
      first_tile:add(where(maxima[row][tile] == best, tile, i64.highest))
    end
    local start = first_tile:get() * tiles.SIZE
    for i in sweep(min(job.n - start, tiles.SIZE)) do
      first:add(where(key(start + i) == best, i, i64.highest))
    end
    job.placer(row)(i64(0), start + first:get())
  end
end

--- In host code: refuses the call if the output `name` is too narrow for indices below `a.n`.
---@param a table the operator's arguments
---@param name string
function selection.expect_room(a, name)
  expect(a.n <= 1 << 31 or not a[name]:is(i32), name .. " is i32, which cannot hold indices up to {}", a.n - 1)
end

return selection
