"""What every part uses: errors, limits, types, threads, progress and atomic writes."""
