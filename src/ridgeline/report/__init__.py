"""Views of the records, a module or folder for each, and the one writer behind them."""
