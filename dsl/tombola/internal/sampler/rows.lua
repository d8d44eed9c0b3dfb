-- The rows of a sampler's call: which request each serves, and how one is refused.
local Row = require "tombola.sampler.row"
local Script = require "tombola.internal.sampler.script"
local capture = require "language.capture"

local rows = {}

---@class Sampling A sampler's whole task
---@field a table the operator's arguments: at least `logits`, `rows` and `n`
---@field stages Stage[]
---@field draws boolean whether to draw a token
---@field has_slots boolean whether there are `a.slot` and `a.requests`
---@field seed_of fun(row: Row): Value, Value its seed and position
---@field expect_own_seeds? fun(is_greedy: Value) in host code
---@field refuse fun(row: Row, condition: Value|boolean, cause: string)
---@field after? fun(row: Row, token: Value) sees the kept set of a good row
---@field wants_after Value|boolean
---@field close fun(row: Row, token: Value, is_good: Value) the last step of every row that is not skipped
---@field checks_limits boolean whether to check per-row tensors against the signature
---@field takes? fun(row: Row): Value otherwise the row counts as bad
---@field layout? RowLayout
---@field logits? fun(row: Row): LogitAt in place of `a.logits`

--- Marks a row as bad data, unless it is so already. `rows.report` tells the caller, so the code for that stands once.
---@param row Row
---@param condition Value|boolean
---@param cause string
function rows.refuse(row, condition, cause)
  if rawequal(condition, false) then
    return
  elseif not row.causes[cause] then
    if not row.job.layout and boolean(false) then
      reject(row.index, cause) -- refuses an unknown cause here, where its author named it
    end
    capture.note(row.causes, #row.causes + 1, cause)
    capture.note(row.causes, cause, #row.causes)
  end
  row.cause:set(where((row.cause:get() == 0) & condition, i32(row.causes[cause]), row.cause:get()))
end

--- Reports the cause of a bad row.
---@param row Row
function rows.report(row)
  for number, cause in ipairs(row.causes) do
    if row.cause:get() == number then
      (row.job.layout and row.job.layout.reject or reject)(row.index, cause)
    end
  end
end

---@param row Row
---@return Value
function rows.is_good(row)
  return row.cause:get() == 0
end

--- A row that can be changed here, inside a staged branch.
---@param row Row
---@param kept Kept|false
---@return Row
function rows.with(row, kept)
  return setmetatable({ index = row.index, request = row.request, n = row.n, job = row.job, script = row.script,
    cause = row.cause, causes = row.causes, kept = kept, home = capture.here() }, Row)
end

---@param job Sampling
---@param index Value
---@param script Script
---@return Row
function rows.rehearsed(job, index, script)
  local silent = setmetatable({ refuse = function() end }, { __index = job })
  local row = { index = index, request = index, n = job.a.n, job = silent, script = script, cause = false,
    causes = false }
  return rows.with(row --[[@as Row]], Script.stand_in())
end

--- In a group: a row that has no tokens yet.
---@param job Sampling
---@param index Value
---@param script Script|false
---@return Row
function rows.at(job, index, script)
  local a = job.a
  local request = job.layout and job.layout.request(index) or job.has_slots and a.given.slot and a.slot[index] or index
  local row = { index = index, request = request, n = a.n, job = job, script = script, cause = variable(i32(0)),
    causes = {} }
  return rows.with(row --[[@as Row]], false)
end

--- In a group: runs `visit(row, has_request)` unless the row's slot is negative.
---@param job Sampling
---@param index Value
---@param script Script|false
---@param visit fun(row: Row, has_request: Value|boolean)
function rows.open(job, index, script, visit)
  local a, row = job.a, rows.at(job, index, script)
  if row.request >= 0 then
    visit(rows.with(row, false), not job.has_slots or not a.given.requests or row.request < a.requests)
  end
end

--- In a group: whether another row serves the same request.
---@param row Row
---@return Value|boolean
function rows.shares_slot(row)
  local a, users = row.job.a, sum(i32)
  for other in sweep(where(a.given.slot, a.rows, 0), { width = 1 }) do
    users:add(i32(a.slot[other] == row.request))
  end
  return users:get() > 1
end

return rows
