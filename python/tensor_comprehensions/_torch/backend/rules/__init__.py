"""How each of PyTorch's operators is written in the language."""
