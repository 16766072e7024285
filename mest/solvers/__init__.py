"""From totals to a verified root."""
