op "squares" {
  doc = "out[i] = i * i.",
  output("out", i64, { "n" }),

  body = function(a)
    for _ in groups(1) do
      for i in sweep(a.n) do
        a.out[i] = i * i
      end
    end
  end,
}
