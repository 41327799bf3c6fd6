"""Training the networks that check a slide before it is stained."""
