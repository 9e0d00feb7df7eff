# The CUDA toolkit, which `make CUDA=1` installs in .deps/cuda. 13.0 runs on drivers from 580 on.
name: mutoscope-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl  # nvcc alone: the host compiler is that of environment.yml
  - cuda-cudart-dev
  - cuda-driver-dev  # its stub of the driver lets the tests have cuDNN compile attention without a GPU
  - cuda-cudart-static
  - libcublas-dev
  - libcudnn-dev=9
  - nccl=2
