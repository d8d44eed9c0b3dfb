-- The draw without top-k. Tokens are proposed from the unfiltered distribution, whose tile masses the first pass has
-- summed, and the first one that min-p and top-p keep is taken. So the edge of the kept set is never searched for.
local Spread = require "tombola.internal.sampler.spread"
local ahead = require "tombola.internal.sampler.ahead"
local cdf = require "tombola.internal.cdf"
local order = require "tombola.internal.select.order"
local randomness = require "tombola.internal.sampler.randomness"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"

local proposals = {}

local MOST_PROPOSALS, MOST_AT_ONCE = 64, 16
local LEAST_SUBMITTED = 7 -- with fewer, some row of a large batch would often see them all dropped
local KEPT, DROPPED, UNDECIDED = Spread.KEPT, Spread.DROPPED, Spread.UNDECIDED

--- In place of a token.
proposals.ALL_FAILED, proposals.SUBMITTED, proposals.UNJUDGED = -1, -2, -3

---@class Proposing
---@field row Row
---@field record TileRecord with running sums
---@field logits Logits
---@field passes_min_p fun(logit: Value): Value
---@field has_min_p Value
---@field top_p Value
---@field threads Value
---@field spread? Spread on a GPU
---@field is_near_edge? Value whether estimates have failed already

--- Whether the tiles' masses may include tokens that weigh nothing: those that min-p drops, or whose distance from the
--- row's best overflows while the scale is so small that it would have mattered.
---@param job Proposing
---@return Value
local function overestimates(job)
  return job.has_min_p | (job.row.scale < 2.0 ^ -120)
end

--- Sums the tiles' masses by what is known of them without reading them.
---@param job Proposing
---@param logit Value
---@param must_read fun(best: Value): Value
---@return Value unread the tiles to read
---@return Value below the other tiles, all of whose tokens rank below the logit
---@return Value peaks the tiles' best tokens that rank above it
local function survey(job, logit, must_read)
  local sums, unread, below, peaks = job.record.sums, sum(u64), sum(u64), sum(u64)
  tiles.glance(#job.record.maxima, 4, function(tile, is_new)
    local best, mass = job.record.maxima[tile], where(is_new, sums[tile + 1] - sums[tile], 0)
    unread:add(where(must_read(best), mass, 0))
    below:add(where(must_read(best) | job.has_min_p, 0, mass))
    if (best > logit) & is_new then
      peaks:add(softmax.weight(job.row, best))
    end
  end)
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
  for step in sweep(count, { team = 8 }) do
    local tile = first + step
    if must_read(job.record.maxima[tile]) then
      local limit = ahead.limit(proposal, tile)
      job.logits.each(tile, tiles.length(row.n, tile), { width = 4, unroll = target.gpu and 4 or 2 }, function(logit)
        if rarely(job.has_min_p) then
          logit = where(job.passes_min_p(logit), logit, -math.huge)
        end
        local weight = softmax.weight(row, logit)
        kept:add(weight)
        above:add(where(logit > limit, weight, 0))
      end)
      estimate:add(sums[tile + 1] - sums[tile])
    end
  end
  local has_own_tile = u64((proposal.index >> tiles.SHIFT) - first) < u64(count)
  local tied = has_own_tile and ahead.tied_weight(row, job.logits.read, proposal) or u64(0)
  return above:get() + tied, kept:get(), estimate:get()
end

--- Whether top-p keeps a token. Tiles are read only until the answer is certain. Their masses are estimates of the
--- exact weights, so a token too near the edge takes a second round that trusts none of them.
---@param job Proposing
---@param proposal Cut
---@param may_read boolean otherwise the verdict may be UNDECIDED
---@return Value verdict
local function judge(job, proposal, may_read)
  local count, step = #job.record.maxima, i64(target.gpu and max(job.threads // 2, 128) or 64)
  if job.is_near_edge then -- no part of the row will settle it
    step = count
  end
  local doubt = Spread.doubt(job.record.sums[count], job.row.n)
  local verdict, reads_all = i32(UNDECIDED), overestimates(job) | (job.is_near_edge or false)
  while true do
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
      if not may_read or verdict ~= UNDECIDED or first >= count then
        break
      end
      local more_above, more, estimate = weigh(job, proposal, must_read, first, min(count - first, step))
      above, weighed, unread, first = above + more_above, weighed + more, unread - estimate, first + step
    end
    if not may_read or verdict ~= UNDECIDED then
      break
    end
    reads_all = true
  end
  return verdict
