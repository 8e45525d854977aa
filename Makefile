SHELL := bash
PYTHON ?= python3
VENV ?= .venv
KIT := $(VENV)/bin/kit

SUITE ?= tracking
DATASET ?= $(if $(filter features,$(SUITE)),testbed-small,demo)
ARGS ?=
FLAVOUR ?= stock
NATIVE := $(if $(filter aarch64 arm64,$(shell uname -m)),arm64,amd64)
ARCH ?= $(NATIVE)
BUNDLES ?= $(patsubst %/bundle.json,%,$(wildcard results/*/bundle.json))
SITE ?= site

# A path may contain "$", so make must not expand the values that the user gives. ARGS is split by the shell.
$(foreach name,DATASET ARGS SITE OUT COST_REFERENCE SSH_FLAGS,\
	$(if $(filter command environment,$(origin $(name))),$(eval override $(name) := $$(value $(name)))))
quote = '$(subst ','\'',$(1))'

# Use a base image from `make base` if one exists. Machines that need one usually also need the host's network.
local_base = $(shell docker image inspect tracker-kit-base:$(1) >/dev/null 2>&1 && echo tracker-kit-base:$(1))
BASE ?= $(call local_base,$(ARCH))
BUILD_BASE ?= $(call local_base,builder)
BUILD_FLAGS ?= $(if $(BUILD_BASE),--network host)
BENCH = $(KIT) $(if $(filter features,$(SUITE)),features,run) $(call quote,$(DATASET))
backend_option = $(if $(PI),--on $(call quote,$(patsubst virtual,virtual-pi,$(PI))),--docker $(1))
SUBMAKE = $(MAKE) --no-print-directory

.DEFAULT_GOAL := help
.PHONY: $(shell sed -n 's/^\([a-z-]*\):.*/\1/p' Makefile)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-15s %s\n", $$1, $$2}' Makefile
	@echo 'Variables: DATASET=otb100  SUITE=features  FLAVOUR=exact  ARGS="-t kcf -s Deer"'

$(VENV)/%.installed: requirements/%.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "The kit needs Python 3.11 or later: set PYTHON=.")'
	@test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	scripts/install-requirements.sh $(VENV)/bin/python $<
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@$(KIT) --version >/dev/null 2>&1 || cp scripts/kit-launcher.sh $(KIT)
	@$(VENV)/bin/python -m compileall -q kit
	@touch $@

setup: $(VENV)/host.installed ## Install the kit into .venv
	@:

FETCH = scripts/fetch-dataset.sh $(KIT) $(call quote,$(DATASET)) $(ARGS)

# The kit's processes in one recipe share their SSH logins, which are closed when the recipe ends.
SHARE_LOGINS = export KIT_SSH_CONTROL_DIRECTORY=$$(mktemp -d /tmp/kit-ssh.XXXXXXXX); \
	exec 9> >(exec kit/backends/ssh/close-logins.sh "$$KIT_SSH_CONTROL_DIRECTORY" >/dev/null 2>&1);

# $(call prepare_and_bench,TARGETS,OPTIONS). It is one shell command that ignores a hang-up, so that it survives
# a closed SSH connection. pip and Docker would stop at a failed write to the terminal, but tee keeps reading.
prepare_and_bench = trap '' HUP; set -eo pipefail; $(if $(PI),$(SHARE_LOGINS)) \
	$(SUBMAKE) $(1) 2>&1 | { tee /dev/null >&2 || true; }; $(FETCH); $(BENCH) $(2) $(ARGS)

bench: ## Benchmark on this machine, without Docker, and write a report
	@$(call prepare_and_bench,setup,--report)

bench-pi: ## Benchmark in the arm64 image: here, on PI=user@host, or counting instructions on PI=virtual
	@$(call prepare_and_bench,checked-image ARCH=arm64,$(call backend_option,arm64) --flavour $(FLAVOUR))

bench-desktop: ## Benchmark in the amd64 image
	@$(call prepare_and_bench,checked-image ARCH=amd64 PI=,--docker amd64 --flavour $(FLAVOUR))

bench-docker:
	@$(call prepare_and_bench,checked-image,$(call backend_option,$(ARCH)) --flavour $(FLAVOUR))

checked-image: setup
	@$(KIT) doctor $(call backend_option,$(ARCH)) --quiet
	@$(SUBMAKE) image

data: setup
	@$(FETCH)

# $(call run_as_root,SCRIPTS) runs them as one script, so that sudo asks for its password once.
run_as_root = $(if $(PI),scripts/run-as-root.sh,sh -c) "$$(cat $(1))" $(if $(PI),$(call quote,$(PI)) $(SSH_FLAGS))

pi-setup: ## Set up a new SD card: pi-settings, Docker and a reboot (as root, or with PI=user@host)
	@$(call run_as_root,scripts/pi-settings.sh scripts/pi-install-docker.sh)

pi-settings: ## Keep a Pi at full clock and without swap, also after a reboot (as root, or with PI=user@host)
	@$(call run_as_root,scripts/pi-settings.sh)

image: setup ## Build the image for ARCH and FLAVOUR, unless it is up to date
	@docker/build-image.sh $(VENV)/bin/python $(ARCH) $(FLAVOUR) $(BUILD_FLAGS) \
		$(if $(BASE),--build-arg BASE=$(BASE)) $(if $(BUILD_BASE),--build-arg BUILD_BASE=$(BUILD_BASE)) >&2

images: ## Build the images for both architectures
	@$(SUBMAKE) image ARCH=amd64
	@$(SUBMAKE) image ARCH=arm64

binfmt: ## Register QEMU for the other architecture (as root)
	docker/binfmt.sh

base: ## Make Debian base images, on a machine that reaches no registry (as root)
	for base in builder amd64 arm64; do docker/bootstrap-base.sh $$base || exit; done

verify-exact: setup ## Check that the exact images give the same traces on both architectures
	@$(SUBMAKE) images FLAVOUR=exact
	rm -rf build/exact
	for arch in amd64 arm64; do \
		$(BENCH) $(or $(ARGS),$(PAPER_TRACKERS)) --docker $$arch --flavour exact --out build/exact/$$arch || exit; done
	$(KIT) diff build/exact/amd64 build/exact/arm64 --exact
PAPER_TRACKERS := -t boosting -t mil -t medianflow -t tld -t kcf

ship: ## Send the arm64 image to a Pi over SSH: PI=user@host
	@test -n "$(PI)" || { echo "PI is not set. Run: make ship PI=user@host" >&2; exit 2; }
	@$(SUBMAKE) image ARCH=arm64
	$(KIT) board ship --flavour $(FLAVOUR) -- $(call quote,$(PI)) $(SSH_FLAGS)

rehearse: build/e2e/card.ext4 ## Test the Pi guide end to end on an emulated board, with 20 power failures (as root)
	@$(SUBMAKE) image ARCH=arm64
	$(VENV)/bin/python -m e2e $(<D) $(ARGS)

build/e2e/card.ext4: e2e/make-card.sh
	$< $(@D)

publish-images: ## Push both images under one multi-arch tag: REGISTRY=host/owner
	@test -n "$(REGISTRY)" || { echo "REGISTRY is not set. Run: make publish-images REGISTRY=host/owner" >&2; exit 2; }
	@$(SUBMAKE) images
	docker/publish.sh "$(REGISTRY)" $(FLAVOUR) "$$($(KIT) --version | cut -d' ' -f2)"

reference: ## Measure the bundles in results/reference again
	rm -rf results/reference
	for arch in amd64 arm64; do \
		$(SUBMAKE) bench-docker ARCH=$$arch ARGS="--out results/reference/demo-$$arch" || exit; done
	@$(SUBMAKE) count-demo OUT=results/reference/demo-virtual-pi

count-demo:
	rm -rf $(call quote,$(OUT))
	@$(SUBMAKE) bench-pi PI=virtual \
		ARGS=$(call quote,$(PAPER_TRACKERS) -t goturn -t lite --jobs auto --out $(call quote,$(OUT)))

COST_REFERENCE ?= results/reference/demo-virtual-pi
check-cost: ## Fail if a tracker takes 1% more instructions on the virtual Pi than in its reference
	@$(SUBMAKE) count-demo OUT=results/demo-virtual-pi
	$(KIT) diff $(call quote,$(COST_REFERENCE)) results/demo-virtual-pi --max-slowdown 1

check-reference: ## Run the demo in the image for ARCH and diff it against its reference
	rm -rf results/demo-$(ARCH)
	@$(SUBMAKE) bench-docker ARGS=$(call quote,--out results/demo-$(ARCH) $(ARGS))
	$(KIT) diff results/reference/demo-$(ARCH) results/demo-$(ARCH) $(if $(ARGS),--subset)

publish: setup ## Put archives, the report and the diff of BUNDLES in the directory SITE
	@test -n "$(strip $(BUNDLES))" || { echo "There is no bundle in results/. Run make bench, or set BUNDLES." >&2; exit 2; }
	$(KIT) report $(BUNDLES) --out $(call quote,$(SITE)) --no-frames
	$(KIT) pack $(BUNDLES) --out $(call quote,$(SITE))

test: $(VENV)/dev.installed ## Run the tests
	$(VENV)/bin/pytest $(PYTEST_ARGS)

lint: $(VENV)/dev.installed ## Check style, types and the order of imports
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# got10k and one of its dependencies have no wheels, so they are not in the wheels-only environments above.
peers: $(VENV)/dev.installed
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --require-hashes --no-deps -r requirements/peers.txt

perf: peers ## Measure the kit's own speed on KIT_TEST_DATA, compared with got10k
	$(VENV)/bin/python -m benchmarks $(ARGS)

schemas: setup ## Regenerate the JSON Schemas from the types
	$(VENV)/bin/python -m kit.schemas.published

LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
requirements: ## Regenerate the lock files in requirements/ (needs uv)
	$(LOCK) pyproject.toml --all-extras --group build --group test --group lint -o requirements/dev.txt
	$(LOCK) pyproject.toml --extra networks --group build -c requirements/dev.txt -o requirements/host.txt
	$(LOCK) --group image --no-emit-package numpy -c requirements/dev.txt -o requirements/image.txt
	for group in opencv peers; do $(LOCK) --group $$group -c requirements/dev.txt -o requirements/$$group.txt || exit; done
