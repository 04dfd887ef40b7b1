# The server's settings, as docs/server.md lists them. After a change: docker compose restart
# For `services.url`, set SERVICES_URL in .env instead.
#
# backends:
#   - {type: aws, regions: [us-east-1]}
log_retention: 30d
