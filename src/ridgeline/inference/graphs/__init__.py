"""What one call of a model computes, as a graph whose sizes may change."""
