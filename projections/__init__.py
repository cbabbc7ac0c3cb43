"""The built-in views, and the context that is assembled from them."""
