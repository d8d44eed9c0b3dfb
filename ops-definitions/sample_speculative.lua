-- Speculative decoding's check, straight from logits. The sampler runs on every row at once, and then each group walks
-- down its tree for as long as the drafts pass. docs/speculation.md defines the result.
local categorical = require "tombola.categorical"
local draft_trees = require "common.draft_trees"
local sampler = require "tombola.sampler"
local sampling = require "common.sampling"
local step_reports = require "common.step_reports"
local tiles = require "tombola.tiles"
local stages = sampler.stages

local CODES = draft_trees.CODES

---@class Verification
---@field a table
---@field trees DraftTrees
---@field drawn Tensor for each row of either tensor, its token, or minus the code of its cause
---@field chances Tensor with draft_logits: the probability that each of those rows gives to the draft that it judges
---@field path Tensor [groups, steps] the rows that gave tokens, padded with -1
---@field refusals Tensor with draft_logits: for each group the row that refused its draft, or -1
local Verification = {}
Verification.__index = Verification

--- Two uniform u64 of a row of logits.
---@param row Value
---@param use "acceptance"|"residual"
---@return Value
---@return Value
function Verification:random_pair(row, use)
  local a, request = self.a, self.trees.requests[row]
  return sampler.random_pair(a.seed[request], a.position[request] + u64(self.trees.depths[row]), use)
end

--- In one lane: whether a row's draft passes, by the rule of Leviathan, Kalman and Matias (2023) if it was sampled.
---@param row Value
---@param parent Value
---@return Value
function Verification:passes(row, parent)
  local a = self.a
  if not a.given.draft_logits then
    return self.drawn[parent] == a.draft_tokens[row]
  elseif (self.drawn[parent] < 0) | (self.drawn[a.rows + row] < 0) then
    return false
  end
  local uniform = f64(self:random_pair(parent, "acceptance") >> 11) * 2.0 ^ -53
  return uniform * f64(self.chances[a.rows + row]) < f64(self.chances[parent])
end

--- In a group: the deepest row whose drafts all pass, and the first of those.
---@param group Value
---@param first Value
---@param stop Value
---@return Value row
---@return Value code of the group's fault, or 0
function Verification:last_accepted(group, first, stop)
  local trees, fault, deepest, first_refused = self.trees, minimum(u32), maximum(i64), minimum(i64)
  for own in sweep(stop - first, { width = 1 }) do
    local row = first + own
    local is_owned = i64(trees.owners[row]) == group
    fault:add(u32(where(is_owned, trees.faults[row], CODES.bad_rows) - 1))
    -- A chain ends at its first refusal. In a tree, each row asks about all drafts on its way.
    local has_passed, depth = is_owned & (trees.requests[row] >= 0), i64(trees.depths[row])
    local left = where(self.a.given.parent, depth, min(depth, 1))
    while has_passed and left > 0 do
      local parent = trees:ancestor(row, i64(1), first)
      has_passed = trees.requests[parent] >= 0 and self:passes(row, parent)
      row, left = parent, left - 1
    end
    deepest:add(where(has_passed, depth << 32 | i64(~u32(own)), 0))
    first_refused:add(where(has_passed, stop - first, own))
  end
  local last = where(self.a.given.parent, i64(~u32(deepest:get())), first_refused:get() - 1)
  return first + last, i64(fault:get() + 1)
end

