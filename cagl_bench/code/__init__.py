"""What a plugin's code says and reads, as hashes."""
