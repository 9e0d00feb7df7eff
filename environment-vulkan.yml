# ggml, which `make VULKAN=1` installs in .deps/vulkan.
name: mutoscope-vulkan
channels:
  - conda-forge
  - nodefaults
dependencies:
  - llama.cpp=9222=cpu*  # This build has ggml 0.12 with Vulkan, and no CUDA.
