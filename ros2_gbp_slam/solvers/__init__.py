"""Global least squares: one Gauss-Newton loop, one CGNR and a block Cholesky preconditioner."""
