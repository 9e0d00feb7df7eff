# Everything that building, testing and linting need. `make` installs it in .deps/env.
name: mutoscope
channels:
  - conda-forge
  - nodefaults
dependencies:
  # toolchain
  - gxx=14
  - cmake=4
  - ninja=1
  - ccache=4
  - pkg-config
  # libraries and programs
  - onednn=3.13=omp*
  - libhwy=1.4
  - ffmpeg=*=gpl*
  - cli11=2
  - nlohmann_json=3.12
  - eigen=5
  - pcre2=10
  - libutf8proc=2
  - libdeflate=1
  - zstd=1.5
  - openmpi=5
  - libcurl=8
  - openssl=3
  # tests and linters
  - gtest=1.17
  - python=3.12
  - numpy=2
  - pytest
  - clang-format=22
  - clang-tools=22
  - clang-22  # the built-in headers that clang-tidy needs
  - ruff=0.16
  - mypy=1
