"""Compute kernels, threads, worker processes and progress bars."""
