---@meta _
-- luacheck: ignore
-- The declaration of every global of a definition. Nothing runs this file. An editor reads it (docs/debugging.md says
-- how), and arguments.lua checks each call against it.

--- A staged value, known only when the operator is called. A plain number or boolean may stand in for one.
---@alias Value any

---@type Type, Type, Type, Type, Type, Type, Type, Type
i8, i16, i32, i64, u8, u16, u32, u64 = ...
--- For storage only: convert with `f32(x)` to compute.
---@type Type, Type, Type, Type
f8e4m3, f8e5m2, f16, bf16 = ...
---@type Type, Type, Type
f32, f64, boolean = ...

--- The list `{ i32, i64 }`: the caller chooses the width.
---@type Type[]
index = {}

--- The type of a scalar that takes anything from -2^63 to 2^64 - 1.
---@type table
any_integer = {}

---@class AnyInteger
---@field bits Value a u64
---@field negative Value

--- What the body is being staged for, as plain values: it is staged once for CPUs and once for GPUs.
---@type { gpu: boolean, warp: integer, scratch_bytes: integer }
target = ...

--- The device of the call, as staged values.
---@type { processors: Value }
device = ...

-- Signatures

---@class Definition
---@field doc string?
---@field types table<string, Type[]>? the body is staged once for each choice
---@field same_bits boolean? false allows `approximate`
---@field body fun(a: table<string, Value>) host code; `a` has the arguments, dimensions and types by name
---@field [integer] table entries such as `input(...)`, or lists of them

---@alias Define fun(definition: Definition)

--- Defines an operator: `op "name" { ... }`.
---@param name string
---@return Define
function op(name) end

---@class TensorOptions
---@field doc string?
---@field optional boolean? may be left out; `a.given.NAME` tells
---@field strided boolean? the last axis may have any stride
---@field alias string? may be the very same view as that argument
---@field any_sign boolean? an integer tensor of the other signedness is taken for its bits
---@field boolean boolean? holds only 0 and 1, so it may be an array of bools
---@field like string? has the element type of that earlier argument

---@class ScalarOptions
---@field doc string?
---@field optional boolean? may be left out; `a.given.NAME` tells
---@field default number|boolean?
---@field min number?
---@field max number?
---@field above number?
---@field below number?
---@field finite boolean? refuses infinities

---@alias Axes (string|integer)[]
---@alias DeclareTensor fun(name: string, type: string|Type|Type[], shape: Axes, options?: TensorOptions): table

---@type DeclareTensor, DeclareTensor, DeclareTensor
input, output, inout = ...

--- A padded input, plus the per-row argument `NAME_length`.
---@type DeclareTensor
ragged = ...

---@param name string
---@param type Type|table
---@param options ScalarOptions?
---@return table
function scalar(name, type, options) end

--- The caller passes one value, or a tensor with one for each row.
---@param name string
---@param type Type
---@param dimension string|integer
---@param options ScalarOptions?
---@return table
function per_row(name, type, dimension, options) end

--- A generator, plus its state tensor `NAME_state`.
---@param name string
---@param options { doc?: string, default?: boolean }? with `default = false`, the context's does not stand in
---@return table
function generator(name, options) end

--- Says that each entry of a dimension belongs to one of another's, such as "rows". The leading axes of its tensors
--- must then begin or end with that one's, unless the argument `unless` is given.
---@param name string
---@param options { begins_with?: string, ends_with?: string, unless?: string }
---@return table
function dimension(name, options) end

--- A kind of bad data, for `reject`.
---@param name string
---@param text string
---@return table
function cause(name, text) end

--- The optional i32 output that receives causes.
---@param name string
---@param dimension string|integer
---@return table
function status(name, dimension) end

---@class PerRow the caller passes one value or a tensor; `a.p[row]` reads either
---@field [Value] Value
---@field is_tensor Value
---@field value Value the one value
---@field tensor Tensor
---@field dimension string
---@field allows fun(self: PerRow, x: Value): Value whether x is within the limits

---@class Generator
---@field state fun(self: Generator): Value, Value, Value seed, stream and offset, in a kernel
---@field use_block fun(self: Generator, block: Value, unit?: "words"|"blocks") and the unit that must pass it
---@field advance fun(self: Generator, count: Value, unit?: "words"|"blocks") in host code, after the kernels that draw

