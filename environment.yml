# Everything that building, testing and linting need. `make` installs it in .deps/env.
# pip's build installs only what comes before the tests' section.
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
  - patchelf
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
  - libexif=0.6
  - libheif=1
  - openmpi=5
  - libcurl=8
  - openssl=3
  - cpp-httplib=0.43
  - libsqlite=3
  # tests and linters
  - gtest=1.17
  - python=3.12
  - numpy=2
  - nanobind=2.12
  - pytest
  - pytest-xdist
  - openai=2  # the server's tests are its users
  - clang-format=22
  - clang-tools=22
  - clang-22  # the built-in headers that clang-tidy needs
  - ruff=0.16
  - mypy=1
  # the page's linters, and the browser that tests it
  - biome=2.4
  - typescript=5
  - firefox
  - gtk3  # Firefox needs it even with no window
  - geckodriver
  - selenium=4
