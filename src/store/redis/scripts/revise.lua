-- Changes a conversation by itself.
-- KEYS    conversation
-- ARGV    a revision
-- Result  'revised' or 'moved'
return revise(KEYS[1], 1) and 'revised' or 'moved'
