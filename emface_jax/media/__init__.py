"""Photos and videos in bulk: finding them, marking or hiding faces, and writing them."""
