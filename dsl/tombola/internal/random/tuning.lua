-- The schedule of the random library. None of these numbers changes a result.
local tuning = {}

--- The kernels that lay a cipher's blocks over a tensor.
---@return { share: (fun(blocks: Value): Value|integer), hints: table<string, table> }
function tuning.fills()
  if target.gpu then
    local one_step = { width = 1 } -- a block is a 16-byte store already
    return {
      -- A thread takes 2 blocks until the device is filled many times over, and then up to 16, which pay for its start.
      share = function(blocks)
        return min(max(blocks // (device.processors * 8192), 1), 8) * 512
      end,
      hints = { light = one_step, medium = one_step, heavy = one_step },
    }
  end
  return {
    share = function()
      return 4096 -- blocks: some microseconds, which pay for a task
    end,
    -- Four registers hide the latency of a cipher's rounds. Bodies with more state would spill, and in a loop all lanes
    -- wait for the last.
    hints = { light = { unroll = 4 }, medium = { unroll = 2 }, heavy = { unroll = 1 } },
  }
end

--- random.elements. A body's cost is about its number of instructions, with those of a loop counted several times.
---@return table
function tuning.random_elements()
  if target.gpu then
    return {
      threads = 128, -- so a thread makes two blocks of a chunk's 256, and a small call still fills the device
      groups_per_processor = 128, -- eight waves, so that the last one's idle tail is short
      most = 8192,
      -- A light body needs 16-byte accesses, and a heavy one as many threads as it can get.
      by_cost = function(cost)
        return cost < 100 and { least = 512, unroll = 1, width = 4 } or { least = 128, unroll = 1, width = 1 }
      end,
    }
  end
  return {
    threads = 32,
    groups_per_processor = 8, -- which evens out threads of unequal speed
    most = 16384,
    -- Two registers hide the latency of the arithmetic, but make it twice as likely that some lane takes a branch.
    by_cost = function(cost, diverges)
      return { least = cost < 256 and 1024 or 32, unroll = diverges and 1 or 2, width = 0 }
    end,
  }
end

--- Sobol's sequence, where a lane walks through slabs of points.
---@return table
function tuning.sobol()
  return {
    slabs = 64, -- a lane's start costs as much as about 10 steps, and more rows would crowd a CPU's first cache
    slab_elements = 1024, -- on a GPU, at least: a few groups' worth of consecutive stores
    -- From this many dimensions a CPU takes two registers at a time, and so writes whole cache lines. With fewer, most
    -- dimensions would be left over for scalar code.
    wide = 64,
  }
end

return tuning
