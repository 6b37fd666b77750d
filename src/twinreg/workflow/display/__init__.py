"""Results as text, HTML and labelled arrays."""
