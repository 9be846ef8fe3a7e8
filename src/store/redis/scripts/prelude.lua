-- Put before every script. Time is always Redis's, so replicas need not agree on theirs.
local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end
