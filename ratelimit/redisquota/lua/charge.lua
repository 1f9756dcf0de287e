-- The mark is a live sandbox's, and holds only the most that it has been charged.
mark = mark or {admitted = 0, attempt = 0, lapses = 0, cpu = 0}
local added = math.max(0, amount - mark.cpu)
for _, l in ipairs(ledgers) do
  l.cpu = l.cpu + added
  write_ledger(l)
end
mark.cpu = mark.cpu + added
write_mark(UNFINISHED)
own_cpu = 0 -- unlike a job's charge it will not be replaced, so the balances include it
return balances()
