"""Vector code from plain expressions. The only package that knows LLVM."""
