-- Which tokens rank ahead of a proposal, at one comparison each. Ties win only in earlier tiles, and those in the
-- proposal's own tile are weighed apart.
local order = require "tombola.internal.select.order"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"

local ahead = {}

--- What a logit of a tile must exceed.
---@param proposal Cut
---@param tile Value
---@return Value
function ahead.limit(proposal, tile)
  local just_below = order.from_bits(f32, order.to_bits(proposal.key) - 1)
  return where(tile < proposal.index >> tiles.SHIFT, just_below, proposal.key)
end

--- In a group or tile: the weight that `limit` leaves out.
---@param row Row
---@param read fun(index: Value): Value
---@param proposal Cut
---@return Value
function ahead.tied_weight(row, read, proposal)
  local first, ties = proposal.index & -tiles.SIZE, sum(i32)
  for i in sweep(tiles.length(row.n, proposal.index >> tiles.SHIFT), { width = 4 }) do
    ties:add(i32((read(first + i) == proposal.key) & (i32(i) < i32(proposal.index - first))))
  end
  return u64(ties:get()) * softmax.weight(row, proposal.key)
end

return ahead
