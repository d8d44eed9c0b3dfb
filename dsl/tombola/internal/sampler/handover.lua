-- A GPU's draw by proposals, in a call that asks for nothing else. A small kernel settles most rows from their tiles'
-- masses. On a flat row those settle nothing, and the row must be read again, which one group would do slowly. So that
-- kernel hands over a few proposals, and launches over the whole GPU bound the weight that ranks above each. The rows'
-- usual kernel comes last, takes the verdict, and does in full whatever row is still in doubt.
local lists = require "tombola.lists"
local rank = require "tombola.internal.sampler.rank"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"
local tuning = require "tombola.internal.tuning"

local PROPOSALS = 4
local KEPT, REFUSED, UNDECIDED = 0, 1, 2

---@class Handover
---@field is_used Value whether this call takes this way
---@field outcomes Tensor each row's: CLOSED, SUBMITTED, or -1 if it is all still to do
---@field rows Value only the first so many may submit
---@field n Value
---@field scales Tensor each row's best logit and scale
---@field limits Tensor each row's weight that top-p needs, the doubt about it, and the mass of the second round
---@field ranks Tensor of the proposals
---@field above Tensor by round and proposal
---@field schedule table
local Handover = { SUBMITTED = -2, CLOSED = -3 }
Handover.__index = Handover

--- In host code.
---@param is_used Value
---@param rows Value
---@param n Value
---@return Handover
function Handover.new(is_used, rows, n)
  rows = where(is_used, rows, 0)
  local schedule = tuning.sampler_handover(rows, n, tiles.count(n))
  local some = schedule.rows
  return setmetatable({
    is_used = is_used, outcomes = workspace(i32, rows), rows = some, n = n, schedule = schedule,
    scales = workspace(f32, some, 2), limits = workspace(u64, some, 3), ranks = workspace(i64, some, PROPOSALS),
    above = workspace(u64, some, 2, PROPOSALS),
  }, Handover)
end

--- What a logit of a tile must exceed to rank above a proposal. Ties go to the lower index, so they win in earlier
--- tiles and lose in later ones. Those in the proposal's own tile are counted apart.
---@param place Value
---@param tile Value
---@return Value
local function limit_in(place, tile)
  return rank.key(where(tile < i64(rank.index(place) >> tiles.SHIFT), place - (1 << 32), place))
end

--- In a tile: the weight of the ties that `limit_in` leaves out.
---@param kept Kept
---@param place Value
---@return Value
local function tied_weight(kept, place)
  local logit, index, ties = rank.key(place), i64(rank.index(place)), sum(i32)
  local first = index & -tiles.SIZE
  for i in sweep(tiles.length(kept.wide.n, index >> tiles.SHIFT), { width = 4 }) do
    ties:add(i32((kept.wide.logits.read(first + i) == logit) & (i32(i) < i32(index - first))))
  end
  return u64(ties:get()) * softmax.weight(kept, logit)
end

