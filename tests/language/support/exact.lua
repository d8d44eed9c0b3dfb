-- A model of the exact sum in plain Lua, bit by bit, and lists of terms that are hard for it.
local exact = {}

local function split(x) -- x = whole * 2^exponent
  local bits = string.unpack("<i8", string.pack("<d", x))
  local field, fraction = bits >> 52 & 2047, bits & (1 << 52) - 1
  return (bits < 0 and -1 or 1) * (field > 0 and fraction | 1 << 52 or fraction), math.max(field, 1) - 1075
end

-- The places of the bits that are set in sign * the sum, from the lowest up; or nil if that is negative.
local function binary(terms, sign)
  local columns, places, carry = {}, {}, 0
  for _, x in ipairs(terms) do
    local whole, exponent = split(sign * x)
    columns[exponent] = (columns[exponent] or 0) + whole
  end
  local place
  for exponent, column in pairs(columns) do -- in ascending order
    while carry ~= 0 and place < exponent do
      places[#places + 1], carry, place = carry & 1 == 1 and place or nil, carry // 2, place + 1
    end
    carry, place = carry + column, exponent
  end
  while carry > 0 do
    places[#places + 1], carry, place = carry & 1 == 1 and place or nil, carry // 2, place + 1
  end
  return carry == 0 and places or nil
end

function exact.sum(T, terms)
  local positive = binary(terms, 1)
  local places = positive or binary(terms, -1)
  local last, whole, half, sticky = math.max((places[#places] or 0) - T.precision + 1, -1074), 0, 0, 0
  for _, place in ipairs(places) do
    whole = whole + (1 << place - last) -- a negative count shifts the bit out
    half, sticky = place == last - 1 and 1 or half, place < last - 1 and 1 or sticky
  end
  local size = (whole + (half & (sticky | whole & 1))) * 2.0 ^ last
  size = size > T.highest and math.huge or size
  return positive and size or -size
end

-- `count` lists of `length` terms. They take turns at narrow and wide spans of exponents, at sums that cancel but for a
-- small rest, and at sums that lie on a tie or next to one.
function exact.cases(T, count, length)
  local state, least, most = 1, T == f32 and -149 or -1074, T == f32 and 127 or 1023
  local function below(n)
    state = state * 6364136223846793005 + 1442695040888963407
    return (state >> 11) % n
  end
  local function term(low, high) -- its last bit is at 2^low or above, and its first at 2^high or below
    low, high = math.max(low, least), math.min(high, most)
    local width = 1 + below(math.min(T.precision, high - low + 1))
    return (1 - 2 * below(2)) * below(1 << width) * 2.0 ^ (low + below(high - low - width + 2))
  end
  local cases = {}
  for case = 1, count do
    local centre = case % 2 == 0 and below(120) - 80 or least + below(most - least + 1)
    centre = case <= 6 and (case <= 3 and least or most) or case % 5 == 0 and 0 or centre
    local span, terms = ({ 15, 40, 3000 })[1 + below(3)], {}
    for i = 1, length do
      terms[i] = term(centre - span, centre + span)
    end
    if case % 3 > 0 then
      for i = 4, (length + 3) // 2 do
        terms[length + 4 - i] = length + 4 - i > i and -terms[i] or 0.0
      end
    end
    if case % 3 == 2 and centre - T.precision >= least then
      terms[1] = (1 - 2 * below(2)) * (1 + below(4) * 2.0 ^ (1 - T.precision)) * 2.0 ^ centre
      terms[2], terms[3] = 2.0 ^ (centre - T.precision), (below(3) - 1) * 2.0 ^ math.max(centre - 60 - below(99), least)
    end
    cases[case] = terms
  end
  return cases
end

return exact
