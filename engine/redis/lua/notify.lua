#!lua flags=allow-oom
-- Tells the views' groups how far the archive has got. They fold from the archive, so a notice that is lost or trimmed
-- loses nothing.
-- KEYS: archived    ARGV: the archive's head
redis.call('XADD', KEYS[1], 'MAXLEN', '~', 1000, '*', 'head', ARGV[1])