-- Numbers

--- Whether x is known only at run time.
---@param x any
---@return boolean
function is_staged(x) end

--- x if the condition holds, and otherwise y. Both are computed.
---@param condition Value
---@param x any
---@param y any
---@return Value
function where(condition, x, y) end

--- Gives y on a tie or a NaN. With more arguments, it goes on from left to right.
---@type fun(x: Value, y: Value, ...: Value): Value
min = ...
--- Gives y on a tie or a NaN. With more arguments, it goes on from left to right.
---@type fun(x: Value, y: Value, ...: Value): Value
max = ...
---@type fun(x: Value): Value
abs = ...
---@type fun(x: Value): Value
floor = ...
---@type fun(x: Value): Value
ceil = ...
--- To the nearest whole number, with ties to even.
---@type fun(x: Value): Value
round = ...
---@type fun(x: Value): Value
sqrt = ...
--- x * y + z, rounded once.
---@type fun(x: Value, y: Value, z: Value): Value
fma = ...
---@type fun(x: Value, count: Value): Value
rotl = ...
---@type fun(x: Value): Value
popcount = ...
---@type fun(x: Value): Value
leading_zeros = ...
---@type fun(x: Value, y: Value): Value
ceil_div = ...
--- The high and the low half of a u32 or u64 product.
---@type fun(x: Value, y: Value): Value, Value
mul_wide = ...
--- The same bits as another type. A computed NaN is canonical.
---@type fun(T: Type, x: Value): Value
bitcast = ...
--- `T(x)` for a float that you promise is in range.
---@type fun(T: Type, x: Value): Value
truncate = ...
--- The bits of a float that you promise is not NaN.
---@type fun(x: Value): Value
number_bits = ...

--- A hint that the rest of the group has work for only this many GPU threads.
---@type fun(count: Value|integer)
keep_threads = ...

--- The condition itself. An `if` on it is laid out for the case that it is false.
---@type fun(condition: Value): Value
rarely = ...

--- A GPU's own f32 instructions. They need `target.gpu` and `same_bits = false`.
approximate = {}
---@alias Approximation fun(x: Value): Value
---@type Approximation, Approximation, Approximation, Approximation
approximate.sin, approximate.cos, approximate.log2, approximate.exp2 = ...

---@class Variable
---@field get fun(self: Variable): Value
---@field set fun(self: Variable, x: Value)

--- A cell that keeps a run-time value across staged branches and loops.
---@param initial Value
---@return Variable
function variable(initial) end

-- Loops

--- A run-time loop over i64: `range(stop)` or `range(first, stop, step)`.
---@param first Value
---@param stop Value?
---@param step Value? positive
---@return fun(): Value
function range(first, stop, step) end

---@class GroupOptions
---@field threads Value? a multiple of 32 up to 1,024, by default 256
---@field max_threads integer|false? needed if `threads` is staged
---@field blocks Value? the most GPU blocks that one group may span
---@field name string? what a profiler calls the kernel

--- Launches a kernel of independent groups.
---@param count Value
---@param options GroupOptions?
---@return fun(): Value
---@overload fun(rows: Value, parts: Value, options: GroupOptions?): fun(): Value, Value
function groups(count, options) end

---@class ElementOptions
---@field name string? what a profiler calls the kernel
---@field unroll integer|false? as for `sweep`
---@field width integer|false? as for `sweep`

--- In host code: launches a kernel with one independent iteration for each element, and chooses its groups.
---@param n Value
---@param options ElementOptions?
---@return fun(): Value
---@overload fun(rows: Value, n: Value, options: ElementOptions?): fun(): Value, Value
function elements(n, options) end

---@class SweepHints
---@field unroll integer|false? 1, 2, 4 or 8: CPU registers, or GPU accesses in flight, per turn
---@field width integer|false? 1, 2, 4, 8 or 16: consecutive iterations per GPU thread; 1 gives scalar CPU code
---@field team integer|false? on an outer sweep, GPU threads per tile: a power of two up to 32
---@field streaming boolean? on a GPU, what it reads of tensors is the first to leave the caches