--- In a group: writes its outputs. A sampled draft that was refused leaves the last token to be drawn again.
---@param group Value
function Verification:walk(group)
  local a, trees = self.a, self.trees
  local first, stop, are_proper = trees:rows_of(group)
  local last, count, refusal = i64(0), i64(-1), i64(-1)
  local has_request = trees:has_request(trees:request_of(group))
  local code = where(has_request, where(are_proper, i64(0), CODES.bad_rows), CODES.bad_slot)
  if code == 0 then
    last, code = self:last_accepted(group, first, stop)
  end
  if code == 0 then
    code = max(-self.drawn[last], 0)
    if a.given.draft_logits and code == 0 and last + 1 < stop and trees.requests[last + 1] >= 0 then
      code, refusal = max(-self.drawn[a.rows + last + 1], 0), last
    end
  end
  if code == 0 then
    accept(group)
    count = i64(trees.depths[last]) + 1
  else
    for number, name in ipairs(draft_trees.CAUSES) do
      if code == number then
        reject(group, name)
      end
    end
  end

  a.count[group], self.refusals[group] = count, where(code == 0, refusal, -1)
  for step in sweep(a.steps, { width = 1 }) do
    local row, token = i64(-1), i64(-1)
    if step + 1 < count then
      local child = trees:ancestor(last, count - 2 - step, first)
      row, token = trees:ancestor(child, i64(1), first), a.draft_tokens[child]
    elseif step < count then
      row, token = last, self.drawn[last]
    end
    a.tokens[group][step], self.path[group][step] = token, row
    if a.given.path then
      a.path[group][step] = row
    end
  end
end

--- In host code: after a refusal, draws from what the target's distribution has over the draft's.
---@param recall Recall
function Verification:draw_residuals(recall)
  local a, weights = self.a, categorical.new(where(self.a.given.draft_logits, self.a.groups, 0), self.a.n)
  local function residual(row)
    local wanted, drafted = recall(row).probability, recall(a.rows + row + 1).probability
    return function(token)
      return max(wanted(token) - drafted(token), 0)
    end
  end
  if a.given.draft_logits then
    tiles.pass(a.groups, a.n, tiles.SIZE, function(group, each_tile)
      local row = self.refusals[group]
      if row >= 0 then
        local weight = residual(row)
        each_tile(32, function(tile, length, hints)
          weights:measure(group, f32, weight, tile, length, { width = hints.width })
        end)
      end
    end, i64(64))
    for group in groups(a.groups, { name = "residual", threads = 256, blocks = 1 }) do
      local row = self.refusals[group]
      if row >= 0 and not select(2, weights:close(group)) then
        a.tokens[group][self.trees.depths[row]] = weights:draw(group, residual(row), self:random_pair(row, "residual"))
      end
    end
  end
end

--- In host code: runs the sampler on all rows of both tensors.
---@param final StepReport
---@param raw StepReport
---@return any final a Recall
---@return any raw another
function Verification:sample(final, raw)
  local a, trees = self.a, self.trees
  local list = sampling.stages_after(stages.edits(a, trees:edit_options()), a, stages.draw("stable", a.stable),
    stages.draw("proposals"))
  return sampler.run(a, list, {
    layout = {
      count = trees.count, second_logits = a.draft_logits,
      request = function(index)
        return trees.requests[index]
      end,
      put = function(index, token)
        if token >= 0 then
          self.drawn[index] = token
        end
      end,
      reject = function(index, cause)
        self.drawn[index] = -CODES[cause]
      end,
    },
    advance = { varies = false, of = function(row) return u64(trees:depth_of(row)) end },
    recalls = true,
    wants_after = final.is_wanted | a.given.draft_logits,
    ---@diagnostic disable-next-line: redundant-parameter
    after = function(row, _, distribution)
      local judged = trees:context(row.index) + 1
      if a.given.draft_logits and judged < a.rows then
        self.chances[row.index] = distribution.probability(row:token(a.draft_tokens[judged]))
      end
      final:note(row, distribution)
    end,
    wants_raw = raw.is_wanted,
    ---@diagnostic disable-next-line: redundant-parameter
    raw = function(row, _, distribution)
      raw:note(row, distribution)
    end,
    on_bad_raw = function(row)
      raw:note_bad(row)
    end,
  })
end

--- In host code: launches a group for each step of the groups that are not skipped.
---@param options table
---@param visit fun(group: Value, step: Value, row: Value)
function Verification:each_step(options, visit)
  for group, step in groups(self.a.groups, self.a.steps, options) do
    if self.trees:request_of(group) >= 0 then
      visit(group, step, self.path[group][step])
    end
  end
end

