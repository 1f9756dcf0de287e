-- Answers the session's quota, and then four numbers for each ledger.
local answer = {ledgers[1].quota}
for _, l in ipairs(ledgers) do
  for _, used in ipairs({l.jobs, l.rate, l.cpu, redis.call('ZCOUNT', l.leases, now + 1, '+inf')}) do
    answer[#answer + 1] = used
  end
end
return answer
