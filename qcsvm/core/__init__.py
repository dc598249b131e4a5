"""What every other package uses: errors, files, the cache, threads, records and arrays."""
