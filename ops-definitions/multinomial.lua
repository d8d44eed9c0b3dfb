local categorical = require "tombola.categorical"
local dtypes = require "common.dtypes"
local elementary = require "tombola.math"
local selection = require "tombola.select"
local stream = require "tombola.stream"
local tiles = require "tombola.tiles"

-- From this many samples a row on, a table of running sums costs less than reading a tile for each.
local MANY_SAMPLES = 33
local GPU_SAMPLES_PER_GROUP, CPU_SAMPLES_PER_GROUP = 2560, 1024

---@param row Value
---@param has_bad_weight Value
---@param has_too_few Value
---@return Value is_good
local function judge(row, has_bad_weight, has_too_few)
  if has_bad_weight then
    reject(row, "bad_weight")
  elseif has_too_few then
    reject(row, "too_few_weights")
  else
    accept(row)
  end
  return not (has_bad_weight | has_too_few)
end

---@param a table
---@param F Type
---@param types Type[] those that are read as F
local function with_replacement(a, F, types)
  local weights, many = categorical.new(a.rows, a.n), a.samples >= MANY_SAMPLES
  local within, good = workspace(u64, a.rows, where(many, a.n, 0)), workspace(u8, a.rows)

  local function reader(row)
    local view = a.weights[row]
    return function(i)
      return dtypes.read(view, types, i, F)
    end
  end
  local function random_pair(row, sample)
    return table.unpack(stream.wide(stream.at(a.gen, row * a.samples + sample)(0)))
  end

  tiles.pass(a.rows, a.n, tiles.SIZE, function(row, each_tile)
    local view = a.weights[row]
    dtypes.switch(a.weights, types, function(T)
      local function weight(i)
        return F(view:as(T)[i])
      end
      each_tile(T.bits, function(tile, length, hints)
        weights:measure(row, F, weight, tile, length, hints)
      end, weights:measure_many(row, F, weight))
    end)
  end, where(a.weights:is(f16) | a.weights:is(bf16), i64(128), 16))

  for row in groups(a.rows, tiles.light_row_groups(a.rows, a.n)) do
    local is_good, weight = judge(row, weights:close(row)), reader(row)
    good[row] = u8(is_good)
    for sample in sweep(where(many, 0, a.samples)) do
      a.indices[row][sample] = is_good and weights:draw(row, weight, random_pair(row, sample)) or -1
    end
  end

  if many then
    for row, part in groups(a.rows, ceil_div(a.n, 8 * tiles.SIZE)) do
      local weight = reader(row)
      for step in sweep(min(tiles.count(a.n) - 8 * part, 8)) do
        weights:tabulate(row, weight, 8 * part + step, within[row])
      end
    end
    local parts = ceil_div(a.samples, target.gpu and GPU_SAMPLES_PER_GROUP or CPU_SAMPLES_PER_GROUP)
    local share = ceil_div(a.samples, parts)
    for row, part in groups(a.rows, parts, { threads = (share >> 1) + 63, max_threads = 1024 }) do
      local first, indices, is_good = part * share, a.indices[row], good[row] == 1
      local look_up = weights:open_table(row, within[row])
      for j in sweep(min(a.samples - first, share), { width = 1 }) do
        indices[first + j] = is_good and look_up(random_pair(row, first + j)) or -1
      end
    end
  end
  a.gen:advance(4 * a.rows * a.samples)
end

--- An integer that ranks as weight / E does, E being exponential. The exponents are added apart, so nothing overflows.
---@param weight Value an f64
---@param random Value a u64
---@return Value key 0 for a zero weight
local function arrival_key(weight, random)
  local u = (f32(u32(random >> 32)) + (f32(u32(random)) + 0.5) * 2.0 ^ -32) * 2.0 ^ -32
  local bits = categorical.bits_of(weight)
  local exponent, significand = categorical.split(f64, bits)
  local ratio = f32(i32(significand >> 40)) * 2.0 ^ -23 / -elementary.log1p(-min(u, 1 - 2.0 ^ -24))
  return where(bits == 0, 0, (u64(exponent + 2048) << 23) + u64(bitcast(u32, ratio)))
end

---@param a table
local function without_replacement(a)
  local blocks, good = (a.n + 1) >> 1, workspace(u8, a.rows)
  for row in groups(a.rows, tiles.row_groups(a.rows, a.n)) do
    local weights, bad, positive = a.weights[row], union(u32), sum(i64)
    for i in sweep(a.n, { width = 4 }) do
      local bits, limit = categorical.bits_of(weights[i])
      bad:add(u32(bits >= limit))
      positive:add(i64(bits > 0))
    end
    good[row] = u8(judge(row, bad:get() ~= 0, positive:get() < a.samples))
  end

  selection.rows {
    rows = a.rows, n = a.n, k = a.samples, sorted = true, key_type = u64,
    keys = function(row)
      local weights = a.weights[row]
      return function(i)
        local pair = stream.wide(stream.at(a.gen, row * blocks + (i >> 1))(0))
        return arrival_key(weights[i], where(i & 1 == 0, pair[1], pair[2]))
      end
    end,
    placer = function(row)
      return function(position, i)
        a.indices[row][position] = where(good[row] == 1, i, -1)
      end
    end,
  }
  a.gen:advance(4 * a.rows * blocks)
end

op "multinomial" {
  doc = "Draws classes in proportion to their weights, which need not be normalised. The number of samples is the "
    .. "output's last extent. A zero weight is never drawn. Without replacement, samples come in the order drawn.",
  generator("gen"),
  input("weights", dtypes.floats, { "rows", "n" }, { strided = true }),
  output("indices", index, { "rows", "samples" }, { strided = true }),
  scalar("replacement", boolean, { default = false }),
  cause("bad_weight", "a weight is negative, NaN or infinite"),
  cause("too_few_weights", "too few weights are positive"),
  status("status", "rows"),

  body = function(a)
    expect(a.replacement and a.n > 0 or a.samples <= a.n,
      "indices asks for {} samples of only {} classes", a.samples, a.n)
    selection.expect_room(a, "indices")
    if a.samples == 0 then
      for row in groups(where(a.given.status, a.rows, 0), { threads = 32 }) do
        accept(row)
      end
    elseif a.replacement or a.samples == 1 then
      dtypes.by_arithmetic(a.weights, function(F, types)
        with_replacement(a, F, types)
      end)
    else
      without_replacement(a)
    end
  end,
}
