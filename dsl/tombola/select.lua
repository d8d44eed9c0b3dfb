-- The k best entries of each row, exactly: the greater key wins, and among equal keys the lower index.
--
--     selection.rows {
--       rows = a.rows, n = a.n, k = a.k, sorted = true, keys = keys.of_floats(a.x),
--       placer = function(row)
--         return function(position, index)
--           a.indices[row][position] = index
--         end
--       end,
--     }
local by_histogram = require "tombola.internal.select.by_histogram"
local by_list = require "tombola.internal.select.by_list"
local by_rounds = require "tombola.internal.select.by_rounds"
local by_threshold = require "tombola.internal.select.by_threshold"
local rank_winners = require "tombola.internal.select.ranking"
local selection_of = require "tombola.internal.select.job"

local selection = {}

--- The key of an entry of one row. It may be asked for several times, and must have no effects.
---@alias KeyAt fun(index: Value): Value

--- Receives one winner, in a sweep. `key` is nil unless it is at hand.
---@alias PlaceWinner fun(position: Value, index: Value, key?: Value)

--- Selection from whole rows.
---@class TopJob
---@field rows Value
---@field n Value the length of a row
---@field k Value how many win, from 0 to n
---@field sorted Value whether the best comes first. Otherwise the winners come in index order
---@field keys Keys|fun(row: Value): KeyAt those of a tensor, from `tombola.keys`, or a function that opens a row
---@field key_type? Type u32 or u64, if `keys` is a function
---@field placer fun(row: Value): PlaceWinner opens a row's output

--- Selection of one entry. The fields are as in TopJob.
---@class BestJob
---@field rows Value
---@field n Value at least 1
---@field keys Keys|fun(row: Value): KeyAt
---@field key_type? Type
---@field placer fun(row: Value): PlaceWinner

--- One row's part in a selection. `take_winners` runs in the row's group, and calls `each_winner` once. Its `count` is
--- k, or the window's length if that is less.
---@class RowWindow
---@field start Value
---@field length Value the window must lie in the row
---@field take_winners fun(count: Value, each_winner: fun(place: PlaceWinner))

--- Selection from a part of each row. The other fields are as in TopJob.
---@class WindowJob
---@field rows Value
---@field n Value
---@field k Value may exceed n
---@field keys Keys|fun(row: Value): KeyAt
---@field key_type? Type
---@field window fun(row: Value): RowWindow

---@param job Selection
---@param window_of fun(row: Value): RowWindow
local function in_index_order(job, window_of)
  (target.gpu and by_histogram or by_threshold)(job, window_of)
end

--- Any number of winners: selects them, and then sorts them.
---@param job Selection
local function select_then_sort(job)
  local takes_all, winners = job.k == job.n, workspace(i64, job.rows, where(job.sorted, job.k, 0))
  local function whole(row)
    local place, window = job.placer(row), { start = i64(0), length = job.n }
    function window.take_winners(_, each_winner)
      each_winner(function(position, index)
        if job.sorted then
          winners[row][position] = index
        else
          place(position, index)
        end
      end)
    end
    return window
  end
  if not (takes_all & job.sorted) then
    in_index_order(job, whole)
  end
  if job.sorted then
    rank_winners(job, function(row, position)
      return takes_all and position or winners[row][position]
    end)
  end
end

--- In host code: hands the k best entries of each row to `placer`.
---@param job TopJob
function selection.rows(job)
  local own = selection_of(job)
  -- Taken on every path, so that the workspace of a large shape serves all smaller ones.
  local maxima = by_list.workspace(own)
  if own.k > by_list.MOST then
    select_then_sort(own)
  elseif own.n > by_rounds.LONGEST_ROW and own.k > 0 or own.k > by_rounds.MOST then
    by_list.rows(own, maxima)
  elseif own.k > 0 then
    by_rounds.rows(own)
  end
end

--- In host code: hands the k best entries of each row's window to its `take_winners`, in index order.
--- Indices count from the start of the row. Time follows the windows' lengths, not n.
---@param job WindowJob
function selection.windows(job)
  in_index_order(selection_of(job), function(row)
    local window = job.window(row)
    local start, length = i64(window.start), i64(window.length)
    assert((start >= 0) & (length >= 0) & (length <= job.n - start), "a window leaves its row")
    return { start = start, length = length, take_winners = window.take_winners }
  end)
end

--- In host code: `selection.rows` for k = 1, with far less code.
---@param job BestJob
function selection.best(job)
  by_list.best(selection_of(job))
end

--- In host code: refuses the call if the output `name` is too narrow for indices below `a.n`.
---@param a table the operator's arguments
---@param name string
function selection.expect_room(a, name)
  expect(a.n <= 1 << 31 or not a[name]:is(i32), name .. " is i32, which cannot hold indices up to {}", a.n - 1)
end

return strict(selection, "select")
