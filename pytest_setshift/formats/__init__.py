"""The stored report, as typed data that every other package can read."""
