local keys = require "tombola.keys"
local selection = require "tombola.select"

local SCORES = { f16, bf16, f32 }

---@class Paging
---@field size Value a u32
---@field bits Value of an index within a page
---@field reciprocal Value 2^(31 + bits) / size, rounded up, which divides any index below 2^31 exactly
---@field highest Value the last page whose indices fit their type

---@param size Value
---@param highest_index Value
---@return Paging
local function paging_of(size, highest_index)
  local bits = 64 - leading_zeros(size - 1)
  return { size = u32(size), bits = u32(bits), reciprocal = u32(ceil_div(i64(1) << 31 + bits, size)),
    highest = (highest_index - (size - 1)) // size }
end

--- Where index i of a window lies in the paged cache.
---@param pages Tensor a row of the page table
---@param paging Paging
---@param i Value
---@param highest_page Accumulator of the pages that were used, as unsigned numbers
---@return Value
local function through_pages(pages, paging, i, highest_page)
  local number = mul_wide(u32(i) << 1, paging.reciprocal) >> paging.bits
  local Index, page = i.type, pages[i64(number)]
  highest_page:add(Index.unsigned(page))
  return (page - Index(number)) * Index(paging.size) + i
end

--- Reports on a row that is bad or has fewer than k winners, and pads it.
---@param a table
---@param row Value
---@param count Value
---@param is_bad Value
---@param blames_pages Value
local function finish_unusual(a, row, count, is_bad, blames_pages)
  if not is_bad then
    accept(row)
  elseif blames_pages then
    reject(row, "bad_page")
  else
    reject(row, "bad_window")
  end
  local first = where(is_bad, 0, count)
  for step in sweep(a.k - first, { width = 1 }) do
    a.indices[row][first + step] = -1
    if a.given.values then
      a.values[row][first + step] = where(is_bad, f32(0 / 0), -math.huge)
    end
  end
end

---@param a table
---@param x Keys
---@param Only? Type that of indices and pages, if the host code has tested it
local function select_windows(a, x, Only)
  local Index, highest_index = Only or i64, where(a.indices:is(i32), i64(i32.highest), i64.highest)
  local function typed(tensor)
    return Only and tensor:as(Only) or tensor
  end
  local paging = paging_of(max(a.page_size, 1), highest_index)
  local last_index = where(a.given.page_table, a.pages * a.page_size - 1, highest_index)

  local function window_of(row)
    -- The length is most often in a tensor, so all that can is done before it is read.
    local start, offset, table = a.start[row], a.offset[row], a.given.table and a.table[row] or row
    local rest = where(a.start:allows(start) & a.offset:allows(offset), a.n - start, -1)
    local has_table = (not a.given.page_table) | a.table:allows(table) & (table < a.tables)
    local longest = min(rest, where(has_table, min(max(last_index - offset, -1), a.n) + 1, 0))
    local length = a.given.length and a.length[row] or rest
    local is_good = a.length:allows(length) & (length <= longest)
    local window = { start = where(is_good, start, 0), length = where(is_good, length, 0) }

    function window.take_winners(count, each_winner)
      local highest_page, shift = maximum(Index.unsigned), Index(offset - start)
      each_winner(function(position, column)
        local i = Index(column) + shift
        typed(a.indices)[row][position] = a.given.page_table
          and through_pages(typed(a.page_table)[table], paging, i, highest_page) or i
        if a.given.values then
          x.switch(function(Bits)
            a.values:as(Bits)[row][position] = a.x:as(Bits)[row][column]
          end)
        end
      end)
      local is_bad = not is_good or a.given.page_table and highest_page:get() > Index.unsigned(paging.highest)
      if rarely(is_bad | (count < a.k)) then
        finish_unusual(a, row, count, is_bad, a.given.page_table & (length >= 0) & (length <= rest))
      else
        accept(row)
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
    local has_narrow_indices = a.indices:is(i32) & (a.page_table:is(i32) | not a.given.page_table)
    if target.gpu and a.x:is(f32) and has_narrow_indices and is_unfolded() then
      unfolded(function()
        select_windows(a, keys.of_floats(a.x, f32), i32)
      end)
    else
      select_windows(a, keys.of_floats(a.x))
    end
  end,
}
