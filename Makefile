# Each target installs what it needs under .deps/ first. To use system libraries, run CMake directly.

ENV := $(CURDIR)/.deps/env
PEERS := $(CURDIR)/.deps/peers
TRAINED_T5 := $(CURDIR)/.deps/flan-t5-small
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
JOBS ?= $(shell nproc)

# CUDA=1 installs a toolkit, which is then used from there on. CUDA=0 leaves the back end out. By default it is built
# where there are a GPU and a toolkit, and for a GPU bundle.
CUDA ?= $(if $(wildcard .deps/cuda.done)$(filter gpu-bundle,$(MAKECMDGOALS)),1,auto)
CUDA_FLAGS_1 := -DMUTOSCOPE_CUDA=ON -DMUTOSCOPE_CUDA_ROOT="$(CURDIR)/.deps/cuda"
CUDA_FLAGS_0 := -DMUTOSCOPE_CUDA=OFF
CUDA_FLAGS_auto := -DMUTOSCOPE_CUDA=AUTO -DMUTOSCOPE_CUDA_ROOT=
# VULKAN=1 installs ggml, and builds the vulkan back end from there on. VULKAN=0 leaves it out, as is the default.
VULKAN ?= $(if $(wildcard .deps/vulkan.done)$(filter test-vulkan,$(MAKECMDGOALS)),1,0)
VULKAN_FLAGS_1 := -DMUTOSCOPE_VULKAN=ON -DMUTOSCOPE_GGML_ROOT="$(CURDIR)/.deps/vulkan"
VULKAN_FLAGS_0 := -DMUTOSCOPE_VULKAN=OFF
# `make` and `make demo` install only what the program needs. Every other target adds the tests' and linters' tools.
DEV := $(if $(wildcard .deps/dev.done)$(filter-out all demo clean trained-t5,$(MAKECMDGOALS)),ON,OFF)
TOOLS := .deps/env.done $(if $(filter ON,$(DEV)),.deps/dev.done) $(if $(filter 1,$(CUDA)),.deps/cuda.done) \
	$(if $(filter 1,$(VULKAN)),.deps/vulkan.done)
CONFIGURED := build/configured-cuda-$(CUDA)-vulkan-$(VULKAN)
PYTEST := python -m pytest --numprocesses $(JOBS) --dist loadfile

export PATH := $(ENV)/bin:$(PATH)
# With these two, pip's builds find this one's objects in the cache.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_COMPILERCHECK ?= content

CONFIGURE := cmake -S . -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$(ENV)" -DCMAKE_CXX_COMPILER="$(ENV)/bin/g++" \
	-DCMAKE_CXX_COMPILER_LAUNCHER="$(ENV)/bin/ccache" \
	-DMUTOSCOPE_TESTS=$(DEV) -DMUTOSCOPE_PYTHON=$(DEV) $(or $(CUDA_FLAGS_$(CUDA)),$(error CUDA must be 1, 0 or auto)) \
	$(or $(VULKAN_FLAGS_$(VULKAN)),$(error VULKAN must be 1 or 0))
# g++ knows where the environment's headers and omp.h are, and clang-tidy must be told.
TIDY = clang-tidy --quiet -p build/lint --extra-arg=-isystem"$(ENV)/include" \
	--extra-arg=-idirafter"$$(g++ -print-file-name=include)"
