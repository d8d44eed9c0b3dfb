-- Random choices. Lua 5.4 fixes its generator, so a seed gives the same program everywhere.
local choose = {}

function choose.chance(probability)
  return math.random() < probability
end

function choose.one(list)
  return list[1] and list[math.random(#list)]
end

-- One of the items that pass the test, or nil.
function choose.among(list, test)
  local passing = {}
  for _, item in ipairs(list) do
    if test(item) then
      passing[#passing + 1] = item
    end
  end
  return passing[1] and choose.one(passing)
end

-- Calls rules, each { weight, function }, until one returns something.
function choose.rule(rules, ...)
  local total = 0
  for _, rule in ipairs(rules) do
    total = total + rule[1]
  end
  while true do
    local draw = math.random(total)
    for _, rule in ipairs(rules) do
      draw = draw - rule[1]
      if draw <= 0 then
        local result = rule[2](...)
        if result then
          return result
        end
        break
      end
    end
  end
end

return choose
