-- Up to 1,024 winners. One pass finds each tile's greatest key. Then one group for each row lists the few entries that
-- can win, and sorts them.
local candidates = require "tombola.internal.select.candidates"
local order = require "tombola.internal.select.order"
local sort = require "tombola.sort"
local tile_maxima = require "tombola.internal.select.tile_maxima"
local tiles = require "tombola.tiles"
local tuning = require "tombola.internal.tuning"

local by_list = { MOST = 1024 }

local LONG_LIST = { entries = 1536, tiles = 1152, words = 1152 }
local SHORT_LIST = { entries = 256, tiles = 256, words = 1024 }

---@return integer
local function most_with_wide_tiles()
  return tuning.select().most_with_wide_tiles
end

--- Launches the pass that finds each tile's greatest key.
---@param job Selection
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
        job.for_maxima(row, reduce)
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

---@param job Selection
---@param maxima Tensor
---@param narrow Value|boolean
---@param capacity table
local function list_and_sort(job, maxima, narrow, capacity)
  local Key, k = job.key_type, job.k
  local launch = tiles.listing_row_groups(job.rows, job.n)
  local is_long = k > most_with_wide_tiles()
  launch.threads = where(is_long, max(tiles.row_groups(job.rows, job.n).threads, 256), launch.threads)
  launch.name, launch.blocks = "by_list", 1
  local most, shift = where(is_long, i64(capacity.entries), 256), where(narrow, i64(0), i64(2))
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

--- In host code: room for the maxima of tiles.
---@param job Selection
---@return Tensor
function by_list.workspace(job)
  return workspace(job.key_type, job.rows, where(job.k > most_with_wide_tiles(), tiles.count(job.n, 5),
    max(tiles.count(job.n), min(tiles.count(job.n, 5), 8 * min(max(job.k, 0), most_with_wide_tiles())))))
end

--- In host code: hands each row's winners to `job.placer`.
---@param job Selection
---@param maxima Tensor
function by_list.rows(job, maxima)
  local narrow = job.k > most_with_wide_tiles() or job.n < 2 * tiles.SIZE * job.k
  find_maxima(job, maxima, narrow)
  if target.gpu and job.by_width and not narrow then
    list_and_sort(job, maxima, false, SHORT_LIST) -- with less scratch, all of a large batch fits on a GPU at once
  else
    list_and_sort(job, maxima, narrow, LONG_LIST)
  end
end

--- In host code: the same for one winner, which needs no list.
---@param job Selection
function by_list.best(job)
  local maxima = workspace(job.key_type, job.rows, tiles.count(job.n))
  find_maxima(job, maxima, false)
  for row in groups(job.rows, { threads = #maxima[0] // 4 + 31, max_threads = 256, blocks = 1, name = "best" }) do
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

return by_list
