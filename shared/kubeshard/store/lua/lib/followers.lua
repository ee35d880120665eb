-- A pass that reads something outside its own views follows it: its key is woken when that changes.
-- What a key follows is forgotten when it is next claimed, since that pass reads afresh.
local function followers_set(subject) return P .. 'followers:' .. subject end
local function followed_set(key) return P .. 'followed:' .. key end

local function follow(key, subject)
  if key ~= '' and call('SADD', followed_set(key), subject) == 1 then
    call('SADD', followers_set(subject), key)
  end
end

local function unfollow_all(key)
  local subjects = call('SMEMBERS', followed_set(key))
  for _, subject in ipairs(subjects) do
    call('SREM', followers_set(subject), key)
    -- A cached reply goes soon after its last follower. Reading it again restores its lifetime.
    if string.find(subject, ' /', 1, true) and call('EXISTS', followers_set(subject)) == 0 then
      call('PEXPIRE', P .. 'reply:' .. subject, 10000, 'LT')
    end
  end
  if #subjects > 0 then call('DEL', followed_set(key)) end
end
