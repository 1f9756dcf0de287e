-- The start of the scripts that count calls. ARGV[1] is the idle time.
--
-- A tally is a counter, or the number that one call was given: when it expires,
-- and a count.
local idle, TALLY = tonumber(ARGV[1]), '>dd'

local function read_tally(key)
  local packed = redis.call('MGET', key)[1]
  if not packed then return 0 end
  local expires, count = struct.unpack(TALLY, packed)
  return expires > now and count or 0
end

local function write_tally(key, count, life)
  redis.call('SET', key, struct.pack(TALLY, now + life, count), 'PX', life)
end

