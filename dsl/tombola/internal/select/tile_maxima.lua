-- A CPU's way to the maxima of many tiles of f32 or u32. Reducing a register to one number takes more instructions than
-- reading a tile does. So each tile is only folded to a register's width, and then neighbours are paired, level by
-- level, which keeps all lanes busy.
local tile_maxima = {}

local WIDTH, TILES_AT_ONCE = 16, 16

--- The bits of the greatest, or of a NaN if there is one. As bits they are stored without a second test for NaN.
---@param values Value[] a power of two of f32, or of their bits
---@return Value
local function greatest_float(values)
  local function fold(first, last)
    if first == last then
      local value = values[first].type == f32 and values[first] or bitcast(f32, values[first])
      return value, value ~= value
    end
    local middle = (first + last) // 2
    local left, left_has_nan = fold(first, middle)
    local right, right_has_nan = fold(middle + 1, last)
    return max(left, right), left_has_nan | right_has_nan
  end
  local number, has_nan = fold(1, #values)
  return has_nan and u32(u32.highest) or number_bits(number)
end

---@param values Value[]
---@return Value
local function greatest_word(values)
  local word = values[1]
  for number = 2, #values do
    word = max(word, values[number])
  end
  return word
end

--- For `tiles.pass`: on a CPU, calls `record(tile, best)` for whole tiles. `best` is as `maximum(Key)` gives it.
---@param Key Type f32 or u32
---@param size integer of a tile: a power of two from 32 on
---@param read fun(index: Value): Value a Key
---@param record fun(tile: Value, best: Value) runs in a sweep
---@return ManyTiles?
function tile_maxima.maxima(Key, size, read, record)
  local greatest = Key == f32 and greatest_float or greatest_word
  local function visit(first, count)
    local levels = scratch(u32, 2 * WIDTH * TILES_AT_ONCE)
    for start in range(first, first + count, TILES_AT_ONCE) do
      local tiles = min(first + count - start, TILES_AT_ONCE)
      for tile in sweep(tiles) do
        for i in sweep(WIDTH) do
          local column = {}
          for offset = 0, size - 1, WIDTH do
            table.insert(column, read((start + tile) * size + offset + i))
          end
          levels[tile * WIDTH + i] = greatest(column)
        end
      end
      local from, length = i64(0), tiles * WIDTH
      while length > 2 * tiles do
        for i in sweep(length >> 1) do
          levels[from + length + i] = greatest(levels:load(from + 2 * i, 2))
        end
        from, length = from + length, length >> 1
      end
      for tile in sweep(tiles) do
        local best = greatest(levels:load(from + 2 * tile, 2))
        record(start + tile, Key == f32 and bitcast(f32, best) + 0 or best) -- never -0
      end
    end
  end
  return not target.gpu and visit or nil
end

return tile_maxima