CXX_FILES = $(shell find include src cli server python examples tests tools -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: all demo build-tests check test test-vulkan package wheel test-install sanitize fuzz disasters gpu-bundle lint keywords format bench peers trained-t5 clean
.NOTPARALLEL:

all: $(CONFIGURED)
	cmake --build build -j $(JOBS) --target mutoscope-cli

demo: all
	build/bin/mutoscope generate -p "a red circle moving left" -o demo.mp4

build-tests: $(CONFIGURED)
	cmake --build build -j $(JOBS)

# For daily use: the quick linters, the quick unit tests, and the tests that tests/conftest.py calls quick.
check: build-tests
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff check --quiet
	python tools/check_layers.py
	build/bin/mutoscope-tests --gtest_brief=1 --gtest_filter='-*Conforms*:*WholeSuite:Frames.*'
	$(PYTEST) -m quick

test: build-tests
	MUTOSCOPE_TRAINED_T5="$(TRAINED_T5)" ctest --test-dir build --output-on-failure -j $(JOBS)
	$(PYTEST)
	python -m pytest tests/extending

# Runs the vulkan back end on a software driver. The first run compiles its shaders, which takes some minutes.
test-vulkan: build-tests .deps/lavapipe.done
	python -m pytest tests/vulkan

package: all
	python -m tools.packaging.archive build "$(ENV)" build/dist

wheel: $(TOOLS)
	python -m pip wheel --no-deps --wheel-dir build/dist \
	  $(patsubst -D%,--config-settings=cmake.define.%,$(CUDA_FLAGS_$(CUDA)) $(VULKAN_FLAGS_$(VULKAN))) .

# Uses the archive, a wheel and pip's build of the last commit from outside the checkout.
test-install: package
	python -m pytest tests/install

# Runs the GPU's kernels on the CPU, under ASan and UBSan. It needs a toolkit's headers.
sanitize: $(TOOLS)
	$(CONFIGURE) -B build/sanitize -DMUTOSCOPE_SANITIZE=ON -DMUTOSCOPE_CPU=OFF
	cmake --build build/sanitize -j $(JOBS) --target mutoscope-simulated-gpu-tests
	ctest --test-dir build/sanitize --tests-regex ^Simulated --output-on-failure -j $(JOBS)

# With this archive, tools/gpu/run checks and times the cuda back end on a machine that can't build it.
gpu-bundle: all
	cmake --build build -j $(JOBS) --target mutoscope-worker mutoscope-steps mutoscope-gpu-tests
	python -m tools.gpu.bundle build build/gpu-bundle.tar.xz

# Damages every kind of input file at random and runs it under ASan and UBSan.
FUZZ_ROUNDS ?= 3000
FUZZ_SEED ?= 1
fuzz: $(TOOLS)
	$(CONFIGURE) -B build/sanitize -DMUTOSCOPE_SANITIZE=ON -DMUTOSCOPE_CPU=OFF
	cmake --build build/sanitize -j $(JOBS) --target mutoscope-fuzz
	build/sanitize/bin/mutoscope-fuzz $(FUZZ_ROUNDS) $(FUZZ_SEED)

# Kills, signals or fills the disk at random moments. `make test` plays 15 of these rounds.
DISASTER_ROUNDS ?= 200
DISASTER_SEED ?= 1
disasters: all
	DISASTER_ROUNDS=$(DISASTER_ROUNDS) DISASTER_SEED=$(DISASTER_SEED) python -m pytest -s tests/disasters

# clang-tidy takes one source at a time, which also shows that each includes what it uses.
lint: $(TOOLS)
	$(CONFIGURE) -B build/lint -DMUTOSCOPE_UNITY=OFF
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff check
	ruff format --check
	mypy
	biome check --error-on-warnings server/page
	CONDA_PREFIX="$(ENV)" tsc
	python tools/check_layers.py
	grep -o '"file": ".*"' build/lint/compile_commands.json | cut -d '"' -f 4 | grep -v '/build/' | sort -u | xargs -P $(JOBS) -n 1 $(TIDY)

# Run it after a change to the table of settings. Only type checkers read what it writes.
keywords: build-tests
	PYTHONPATH=build/python python tools/keyword_types.py python/mutoscope/_types.py

format: .deps/dev.done
	clang-format -i $(CXX_FILES)
	ruff format
	biome format --write server/page

bench: all peers
	cmake --build build -j $(JOBS) --target mutoscope-worker mutoscope-attention
	"$(PEERS)/bin/python" -m tools.bench.run $(BENCH)

# PyTorch, diffusers and transformers: the benchmark's peers and the tests' oracles.
peers: .deps/peers.done

# 300 MB of trained weights for one test, which is skipped without them.
trained-t5:
	mkdir -p "$(TRAINED_T5)"
	cd "$(TRAINED_T5)" && for file in config.json tokenizer.json tokenizer_config.json model.safetensors; do \
	  test -f $$file || { curl -fsSL --retry 3 -o part https://huggingface.co/google/flan-t5-small/resolve/main/$$file \
	    && mv part $$file; } || exit 1; done

clean:
	rm -rf build

.deps/env.done: environment.yml
	@test -n "$(CONDA)" || { echo "Install micromamba (https://mamba.readthedocs.io), mamba or conda, then run make again."; exit 1; }
	rm -rf "$(ENV)" .deps/dev.done
	"$(CONDA)" env create --yes --quiet --prefix "$(ENV)" --file environment.yml
	rm -f "$(ENV)"/*/sysroot/usr/lib64/locale/locale-archive*  # Nothing reads these 200 MB.
	touch $@

.deps/dev.done: environment-dev.yml .deps/env.done
	sed -n 's/^  - \([^ ]*\).*/\1/p' environment.yml environment-dev.yml | grep -vx 'conda-forge\|nodefaults' > $@.txt
	"$(CONDA)" install --yes --quiet --prefix "$(ENV)" --override-channels --channel conda-forge --file $@.txt
	touch $@

.deps/cuda.done: environment-cuda.yml | .deps/env.done
	rm -rf .deps/cuda
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/.deps/cuda" --file environment-cuda.yml
	touch $@

.deps/vulkan.done: environment-vulkan.yml | .deps/env.done
	rm -rf .deps/vulkan
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/.deps/vulkan" --file environment-vulkan.yml
	rm -f .deps/vulkan/lib/libgomp.so.1  # This is LLVM's OpenMP, which the cpu module would get in place of its own.
	touch $@

# These are a driver that runs on the CPU, and the layers that check each call.
.deps/lavapipe.done: .deps/vulkan.done
	"$(CONDA)" install --yes --quiet --prefix "$(CURDIR)/.deps/vulkan" --override-channels --channel conda-forge \
	  mesa-lavapipe vulkan-validation-layers
	touch $@

.deps/peers.done: tools/requirements.txt .deps/dev.done
	python -m venv "$(PEERS)"
	"$(PEERS)/bin/python" -m pip install --quiet --requirement tools/requirements.txt
	touch $@

$(CONFIGURED): $(TOOLS)
	$(CONFIGURE) -B build
	rm -f build/configured-cuda-*
	touch $@
