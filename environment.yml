# What the program needs to build and run. `make` installs it in .deps/env.
name: mutoscope
channels:
  - conda-forge
  - nodefaults
dependencies:
  # toolchain
  - gxx=14
  - sysroot_linux-64=2.28  # later ones are 200 MB larger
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
  - libboost-headers=1.91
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
