"""Import and export tracking results in the formats of other toolkits."""
