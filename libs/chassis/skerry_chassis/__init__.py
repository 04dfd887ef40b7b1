"""What every service needs: server, settings, database, work queue, auth, telemetry."""
