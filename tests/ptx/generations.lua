-- Uses every instruction that some generation of GPUs lacks.
op "normalised" {
  input("x", f32, { "rows", "n" }),
  output("out", bf16, { "rows", "n" }),
  output("positives", i32, { "rows" }),
  body = function(a)
    for row in groups(a.rows) do
      local best, count = maximum(f32), sum(i32)
      for i in sweep(a.n) do
        best:add(a.x[row][i])
        count:add(i32(a.x[row][i] > 0))
      end
      local scale = 1 / best:get()
      a.positives[row] = count:get()
      for i in sweep(a.n) do
        a.out[row][i] = bf16(a.x[row][i] * scale)
      end
    end
  end,
}
