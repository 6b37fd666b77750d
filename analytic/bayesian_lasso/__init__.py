"""The Laplace prior without sampling: its exact cases, and the evidence."""
