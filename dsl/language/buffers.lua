-- Views of tensors, workspace and scratch. Indexing a view gives a smaller view, and at last an element.
-- The IR knows only flat buffers: strides, run-time types and bounds tests are all staged here.

local arguments = require("language.arguments")
local checks = require("language.checks")
local control = require("language.control")
local errors = require("language.errors")
local objects = require("language.objects")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local emit, fail, choose, u64 = trace.emit, errors.fail, control.choose, types.u64

local MAX_RUN = 16

---@class Axis
---@field extent any
---@field lowest any the first valid index, where a view may start before its buffer; nil for 0
---@field stride any nil for 1
---@field place (fun(i: any): any)? the offset of index i, where a stride cannot say it
---@field is_dense (fun(): any)?

---@class Shape what a view hides from indexing
---@field name string
---@field types Type[] the element type, or those it may have at run time
---@field has_type (fun(T: Type): any)?
---@field memory fun(T: Type): Node
---@field is_given (fun(): any)?
---@field address (fun(): any)? of a tensor; past its start, only once its type is known
---@field check_outer fun()? tests the indices that led to this view, which matter only once an element is touched
---@field read_only boolean|"constant"?
---@field scratch Node?
---@field maker Node? a WORKSPACE or SCRATCH
---@field is_named boolean?
---@field offset any
---@field axes Axis[]

local buffers = {}

local View, methods, checked_methods = { is_buffer = true }, {}, {}

---@type table<table, Shape>
local shapes = setmetatable({}, { __mode = "k" })

---@param shape Shape
---@param changes table?
---@return any
function buffers.view(shape, changes)
  local view = setmetatable({}, View)
  shapes[view] = changes and setmetatable(changes, { __index = shape }) or shape
  return view
end

-- The view of all of a buffer that the definition has made.
---@param shape Shape
---@return any
function buffers.whole(shape)
  local view = buffers.view(shape)
  objects.always_true[view] = true
  return view
end

-- Gives a buffer that the definition has just made the name by which the definition knows it, for messages.
---@param x any
---@param name string
function buffers.give_name(x, name)
  local shape = objects.always_true[x] and shapes[x]
  if shape and not shape.is_named then
    shape.name, shape.is_named, (shape.maker or {}).text = name, true, name
  elseif objects.class_of(x) == "List" then
    for column, view in ipairs(x) do
      buffers.give_name(view, ("%s[%d]"):format(name, column))
    end
  end
end

---@param shape Shape
---@param offset any
---@return any
local function moved(shape, offset)
  return shape.offset and shape.offset + offset or offset
end

---@param axis Axis
---@param i any
---@return any
local function place(axis, i)
  return axis.place and axis.place(i) or axis.stride and i * axis.stride or i
end

---@param shape Shape
---@param i any
---@param count integer
---@return any
local function checked_index(shape, i, count)
  i = values.index(i, ("an index into '%s'"):format(shape.name))
  if trace.state.checked then
    if shape.check_outer then
      shape.check_outer()
    elseif shape.is_given then
      checks.assert(shape.is_given(), "'{}' was left out of the call; test a.given first", shape.name)
    end
    local extent, too_low = types.i64(shape.axes[1].extent), values.less(i, shape.axes[1].lowest or 0)
    checks.assert((too_low ~ true) & values.at_most(i, extent - count),
      "index {} is out of bounds for '{}', whose axis has {} elements",
      values.builtins.where(too_low, i, i + count - 1), shape.name, extent)
  end
  return i
end

