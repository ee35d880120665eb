std = 'lua51'
-- Redis provides these, except for `require`, which store/scripts.py resolves.
read_globals = { 'redis', 'cmsgpack', 'KEYS', 'ARGV', 'require' }
max_line_length = 100
