include scripts/release.mk
.DEFAULT_GOAL := help
.PHONY: help build dist test-images demo lint test-unit test test-cgroup2 test-microvm test-all chaos bench

# Which packages `make test` runs, and further flags for `go test` and `mayfly bench`.
PKGS ?= ./...
TESTFLAGS ?=
BENCHFLAGS ?=
# The platforms of `make dist`, such as linux/amd64; all if empty.
PLATFORMS ?=
# The seed of `make chaos`; a new one each time if empty.
SEED ?= $(MAYFLY_TEST_SEED)

# The compiler and the linter take a fifth less time if they collect less often.
lint test-unit test test-images: export GOGC ?= 400

# Like ENGINE, but with gVisor.
TEST_ENGINE = engine=$$(scripts/engine.sh --runsc); eval "$$engine"

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the programs into bin/
	@scripts/deps.sh build
	CGO_ENABLED=0 go build -o bin/ ./cmd/...

dist: ## Build a release's archives into dist/, with checksums
	@scripts/deps.sh build
	@scripts/dist.sh $(PLATFORMS)

test-images: ## Build the language images, and those that the tests need
	@scripts/deps.sh test
	@$(TEST_ENGINE); scripts/images.sh --test
	@scripts/kernel.sh --if-possible >/dev/null

demo: build ## Run examples/hello.py in a sandbox
	bin/mayfly run examples/hello.py </dev/null

lint: ## Run the linters and type checkers of every language
	@scripts/deps.sh lint
	@scripts/lint.sh

test-unit: ## Run the tests that need no engine, root or network
	CGO_ENABLED=0 go test -short -vet=off $(TESTFLAGS) $(PKGS)

test: test-images ## Run every package's tests, but for the slow ones
	@$(TEST_ENGINE); set -x; scripts/test.sh '$(PKGS)' -timeout=$(TEST_TIMEOUT) $(TESTFLAGS)

test-cgroup2: ## Test cgroups and the backends that make them on version 2, in a QEMU guest
	@scripts/deps.sh cgroup2
	scripts/test-cgroup2.sh

# test-all has no need of this target: its `test` runs the same.
test-microvm: test-images ## Run the whole conformance suite in microVMs; MAYFLY_TEST_KVM=1 uses KVM
	@$(TEST_ENGINE); set -x; MAYFLY_TEST_ALL=1 go test -count=1 -timeout=60m $(TESTFLAGS) ./executor/microvm/...

TEST_TIMEOUT = 25m
test-all: TEST_TIMEOUT = 60m
test-all: export MAYFLY_TEST_ALL = 1
test-all: test test-cgroup2 ## Both, with the full matrix and a check of the private engine
	@$(TEST_ENGINE); scripts/check-engine.sh

chaos: test-images ## Run 1,000 jobs, and live sandboxes, through a fleet under faults; SEED=N repeats a schedule
	@$(TEST_ENGINE); set -x; MAYFLY_TEST_ALL=1 MAYFLY_TEST_SEED=$(SEED) go test -count=1 -timeout=30m -run '^TestChaos' -v ./integration

ifneq ($(filter gvisor native,$(BACKEND)),)
bench: build
	bin/mayfly bench --backend $(BACKEND) $(BENCHFLAGS)
else
bench: build images ## Run the benchmark; BACKEND=gvisor or native needs no Docker
	@$(ENGINE); set -x; bin/mayfly bench $(addprefix --backend=,$(BACKEND)) $(BENCHFLAGS)
endif
