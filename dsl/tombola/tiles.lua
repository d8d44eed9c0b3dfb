-- The shape that selection and sampling share: one pass at memory speed reduces each tile of a row to a number or
-- two, and then one group per row works from those. The tuning of both launches is here.
local tiles = {}

--- The base-2 logarithm of `tiles.SIZE`.
tiles.SHIFT = 7
--- How many entries a tile has: 128.
tiles.SIZE = 1 << tiles.SHIFT

local LOADS_IN_FLIGHT, WARP = 4, 32
local MOST_TILES = (1 << 31) - 256

--- Blames the library's caller unless `number` is a power of two at build time.
---@param what string
---@param number any
---@param least integer
---@param most integer
local function expect_power(what, number, least, most)
  if math.type(number) ~= "integer" or number & (number - 1) ~= 0 or number < least or number > most then
    error(("%s must be a power of two from %d to %d at build time, not %s"):format(what, least, most,
      is_staged(number) and "a staged value" or tostring(number)), 3)
  end
end

--- How many tiles a row has. The bound, which `tiles.pass` enforces, lets the compiler count them in 32 bits.
---@param n Value
---@param shift? Value|integer tiles have 2^shift entries, by default 128
---@return Value
function tiles.count(n, shift)
  return min(max(((n - 1) >> (shift or tiles.SHIFT)) + 1, 0), MOST_TILES)
end

--- How many entries a tile has, which is fewer than 128 only for a row's last.
---@param n Value
---@param tile Value
---@return Value
function tiles.length(n, tile)
  return where(tile < n >> tiles.SHIFT, tiles.SIZE, n & (tiles.SIZE - 1))
end

--- The hints for reading tiles of `size` elements, each of `bits` bits, in one turn where possible.
---@param bits integer
---@param size integer
---@param streaming? boolean for a reading of whole rows, which should leave what is written about them in the cache
---@return table outer for the sweep over tiles
---@return table inner for the sweep within one
function tiles.hints(bits, size, streaming)
  expect_power("the size of a tile", size, 32, tiles.SIZE)
  if not target.gpu then
    return {}, { unroll = math.min(size // 16, bits == 64 and 2 or 8) }
  end
  local width = math.min(128 // bits, 8)
  local team = math.max(size // (width * LOADS_IN_FLIGHT), 2)
  return { team = team }, { width = width, unroll = size // (width * team), streaming = streaming }
end

--- In a group: sweeps over `count` items, such as what is known of a row's tiles. A GPU thread has several loads in
--- flight, and to fill its turn it may visit the last item again, with `is_new` false.
---@param count Value
---@param in_flight integer
---@param visit fun(item: Value, is_new: Value|boolean)
function tiles.glance(count, in_flight, visit)
  expect_power("in_flight", in_flight, 1, 16)
  if not target.gpu then
    for item in sweep(count) do
      visit(item, true)
    end
    return
  end
  local turn = WARP * in_flight
  for item in sweep((count + (turn - 1)) & -turn, { width = 1, unroll = in_flight }) do
    visit(min(item, count - 1), item < count)
  end
end

---@alias OneTile fun(tile: Value, length: Value, hints: table)
---@alias ManyTiles fun(first: Value, count: Value) takes all of a piece's whole tiles at once
---@alias EachTile fun(bits: integer, visit: OneTile, visit_many?: ManyTiles)

--- In host code: launches the pass over all tiles. `body(row, each_tile)` runs for each piece of a row, and calls
--- `each_tile` once it knows the width of the row's elements.
---@param rows Value
---@param n Value
---@param size integer the size of a tile: 32, 64 or 128
---@param body fun(row: Value, each_tile: EachTile)
---@param share? Value elements for each GPU thread of a large input: 16 by default, and 32, 64 or 128 if instructions
--- set the pace rather than memory, as they do with 16-bit elements
function tiles.pass(rows, n, size, body, share)
  expect_power("the size of a tile", size, 32, tiles.SIZE)
  -- Small pieces spread a few rows over the whole GPU, and large ones share the cost of starting a group.
  local piece, threads = i64(16384), i64(256)
  if target.gpu then
    local most = where(rows * n <= 1 << 22, i64(16), where(rows * n <= 1 << 25, i64(32), 128))
    share = min(max(i64(share or 16), 16), most)
    threads = where((share == 16) & (rows * n > 1 << 22), threads, 128)
    piece = threads * share
  end
  threads = min(n // 16 + 31, threads)
  local per_piece, whole_tiles = piece // size, n // size
  local whole_parts = ceil_div(whole_tiles, per_piece)
  expect(whole_tiles < MOST_TILES, "a row has {} entries, and the limit is {}", n, MOST_TILES * size - 1)
  -- A short last tile has a group of its own, so that the others' length is a constant.
  local launch = { threads = threads, max_threads = 1024, blocks = 1, name = "tile_pass" }
  for row, part in groups(rows, whole_parts + i64(n % size > 0), launch) do
    body(row, function(bits, visit, visit_many)
      local outer, inner = tiles.hints(bits, size, true)
      local first = i32(part) * i32(per_piece)
      if rarely(part == whole_parts) then
        visit(whole_tiles, n & (size - 1), target.gpu and { width = 1 } or {})
      elseif visit_many then
        visit_many(i64(first), i64(min(i32(whole_tiles) - first, i32(per_piece))))
      else
        for step in sweep(min(i32(whole_tiles) - first, i32(per_piece)), outer) do
          -- A GPU adds faster in 32 bits, but a CPU's lanes would then gather what is known of the tiles.
          visit(target.gpu and i64(u32(first) + u32(step)) or i64(u32(first)) + step, size, inner)
        end
      end
    end)
  end
end

--- The options of a launch with one group per row: as many threads as let all rows run at once. A multiprocessor
--- runs 1,024 threads of a kernel with many registers.
---@param rows Value
---@param n Value
---@return table
function tiles.row_groups(rows, n)
  local share = where(rows <= device.processors, i64(1024), where(rows <= 2 * device.processors, i64(512), 256))
  share = where(rows <= 4 * device.processors, share, 128)
  return { threads = min(share, max(n // 16, 64)), max_threads = 1024 }
end

---@param rows Value
---@param n Value
---@param most integer threads in a group, unless the row is very long
---@return table
local function capped_row_groups(rows, n, most)
  local options = tiles.row_groups(rows, n)
  options.threads = min(options.threads, max(n // 512, most))
  return options
end

--- As `row_groups`, for a kernel that lists some 50 to 80 tiles, and has work for eight threads in each.
---@param rows Value
---@param n Value
---@return table
function tiles.listing_row_groups(rows, n)
  return capped_row_groups(rows, n, 640)
end

--- The same for a kernel with much work for each thread, which gains by running only some of the rows at once.
---@param rows Value
---@param n Value
---@return table
function tiles.busy_row_groups(rows, n)
  return tiles.listing_row_groups(min(rows, 4 * device.processors), n)
end

--- The same for a kernel that reads only a few tiles. Each further warp would repeat all its sequential code.
---@param rows Value
---@param n Value
---@return table
function tiles.light_row_groups(rows, n)
  return capped_row_groups(rows, n, 384)
end

return tiles
