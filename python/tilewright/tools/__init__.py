"""`tile-opt`, the pass driver."""
