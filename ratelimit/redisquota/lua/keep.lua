-- KEYS: the counters whose idle time starts again.
for _, key in ipairs(KEYS) do
  local count = read_tally(key)
  if count > 0 then write_tally(key, count, idle) end
end
return {}
