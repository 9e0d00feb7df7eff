# What the tests and the linters need beyond environment.yml. The targets that use it add it to .deps/env.
name: mutoscope
channels:
  - conda-forge
  - nodefaults
dependencies:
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
