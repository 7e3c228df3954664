"""A trained model, its folder, and tables of its predictions."""
