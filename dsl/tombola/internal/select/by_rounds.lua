-- Few winners of a short row: a warp finds them one at a time.
local by_rounds = { LONGEST_ROW = 1024, MOST = 16 }

local ONE_TURN = 256 -- the keys that a warp compares without a loop

--- In a group: finds the k best of n keys in scratch, and clears them.
---@param keys Tensor
---@param n Value|integer
---@param k Value
---@param winners Tensor
local function find_one_by_one(keys, n, k, winners)
  for round in range(k) do
    local greatest, earliest = maximum(keys.type), minimum(u32)
    for i in sweep(n, { width = 4, unroll = 2 }) do
      greatest:add(keys[i])
    end
    local best = greatest:get()
    for i in sweep(n, { width = 4, unroll = 2 }) do
      local found = keys[i] == best
      if rarely(best == 0) then -- which earlier winners now look like
        for earlier in range(round) do
          found = found & (i32(i) ~= winners[earlier])
        end
      end
      earliest:add(where(found, u32(i), u32.highest))
    end
    local winner = i32(earliest:get())
    winners[round], keys[winner] = winner, 0
  end
end

--- In host code: hands each row's winners to `job.placer`.
---@param job Selection
function by_rounds.rows(job)
  local Key, n = job.key_type, max(min(job.n, by_rounds.LONGEST_ROW), 0)
  for row in groups(job.rows, { threads = 32, blocks = 1, name = "by_rounds" }) do
    local key, keys, winners = job.keys(row), scratch(Key, by_rounds.LONGEST_ROW), scratch(i32, by_rounds.MOST)
    for i in sweep(n) do
      keys[i] = key(i)
    end
    -- Whole turns need no loop for what is left over.
    local padded = target.gpu and (n + (ONE_TURN - 1)) & -ONE_TURN or n
    for i in sweep(padded - n, { width = 1 }) do
      keys[n + i] = 0
    end
    if target.gpu and padded == ONE_TURN then
      find_one_by_one(keys, ONE_TURN, job.k, winners)
    else
      find_one_by_one(keys, padded, job.k, winners)
    end
    local place = job.placer(row)
    for round in sweep(job.k, { width = 1 }) do
      local position = round
      if not job.sorted then
        position = i64(0)
        for other in range(job.k) do
          position = position + i64(winners[other] < winners[round])
        end
      end
      place(position, i64(winners[round]))
    end
  end
end

return by_rounds
