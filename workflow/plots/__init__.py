"""Pictures of fits, penalties and draws, on matplotlib axes."""