--- In a row's group: hands over some proposals, of which the first is the one in doubt. Of the others only those
--- matter that rank above all before them, since they are refused if one of those is.
---@param index Value
---@param kept Kept
---@param p Value
---@param ranks Tensor
---@param count Value
function Handover:submit(index, kept, p, ranks, count)
  for j in sweep(PROPOSALS) do
    local place, rises = ranks[0], i64(0)
    for other in range(1, count) do
      local is_next = (rises < j) & (ranks[other] > place)
      place, rises = where(is_next, ranks[other], place), rises + i64(is_next)
    end
    self.ranks[index][j], self.above[index][0][j], self.above[index][1][j] = place, tied_weight(kept, place), 0
  end
  local sums, limits = kept.wide.record.sums, self.limits[index]
  local total = sums[#sums - 1]
  self.scales[index]:store(0, { kept.best, kept.scale })
  -- Rounding the powers costs under half of this doubt, either way. So does cutting off the coarse weights, which only
  -- lowers them: a piece has at most 2^14, and each loses 2^-31 of their sum.
  limits[0], limits[1] = softmax.share(total, p), (total >> 16) + u64(self.n) * 4
  limits[2] = total - sums[self.schedule.first_round]
end

--- What the first round, and then both, say of a proposal.
---@param index Value
---@param j Value|integer
---@param rounds integer
---@return Value
function Handover:verdict(index, j, rounds)
  local limits, above = self.limits[index], self.above[index][0][j]
  local needed, doubt, unread = limits[0], limits[1], limits[2]
  local function judge(least, most)
    return where(most + doubt < needed, i32(KEPT), where(least >= needed + (doubt >> 1), i32(REFUSED), UNDECIDED))
  end
  local early = judge(above, above + unread)
  if rounds == 1 then
    return early
  end
  -- The second round is left out only if the first proposal was kept early.
  above = above + self.above[index][1][j]
  return where(early == UNDECIDED, judge(above, above), early)
end

---@param index Value
---@return Value
function Handover:was_submitted(index)
  return self.is_used and self.outcomes[index] == Handover.SUBMITTED
end

--- In a group of the last launch.
---@param index Value
---@return Value outcome the row's token, CLOSED, or -1 if it is still to do
function Handover:outcome(index)
  local outcome = self.is_used and i64(self.outcomes[index]) or i64(-1)
  if outcome == Handover.SUBMITTED then
    local first_left, places = minimum(u32), self.ranks[index]:load(0, PROPOSALS)
    for j in sweep(PROPOSALS, { width = 1 }) do
      local verdict = self:verdict(index, j, 2)
      first_left:add(where(verdict == REFUSED, u32.highest, u32(j) * 2 + u32(verdict == KEPT)))
    end
    local code = first_left:get()
    outcome = (code ~= u32.highest and code & 1 == 1) and i64(rank.index(lists.pick(places, code >> 1))) or i64(-1)
  end
  return outcome
end

--- In a group: adds to each proposal's bound the weight that ranks above it in some tiles.
---@param index Value
---@param record TileRecord
---@param source Logits
---@param cells Tensor
---@param first Value
---@param count Value
---@param unit_bits Value
function Handover:weigh(index, record, source, cells, first, count, unit_bits)
  local scale, places = self.scales[index]:load(0, 2), self.ranks[index]:load(0, PROPOSALS)
  local mass = record.sums[first + count] - record.sums[first]
  local shift = max(32 - i32(leading_zeros(mass + (mass >> 10) + (1 << 16))), 0)
  local weigh = softmax.coarse_weigher(scale[1], scale[2], unit_bits - shift)
  local least, above = rank.key(places[1]), {}
  for j = 1, PROPOSALS do
    above[j] = sum(u32)
  end

  local outer, inner = tiles.hints(32, tiles.SIZE, true)
  for step in sweep(count, outer) do
    local tile, limits = first + step, {}
    for j = 1, PROPOSALS do
      limits[j] = limit_in(places[j], tile)
    end
    if record.maxima[tile] >= least then
      source.each(tile, tiles.length(self.n, tile), inner, function(logit)
        local weight = weigh(logit)
        for j = 1, PROPOSALS do
          above[j]:add(where(logit > limits[j], weight, 0))
        end
      end)
    end
  end
  local totals = {}
  for j = 1, PROPOSALS do
    totals[j] = above[j]:get()
  end
  for j = 1, PROPOSALS do
    cells:add(j - 1, u64(totals[j]) << shift)
  end
end

--- In host code: launches the rounds.
---@param records TileRecord
---@param unit_bits Value
---@param open fun(index: Value, visit: fun(open_logits: fun(): Logits)) unless the row is skipped
function Handover:launch(records, unit_bits, open)
  local piece, split = self.schedule.piece, self.schedule.first_round
  for round in range(2) do
    local start, stop = where(round == 0, 0, split), where(round == 0, split, tiles.count(self.n))
    for index, part in groups(self.rows, ceil_div(stop - start, piece), self.schedule.options) do
      open(index, function(open_logits)
        if self.outcomes[index] == Handover.SUBMITTED and (round == 0 or self:verdict(index, 0, 1) ~= KEPT) then
          local first = start + part * piece
          self:weigh(index, { maxima = records.maxima[index], sums = records.sums[index] }, open_logits(),
            self.above[index][round], first, min(stop - first, piece), unit_bits)
        end
      end)
    end
  end
end

return Handover
