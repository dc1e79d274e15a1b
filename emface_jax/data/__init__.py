"""Images, videos, annotations and the input pipeline."""
