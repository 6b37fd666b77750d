"""What is asked: priors, penalties, data, and the Summary that both twins read."""
