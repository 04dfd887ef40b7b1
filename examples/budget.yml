type: budget
name: monthly
limit: 500      # USD
period: month
action: block   # New work waits. `stop` ends running work too, and `warn` only says so.
