-- The loop behind random.elements.
local chunks = require "language.chunks"
local parameters = require "tombola.internal.random.parameters"
local supplies = require "tombola.internal.random.supplies"
local tuning = require "tombola.internal.tuning"

---@param gen Generator
---@param rows? Value
---@param n Value
---@param options RandomElementsOptions
---@param new_source fun(supply: Supply): Source
---@return table
return function(gen, rows, n, options, new_source)
  local count = max(i64(n), 0) * max(i64(rows or 1), 0)
  local first = i64(parameters.integer(options.first or 0, "first", 0))
  local total = i64(parameters.integer(options.total or first + count, "total", 0))
  if options.first ~= nil or options.total ~= nil then
    expect((first >= 0) & (first <= total - count),
      "the slice of {} elements from {} does not lie within a total of {}", count, first, total)
  end
  local schedule = tuning.random_elements()
  local function shared_hints(T)
    return tuning.fills().hints[(T.bits == 64 or options.unroll ~= nil) and "medium" or "light"]
  end
  local tables = { are_worthwhile = target.gpu and count >= schedule.least_for_table }
  return chunks {
    rows = rows,
    n = n,
    name = options.name,
    twin_name = "by_table",
    size = function(is_twin)
      return supplies.chunk_size(tables, is_twin)
    end,
    threads = schedule.threads,
    groups_per_processor = schedule.groups_per_processor,
    most = schedule.most,
    hints = { unroll = options.unroll, width = options.width },
    tune = schedule.by_cost,
    enter = function(chunk)
      local place = chunk.before(function()
        local start = first + chunk.first + (rows ~= nil and chunk.row * n or 0)
        return { gen = gen, first = start, is_aligned = options.first == nil and rows == nil, hints = shared_hints }
      end)
      local i, source = chunk.first + chunk.index, new_source(supplies.packed(chunk, place, tables))
      if rows ~= nil then
        return chunk.row, i, source
      end
      return i, source
    end,
    after = function()
      gen:advance(4 * total) -- in words, which is refused while a random.source waits to be passed
    end,
  }
end
