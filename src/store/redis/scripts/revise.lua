-- Changes a conversation without touching a run.
-- KEYS    conversation
-- ARGV    a revision
-- Result  'revised' or 'moved'
return revise(KEYS[1], 1) and 'revised' or 'moved'