end

--- In a group: makes all proposals' random numbers at once, ahead of their use.
---@param row Row
---@return fun(number: Value): Value, Value
function proposals.pairs(row)
  local made = scratch(u64, 2, MOST_PROPOSALS)
  for number in sweep(MOST_PROPOSALS, { width = 1 }) do
    made[0][number], made[1][number] = randomness.pair(row.seed, row.position, randomness.PROPOSAL, number)
  end
  return function(number)
    return made[0][number], made[1][number]
  end
end

--- Makes `count` proposals side by side.
---@param job Proposing
---@param number Value of the first
---@param count Value
---@param tokens Tensor
---@param logits Tensor
local function propose(job, number, count, tokens, logits)
  local row = job.row
  local pair = row.proposal_pairs or function(which)
    return randomness.pair(row.seed, row.position, randomness.PROPOSAL, which)
  end
  for j in sweep(count) do
    local token = cdf.draw(job.record.sums, row.n, function(tile)
      local best = job.record.maxima[tile]
      return function(index)
        return softmax.tile_weight(job.logits.read(index), best, row.scale)
      end
    end, pair(number + j))
    tokens[number + j], logits[number + j] = token, job.logits.read(token)
  end
end

--- How many proposals are made side by side: a warp each, and no more than are likely to be needed.
---@param job Proposing
---@return Value
local function batch_size(job)
  if not target.gpu then
    return i64(1)
  end
  local wanted = where(job.has_min_p, i64(MOST_AT_ONCE), where(job.top_p < 1, i64(8), 1))
  return min(wanted, max(job.threads >> 5, 4))
end

--- Goes through the proposals until one is not dropped. If that one is in doubt, it makes some more.
---@param job Proposing
---@param may_read boolean
---@return Value token or ALL_FAILED, or UNJUDGED
---@return Tensor tokens from that proposal on
---@return Tensor logits
---@return Value count
local function first_not_dropped(job, may_read)
  local tokens, logits, at_once = scratch(i64, MOST_PROPOSALS), scratch(f32, MOST_PROPOSALS), batch_size(job)
  local chosen, refused_logit, refused_token = i64(proposals.ALL_FAILED), f32(-math.huge), i64(0)
  local made, needed, last = i64(0), i64(MOST_PROPOSALS), i64(0)
  while made < needed do
    local count = min(at_once, MOST_PROPOSALS - made)
    propose(job, made, count, tokens, logits)
    for number in range(made, where(chosen == proposals.ALL_FAILED, made + count, 0)) do
      local token, logit = tokens[number], logits[number]
      -- What ranks at or below a refused token needs no test.
      if job.passes_min_p(logit) & order.within({ key = refused_logit, index = refused_token - 1 }, logit, token) then
        local verdict = job.top_p < 1 and judge(job, { key = logit, index = token }, may_read) or i32(KEPT)
        if verdict ~= DROPPED then
          chosen, last = where(verdict == KEPT, token, proposals.UNJUDGED), number
          needed = where(verdict == KEPT, 0, min(number + LEAST_SUBMITTED, MOST_PROPOSALS))
          break
        end
        refused_logit, refused_token = logit, token
      end
    end
    made = made + count
  end
  return chosen, tokens:from(last), logits:from(last), made - last
end

--- In a group: the first proposal that is kept, if that can be told without reading the row.
---@param job Proposing
---@return Value token or ALL_FAILED, SUBMITTED or UNJUDGED
function proposals.draw_quickly(job)
  keep_threads(where(job.top_p < 1, 512, batch_size(job) * 32))
  local chosen, tokens, logits, count = first_not_dropped(job, false)
  if job.spread and chosen == proposals.UNJUDGED and job.row.index < job.spread.rows and not overestimates(job) then
    job.spread:submit(job, tokens, logits, count)
    chosen = i64(proposals.SUBMITTED)
  end
  return chosen
end

--- In a group: the first proposal that is kept.
---@param job Proposing
---@return Value token or ALL_FAILED
function proposals.draw(job)
  return (first_not_dropped(job, true))
end

return proposals
