-- Permutations made by sorting random keys.
local sort = require "tombola.sort"

local permutations = {}

--- Refuses an `out` whose type cannot hold the indices of `n` elements.
---@param out Tensor
---@param n Value
function permutations.expect_room(out, n)
  expect(out:is(i64) or n <= 1 << 31, "out is i32, which is too narrow for {} elements", n)
end

---@class PermutationPlan
---@field rows Value|integer
---@field n Value
---@field row fun(row: Value): Tensor where each row's order goes
---@field key_type Type
---@field bits Value how many low bits a key has
---@field key fun(row: Value, i: Value): Value
---@field chooser fun(row: Value, position: Value): fun(count: Value): Value draws for the ties at `position`

--- Sorts each row's indices by key, then shuffles every run of equal keys by Fisher and Yates's method.
---@param plan PermutationPlan
function permutations.by_keys(plan)
  local n = plan.n
  local sorted = workspace(plan.key_type, plan.rows * n)
  sort.rows {
    rows = plan.rows,
    n = n,
    key_type = plan.key_type,
    bits = plan.bits,
    key = plan.key,
    place = function(row, position, i, key)
      plan.row(row)[position] = i
      sorted[row * n + position] = key
    end,
  }

  for row, start in elements(plan.rows, n - 1, { name = "shuffle_ties", width = 1 }) do
    local keys, order = sorted:from(row * n), plan.row(row)
    local key = keys[start]
    if keys[start + 1] == key and (start == 0 or keys[start - 1] ~= key) then
      local count = i64(2)
      while start + count < n and keys[start + count] == key do
        count = count + 1
      end
      local choose = plan.chooser(row, start)
      while count > 1 do
        local chosen, last = start + choose(count), start + count - 1
        order[chosen], order[last] = order[last], order[chosen]
        count = count - 1
      end
    end
  end
end

return permutations
