-- The memory that a definition asks for: workspace, which lasts for the call, and scratch, which belongs to a group or
-- a tile. Each is dense, and is used through a view of buffers.lua.

local buffers = require("language.buffers")
local errors = require("language.errors")
local iteration = require("language.iteration")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local emit, fail = trace.emit, errors.fail

local SPOILED = 16 -- elements after a store to `appended` scratch: IR_SPOILED

local allocation = {}

---@param name string
---@param T any
---@param extents any[]
---@param allocate fun(count: any, row_length: any): Node
---@param spare integer? elements that follow each row
---@return any
local function dense_buffer(name, T, extents, allocate, spare)
  if not types.is_stored(T) or #extents == 0 then
    fail("%s takes an element type and its extents, as in %s(f32, 256)", name, name)
  end
  local axes, count = {}, nil
  for i = #extents, 1, -1 do
    axes[i] = { extent = extents[i], stride = count }
    count = count and count * extents[i] or spare and extents[i] + spare or extents[i]
  end
  local node = allocate(count, axes[1].stride or 1)
  node.text = errors.named_by_line(name)
  return buffers.whole({ name = node.text, types = { T }, axes = axes, scratch = node.op == "SCRATCH" and node or nil,
    maker = node, memory = function() return node end })
end

function allocation.workspace(T, ...)
  trace.need_host("workspace")
  local extents, rough = { ... }, types.f64(1)
  for i, extent in ipairs(extents) do
    extents[i] = values.builtins.max(values.index(extent, "an extent"), 0)
    rough = i > 1 and rough * types.f64(extents[i]) or rough
  end
  return dense_buffer("workspace", T, extents, function(_, row_length)
    -- The instruction tests its own product, and only when the call is planned.
    if #extents > 2 then
      row_length = values.builtins.where(values.less(2.0 ^ 62, rough), math.maxinteger, row_length)
    end
    return emit({ op = "WORKSPACE", type = T, a = types.i64(extents[1]), b = types.i64(row_length) })
  end)
end

-- Scratch and accumulators belong to a group or a tile.
---@param what string
function allocation.need_group(what)
  trace.need_kernel(what)
  local level = trace.level() --[[@as table]]
  if level.op == "SWEEP" then
    iteration.make_tiles(level, what .. " cannot be used in an inner sweep; move it out to the tile or the group")
  end
end

function allocation.scratch(T, ...)
  allocation.need_group("scratch")
  local extents, size = { ... }, 1.0
  local options = type(extents[#extents]) == "table" and not getmetatable(extents[#extents]) and table.remove(extents)
  local appended = options and options.appended
  for i, extent in ipairs(extents) do
    extents[i] = type(extent) == "number" and math.tointeger(extent)
    if not extents[i] or extent < 1 then
      fail("the size of scratch is fixed at build time, and must be positive, not %s; use workspace",
        values.describe(extent))
    end
    size = size * extent
  end
  if size > 1 << 20 then
    fail("scratch of %.0f elements is too large; use workspace", size)
  end
  return dense_buffer("scratch", T, extents, function(count)
    return emit({ op = "SCRATCH", type = T, immediate = count | (appended and 1 << 32 or 0) })
  end, appended and SPOILED or nil)
end

return allocation
