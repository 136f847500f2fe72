"""What pfp does when things go wrong: kills, outages, bad data, false alarms and false winners."""
