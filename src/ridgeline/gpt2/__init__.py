"""A GPT-2 trainer with no autograd. `model` has the forward and backward pass: start reading there."""
