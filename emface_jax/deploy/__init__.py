"""The files that `emface export` writes: complete and int8 graphs, built on the raw one."""
