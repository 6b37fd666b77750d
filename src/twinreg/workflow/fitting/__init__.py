"""A model joined to its data: solving, predicting, describing and saving it."""