op "sample_speculative" {
  doc = "Verifies chains or trees of draft tokens from logits, with sample's parameters. Plain drafts give exactly the "
    .. "tokens that sample gives one at a time. With draft_logits, the tokens follow the same distribution.",
  sampler.logits(),
  input("first_row", index, { "boundaries" }, { strided = true,
    doc = "Group g has the rows from first_row[g] up to first_row[g + 1]. Its first row is the root." }),
  input("draft_tokens", index, { "rows" }, { strided = true,
    doc = "The token that leads to each row. A root's is ignored, and a negative one is never accepted." }),
  output("tokens", index, { "groups", "steps" }, { doc = "The accepted drafts and one more token, padded with -1." }),
  output("count", index, { "groups" }, { strided = true, doc = "How many tokens each group has got." }),
  per_row("seed", u64, "requests", { doc = "Groups with the same seed and position draw alike." }),
  per_row("position", u64, "requests", { doc = "That of the root's token. A row at depth d has position + d." }),
  input("parent", index, { "rows" }, { optional = true, strided = true,
    doc = "Counted within the group, and below the row's own number. By default the row before, for a chain." }),
  input("draft_logits", { f16, bf16, f32 }, { "rows", "n" }, { optional = true, like = "logits",
    doc = "For chains: what each row's draft was sampled from, with the same parameters. A root's is ignored." }),
  output("path", index, { "groups", "steps" }, { optional = true,
    doc = "The row of logits that gave each token, padded with -1." }),
  input("slot", index, { "groups" }, { optional = true, strided = true,
    doc = "Each group's entry in the per-request arguments. By default, its own number. A negative slot skips it." }),
  dimension("requests", { begins_with = "groups", unless = "slot" }),
  status("status", "groups"),
  cause("bad_slot", "the slot is past the last request"),
  cause("bad_parameter", "a parameter of the request is out of range"),
  cause("bad_token", "a token id is past the end of the logits"),
  cause("bad_logit", "a logit is NaN or +inf"),
  cause("nothing_allowed", "no token is allowed"),
  cause("bad_rows", "first_row gives the group no rows, rows outside logits, or rows of another group"),
  cause("bad_parent", "a parent is not an earlier row of the group, or with draft_logits not the row before"),
  cause("too_deep", "the group has a run of drafts for which tokens has no room"),
  sampling.parameters("rows"),
  stages.more_edit_arguments("rows"),
  per_row("stable", boolean, "requests", { default = false, doc = "As for sample." }),
  step_reports.arguments(),

  body = function(a)
    sampler.expect_own_seeds({ rows = a.groups, seed = a.seed, position = a.position },
      (not a.temperature.is_tensor) & (a.temperature.value == 0) | (not a.top_k.is_tensor) & (a.top_k.value == 1))
    local trees, final, raw = draft_trees.lay_out(a), step_reports.new(a, ""), step_reports.new(a, "raw_")
    local self = setmetatable({ a = a, trees = trees, drawn = workspace(i64, trees.count),
      chances = workspace(f32, trees.count), path = workspace(i64, a.groups, a.steps),
      refusals = workspace(i64, a.groups) }, Verification)

    local recall, recall_raw = self:sample(final, raw)
    for group in groups(a.groups, { name = "walk", threads = 32, blocks = 1 }) do
      if trees:request_of(group) >= 0 then
        self:walk(group)
      else
        self.refusals[group] = -1
      end
    end
    self:draw_residuals(recall)

    if final.is_wanted | raw.is_wanted then
      self:each_step({ name = "report", threads = 32, blocks = 1 }, function(group, step, row)
        if final.is_wanted then
          final:write(group, step, row, recall)
        end
        if raw.is_wanted then
          raw:write(group, step, row, recall_raw)
        end
      end)
    end
    if a.given.raw_rank then
      self:each_step({ name = "raw_rank", threads = 512 }, function(group, step, row)
        a.raw_rank[group][step] = row >= 0 and sampling.raw_rank(a.logits[row], a.tokens[group][step]) or i64(-1)
      end)
    end
  end,
}
