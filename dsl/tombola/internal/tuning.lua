-- The library's schedule: every number that was chosen by timing, with its reason. None of them changes a result.
-- A body is staged once for each kind of target, so each section is a function that looks at `target`.
local tuning = {}

return tuning
