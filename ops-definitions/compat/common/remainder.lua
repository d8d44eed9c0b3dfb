-- Barrett's reduction: the remainder by a divisor that is known before a kernel starts, with no division in it.

---@param divisor Value a u32 or u64; 0 leaves a word as it is
---@return fun(word: Value): Value
return function(divisor)
  local reciprocal = divisor.type.highest // divisor
  return function(word)
    local rest = word - mul_wide(word, reciprocal) * divisor
    return min(rest, rest - divisor)
  end
end
