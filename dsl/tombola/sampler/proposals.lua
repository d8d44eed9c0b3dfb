-- The draw without top-k. Tokens are proposed from the unfiltered distribution, whose tile masses the first pass has
-- summed, and the first one that min-p and top-p keep is taken. So the edge of the kept set is never searched for.
local Spread = require "tombola.sampler.spread"
local masses = require "tombola.masses"
local order = require "tombola.order"
local randomness = require "tombola.sampler.randomness"
local softmax = require "tombola.sampler.softmax"
local tiles = require "tombola.tiles"

local proposals = {}

local MOST_PROPOSALS, MOST_AT_ONCE = 64, 16
local KEPT, DROPPED, UNDECIDED = Spread.KEPT, Spread.DROPPED, Spread.UNDECIDED

--- In place of a token.
proposals.ALL_FAILED, proposals.SUBMITTED = -1, -2

---@class Proposing
---@field row Row
---@field record TileRecord with running sums
---@field read fun(index: Value): Value
---@field passes_min_p fun(logit: Value): Value
---@field has_min_p Value
---@field top_p Value
---@field threads Value
---@field spread? Spread on a GPU
---@field submits Value whether proposals that need the row read may go there
---@field resumes Value whether they are back

--- Sums the tiles' masses by what is known of them without reading them.
---@param job Proposing
---@param logit Value
---@param must_read fun(best: Value): Value
---@return Value unread the tiles to read
---@return Value below the other tiles, all of whose tokens rank below the logit
---@return Value peaks the tiles' best tokens that rank above it
local function survey(job, logit, must_read)
  local sums, unread, below, peaks = job.record.sums, sum(u64), sum(u64), sum(u64)
  for tile in sweep(#job.record.maxima, { width = target.gpu and 1 or nil }) do
    local best, mass = job.record.maxima[tile], sums[tile + 1] - sums[tile]
    unread:add(where(must_read(best), mass, 0))
    below:add(where(must_read(best) | job.has_min_p, 0, mass))
    peaks:add(where(best > logit, softmax.weight(job.row, best), 0))
  end
  return unread:get(), below:get(), peaks:get()
end

--- Weighs the tokens of some tiles exactly.
---@param job Proposing
---@param proposal Cut
---@param must_read fun(best: Value): Value
---@param first Value
---@param count Value
---@return Value above the weight that ranks above the proposal
---@return Value kept all the weight that min-p keeps
---@return Value estimate what the tiles' masses said
local function weigh(job, proposal, must_read, first, count)
  local row, sums, above, kept, estimate = job.row, job.record.sums, sum(u64), sum(u64), sum(u64)
  local outer, inner = tiles.hints(32, tiles.SIZE)
  for step in sweep(count, outer) do
    local tile = first + step
    if must_read(job.record.maxima[tile]) then
      local start = tile * tiles.SIZE
      local ahead = { key = proposal.key, index = i32(max(min(proposal.index - start, tiles.SIZE), 0)) - 1 }
      for i in sweep(tiles.length(row.n, tile), inner) do
        local logit = job.read(start + i)
        local weight = where(job.passes_min_p(logit), softmax.weight(row, logit), 0)
        kept:add(weight)
        above:add(where(order.within(ahead, logit, i32(i)), weight, 0))
      end
      estimate:add(sums[tile + 1] - sums[tile])
    end
  end
  return above:get(), kept:get(), estimate:get()
end

--- Whether top-p keeps a token. Tiles are read only until the answer is certain. Their masses are estimates of the
--- exact weights, so a token too near the edge takes a second round that trusts none of them.
---@param job Proposing
---@param proposal Cut
---@param may_read Value otherwise the verdict may be UNDECIDED
---@return Value verdict
local function judge(job, proposal, may_read)
  local count, step = #job.record.maxima, target.gpu and max(job.threads // 4, 128) or 64
  local doubt = Spread.doubt(job.record.sums[count], job.row.n)
  local verdict, reads_all = i32(UNDECIDED), job.has_min_p
  repeat
    local function must_read(best)
      return job.passes_min_p(best) & (reads_all | (best >= proposal.key))
    end
    local unread, below, peaks = survey(job, proposal.key, must_read)
    local above, weighed, first = u64(0), u64(0), i64(0)
    while true do
      local margin, total = where(reads_all & (first >= count), 0, doubt), weighed + unread + below
      if above + unread + margin < softmax.share(total, job.top_p) then
        verdict = i32(KEPT)
      elseif max(above, peaks) >= softmax.share(total + margin, job.top_p) then
        verdict = i32(DROPPED)
      end
      if verdict ~= UNDECIDED or first >= count or not may_read then
        break
      end
      local more_above, more, estimate = weigh(job, proposal, must_read, first, min(count - first, step))
      above, weighed, unread, first = above + more_above, weighed + more, unread - estimate, first + step
    end
    reads_all = true
  until verdict ~= UNDECIDED or not may_read
  return verdict
end

--- Makes `count` proposals side by side.
---@param job Proposing
---@param number Value of the first
---@param count Value
---@param tokens Tensor
---@param logits Tensor
local function propose(job, number, count, tokens, logits)
  local row = job.row
  local seed, position = row.a.seed[row.request], row.a.position[row.request]
  for j in sweep(count) do
    local token = masses.draw(job.record.sums, row.n, function(tile)
      local best = job.record.maxima[tile]
      return function(index)
        return softmax.tile_weight(job.read(index), best, row.scale)
      end
    end, randomness.pair(seed, position, randomness.PROPOSAL, number + j))
    tokens[j], logits[j] = token, job.read(token)
  end
end

--- In a group: the first proposal that is kept.
---@param job Proposing
---@return Value token or ALL_FAILED, or SUBMITTED
function proposals.draw(job)
  local row, spread, has_top_p = job.row, job.spread, job.top_p < 1
  local tokens, logits = scratch(i64, MOST_AT_ONCE), scratch(f32, MOST_AT_ONCE)
  local at_once = where(job.has_min_p, i64(MOST_AT_ONCE), where(has_top_p, i64(Spread.PROPOSALS), 1))
  at_once = target.gpu and min(at_once, job.threads >> 5) or i64(1)

  local chosen, refused_logit, refused_token = i64(proposals.ALL_FAILED), f32(-math.huge), i64(0)
  for number in range(0, MOST_PROPOSALS, at_once) do
    local count = min(at_once, MOST_PROPOSALS - number)
    local is_back, may_submit = job.resumes and number == 0, job.submits and number == 0 and not job.has_min_p
    if spread and is_back then
      for j in sweep(Spread.PROPOSALS, { width = 1 }) do
        tokens[j], logits[j] = spread.tokens[row.index][j], spread.logits[row.index][j]
      end
    else
      propose(job, number, count, tokens, logits)
    end

    for j in range(count) do
      local token, logit = tokens[j], logits[j]
      -- What ranks at or below a refused token needs no test.
      if job.passes_min_p(logit) and order.within({ key = refused_logit, index = refused_token - 1 }, logit, token) then
        local verdict = where(has_top_p, i32(UNDECIDED), KEPT)
        if spread and is_back then
          verdict = spread:verdict(row.index, job.record.sums, job.top_p, j, 2)
        end
        if verdict == UNDECIDED then
          verdict = judge(job, { key = logit, index = token }, not may_submit)
        end
        if verdict ~= DROPPED then
          chosen = where(verdict == KEPT, token, proposals.SUBMITTED)
          break
        end
        refused_logit, refused_token = logit, token
      end
    end
    if chosen ~= proposals.ALL_FAILED then
      break
    end
  end
  if spread and chosen == proposals.SUBMITTED then
    spread:submit(row, job.read, tokens, logits)
  end
  return chosen
end

return proposals
