local limits = require "limits"

op "count_above" {
  doc = "Counts the scores of each row that exceed the row's limit.",
  types = { T = { f16, bf16, f32 } },
  input("scores", "T", { "rows", "n" }),
  per_row("limit", f32, "rows"),
  output("count", i64, { "rows" }),

  body = function(a)
    for row in groups(a.rows) do
      local found = sum(i64)
      for i in sweep(a.n) do
        if f32(a.scores[row][i]) > a.limit[row] then
          found:add(1)
        end
      end
      a.count[row] = found:get() + limits.bonus
    end
  end,
}
