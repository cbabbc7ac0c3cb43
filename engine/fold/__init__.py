"""The fold: projections, the views that hold their rows, and a shard's set of views. There is no Redis here."""
