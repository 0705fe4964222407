"""`Kernel`: arguments, variants, tuning, the cache and the launcher."""
