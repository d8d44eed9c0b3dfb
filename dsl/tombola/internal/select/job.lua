-- What the ways of selecting know of a job. The keys of a tensor offer faster readings than a function of the index.

---@class Selection
---@field rows Value
---@field n Value
---@field k Value
---@field sorted Value
---@field key_type Type
---@field keys fun(row: Value): KeyAt
---@field placer fun(row: Value): PlaceWinner
---@field is_narrow? Value this and the rest are as in Keys, but take a row
---@field has_one_type? boolean
---@field by_width? fun(row: Value, use: UseKeys)
---@field for_maxima? fun(row: Value, use: UseKeys)
---@field by_float_type? fun(row: Value, use: fun(typed: Tensor), otherwise: fun())

---@param keys Keys
---@param method function takes a row of their tensor
---@return function
local function by_row(keys, method)
  return function(row, ...)
    return method(keys.tensor[row], ...)
  end
end

---@param job TopJob|BestJob|WindowJob
---@return Selection
return function(job)
  local own = { rows = i64(job.rows), n = i64(job.n), k = i64(job.k or 1), placer = job.placer,
    sorted = boolean(job.sorted ~= nil and job.sorted), key_type = job.key_type, keys = job.keys }
  local keys = job.keys
  if type(keys) == "table" then
    own.key_type, own.is_narrow, own.has_one_type = keys.type, keys.is_narrow, keys.has_one_type
    own.keys, own.by_width = by_row(keys, keys.of), by_row(keys, keys.by_width)
    own.for_maxima, own.by_float_type = by_row(keys, keys.for_maxima), by_row(keys, keys.by_float_type)
  elseif job.key_type ~= u32 and job.key_type ~= u64 then
    error("a function of keys needs a key_type of u32 or u64")
  end
  return own
end
