"""What a Regression and a Posterior do, in folders by job."""
