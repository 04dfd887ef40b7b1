"""The metering service: the usage ledger and the costs that come from it."""
