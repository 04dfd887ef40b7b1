"""The command's own exit codes. A followed run passes on its job's instead."""

SUCCESS = 0
FAILURE = 1
BAD_USAGE = 2
# As a shell reports SIGINT and SIGPIPE.
INTERRUPTED = 130
PIPE_CLOSED = 141
