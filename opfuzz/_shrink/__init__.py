"""Makes a failing case small and plain, and finds out what the failure depends on."""
