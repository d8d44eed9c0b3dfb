op "repeated" {
  doc = "The sum of `count` copies of x, in one group.",
  input("x", f32, {}),
  output("total", f32, {}),
  scalar("count", i64),
  body = function(a)
    for _ in groups(1, { threads = 1024 }) do
      local total, x = sum(f32), a.x[0]
      for _ in sweep(a.count) do
        total:add(x)
      end
      a.total[0] = total:get()
    end
  end,
}
