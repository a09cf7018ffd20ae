"""From rows to a triangular factor: the general routes, the shortcuts and the choice of one."""
