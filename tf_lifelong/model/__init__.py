"""The networks, the prior, and the trained model that holds them."""
