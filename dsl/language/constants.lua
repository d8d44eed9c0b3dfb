-- `constants(T, values)`: a table that is fixed at build time, and that kernels read like an input tensor.

local host = require("host")
local buffers = require("language.buffers")
local errors = require("language.errors")
local trace = require("language.trace")
local types = require("language.types")

local fail = errors.fail

local MAX_BYTES = 1 << 22
local ALIGNMENT = 16 -- a table's length too, so that the widest access stays inside it

---@param T Type
---@param list table
---@param axes Axis[]
---@param depth integer
---@param packed string[]
local function pack(T, list, axes, depth, packed)
  if type(list) ~= "table" or #list ~= axes[depth].extent then
    fail("the rows of constants must all be lists of the same length")
  end
  for _, x in ipairs(list) do
    if depth < #axes then
      pack(T, x, axes, depth + 1, packed)
    elseif type(types.plain(x)) ~= "number" then
      fail("the rows of constants must all be lists of the same length")
    else
      packed[#packed + 1] = string.pack("<i8", types.bits_of(T, types.plain(x))):sub(1, T.bits // 8)
    end
  end
end

---@param T Type
---@param list table numbers, or lists of one length for more axes
---@return Tensor
return function(T, list)
  if not types.is_stored(T) or T.is_storage then
    fail("constants are of an integer type, f32 or f64, not %s", T.name)
  end
  local axes, inner, packed = {}, list, {}
  while type(types.plain(inner)) == "table" do
    axes[#axes + 1], inner = { extent = #inner }, inner[1]
  end
  local stride = 1
  for i = #axes, 1, -1 do
    axes[i].stride, stride = i < #axes and stride or nil, stride * axes[i].extent
  end
  if stride == 0 or stride * T.bits // 8 > MAX_BYTES then
    fail("constants have from 1 element to %d MB, and these have %d elements", MAX_BYTES >> 20, stride)
  end
  pack(T, list, axes, 1, packed)
  local bytes = table.concat(packed)
  bytes = bytes .. ("\0"):rep(-#bytes % ALIGNMENT)
  local shape = { name = errors.named_by_line("constants"), types = { T }, axes = axes, read_only = "constant" }
  function shape.memory()
    local address = trace.emit({ op = "CONSTANTS", type = types.u64, bytes = bytes, immediate = #bytes })
    local unwritten = host.abi.max_arguments + 2 -- a class of memory that no argument belongs to
    return trace.emit({ op = "TENSOR", type = T, a = address, immediate = unwritten, text = shape.name })
  end
  return buffers.whole(shape)
end
