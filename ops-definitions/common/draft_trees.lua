-- The rows of `sample_speculative`. Each group of rows is a tree, whose root follows the request's text. Every other
-- row follows its parent's text and its own draft token.
--
--   row            4   5   6   7          4 ── 5 ── 7       first_row = { 0, 4, 8 }
--   parent         -   0   0   1          └─── 6            row 7 has depth 2, and the drafts "the cat"
--   draft_tokens   -  the  a  cat
local draft_trees = {}

--- The causes of bad data. Of several, a group gets the first.
draft_trees.CAUSES = { "bad_slot", "bad_parameter", "bad_token", "bad_logit", "nothing_allowed", "bad_rows",
  "bad_parent", "too_deep" }

--- The causes' numbers.
---@type table<string, integer>
draft_trees.CODES = {}
for code, name in ipairs(draft_trees.CAUSES) do
  draft_trees.CODES[name] = code
end

local CODES, NO_OWNER = draft_trees.CODES, i64.highest

---@class DraftTrees
---@field a table the operator's arguments
---@field count Value of the rows of logits, and after them those of draft_logits
---@field requests Tensor for each of those, or -1 if it cannot matter
---@field owners Tensor each row's group, or -1
---@field depths Tensor
---@field faults Tensor the code of what is wrong with the way to a row, or 0
local DraftTrees = {}
DraftTrees.__index = DraftTrees

---@param group Value
---@return Value
function DraftTrees:request_of(group)
  return self.a.given.slot and self.a.slot[group] or group
end

---@param request Value
---@return Value
function DraftTrees:has_request(request)
  return (not self.a.given.requests) | (request < self.a.requests)
end

--- The rows that a group names.
---@param group Value
---@return Value first
---@return Value stop
---@return Value are_proper
function DraftTrees:rows_of(group)
  local first, stop = self.a.first_row[group], self.a.first_row[group + 1]
  return first, stop, (first >= 0) & (first < stop) & (stop <= self.a.rows)
end

--- In one lane: the row so many steps nearer to the root, on a way that has no fault.
---@param row Value
---@param steps Value
---@param first Value the group's
---@return Value
function DraftTrees:ancestor(row, steps, first)
  if self.a.given.parent then
    for _ in range(steps) do
      row = first + self.a.parent[row]
    end
  else
    row = row - steps
  end
  return row
end

--- The row of logits whose text a row of either tensor follows. A draft was drawn in its parent's place.
---@param index Value
---@return Value
function DraftTrees:context(index)
  return where(index < self.a.rows, index, index - self.a.rows - 1)
end

--- In a group: the shortest group that names a row. One wrong entry of first_row can stretch a group over others.
---@param row Value
---@return Value group or -1
function DraftTrees:find_owner(row)
  local shortest = minimum(i64)
  for group in sweep(self.a.groups, { width = 1, unroll = target.gpu and 4 or 1 }) do
    local first, stop, are_proper = self:rows_of(group)
    if rarely(are_proper & (first <= row) & (row < stop)) then
      shortest:add(where(self:request_of(group) >= 0, (stop - first) << 32 | group, NO_OWNER))
    end
  end
  return i64(i32(shortest:get()))
end

--- Climbs from a row to its root.
---@param row Value
---@param first Value
---@return Value depth
---@return Value fault
---@return Value is_reachable whether no draft on the way is negative
function DraftTrees:climb(row, first)
  local a, depth, fault, is_reachable, has_bad_token = self.a, i64(0), i32(0), boolean(true), boolean(false)
  local own = row - first
  while own > 0 and fault == 0 do
    local draft, parent = a.draft_tokens[first + own], a.given.parent and a.parent[first + own] or own - 1
    is_reachable, has_bad_token = is_reachable & (draft >= 0), has_bad_token | (draft >= a.n)
    if (u64(parent) >= u64(own)) | a.given.draft_logits & (parent ~= own - 1) then
      fault = CODES.bad_parent
    end
    own, depth = parent, depth + 1
  end
  if fault == 0 and is_reachable then
    fault = where(has_bad_token, i32(CODES.bad_token), where(depth >= a.steps, i32(CODES.too_deep), 0))
  end
  return depth, fault, is_reachable
end

--- In host code: launches the kernel that finds each row's place.
---@param a table
---@return DraftTrees
function draft_trees.lay_out(a)
  expect(a.boundaries == a.groups + 1, "first_row has {} entries, but the {} groups of tokens need {}", a.boundaries,
    a.groups, a.groups + 1)
  expect(max(a.rows, a.groups) < 1 << 31, "there must be fewer than 2^31 rows and groups")
  expect(a.given.slot or not a.given.requests or a.requests == a.groups,
    "the per-request arguments have {} entries, but there are {} groups; give as many, or give slot",
    a.requests, a.groups)
  local count = where(a.given.draft_logits, 2 * a.rows, a.rows)
  local trees = setmetatable({ a = a, count = count, requests = workspace(i64, count), owners = workspace(i32, a.rows),
    depths = workspace(i32, a.rows), faults = workspace(i32, a.rows) }, DraftTrees)

  for row in groups(a.rows, { name = "lay_out", threads = 32, blocks = 1 }) do
    local group, request, depth, fault = trees:find_owner(row), i64(-1), i64(0), i32(0)
    if group >= 0 then
      local own_request = trees:request_of(group)
      local own_depth, own_fault, is_reachable = trees:climb(row, a.first_row[group])
      depth, fault = own_depth, own_fault
      request = where((fault == 0) & is_reachable & trees:has_request(own_request), own_request, -1)
    end
    trees.requests[row], trees.owners[row] = request, i32(group)
    trees.depths[row], trees.faults[row] = i32(depth), fault
    if a.given.draft_logits then
      trees.requests[a.rows + row] = where(depth > 0, request, -1)
    end
  end
  return trees
end

--- The depth of a row of either tensor's `context`.
---@param row Row
---@return Value
function DraftTrees:depth_of(row)
  local is_draft = row.index >= self.a.rows
  return i64(self.depths[where(is_draft, row.index - self.a.rows, row.index)]) - i64(is_draft)
end

--- The options of `stages.edits`: a row has a mask of its own, and its history ends with the drafts on its way.
---@return EditOptions
function DraftTrees:edit_options()
  local a = self.a
  return {
    rows = self.count,
    mask_row = function(row)
      return self:context(row.index)
    end,
    appended = {
      most = a.steps,
      count = function(row)
        return self:depth_of(row)
      end,
      token = function(row, back)
        local context = self:context(row.index)
        local first = a.given.parent and a.first_row[self.owners[context]] or i64(0)
        return a.draft_tokens[self:ancestor(context, back, first)]
      end,
    },
  }
end

return draft_trees
