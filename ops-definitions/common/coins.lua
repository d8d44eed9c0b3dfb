-- What Bernoulli fills and dropout share, whichever stream tosses their coins.
local dtypes = require "common.dtypes"
local lists = require "tombola.lists"

local coins = {}

--- Stores booleans as 1 and 0 in a tensor of any type. Where `valid` is false it stores the mark of bad data.
---@param place Place
---@param out Tensor
---@param heads Value[]
---@param valid? Value[]
function coins.store(place, out, heads, valid)
  dtypes.switch(out, { u8, f32, u32, u64, u16, f16, bf16, f64 }, function(T)
    local Wide = T.is_float and (T == f64 and f64 or f32) or (T == u64 and u64 or u32)
    place.store(out:as(T), lists.map(heads, function(head, j)
      local value = where(head, Wide(1), Wide(0))
      if valid then
        return T(where(valid[j], value, T.is_float and 0 / 0 or Wide.highest))
      end
      return dtypes.number(T, value)
    end))
  end)
end

--- The probability of a Bernoulli fill.
---@return table
function coins.probability()
  return per_row("p", f64, "n", { min = 0, max = 1, doc = "The chance of a 1: one value, or one for each element." })
end

---@return table
function coins.bad_data()
  return { cause("bad_p", "p is not between 0 and 1"), status("status", "n") }
end

--- Tosses each element's coin with its own entry of the tensor `a.p`, which `toss` gets as an f32 or an f64.
---@param a table
---@param place Place
---@param words Value[]
---@param toss fun(word: Value, p: Value): Value
function coins.toss_each(a, place, words, toss)
  local function flags()
    return lists.map(words, function()
      return variable(false)
    end)
  end
  local heads, valid = flags(), flags()
  dtypes.switch(a.p.tensor, { f32, f64 }, function(T)
    for j, p in ipairs(place.load(a.p.tensor:as(T))) do
      heads[j]:set(toss(words[j], p))
      valid[j]:set((p >= 0) & (p <= 1))
    end
  end)
  heads, valid = lists.values(heads), lists.values(valid)
  coins.store(place, a.out, heads, valid)

  local all_valid = true
  for j = 1, #valid do
    all_valid = valid[j] & all_valid
  end
  if not all_valid then
    for j in range(#valid) do
      if not lists.pick(valid, j) then
        reject(place.index + j, "bad_p")
      end
    end
  end
end

--- The arguments of dropout.
---@return table
function coins.dropout_arguments()
  return {
    generator("gen"),
    output("out", dtypes.floats, { "n" }, { strided = true }),
    input("x", dtypes.floats, { "n" }, { strided = true, like = "out", alias = "out", doc = "May be out itself." }),
    scalar("p", f64, { min = 0, max = 1, doc = "The chance that an element is dropped." }),
    output("mask", u8, { "n" }, { strided = true, optional = true, boolean = true, doc = "1 where x was kept." }),
  }
end

---@param a table
---@return Value boolean
function coins.dropout_is_dense(a)
  return a.out:is_dense() & a.x:is_dense() & (a.mask:is_dense() | not a.given.mask)
end

--- Writes `apply(x, kept, T)` to out, and the mask if there is one. x comes as an f32, or an f64 if T is.
---@param a table
---@param place Place
---@param kept Value[]
---@param apply fun(x: Value, kept: Value, T: Type): Value
function coins.drop(a, place, kept, apply)
  dtypes.switch(a.out, { f32, f16, bf16, f64 }, function(T)
    place.store(a.out:as(T), lists.map(place.load(a.x:as(T)), function(x, j)
      return T(apply(T == f64 and x or f32(x), kept[j], T))
    end))
  end)
  if a.given.mask then
    dtypes.store(place, a.mask, { u8 }, kept)
  end
end

return coins
