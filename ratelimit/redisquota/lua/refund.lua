local function return_rate(l)
  for at = #l.buckets - BUCKET_SIZE + 1, 1, -BUCKET_SIZE do
    local last, count = struct.unpack(BUCKET, l.buckets, at)
    if second(last) == second(mark.admitted) and count > 0 then
      l.buckets = l.buckets:sub(1, at - 1) .. struct.pack(BUCKET, last, count - 1) .. l.buckets:sub(at + BUCKET_SIZE)
      l.rate = l.rate - 1
      return
    end
  end
end

if not mark or mark.attempt > 0 then return {} end

for _, l in ipairs(ledgers) do
  l.jobs = l.jobs - 1
  return_rate(l)
  write_ledger(l)
end
redis.call('DEL', KEYS[5])
return {}
