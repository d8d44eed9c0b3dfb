std = "lua54"
max_line_length = 120
exclude_files = { "build*/" }

-- What a definition sees without `require`.
read_globals = {
  "op", "input", "output", "inout", "scalar", "per_row", "ragged", "generator", "cause", "status", "dimension",
  "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64", "boolean",
  "index", "any_integer", "constants",
  "is_staged", "where", "min", "max", "abs", "floor", "ceil", "round", "sqrt", "fma", "rotl", "popcount",
  "leading_zeros", "ceil_div", "mul_wide", "bitcast", "truncate", "number_bits", "rarely",
  "approximate", "target", "device",
  "range", "groups", "elements", "sweep", "keep_threads", "is_unfolded", "unfolded",
  "expect", "workspace", "scratch", "reject", "accept",
  "sum", "minimum", "maximum", "union", "prefix_sum", "histogram", "list", "variable", "strict", "sealed",
  "explain", "author_line",
}
