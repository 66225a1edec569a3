"""Load model directories, translate, and use the latent space."""