--- Runs independent iterations in lanes.
---@param count Value
---@param hints SweepHints?
---@return fun(): Value
function sweep(count, hints) end

--- Whether the leading axes of every tensor merge into one stride, as they usually do.
---@return Value
function is_unfolded() end

--- In host code: runs `action`, whose kernels assume `is_unfolded()` and are shorter for it.
---@param action fun()
function unfolded(action) end

--- Refuses the call, before anything is written, unless the condition holds. Each `{}` takes a value.
---@param condition Value
---@param text string
---@param ... any
function expect(condition, text, ...) end

--- Reports a row as bad. The body marks its outputs itself.
---@param row Value
---@param cause string
function reject(row, cause) end

--- Reports a row as good.
---@param row Value
function accept(row) end

-- Buffers

---@class Tensor a view of a tensor, workspace or scratch, indexed from 0
---@field [Value] Value
---@field type Type
---@field address Value of a tensor's first element, in host code
---@field load fun(self: Tensor, i: Value, count: integer): Value[] a run of up to 16 elements
---@field store fun(self: Tensor, i: Value, run: Value[])
---@field from fun(self: Tensor, i: Value): Tensor the view that starts at element i
---@field add fun(self: Tensor, i: Value, x: Value) iterations and groups may share the element
---@field min fun(self: Tensor, i: Value, x: Value)
---@field max fun(self: Tensor, i: Value, x: Value)
---@field union fun(self: Tensor, i: Value, x: Value)
---@field rank fun(self: Tensor, digit: Value, options: { ordered: boolean? }?): Value
---@field is fun(self: Tensor, T: Type): Value
---@field as fun(self: Tensor, T: Type): Tensor
---@field is_dense fun(self: Tensor): Value
---@field dense fun(self: Tensor): Tensor

--- In host code: a buffer that lasts for the call, and starts unwritten.
---@param T Type
---@param ... Value extents
---@return Tensor
function workspace(T, ...) end

--- A buffer of fixed size for this group or tile. It starts unwritten.
---@param T Type
---@param ... Value|{ appended: boolean? } fixed extents, then options: if `appended`, a store spoils the next 16 elements
---@return Tensor
function scratch(T, ...) end

--- A table that is fixed at build time, and that kernels read like an input, from index 0.
---@param T Type an integer type, f32 or f64
---@param values (number|table)[] numbers, or lists of one length for more axes
---@return Tensor
function constants(T, values) end

--- Zeroed i32 scratch.
---@param bins integer
---@return Tensor
function histogram(bins) end

---@class Accumulator
---@field add fun(self: Accumulator, x: Value): Value in sweeps; a prefix sum returns the sum of the earlier iterations
---@field get fun(self: Accumulator): Value after them

--- In a kernel, for the group or tile. In host code, for the whole call: kernels add to it, and later kernels read it.
---@alias MakeAccumulator fun(T: Type): Accumulator

---@type MakeAccumulator, MakeAccumulator, MakeAccumulator, MakeAccumulator, MakeAccumulator
sum, minimum, maximum, union, prefix_sum = ...

---@class List
---@field [integer] Tensor a column
---@field append fun(self: List, ...: Value)
---@field count fun(self: List): Value
---@field offered fun(self: List): Value how many entries were appended, those that did not fit included
---@field overflowed fun(self: List): Value

--- A bounded list in scratch, which keeps index order unless `ordered = false`.
---@param capacity integer
---@param columns Type[]
---@param options { ordered: boolean? }?
---@return List
function list(capacity, columns, options) end

-- For the authors of modules

--- Adds a line to what `tombolac --emit plan` prints for this operator. It stages nothing.
---@param text string
---@param line? string the place that it is about, from `author_line`
function explain(text, line) end

--- The innermost running line outside Tombola's library, as "file:line".
---@return string
function author_line() end

--- Checks each call of the table's functions against their `---@param` annotations, and returns the table.
---@generic T
---@param module T
---@param name string what messages call it
---@return T
function strict(module, name) end

--- Tables with this metatable are refused as conditions and as numbers, and so is reading a field that they lack.
---@generic T
---@param metatable T with its `__index` already set
---@param name string what messages call such a table, as in "a token"
---@param remedy string how to get a value out of it
---@return T
function sealed(metatable, name, remedy) end
