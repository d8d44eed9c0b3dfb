local keys = require "tombola.keys"
local selection = require "tombola.select"

local SCORES = { f16, bf16, f32 }

---@class Paging
---@field size Value a u32
---@field bits Value of an index within a page, if the size is a power of two
---@field highest Value the last page whose indices fit their type

--- Where index i of a window lies in the paged cache. A bad page is counted in `bad_pages`.
---@param pages Tensor a row of the page table
---@param paging Paging
---@param i Value
---@param bad_pages Tensor
---@return Value
local function through_pages(pages, paging, i, bad_pages)
  local number = popcount(paging.size) == 1 and u32(i) >> paging.bits or u32(i) // paging.size
  local page = pages[i64(number)]
  if rarely(u64(page) > u64(paging.highest)) then
    bad_pages:add(0, 1)
  end
  return page * i64(paging.size) + i64(u32(i) - number * paging.size)
end

---@param a table
---@param x Keys
local function select_windows(a, x)
  local highest_index, page_size = where(a.indices:is(i32), i64(i32.highest), i64.highest), max(a.page_size, 1)
  local paging = { size = u32(page_size), bits = popcount(u32(page_size) - 1),
    highest = (highest_index - (page_size - 1)) // page_size }
  -- How many indices there are to give. As unsigned numbers, negative parameters are too large.
  local reach = where(a.given.page_table, u64(a.pages * page_size), u64(highest_index) + 1)

  local function window_of(row)
    local start, offset, table = a.start[row], a.offset[row], a.given.table and a.table[row] or row
    local length = a.given.length and a.length[row] or a.n - start
    local is_in_row = (u64(start) <= u64(a.n)) & (u64(length) <= u64(a.n - start)) & (offset >= 0)
    local has_indices = (u64(offset) + u64(length) <= reach) & ((not a.given.page_table) | (u64(table) < u64(a.tables)))
    local is_good = is_in_row & (has_indices | (length == 0))
    local window = { start = where(is_good, start, 0), length = where(is_good, length, 0) }

    function window.take_winners(count, each_winner)
      local bad_pages, shift = scratch(i32, 1), offset - start
      bad_pages[0] = 0
      each_winner(function(position, column)
        local i = column + shift
        a.indices[row][position] = a.given.page_table and through_pages(a.page_table[table], paging, i, bad_pages) or i
        if a.given.values then
          x.switch(function(Bits)
            a.values:as(Bits)[row][position] = a.x:as(Bits)[row][column]
          end)
        end
      end)

      local is_bad = not is_good or a.given.page_table and bad_pages[0] > 0
      if not rarely(is_bad) then
        accept(row)
      elseif is_in_row & a.given.page_table then
        reject(row, "bad_page")
      else
        reject(row, "bad_window")
      end
      local first = where(is_bad, 0, count)
      if first < a.k then
        for step in sweep(a.k - first, { width = 1 }) do
          a.indices[row][first + step] = -1
          if a.given.values then
            a.values[row][first + step] = where(is_bad, f32(0 / 0), -math.huge)
          end
        end
      end
    end
    return window
  end

  selection.windows { rows = a.rows, n = a.n, k = a.k, keys = x, window = window_of }
end

op "top_k_window" {
  doc = "Finds the k best scores in a window of each row, as sparse attention does, k being the last extent of "
    .. "indices. They rank as in top_k, and come in ascending order of index. Time follows the lengths, not n.",
  input("x", SCORES, { "rows", "n" }, { doc = "What lies outside a row's window has no effect." }),
  output("indices", index, { "rows", "k" }, { doc = "Counted from start. A window shorter than k is padded with -1." }),
  output("values", SCORES, { "rows", "k" }, { like = "x", optional = true, doc = "Padded with -inf." }),
  per_row("start", i64, "rows", { default = 0, min = 0 }),
  per_row("length", i64, "rows", { optional = true, min = 0, doc = "By default, the rest of the row." }),
  per_row("offset", i64, "rows", { default = 0, min = 0, doc = "Added to each index, before any page is looked up." }),
  input("page_table", index, { "tables", "pages" }, { optional = true,
    doc = "Index i becomes page_table[table][i // page_size] * page_size + i % page_size." }),
  scalar("page_size", i64, { optional = true, min = 1, max = 1 << 30, doc = "Goes with page_table." }),
  per_row("table", i64, "rows", { optional = true, min = 0, doc = "The row of page_table. By default, its own." }),
  status("status", "rows"),
  cause("bad_window", "the window leaves the row, or its offset is negative or too large for the type of indices"),
  cause("bad_page", "the window has no page, or a winner's page is negative or too large for the type of indices"),

  body = function(a)
    expect(a.given.page_table == a.given.page_size, "page_table and page_size must be given together")
    expect(a.given.page_table or not a.given.table, "table picks a row of page_table, which is left out")
    expect(a.pages * a.page_size <= 1 << 31, "page_table maps {} indices, and the limit is 2^31",
      a.pages * a.page_size)
    -- A short row takes a few microseconds, so the usual call gets kernels that ask for no type and no layout.
    if target.gpu and a.x:is(f32) and is_unfolded() then
      unfolded(function()
        select_windows(a, keys.of_floats(a.x, f32))
      end)
    else
      select_windows(a, keys.of_floats(a.x))
    end
  end,
}
