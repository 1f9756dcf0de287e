-- rate_wait is how long until the ledger's rate has room, or 0.
local function rate_wait(l)
  local rate, wait, at = l.rate, 0, 1
  while reached(rate, l.max_rate) do
    if at > #l.buckets then return WINDOW end -- a negative limit never has room
    local last, count = struct.unpack(BUCKET, l.buckets, at)
    rate, wait, at = rate - count, last + WINDOW - now, at + BUCKET_SIZE
  end
  return wait
end

local function take_rate(l)
  local last, count = now, 0
  if #l.buckets > 0 then
    local newest, n = struct.unpack(BUCKET, l.buckets, #l.buckets - BUCKET_SIZE + 1)
    if second(newest) >= second(now) then -- greater if the clock was set back
      last, count = math.max(newest, now), n
      l.buckets = l.buckets:sub(1, -BUCKET_SIZE - 1)
    end
  end
  l.buckets, l.rate = l.buckets .. struct.pack(BUCKET, last, count + 1), l.rate + 1
end

if mark then return {} end

local refusal = spent(true, 0)
if refusal then return refusal end
local longest = 0
for _, l in ipairs(ledgers) do
  local wait = rate_wait(l)
  if wait > longest then longest, refusal = wait, {l.scope, 'jobs_per_minute', wait} end
end
if refusal then return refusal end

for _, l in ipairs(ledgers) do
  l.jobs, l.quota = l.jobs + 1, l.asked
  take_rate(l)
  write_ledger(l)
end
mark = {admitted = now, attempt = 0, lapses = 0, cpu = 0}
write_mark(UNFINISHED)
return {}
