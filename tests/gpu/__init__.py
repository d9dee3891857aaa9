"""Tests of the CUDA code paths. `make gpu` runs them at full size on a GPU; without one they run at tiny sizes."""