---@param shape Shape
---@param what string
local function need_elements(shape, what)
  trace.need_kernel(("%s '%s'"):format(what, shape.name))
  if #shape.axes > 1 then
    fail("'%s' has %d more axes here; index each before %s an element", shape.name, #shape.axes, what)
  elseif shape.read_only and what ~= "reading" then
    fail(shape.read_only == "constant" and "'%s' is constant; copy it to scratch to write to it"
      or "'%s' is an input; declare it with inout to write to it", shape.name)
  end
end

-- Stages `access` for each type that the buffer may have.
---@param shape Shape
---@param access fun(T: Type): any
---@param from integer?
---@return any
local function by_type(shape, access, from)
  from = from or 1
  local T = shape.types[from]
  if from == #shape.types then
    return access(T)
  end
  return choose(shape.has_type(T), function() return access(T) end, function()
    return by_type(shape, access, from + 1)
  end)
end

-- Lanes that walk a strided axis get wide accesses when it turns out to be dense.
---@param shape Shape
---@param i Node
---@param access fun(offset: any, note: string?): any the note keeps --hints quiet
---@return any
local function by_layout(shape, i, access)
  local axis, level = shape.axes[1], trace.level() --[[@as Node]]
  if axis.is_dense and level.op == "SWEEP" and i.region and trace.level(i.region) == level then
    return choose(axis.is_dense(), function() return access(moved(shape, i)) end, function()
      return access(moved(shape, place(axis, i)), "strided")
    end)
  end
  return access(moved(shape, place(axis, i)), shape.read_only == "constant" and "looked up" or nil)
end

---@param shape Shape
---@param i any
---@return any
local function load(shape, i)
  need_elements(shape, "reading")
  local widest = shape.types[#shape.types]
  local element = by_layout(shape, checked_index(shape, i, 1), function(offset, note)
    return by_type(shape, function(T)
      return widest(emit({ op = "LOAD", type = T, a = shape.memory(T), b = offset, immediate = 1, text = note }))
    end)
  end)
  element.exact = #shape.types == 1
  return element
end

---@param shape Shape
---@param i any
---@param x any
local function store(shape, i, x)
  need_elements(shape, "writing")
  x = values.typed(shape.types[#shape.types], x)
  by_layout(shape, checked_index(shape, i, 1), function(offset, note)
    by_type(shape, function(T)
      emit({ op = "STORE", type = T, a = shape.memory(T), b = offset, c = values.canonical(T(x)), immediate = 1,
        text = note })
    end)
  end)
end

function View.__index(view, key)
  local shape = shapes[view]
  if key == "type" then
    return shape.types[#shape.types]
  elseif key == "address" and shape.address and (#shape.types == 1 or not shape.offset) then
    return shape.address() + u64(shape.offset or 0) * (shape.types[1].bits // 8)
  elseif type(key) == "string" then
    return checked_methods[key] or fail("a buffer has no '%s'%s", key, errors.suggest(key, methods))
  elseif #shape.axes == 1 then
    return load(shape, key)
  end
  local i = values.index(key, ("an index into '%s'"):format(shape.name))
  return buffers.view(shape, {
    offset = moved(shape, place(shape.axes[1], i)),
    axes = { table.unpack(shape.axes, 2) },
    check_outer = function() checked_index(shape, i, 1) end,
  })
end

function View.__newindex(view, key, x)
  store(shapes[view], key, x)
end

function View.__len(view)
  return shapes[view].axes[1].extent
end

objects.seal(View, function(view)
  return ("the buffer '%s'"):format(shapes[view].name)
end, "index each of its axes", "Tensor")

---@param shape Shape
---@param count any
---@return boolean # whether the run is one access
local function check_run(shape, count)
  if math.type(count) ~= "integer" or count < 1 or count > MAX_RUN then
    fail("a run has 1 to %d elements, not %s", MAX_RUN, values.describe(count))
  end
  return count > 1 and #shape.types == 1 and not shape.axes[1].is_dense
end

function methods.load(view, i, count)
  local shape, run = shapes[view], trace.own({})
  need_elements(shape, "reading")
  local T, whole = shape.types[1], nil
  i = values.index(i, "the start of a run")
  if check_run(shape, count) then
    local offset = moved(shape, checked_index(shape, i, count))
    whole = emit({ op = "LOAD", type = T, a = shape.memory(T), b = offset, immediate = count })
  end
  for j = 0, count - 1 do
    run[j + 1] = whole and emit({ op = "PART", type = T, a = whole, immediate = j, exact = true }) or load(shape, i + j)
  end
  return run
end

function methods.store(view, i, run)
  local shape = shapes[view]
  need_elements(shape, "writing")
  i = values.index(i, "the start of a run")
  if not check_run(shape, #run) then
    for j = 1, #run do
      store(shape, i + (j - 1), run[j])
    end
    return
  end
  local T, elements = shape.types[1], {}
  for j = 1, #run do
    elements[j] = values.canonical(values.typed(T, run[j]))
  end
  local offset = moved(shape, checked_index(shape, i, #run))
  emit({ op = "STORE", type = T, a = shape.memory(T), b = offset, c = trace.list(elements), immediate = #run })
end

for combine, name in ipairs({ "add", "min", "max", "union" }) do
  methods[name] = function(view, i, x)
    local shape = shapes[view]
    need_elements(shape, "updating")
    local T = shape.types[1]
    if #shape.types > 1 or not T.is_integer or T.bits < 32 then
      fail("':%s' works on one type of 32- or 64-bit integers, and '%s' holds %s", name, shape.name, T.name)
    end
    local offset = moved(shape, place(shape.axes[1], checked_index(shape, i, 1)))
    emit({ op = "UPDATE", type = T, a = shape.memory(T), b = offset, c = values.typed(T, x), immediate = combine - 1 })
  end
end

-- Checks that `owner`, a prefix sum or scratch, can be stepped through in index order from here.
---@param owner Node
---@param what string
function buffers.need_index_order(owner, what)
  local level = trace.level() --[[@as table]]
  local home = trace.level(owner.region)
  if level == home then
    return
  elseif level.op ~= "SWEEP" or (trace.level(level.outer) ~= home and owner.op ~= "SCRATCH") then
    fail("%s works in index order, so it must stand in a sweep of the group or tile that declared it", what)
  end
  local region = trace.region --[[@as Region]]
  while region ~= level.body do
    if region.owner.op == "LOOP" then
      fail("%s works in index order, so it cannot stand in a loop inside its sweep", what)
    end
    region.owner.holds_ordered, region = what, region.parent
  end
  level.ordered = level.ordered or {}
  if level.ordered[owner] then
    fail("%s works in index order, so it can stand only once in its sweep; merge the two uses", what)
  elseif next(level.ordered) and next(level.ordered).op ~= owner.op then
    fail("rank cannot share a sweep with a prefix sum or an ordered list; use two sweeps")
  end
  level.ordered[owner] = true
end

---@param view any
---@param i any
---@param ordered boolean
---@return any
function buffers.take(view, i, ordered)
  local shape = shapes[view]
  need_elements(shape, "updating")
  if not shape.scratch or shape.scratch.type ~= types.i32 then
    fail("rank counts in i32 scratch, such as histogram(bins), and '%s' is not that", shape.name)
  elseif trace.level() == trace.level(shape.scratch.region) then
    local before = view[i]
    view[i] = before + 1
    return before
  elseif ordered then
    buffers.need_index_order(shape.scratch, "rank")
  end
  local offset = moved(shape, checked_index(shape, i, 1))
  return emit({ op = "TAKE", type = types.i32, a = shape.scratch, b = offset, immediate = ordered and 1 or 0 })
end

function methods.rank(view, digit, options)
  return buffers.take(view, digit, (options or {}).ordered ~= false)
end

function methods.from(view, i)
  local shape = shapes[view]
  local axis = shape.axes[1]
  i = values.index(i, "the start of a view")
  local rest = { extent = axis.extent - i, stride = axis.stride, is_dense = axis.is_dense }
  rest.lowest = trace.state.checked and values.builtins.max((axis.lowest or 0) - i, 0) or nil
  if axis.place then
    rest.place = function(j) return axis.place(i + j) - i end
  end
  local offset = moved(shape, axis.place and i or place(axis, i))
  return buffers.view(shape, { offset = offset, axes = { rest, table.unpack(shape.axes, 2) } })
end

function methods.is_dense(view)
  local axes = shapes[view].axes
  return not axes[#axes].is_dense or axes[#axes].is_dense()
end

function methods.dense(view)
  local shape = shapes[view]
  local axes = { table.unpack(shape.axes) }
  checks.assert(methods.is_dense(view), "'{}' is not dense; test :is_dense() first", shape.name)
  axes[#axes] = { extent = axes[#axes].extent, lowest = axes[#axes].lowest }
  return buffers.view(shape, { axes = axes })
end

function methods.is(view, T)
  local shape = shapes[view]
  for _, choice in ipairs(shape.types) do
    if choice == T then
      return #shape.types == 1 or shape.has_type(T)
    end
  end
  return false
end

function methods.as(view, T)
  local shape = shapes[view]
  local matches = false
  for _, choice in ipairs(shape.types) do
    if types.is_stored(T) and choice.bits == T.bits and (shape.has_type or choice == T) then
      matches = #shape.types == 1 or not trace.state.checked or shape.has_type(choice) | matches
    end
  end
  if not matches then
    fail("'%s' never holds %s, nor a type of its width", shape.name, values.describe(T))
  end
  checks.assert(matches, "the elements of {} are not as wide as {}; test :is() first", shape.name, T.name)
  return buffers.view(shape, { types = { T } })
end

checked_methods = arguments.methods(methods, "Tensor", "buffer")

-- A word of the tombola_frame, read once at the start of the host code.
---@param word integer
---@return any
function buffers.slot(word)
  local state = trace.state
  state.slots[word] = state.slots[word] or emit({ op = "SLOT", type = u64, immediate = word }, state.prologue)
  return state.slots[word]
end

return buffers
