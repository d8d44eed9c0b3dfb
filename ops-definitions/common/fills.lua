-- What the native fills share: their arguments, their slices, and the way their elements take words from the stream.
local distributions = require "tombola.distributions"
local dtypes = require "common.dtypes"
local fill = require "tombola.fill"
local lists = require "tombola.lists"
local stream = require "tombola.stream"

local fills = {}

local MOST_ELEMENTS = 1 << 60

---@param types string|Type|Type[]
---@param options? { any_sign?: boolean, boolean?: boolean }
---@return table
function fills.out(types, options)
  options = options or {}
  return output("out", types, { "n" },
    { strided = true, any_sign = options.any_sign, boolean = options.boolean, doc = "Filled in row-major order." })
end

---@return table
function fills.slice()
  return {
    scalar("first", i64, { default = 0, min = 0, max = MOST_ELEMENTS, doc = "Where out starts in a larger tensor." }),
    scalar("total", i64, {
      optional = true,
      min = 0,
      max = MOST_ELEMENTS,
      doc = "The size of that tensor, by which the generator advances. By default it ends where out does.",
    }),
  }
end

--- Checks the slice, and returns the size of the whole.
---@param a table
---@return Value
function fills.total(a)
  local total = where(a.given.total, a.total, a.first + a.n)
  expect(a.first + a.n <= total, "first is {} and out has {} elements, but total is only {}", a.first, a.n, total)
  return total
end

---@class NativeFill
---@field word Type u32 or u64: what one element takes from the stream
---@field values? fun(words: Value[]): Value[] turns a block's words into as many values; by default they stay
---@field retrying? fun(draw: fun(attempt?: Value): Value[]): Value[] the same, for a method that may ask for more
---@field emit fun(place: Place, values: Value[])
---@field hints? table
---@field name? string of the kernel; by default that of `word`
---@field advance? integer words that the generator moves for each element, if not those that it takes
---@field others_dense? Value for operators with more tensors than `out`

--- Launches a fill and advances the generator.
---@param a table
---@param plan NativeFill
function fills.run(a, plan)
  local total = fills.total(a)
  fill.blocks {
    n = a.n,
    first = a.first,
    size = 128 // plan.word.bits,
    dense = a.out:is_dense() & (plan.others_dense == nil or plan.others_dense),
    hints = plan.hints or fill.hints("light"),
    emit = plan.emit,
    name = plan.name or plan.word.name,
    open = function(block)
      local blocks, room = stream.at(a.gen, block)
      return function(step)
        local function draw(attempt)
          local words = blocks(step, attempt)
          return plan.word == u64 and stream.wide(words) or words
        end
        if plan.retrying then
          return plan.retrying(draw)
        end
        return plan.values and plan.values(draw()) or draw()
      end, room
    end,
  }
  a.gen:advance(total * (plan.advance or plan.word.bits // 32))
end

---@class FloatFill
---@field values fun(words: Value[]): Value[] never NaN
---@field name? string of the kernel
---@field advance? integer as for a NativeFill
---@field lowest? Value
---@field highest? Value
---@field may_stray? Value whether a value can lie outside those limits, and has to be held within them
---@field quick? { values: (fun(words: Value[]): Value[]), is_same: Value } a CPU's form for f32 that cannot stray

---@param a table
---@param F Type
---@param types Type[] that out may have
---@param plan FloatFill
local function run_floats(a, F, types, plan)
  fills.run(a, {
    name = plan.name or F.name,
    word = F.unsigned,
    advance = plan.advance,
    values = plan.values,
    emit = function(place, values)
      if plan.may_stray ~= nil then
        local held = lists.map(values, function(x) return variable(x) end)
        local hint = target.gpu and boolean or rarely -- without which a CPU would clamp every value
        if hint(plan.may_stray) then
          for j, value in ipairs(values) do
            held[j]:set(min(max(value, plan.lowest), plan.highest))
          end
        end
        values = lists.values(held)
      end
      dtypes.store(place, a.out, types, values)
    end,
  })
end

--- A fill of floats. `prepare(F)` runs in host code, with the type to compute in.
---@param a table
---@param prepare fun(F: Type): FloatFill
function fills.floats(a, prepare)
  dtypes.by_arithmetic(a.out, function(F, types)
    local plan = prepare(F)
    if not target.gpu and F == f32 and plan.quick and plan.quick.is_same and a.out:is(f32) and not plan.may_stray then
      run_floats(a, F, { f32 }, { name = "f32_quick", values = plan.quick.values })
    else
      run_floats(a, F, types, plan)
    end
  end)
end

--- Makes a function of a block's words from a function of one standard normal.
---@param sample fun(z: Value): Value
---@return fun(words: Value[]): Value[]
function fills.each_normal(sample)
  return function(words)
    local values = {}
    for j = 1, #words, 2 do
      local first, second = distributions.normal_pair(words[j], words[j + 1])
      values[j], values[j + 1] = sample(first), sample(second)
    end
    return values
  end
end

--- Makes a function of a block's words from a function of one word.
---@param sample fun(word: Value): Value
---@return fun(words: Value[]): Value[]
function fills.each(sample)
  return function(words)
    return lists.map(words, function(word)
      return sample(word)
    end)
  end
end

return fills
