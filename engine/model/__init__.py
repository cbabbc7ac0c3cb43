"""Asking a model: the request, the endpoint, the jobs that projections want done, and what they cost."""
