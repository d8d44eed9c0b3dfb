--- Helpers for plain Lua lists of staged values, such as the words of a cipher block.
local lists = {}

--- A new list, of what `change` makes of each item.
---@generic A, B
---@param items A[]
---@param change fun(item: A, position: integer): B
---@return B[]
function lists.map(items, change)
  local result = {}
  for position, item in ipairs(items) do
    result[position] = change(item, position)
  end
  return result
end

--- What each of some variables holds now.
---@param variables Variable[]
---@return Value[]
function lists.values(variables)
  return lists.map(variables, function(cell)
    return cell:get()
  end)
end

--- The item at a run-time index, counted from 0. A checked run tests that the index is inside the list.
---@param items Value[]
---@param index Value
---@return Value
function lists.pick(items, index)
  assert((index >= 0) & (index < #items), "pick got the index {} for {} items", index, #items)
  local result = items[1]
  for position = 2, #items do
    result = where(index == position - 1, items[position], result)
  end
  return result
end

return strict(lists, "lists")
