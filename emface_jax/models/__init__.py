"""The networks, as Flax modules, and tables that load PyTorch weights into them."""
