"""World models in a latent space: DINO-WM and PreJEPA."""
