-- KEYS: the call's tally, and then its counters. ARGV[i] is the limit of KEYS[i].
-- Answers the call's number, or minus the place of the counter that refuses it.
local nth = read_tally(KEYS[1])
if nth > 0 then return {nth} end

local counts = {}
for i = 2, #KEYS do
  local limit = tonumber(ARGV[i])
  counts[i] = read_tally(KEYS[i])
  if limit ~= 0 and counts[i] >= limit then return {1 - i} end
end
for i = 2, #KEYS do
  nth = counts[i] + 1
  write_tally(KEYS[i], nth, idle)
end
write_tally(KEYS[1], nth, COUNTED)
return {nth}
