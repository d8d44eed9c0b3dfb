-- Top-p's test of a row's first few proposals, spread over a whole GPU. On a flat row the tiles' masses settle nothing,
-- and the row must be read again, which one group would do slowly. These launches only bound the weight that ranks
-- above each proposal. Where the bounds leave doubt, the row's own group decides exactly.
local ahead = require "tombola.internal.sampler.ahead"
local order = require "tombola.internal.select.order"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"

local PROPOSALS = 4
local LARGEST_PIECE = 128 -- tiles. `doubt` allows for 2^14 weights that each lose 2^-31 of their sum
-- Beyond this many short rows, the arrays here would be a large part of the workspace, and the rows' groups do the
-- work.
local MOST_SHORT_ROWS, SHORT = 4096, 32767
local KEPT, DROPPED, UNDECIDED = 0, 1, 2

---@class Spread
---@field rows Value only the first so many may submit
---@field n Value
---@field scales Tensor each row's best logit and scale
---@field limits Tensor each row's weight that top-p needs, the doubt about it, and the mass of the second round
---@field tokens Tensor
---@field logits Tensor
---@field above Tensor by round and proposal
---@field split Value the tiles of the first round. Most rows need no second
local Spread = { KEPT = KEPT, DROPPED = DROPPED, UNDECIDED = UNDECIDED }
Spread.__index = Spread

--- In host code.
---@param rows Value
---@param n Value
---@return Spread
function Spread.new(rows, n)
  local count = tiles.count(n)
  rows = where(n <= SHORT, min(rows, MOST_SHORT_ROWS), rows)
  return setmetatable({
    rows = rows, n = n, scales = workspace(f32, rows, 2), limits = workspace(u64, rows, 3),
    tokens = workspace(i64, rows, PROPOSALS), logits = workspace(f32, rows, PROPOSALS),
    above = workspace(u64, rows, 2, PROPOSALS),
    split = where(rows * n > 1 << 23, count * 3 // 8, count),
  }, Spread)
end

--- How far a sum of the tiles' masses, or of the weights here, can be from the exact weight. Rounding the powers costs
--- under half of this, in either direction. So does cutting off the weights here, which only lowers them.
---@param total Value
---@param n Value
---@return Value
function Spread.doubt(total, n)
  return (total >> 16) + u64(n) * 4
end

--- In a row's group: hands over some proposals, of which the first is the one in doubt. Of the others only those
--- matter that rank above all before them, since they are dropped if one of those is.
---@param job Proposing
---@param tokens Tensor
---@param logits Tensor
---@param count Value
function Spread:submit(job, tokens, logits, count)
  local row, sums = job.row, job.record.sums
  for j in sweep(PROPOSALS) do
    local token, logit, rises = tokens[0], logits[0], i64(0)
    for other in range(1, count) do
      local is_next = (rises < j) & order.within({ key = logit, index = token - 1 }, logits[other], tokens[other])
      token, logit = where(is_next, tokens[other], token), where(is_next, logits[other], logit)
      rises = rises + i64(is_next)
    end
    local tied = ahead.tied_weight(row, job.logits.read, { key = logit, index = token })
    self.tokens[row.index][j], self.logits[row.index][j] = token, logit
    self.above[row.index][0][j], self.above[row.index][1][j] = tied, 0
  end
  local total, limits = sums[#sums - 1], self.limits[row.index]
  self.scales[row.index]:store(0, { row.best, row.scale })
  limits[0], limits[1] = softmax.share(total, job.top_p), Spread.doubt(total, self.n)
  limits[2] = total - sums[self.split]
end

--- What the first round, and then both, say of a proposal.
---@param index Value
---@param j Value|integer
---@param rounds integer
---@return Value
function Spread:verdict(index, j, rounds)
  local limits, above = self.limits[index], self.above[index][0][j]
  local needed, doubt, unread = limits[0], limits[1], limits[2]
  local function judge(least, most)
    return where(most + doubt < needed, i32(KEPT), where(least >= needed + (doubt >> 1), i32(DROPPED), UNDECIDED))
  end
  local early = judge(above, above + unread)
  if rounds == 1 then
    return early
  end
  -- The second round is left out only if the first proposal was kept early.
  above = above + self.above[index][1][j]
  return where(early == UNDECIDED, judge(above, above), early)
end

--- In a group, after the launches: the first proposal that is kept, or -1 if the bounds cannot tell.
---@param index Value
---@return Value
function Spread:winner(index)
  local winner = scratch(i64, 1)
  for _ in sweep(1) do
    local first_left = minimum(u32)
    for j in sweep(PROPOSALS, { width = 1 }) do
      local verdict = self:verdict(index, j, 2)
      first_left:add(where(verdict == DROPPED, u32.highest, u32(j) * 2 + u32(verdict == KEPT)))
    end
    local code = first_left:get()
    winner[0] = (code ~= u32.highest and code & 1 == 1) and self.tokens[index][i64(code >> 1)] or i64(-1)
  end
  return winner[0]
end

--- In a group: adds to each proposal's bound the weight that ranks above it in some tiles.
---@param row Row
---@param record TileRecord
---@param source Logits
---@param cells Tensor
---@param first Value
---@param count Value
function Spread:weigh(row, record, source, cells, first, count)
  local scale, logits = self.scales[row.index]:load(0, 2), self.logits[row.index]:load(0, PROPOSALS)
  local tokens, mass = self.tokens[row.index]:load(0, PROPOSALS), record.sums[first + count] - record.sums[first]
  local shift = max(32 - i32(leading_zeros(mass + (mass >> 10) + (1 << 16))), 0)
  local weigh = softmax.coarse_weigher(scale[1], scale[2], row.unit_bits - shift)
  local least, above = logits[1], {}
  for j = 1, PROPOSALS do
    above[j] = sum(u32)
  end

  local outer, inner = tiles.hints(32, tiles.SIZE, true)
  for step in sweep(count, outer) do
    local tile, limits = first + step, {}
    for j = 1, PROPOSALS do
      limits[j] = ahead.limit({ key = logits[j], index = tokens[j] }, tile)
    end
    if record.maxima[tile] >= least then
      source.each(tile, tiles.length(row.n, tile), inner, function(logit)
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

--- In host code: launches the rounds. `open(index, visit)` calls `visit` if that row has submitted proposals.
---@param open fun(index: Value, visit: fun(row: Row, record: TileRecord, logits: Logits))
function Spread:launch(open)
  local rows = self.rows
  local piece = where(rows * self.n <= 1 << 21, i64(16), where(rows * self.n <= 1 << 23, i64(32), 64))
  piece = where(rows * self.n <= 1 << 26, piece, LARGEST_PIECE)
  local options = { threads = max(piece * 2, 128), max_threads = 1024 }
  for round in range(2) do
    local start, stop = where(round == 0, 0, self.split), where(round == 0, self.split, tiles.count(self.n))
    for index, part in groups(rows, ceil_div(stop - start, piece), options) do
      open(index, function(row, record, logits)
        if round == 0 or self:verdict(index, 0, 1) ~= KEPT then
          local first = start + part * piece
          self:weigh(row, record, logits, self.above[index][round], first, min(stop - first, piece))
        end
      end)
    end
  end
end

return Spread
