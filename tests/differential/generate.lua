-- Writes a definition file with one random operator for each seed. KIND is `program` or `plain`, the module that makes
-- the operators.
--   lua5.4 generate.lua KIND FILE FIRST_SEED COUNT [SIZE]
package.path = arg[0]:gsub("generate%.lua$", "?.lua")
local kind, path, first, count, size = arg[1], arg[2], tonumber(arg[3]), tonumber(arg[4]), tonumber(arg[5] or 12)
local operator = require(kind)

local file = assert(io.open(path, "w"))
file:write(require("expressions").helpers)
for seed = first, first + count - 1 do
  file:write("\n", operator(seed, size))
end
assert(file:close())
