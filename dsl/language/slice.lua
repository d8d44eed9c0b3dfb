-- A backward slice of a kernel: a copy that holds only what some of its values depend on, and writes no global memory.
-- A prefix sum over a whole call uses one, to add up each group's terms in a launch ahead of the kernel itself.

local errors = require("language.errors")

local writes = { SET = true, STORE = true, UPDATE = true, TAKE = true, ACCUMULATE = true, SCAN = true, BIN_ADD = true,
  BIN_COLLECT = true }

---@class Outline of a kernel
---@field order table<Node, integer> of each of its nodes
---@field owner table<Node, Node> the branch, loop or sweep that a node stands in
---@field writers table<any, Node[]> of each variable, accumulator and memory; and of a loop, its breaks
---@field nodes Node[]

---@param buffer Node
---@return any # the same for all views that may share memory
local function memory_of(buffer)
  return buffer.op == "TENSOR" and buffer.immediate or buffer
end

---@param outline Outline
---@param region Region
---@param owner Node
---@param loop Node?
local function survey(outline, region, owner, loop)
  for _, node in ipairs(region) do
    table.insert(outline.nodes, node)
    outline.order[node], outline.owner[node] = #outline.nodes, owner
    for _, variable in ipairs(node.variables or {}) do
      outline.order[variable], outline.owner[variable] = #outline.nodes, owner
    end
    local written = node.op == "BREAK" and loop or writes[node.op] and memory_of(node.a)
    if written then
      outline.writers[written] = outline.writers[written] or {}
      table.insert(outline.writers[written], node)
    end
    for _, inner in ipairs({ node.body, node.orelse }) do
      survey(outline, inner, node.op == "BREAK" and owner or node, node.op == "LOOP" and node or loop)
    end
  end
end

---@param outline Outline
---@param x Node
---@param y Node
---@return boolean # whether x can run before y does
local function can_precede(outline, x, y)
  local loops = {}
  for _, node in ipairs({ x, y }) do
    local outer = outline.owner[node]
    while outer do
      if outer.op == "LOOP" and loops[outer] then
        return true
      end
      loops[outer], outer = true, outline.owner[outer]
    end
  end
  return outline.order[x] < outline.order[y]
end

---@param outline Outline
---@param scans Node[]
---@param refused table<Node, true>
---@return table<Node, true>
local function needed_by(outline, scans, refused)
  local needed, pending, last = {}, {}, scans[#scans]
  local function need(node)
    if node and outline.order[node] and not needed[node] then
      needed[node], pending[#pending + 1] = true, node
    end
  end
  for _, scan in ipairs(scans) do
    need(scan.b)
    need(outline.owner[scan])
  end
  for _, node in ipairs(outline.nodes) do -- a checked run's tests of bounds
    need(node.op == "FAIL" and outline.order[node] < outline.order[scans[1]] and node or nil)
  end
  while pending[1] do
    local node = table.remove(pending)
    if refused[node] then
      errors.fail_at(last.position, "the terms of a prefix sum over a whole call cannot depend on the result of one in "
        .. "the same kernel; use two kernels")
    end
    for _, other in pairs({ node.a, node.b, node.c, outline.owner[node] }) do
      need(other)
    end
    for _, writer in ipairs(node.op ~= "TENSOR" and outline.writers[node] or {}) do
      need((node.op == "LOOP" or can_precede(outline, writer, last)) and writer or nil)
    end
    local is_global_read = node.op == "LOAD" and node.a.op ~= "SCRATCH"
    for _, writer in ipairs(is_global_read and outline.writers[memory_of(node.a)] or {}) do
      if can_precede(outline, writer, node) then
        errors.fail_at(node.position, "the terms of a prefix sum over a whole call cannot be read from '%s', which the "
          .. "same kernel has written; keep the value in a local, or use two kernels", node.a.text)
      end
    end
  end
  return needed
end

---@param region Region
---@param into Region
---@param needed table<Node, true>
---@param copies table<Node, Node>
local function copy_region(region, into, needed, copies)
  for _, node in ipairs(region) do
    for _, variable in ipairs(node.variables or {}) do
      if needed[variable] then
        copies[variable] = { op = "VARIABLE", type = variable.type, immediate = variable.immediate }
        into[#into + 1] = copies[variable]
      end
    end
    if needed[node] then
      local copy = { op = node.op, type = node.type, immediate = node.immediate, text = node.text, bytes = node.bytes,
        position = node.position, a = copies[node.a] or node.a, b = copies[node.b] or node.b,
        c = copies[node.c] or node.c }
      copies[node], into[#into + 1] = copy, copy
      for _, arm in ipairs({ "body", "orelse" }) do
        copy[arm] = node[arm] and { owner = copy }
        copy_region(node[arm] or {}, copy[arm] --[[@as Region]], needed, copies)
      end
    end
    if node.op == "BREAK" then
      return
    end
  end
end

-- Fills the body of the kernel `copy` with what it takes to add the terms of `scans` to plain sums.
---@param kernel Node
---@param copy Node
---@param sums table<Node, Node> for each running sum of the kernel, the sum in the copy that takes its terms
return function(kernel, copy, sums)
  local outline, scans, refused = { order = {}, owner = {}, writers = {}, nodes = {} }, {}, {}
  survey(outline, kernel.body, kernel)
  for _, node in ipairs(outline.nodes) do
    if node.op == "SCAN" and sums[node.a] then
      scans[#scans + 1], refused[node] = node, true
    end
  end
  local needed, copies = needed_by(outline, scans, refused), { [kernel] = copy }
  for _, scan in ipairs(scans) do
    needed[scan], copies[scan.a] = true, sums[scan.a]
  end
  copy_region(kernel.body, copy.body, needed, copies)
  for _, scan in ipairs(scans) do
    if copies[scan] then -- unless it stands after a break
      copies[scan].op = "ACCUMULATE"
    end
  end
end
